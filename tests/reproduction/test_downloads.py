"""`prepare`, and work on a machine with no network."""

import errno
import shlex
import shutil
import socket
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import yaml
from huggingface_hub import constants

import robustvit
from robustvit.commands import main
from robustvit.data import known
from robustvit.models.checkpoint import read_checkpoint
from tests.reproduction.photos import write_images

CNN = ["--model.name=test_resnet", "--objective=nat", "--optimizer.lr=0", "--trainer.max_steps=1"]
CNN += ["--data.batch_size=4", "--data.size=16", "--trainer.limit_val_batches=0", "--wandb.mode=disabled"]
CNN += ["--trainer.precision=32-true"]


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
    fetch = lambda _, name: served.setdefault(name, timm.create_model(name).state_dict())  # noqa: E731
    monkeypatch.setattr("robustvit.models.sources.timm_models.Timm.pretrained_weights", fetch)
    return served


def refusal(capsys, *words):
    capsys.readouterr()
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_tables_rows_get_their_own_weights_and_data_once(tmp_path, capsys, hub):
    write_images(tmp_path / "mine", ["cat", "dog"])
    words = ["prepare", "reit-table3", "--data.name=cifar10", "--model=deit_t", "--data.root=mine", "--out=node"]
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


@pytest.mark.parametrize("name", ["folder", "cifar10"])
def test_other_data_into_the_same_folder_is_refused_and_the_first_is_kept(tmp_path, capsys, name):
    for root in "ab":
        write_images(tmp_path / root, ["cat", "dog"])
    words = ["prepare", *CNN, "--model.pretrained=false", f"--data.name={name}", "--out=node"]
    main([*words, "--data.root=a"])
    assert f"node/{name} already holds other data" in refusal(capsys, *words, "--data.root=b")
    assert (tmp_path / f"node/{name}/train/cat/0.png").read_bytes() == (tmp_path / "a/train/cat/0.png").read_bytes()

    main([*words, "--data.root=a"])
    (tmp_path / "a/train/cat/0.png").unlink()
    assert "already holds other data" in refusal(capsys, *words, "--data.root=a")


def write_labelled_days(root, table):
    """The folders are days, and only the table gives the classes."""
    write_images(root / "images", ["monday", "tuesday"])
    (root / "images/train").rename(root / "days")
    shutil.rmtree(root / "images")
    rows = [f"{path.relative_to(root)},{'ant' if int(path.stem) < 6 else 'bee'}" for path in root.rglob("*.png")]
    (root / table).parent.mkdir(exist_ok=True)
    (root / table).write_text("\n".join(["file,label", *rows]))
    (root / "diary.txt").write_text("private")


@pytest.mark.slow
@pytest.mark.parametrize("table", ["labels.csv", "annotations/labels.csv"])
def test_a_csv_of_labels_stays_the_root_and_nothing_else_is_copied(tmp_path, capsys, hub, table):
    write_labelled_days(tmp_path / "p", table)
    main(["prepare", *CNN, "--data.name=folder", f"--data.root=p/{table}", "--out=node"])
    shutil.rmtree(tmp_path / "p")
    main([*printed_command(capsys), "--out=run"])
    assert robustvit.load("run").spec.class_names == ("ant", "bee")
    assert not list(tmp_path.rglob("diary.txt"))


@pytest.mark.slow
def test_a_users_table_is_packed_with_the_images_that_its_config_names(tmp_path, capsys, hub):
    write_labelled_days(tmp_path / "p", "labels.csv")
    settings = dict(word[2:].split("=") for word in CNN) | {"data.name": "folder", "data.root": "p/labels.csv"}
    del settings["trainer.limit_val_batches"]
    table = {"title": "", "rules": [{"set": settings}], "rows": [{"model": "cnn"}]}
    table["columns"] = [{"name": "Clean", "job": "training", "read": "val/clean_accuracy"}]
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(table))
    main(["prepare", "mine.yaml", "--out=node"])
    shutil.rmtree(tmp_path / "p")
    hub.clear()
    main([*printed_command(capsys), "--wandb.mode=disabled"])
    assert not hub
    assert robustvit.load(next(tmp_path.rglob("best.ckpt"))).spec.class_names == ("ant", "bee")


def test_a_file_that_is_not_packed_is_named(tmp_path, capsys):
    np.savez(tmp_path / "more.npz", image=np.zeros((2, 8, 8, 3), np.uint8), label=[0, 1])
    main(["prepare", "--config=configs/demo.yaml", "--data.extra=more.npz", "--out=node"])
    assert "more.npz" in capsys.readouterr().err


def test_a_full_disk_ends_in_one_short_line_and_leaves_no_half_copy(tmp_path, capsys, monkeypatch):
    def copy_until_full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_images(tmp_path / "mine", ["cat", "dog"])
    monkeypatch.setattr(shutil, "copyfile", copy_until_full)
    words = [*CNN, "--model.pretrained=false", "--data.name=folder", "--data.root=mine", "--out=node"]
    line = refusal(capsys, "prepare", *words)
    assert "No space left on device" in line
    assert len(line) < 300
    assert {path.name for path in (tmp_path / "node").iterdir()} <= {".preparation.lock"}
