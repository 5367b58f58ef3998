"""The pages on training, followed step by step."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from robustvit.commands import main
from robustvit.results.store import read_report
from tests import tiny
from tests.manual import CUT_DOWN, blocks, follow


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.slow
def test_the_guide_leads_from_photos_to_an_export(capsys):
    generator = np.random.default_rng(0)
    for name in ("hat", "shoes"):
        Path("photos", name).mkdir(parents=True)
        for number in range(15):
            pixels = generator.integers(256, size=(40, 50, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(f"photos/{name}/{number}.jpg")
    small = " --data.size=32 --model.name=test_resnet"
    follow("docs/harden.md", CUT_DOWN | {"fit": CUT_DOWN["fit"] + small})
    assert {str(read_report(Path("runs/mine", name)).threat) for name in ("adaptive", "int8")} == {
        "L-inf 4/255 at 32 px"
    }
    assert all(Path(path).exists() for path in ("eps.png", "runs/mine/report.html", "mine.onnx"))
    assert "shoes" in capsys.readouterr().out.split("1.jpg")[-1]


@pytest.mark.slow
def test_the_python_example_of_training_runs_and_is_reported():
    def make_net():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10))

    names = {"MyNet": make_net, "train_set": TensorDataset(*tiny.batch(30)), "test_set": TensorDataset(*tiny.batch())}
    exec(blocks("docs/training.md", "python")[0], names)
    assert torch.equal(names["again"][1].weight, names["run"].model[1].weight)
    main(["report", "runs/mine"])
    assert f"{names['report'].clean_accuracy:.1%}".removesuffix("%") in Path("runs/mine/report.html").read_text()
