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

pytestmark = pytest.mark.slow
EVERYTHING = {"objective": "smart_plus", "reit": True, "clip": True, "unfreeze": True}
THROUGH_BATCHNORM = ["trades", "mart", "apgd", "n_fgsm"]


def flags(folder, family="vit", witness=None, **overrides):
    """Of a run in this folder, whose config is written there."""
    folder.mkdir(exist_ok=True)
    callback = {"class_path": "tests.training.witness.Witness", "init_args": {"folder": str(folder), **(witness or {})}}
    settings = tiny.settings(family, trainer__callbacks=[callback], **overrides)
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
    return f"--config={folder}/settings.yaml --out={folder}/run"


def start(*words, environment=None):
    path = {"PYTHONPATH": f"{BUNDLE}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}
    command = [sys.executable, "-m", *words]
    return subprocess.Popen(command, env=os.environ | path | (environment or {}), stderr=subprocess.PIPE, text=True)


def finish(process, expected=0):
    try:
        messages = process.communicate(timeout=800)[1]
    finally:
        process.kill()
    assert process.returncode == expected, messages
    assert "Traceback" not in messages
    return messages


def slurm_nodes():
    """The environment of each of two tasks."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NAME": "fit", "SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1"}
    job |= {"SLURM_NNODES": "2", "SLURM_LOCALID": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return [job | {"SLURM_PROCID": rank, "SLURM_NODEID": rank} for rank in "01"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Two ranks that Lightning starts are stopped. Two SLURM nodes resume that run, and make all the others."""
    root = tmp_path_factory.mktemp("ddp")
    settings = EVERYTHING | tiny.recipes(root) | {"data__validation_images": 23}
    stopped = flags(root / "broken", witness={"sigterm_at": 3}, trainer__devices=2, **settings)
    finish(start("robustvit", "fit", *stopped.split()), expected=128 + signal.SIGTERM)
    assert read_checkpoint(root / "broken/run/last.ckpt").step == 4

    runs = [f"{flags(root / 'broken', **settings)} --ckpt_path=last", flags(root / "unbroken", **settings)]
    runs += [flags(root / name, "cnn", objective=name, data__validation_images=23) for name in THROUGH_BATCHNORM]
    runs = [f"{run} --trainer.num_nodes=2" for run in runs]
    tasks = [start("tests.training.slurm_task", root, *runs, environment=node) for node in slurm_nodes()]
    return root, [finish(task) for task in tasks]


@pytest.mark.parametrize("name", ["unbroken", "broken", *THROUGH_BATCHNORM])
def test_two_ranks_end_equal_and_count_23_of_23(job, name):
    folder = job[0] / name
    torch.testing.assert_close(*(torch.load(folder / f"rank{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)
    assert tiny.metrics(folder / "run", "val/images") == [23, 23]


def test_a_run_resumes_exactly_after_one_rank_is_told_to_stop(job):
    weights = (torch.load(job[0] / name / "rank0.pt") for name in ("broken", "unbroken"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_each_run_of_a_job_has_its_own_objective_and_only_the_first_rank_speaks(job):
    root, messages = job
    assert len({tiny.metrics(root / name / "run", "train/loss")[-1] for name in THROUGH_BATCHNORM}) == 4
    assert ["on 2 x cpu" in each for each in messages] == [True, False]


@pytest.mark.parametrize("model", ["own", "library"])
def test_a_weight_that_is_never_used_holds_up_no_rank_and_each_gets_the_best_weights(job, model):
    for folder, weights in (torch.load(job[0] / f"{model}{rank}.pt") for rank in (0, 1)):
        torch.testing.assert_close(weights, read_checkpoint(job[0] / folder / "best.ckpt").weights, rtol=0, atol=0)
        assert weights["unused"] == 1


def test_two_ranks_end_equal_with_no_labels(job):
    (folder, first), (_, second) = (torch.load(job[0] / f"fare{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert tiny.metrics(job[0] / folder, "val/images") == [4]


@pytest.fixture(scope="module")
def unkilled(tmp_path_factory):
    return tiny.train(tmp_path_factory.mktemp("unkilled"), **EVERYTHING)


@pytest.mark.parametrize("step", [3, 6], ids=["in the first save", "in a later save"])
def test_a_run_killed_while_it_saves_resumes_to_the_same_weights(tmp_path, unkilled, step):
    killed = flags(tmp_path, witness={"sigkill_in_save_at": step}, **EVERYTHING)
    finish(start("robustvit", "fit", *killed.split()), expected=-signal.SIGKILL)
    run = tmp_path / "run"
    assert [read_checkpoint(path).step for path in run.glob("*.ckpt")] == ([] if step == 3 else [3, 3])

    main(["fit", "--out", str(run), "--ckpt_path=last", "--trainer.callbacks=null"])
    torch.testing.assert_close(tiny.weights(run / "last.ckpt"), tiny.weights(unkilled / "last.ckpt"), rtol=0, atol=0)
    assert tiny.metrics(run, "train/loss") == tiny.metrics(unkilled, "train/loss")
    assert not list(run.glob(".partial-*"))
