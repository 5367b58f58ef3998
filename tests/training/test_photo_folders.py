"""What a checkpoint remembers of a user's folder."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from robustvit.evaluation.request import evaluate_into
from robustvit.export.framing import Framing
from robustvit.models.checkpoint import read_checkpoint
from robustvit.training import setup
from tests import tiny


def save_parts(root, parts, classes=("cat", "dog")):
    generator = np.random.default_rng(0)
    for folder in (root / part / name for part in parts for name in classes):
        folder.mkdir(parents=True)
        for number in range(5):
            Image.fromarray(generator.integers(256, size=(12, 12, 3), dtype=np.uint8)).save(folder / f"{number}.png")
    return {"data__name": "folder", "data__root": str(root), "data__size": 16, "objective": "nat"}


def test_a_run_of_0_1_0_goes_on_with_its_own_split_and_classes(tmp_path, monkeypatch):
    settings = save_parts(tmp_path / "pets", ["train", "eval"], ["cafe\u0301", "tea"])
    with monkeypatch.context() as earlier:
        earlier.setattr(setup, "LAYOUT", 1)
        last = tiny.train(tmp_path / "run", trainer__max_epochs=1, **settings) / "last.ckpt"
    stored = torch.load(last, weights_only=True)
    del stored["robustvit"]["layout"], stored["robustvit"]["native_size"]
    stored["robustvit"]["spec"]["class_names"] = ("cafe\u0301", "tea")
    torch.save(stored, last)
    for epochs in (2, 3):
        tiny.train(last.parent, resume=last, trainer__max_epochs=epochs, **settings)
    assert tiny.metrics(last.parent, "val/images") == [1, 1, 1]
    assert read_checkpoint(last).split == stored["robustvit"]["split"]


@pytest.fixture
def trained(tmp_path):
    return tiny.train(tmp_path / "run", trainer__max_epochs=1, **save_parts(tmp_path / "pets", ["train", "test"]))


def test_framing_needs_no_images(trained, tmp_path):
    shutil.rmtree(tmp_path / "pets")
    assert Framing.of(read_checkpoint(trained / "last.ckpt")) == Framing(12, False, 16)


def test_a_report_says_that_test_images_were_trained_on(trained, tmp_path):
    shutil.copytree(tmp_path / "pets/train", tmp_path / "pets/test", dirs_exist_ok=True)
    report = evaluate_into(trained, tmp_path / "out", suite="quick", samples=2, device="cpu")
    assert any("10 of the 10 images" in warning for warning in report.warnings)
