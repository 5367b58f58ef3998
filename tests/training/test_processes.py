"""Runs in processes of their own: DDP, SLURM and kills."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
import yaml

from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.models.checkpoint import read_checkpoint
from tests import tiny

EVERYTHING = {"objective": "smart_plus", "reit": True, "clip": True, "unfreeze": True}
DDP = {"trainer__devices": 2, "data__validation_images": 23}


def start(folder, *flags, family="vit", witness=None, environment=None, **overrides):
    folder.mkdir(exist_ok=True)
    callback = {"class_path": "tests.training.witness.Witness", "init_args": {"folder": str(folder), **(witness or {})}}
    config = folder / f"settings{(environment or {}).get('SLURM_PROCID', '')}.yaml"
    config.write_text(yaml.safe_dump(tiny.settings(family, trainer__callbacks=[callback], **overrides)))
    command = [sys.executable, "-m", "robustvit", "fit", "--config", config, "--out", folder / "run", *flags]
    environment = (
        os.environ | {"PYTHONPATH": f"{BUNDLE}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"} | (environment or {})
    )
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process, expected=0):
    try:
        messages = process.communicate(timeout=600)[1]
    finally:
        process.kill()
    assert process.returncode == expected, messages
    assert "Traceback" not in messages
    return messages


def assert_ranks_agree(folder):
    torch.testing.assert_close(*(torch.load(folder / f"rank{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)
    assert tiny.metrics(folder / "run", "val/images") == [23, 23]


def test_two_ranks_end_equal_count_23_of_23_and_resume_after_one_is_told_to_stop(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    settings = EVERYTHING | DDP | tiny.recipes(tmp_path)
    finish(start(unbroken, **settings))
    assert_ranks_agree(unbroken)

    finish(start(broken, witness={"sigterm_at": 3}, **settings), expected=128 + signal.SIGTERM)
    assert read_checkpoint(broken / "run/last.ckpt").step == 4
    finish(start(broken, "--ckpt_path=last", **settings))
    assert_ranks_agree(broken)
    torch.testing.assert_close(*(torch.load(folder / "rank0.pt") for folder in (broken, unbroken)), rtol=0, atol=0)


def slurm_nodes():
    """The environment of each of two tasks."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NAME": "fit", "SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1"}
    job |= {"SLURM_NNODES": "2", "SLURM_LOCALID": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return [job | {"SLURM_PROCID": rank, "SLURM_NODEID": rank} for rank in "01"]


def test_two_slurm_nodes_train_trades_through_batchnorm(tmp_path):
    settings = {"objective": "trades", "objective__steps": 1, "data__validation_images": 23, "trainer__num_nodes": 2}
    tasks = [start(tmp_path, family="cnn", environment=node, **settings) for node in slurm_nodes()]
    assert ["on 2 x cpu" in finish(task) for task in tasks] == [True, False]
    assert_ranks_agree(tmp_path)


def test_two_ranks_end_equal_under_each_later_objective_and_from_python(tmp_path):
    objectives = ["mart", "apgd", "n_fgsm"]
    command = [sys.executable, "-m", "tests.training.each_objective", tmp_path, *objectives]
    options = {"cwd": BUNDLE, "stderr": subprocess.PIPE, "text": True}
    for task in [subprocess.Popen(command, env=os.environ | node, **options) for node in slurm_nodes()]:
        finish(task)
    for objective in objectives:
        assert_ranks_agree(tmp_path / objective)
    assert len({tiny.metrics(tmp_path / objective / "run", "train/loss")[-1] for objective in objectives}) == 3
    for folder, weights in (torch.load(tmp_path / f"python{rank}.pt") for rank in (0, 1)):
        torch.testing.assert_close(weights, read_checkpoint(tmp_path / folder / "best.ckpt").weights, rtol=0, atol=0)


@pytest.mark.parametrize("step", [3, 6], ids=["in the first save", "in a later save"])
def test_a_run_killed_while_it_saves_resumes_to_the_same_weights(tmp_path, step):
    finish(start(tmp_path, witness={"sigkill_in_save_at": step}, **EVERYTHING), expected=-signal.SIGKILL)
    run = tmp_path / "run"
    assert [read_checkpoint(path).step for path in run.glob("*.ckpt")] == ([] if step == 3 else [3, 3])

    main(["fit", "--out", str(run), "--ckpt_path=last", "--trainer.callbacks=null"])
    unbroken = tiny.train(tmp_path / "unbroken", **EVERYTHING)
    torch.testing.assert_close(tiny.weights(run / "last.ckpt"), tiny.weights(unbroken / "last.ckpt"), rtol=0, atol=0)
    assert tiny.metrics(run, "train/loss") == tiny.metrics(unbroken, "train/loss")
    assert not list(run.glob(".partial-*"))
