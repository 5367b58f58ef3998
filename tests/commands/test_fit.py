import json
import math
import os
import re
import shutil
import subprocess
import sys
from functools import cache

import pytest

import robustvit.strategies
from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.config.settings import Settings
from robustvit.models.checkpoint import read_checkpoint
from robustvit.training import catalogue
from tests import tiny

# The recipe for CLIP needs an encoder, and is run with its guide.
EXPERIMENTS = sorted({path.name for path in (BUNDLE / "experiments").glob("*.yaml")} - {"clip_fare.yaml"})
SMOKE = ["--config", "configs/smoke.yaml"]
POCKET = ["fit", "--config", "experiments/cifar10_pocket.yaml", *SMOKE, "--wandb.mode=disabled"]
SAMPLES = {
    "cifar10": "cifar10",
    "cifar100": "cifar100",
    "tiny_imagenet": "tiny-imagenet-200",
    "imagenet": "imagenet",
    "imagenette": "imagenette",
    "folder": "imagenette",
}


@pytest.fixture
def root_flags(request, tmp_path):
    """--data.root for a set's real sample images, or nothing where there are none."""

    def flags(name):
        try:
            root = request.getfixturevalue("real_data") / "samples" / SAMPLES[name]
        except pytest.skip.Exception:
            return []
        if SAMPLES[name] == "imagenette":
            # No sample of it is at hand, so ImageNet's photos take its layout.
            photos = iter(sorted(root.with_name("imagenet").rglob("*.JPEG")))
            root = tmp_path / "imagenette"
            for part in ("train", "train", "train", "val"):
                for wnid in ("n01440764", "n02102040", "n02979186"):
                    (root / part / wnid).mkdir(parents=True, exist_ok=True)
                    shutil.copy(next(photos), root / part / wnid)
        return [f"--data.root={root}"]

    return flags


def shrunk(model):
    """Flags that keep a model's kind and make it small. The README's test runs a ViT at its full size."""
    if model.startswith(("vit_", "deit_")):
        return ["--model.arguments={depth: 2, embed_dim: 48}"]
    if model.startswith("swin_"):
        return ["--model.arguments={depths: [2, 2, 2, 2], embed_dim: 24}"]
    if model.startswith(("wrn_", "cifar_")):
        # With fewer than 8 channels, oneDNN crashes on the channels-last gradient of a strided shortcut.
        return ["--model.arguments={widths: [16, 16, 16], depths: [1, 1, 1]}"]
    return ["--data.size=64", "--model.image_size=64"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_runs(name, root_flags, tmp_path, capsys):
    experiment, run = f"experiments/{name}", tmp_path / "run"
    written = Settings([experiment]).values
    # Nearly all are on CIFAR-10, whose real images need not be read for each.
    is_generated = name.startswith("cifar10_") and name != "cifar10_vits_reit.yaml"
    root = [] if is_generated else root_flags(written["data"]["name"])
    small = [*shrunk(written["model"]["name"]), "--wandb.mode=disabled", "--trainer.precision=32-true"]
    main(["fit", "--config", experiment, *SMOKE, *root, *small, "--out", str(run)])

    assert {"config.yaml", "metrics.csv", "last.ckpt", "best.ckpt"} <= {path.name for path in run.iterdir()}
    assert [math.isfinite(loss) for loss in tiny.metrics(run, "train/loss")] == [True, True]
    assert (read_checkpoint(run / "best.ckpt").spec.reit is not None) == name.endswith("reit.yaml")
    assert ("generated stand-ins" in capsys.readouterr().err) == (not root)


@pytest.mark.slow
def test_without_out_each_run_gets_its_own_folder_and_shows_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(POCKET)
    main(POCKET)
    assert len(list(tmp_path.glob("runs/*/best.ckpt"))) == 2
    assert re.search(r"step 2/2, epoch 1: clean [\d.]+%, robust [\d.]+%", capsys.readouterr().err)


@pytest.mark.slow
def test_resuming_needs_no_config(tmp_path):
    main([*POCKET, "--out", str(tmp_path)])
    main(["fit", "--out", str(tmp_path), "--ckpt_path=last", "--trainer.max_epochs=2"])
    assert read_checkpoint(tmp_path / "last.ckpt").step == 4


@pytest.mark.slow
def test_wandb_records_offline_what_the_csv_holds(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    main([*POCKET[:-1], "--out", str(tmp_path)])
    (log,) = tmp_path.glob("wandb/offline-run-*/run-*.wandb")
    for column in ("train/loss", "val/robust_loss"):
        assert column.encode() in log.read_bytes()
        assert all(json.dumps(value).encode() in log.read_bytes() for value in tiny.metrics(tmp_path, column))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--objective.step=3"], "unknown key objective.step"),
        (["--objective.eps=8"], "write 8/255"),
        (["--config", "gone.yaml"], "no config file gone.yaml"),
        (["--data.root", "gone"], "gone"),
        (["--data.name=folder", "--data.root=empty"], "empty"),
        (["--model.name=resnet18", "--model.arguments={}", "--reit=true"], "resnet18 has none"),
        (["--model.name=mobilevit_xxs", "--model.arguments={}", "--data.batch_size=1"], "batches of 1 at 32 px"),
        (["--model.pretrained=gone.pth"], "gone.pth does not exist"),
        (["--ckpt_path=last"], "needs --out"),
        (["--ckpt_path=last", "--out=empty"], "holds no run"),
        (["--ckpt_path=file"], "file is damaged"),
        (["--out=file"], "file is a file"),
        (["--trainer.devices=3", "--trainer.accelerator=cpu"], "3 devices cannot share"),
        (["--trainer.max_time=soon"], "trainer cannot start"),
        (["--out"], "--out needs a value"),
        (["extra.yaml"], "--config extra.yaml"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, monkeypatch, capsys, flags, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").write_text("text")
    with pytest.raises(SystemExit, match="2"):
        main([*POCKET, *flags])
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["empty", "file"]


def test_help_lists_the_chosen_objectives_keys(capsys):
    main(["fit", "--objective=trades", "--help"])
    text = capsys.readouterr().out
    assert all(flag in text for flag in ("--objective.beta", "--reit.intensity", "--data.root", "--ckpt_path"))


@pytest.mark.slow
def test_a_new_objective_is_one_file(tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(BUNDLE / "robustvit/strategies", tmp_path / "strategies")
    (folder / "flat.py").write_text(
        "from dataclasses import dataclass\n"
        "from robustvit.strategies.nat import NAT\n"
        "@dataclass(eq=False, kw_only=True)\n"
        "class Flat(NAT):\n"
        "    level: float = 1.0\n"
        "    def loss(self, model, images, attacked, labels):\n"
        "        return 0 * model(attacked).sum() + self.level\n"
    )
    monkeypatch.setattr(robustvit.strategies, "__path__", [str(folder)])
    monkeypatch.setattr(catalogue, "__file__", str(tmp_path / "training/catalogue.py"))
    monkeypatch.setattr(catalogue, "_strategies", cache(catalogue._strategies.__wrapped__))
    main(["fit", "--objective=flat", "--help"])
    assert "--objective.level" in capsys.readouterr().out
    main([*POCKET, "--objective=flat", "--objective.level=1/4", f"--out={tmp_path / 'run'}"])
    assert tiny.metrics(tmp_path / "run", "train/loss") == [0.25, 0.25]


@pytest.mark.slow
def test_a_printed_config_is_utf8_whatever_the_locale(tmp_path):
    command = [sys.executable, "-m", "robustvit", *POCKET, f"--data.root={tmp_path / '写真'}", "--print_config"]
    # What Windows gives to output that goes into a file.
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert f"root: {tmp_path / '写真'}\n" in printed.decode()
