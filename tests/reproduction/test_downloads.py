"""`prepare`, and work on a machine with no network."""

import shlex
import socket
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image

from robustvit.commands import main
from robustvit.data import known
from robustvit.models.checkpoint import read_checkpoint

CNN = ["--model.name=test_resnet", "--objective=nat", "--optimizer.lr=0", "--trainer.max_steps=1"]
CNN += ["--data.batch_size=4", "--data.size=16", "--trainer.limit_val_batches=0", "--wandb.mode=disabled"]


@pytest.fixture(autouse=True)
def _no_network(tmp_path, monkeypatch):
    """Every server is a port of this machine that is held, and that refuses."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        sets = [replace(each, url=each.url and f"{address}/{each.name}") for each in known.KNOWN_SETS]
        monkeypatch.setattr(known, "KNOWN_SETS", sets)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield


@pytest.fixture
def hub(monkeypatch):
    """The weights that the hub has handed out, by name."""
    served = {}
    fetch = lambda name: served.setdefault(name, timm.create_model(name).state_dict())  # noqa: E731
    monkeypatch.setattr("robustvit.models.pretrained._from_hub", fetch)
    return served


def write_images(root, classes):
    for part in ("train", "test"):
        for number in range(12):
            path = root / part / classes[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.random.randint(256, size=(32, 32, 3), dtype=np.uint8)).save(path)


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        main(list(words))
    (line,) = capsys.readouterr().err.splitlines()
    return line


def printed_command(capsys):
    return shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("fit --config experiments/cifar10_deitt_pgd.yaml", "--config=experiments/cifar10_deitt_pgd.yaml"),
        ("reproduce first-rows --model deit_t", "first-rows --scale=paper --model=deit_t"),
    ],
)
def test_what_is_missing_is_named_with_the_line_that_gets_it(tmp_path, capsys, words, line):
    message = refusal(capsys, *words.split())
    assert "the weights of deit_tiny_patch16_224.fb_in1k and CIFAR-10 must be downloaded" in message
    assert f"`robustvit prepare {line} --out DIR`" in message
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("name", "classes"), [("cifar10", ["cat", "dog"]), ("folder", ["a", "b"])])
def test_a_prepared_folder_is_all_that_a_run_needs(tmp_path, capsys, hub, name, classes):
    write_images(tmp_path / "mine", classes)
    main(["prepare", *CNN, f"--data.name={name}", "--data.root=mine", "--out", "for the node"])
    published = hub.pop("test_resnet")
    (tmp_path / "mine").rename(tmp_path / "gone")

    main([*printed_command(capsys), "--out=run"])
    assert not hub
    assert torch.equal(
        read_checkpoint(tmp_path / "run/last.ckpt").weights["conv1.0.weight"], published["conv1.0.weight"]
    )


def test_a_tables_rows_get_their_own_supplies_once(tmp_path, capsys, hub):
    write_images(tmp_path / "mine", ["cat", "dog"])
    words = ["prepare", "reit-table1", "--data.name=cifar10", "--model=deit_t", "--data.root=mine", "--out=node"]
    main(words)
    assert printed_command(capsys) == ["reproduce", *words[1:4], "--data.root=node"]
    stamps = {path.name: path.stat().st_mtime_ns for path in (tmp_path / "node").glob("[!.]*")}
    assert stamps.keys() == {"cifar10", "deit_tiny_patch16_224.fb_in1k.safetensors"}
    main(words)
    assert stamps == {path.name: path.stat().st_mtime_ns for path in (tmp_path / "node").glob("[!.]*")}


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--out=node", "give --config FILE or the names of tables"),
        ("first-rows", "--out DIR"),
        ("first-rows --scale=huge --out=node", "--scale must be"),
        ("first-rows --budget=1m --out=node", "not --budget"),
        ("first-rows --data.root=gone --out=node", "gone does not exist"),
        ("first-rows --data.root=mine --out=mine/node", "lies inside"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, capsys, words, reason):
    write_images(tmp_path / "mine", ["cat", "dog"])
    assert reason in refusal(capsys, "prepare", *words.split())
    assert not list(tmp_path.rglob("node"))
