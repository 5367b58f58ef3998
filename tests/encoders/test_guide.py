"""The guide to encoders, followed step by step on tiny ones."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch

import robustvit
from robustvit.commands import main
from robustvit.results.store import read_report
from tests import tiny
from tests.encoders import libraries
from tests.manual import blocks

pytestmark = pytest.mark.slow
PAGE = "docs/encoders.md"


def test_the_commands_lead_from_an_audit_to_an_exported_encoder(published, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos / "test", "photos")
    shutil.copytree(photos / "train/hat", "unlabelled")
    _, *commands = "".join(blocks(PAGE, "sh")).replace("$CLIP", published["open_clip"]).splitlines()
    for _, *words in map(shlex.split, commands):
        main([*words, "--wandb.mode=disabled"] if words[0] == "fit" else words)
    before, after = (read_report(Path("runs", name)) for name in ("before", "after"))
    assert (before.conclusive, after.conclusive, after.samples) == (True, True, 8)
    files, hardened = sorted(photos.glob("test/*/*")), robustvit.load("runs/clip")
    theirs = libraries.embeddings("open_clip:local-dir:robust-clip", files)
    torch.testing.assert_close(hardened(libraries.shown_to(hardened, files)), theirs)


def test_the_python_example_runs(published, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks(PAGE, "python")
    example = example.replace("hf:facebook/dinov2-small", published["dino"])
    names = {"train_set": tiny.batch(20), "test_set": tiny.batch(), "unlabelled_images": tiny.batch(10)[0]}
    exec(example.replace("hf:google/siglip-base-patch16-224", published["siglip"]), names)
    assert (names["before"].conclusive, names["after"].conclusive) == (True, True)
    assert names["siglip"](tiny.batch()[0]).shape == (4, 2)
