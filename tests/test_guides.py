"""The pages that a user follows step by step."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import robustvit
from robustvit.commands import main
from robustvit.errors import InputError
from robustvit.models.checkpoint import read_checkpoint
from robustvit.results.store import read_report
from tests import tiny
from tests.test_readme import CUT_DOWN, blocks


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def follow(page, cut_down):
    """Save each block whose first line names a file, and run the commands."""
    for block in blocks(page, "(?:python|yaml)"):
        Path(re.match(r"# (\S+)", block)[1]).write_text(block)
    for program, first, *rest in map(shlex.split, "".join(blocks(page, "sh")).splitlines()):
        if program == "python":
            runpy.run_path(first, run_name="__main__")
        else:
            main([first, *rest, *cut_down.get(first, "").split()])


def test_the_guide_leads_from_photos_to_an_export(capsys):
    generator = np.random.default_rng(0)
    for name in ("hat", "shoes"):
        Path("photos", name).mkdir(parents=True)
        for number in range(15):
            pixels = generator.integers(256, size=(40, 50, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(f"photos/{name}/{number}.jpg")
    small = " --data.size=32 --model.name=test_resnet"
    follow("docs/guide.md", CUT_DOWN | {"fit": CUT_DOWN["fit"] + small})
    assert {str(read_report(Path("runs/mine", name)).threat) for name in ("adaptive", "int8")} == {
        "L-inf 4/255 at 32 px"
    }
    assert all(Path(path).exists() for path in ("eps.png", "runs/mine/report.html", "mine.onnx"))
    assert "shoes" in capsys.readouterr().out.split("1.jpg")[-1]


def test_the_examples_of_extending_run_and_act():
    follow("docs/extending.md", CUT_DOWN | {"evaluate": "--samples 20"})
    assert read_checkpoint(Path("runs/stripes/best.ckpt")).spec.class_names == ("across", "down")
    report = read_report(Path("runs/margin/corners"))
    assert report.robust_accuracy <= min(report.attacks["best corner"], report.attacks["PGD-10"])

    objectives = ["pgd", *({"class_path": "pairing.LogitPairing", "weight": w} for w in (0, 9)), "margin.MarginPGD"]
    plain, unpaired, paired, by_margin = (
        tiny.metrics(tiny.train(Path(str(number)), trainer__max_steps=1, objective=objective), "train/loss")[0]
        for number, objective in enumerate(objectives)
    )
    gentle = {"trainer__callbacks": [{"class_path": "gentle.GentleFirstEpoch"}]}
    gentle, halved = (
        tiny.metrics(tiny.train(Path(name), trainer__max_steps=1, **settings), "train/loss")[0]
        for name, settings in {"gentle": gentle, "halved": {"threat__eps": 4 / 255}}.items()
    )
    assert gentle == halved < plain
    assert by_margin != plain == unpaired < paired


def test_the_python_example_of_training_runs_and_is_reported():
    def make_net():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10))

    names = {"MyNet": make_net, "train_set": TensorDataset(*tiny.batch(30)), "test_set": TensorDataset(*tiny.batch())}
    exec(blocks("docs/training.md", "python")[0], names)
    assert torch.equal(names["again"][1].weight, names["run"].model[1].weight)
    main(["report", "runs/mine"])
    assert f"{names['report'].clean_accuracy:.1%}".removesuffix("%") in Path("runs/mine/report.html").read_text()


def evaluate_with(module, body):
    Path(f"{module}.py").write_text(f"def attack(model, images, labels, threat):\n    return {body}\n")
    attack = f"{{name: own, method: function, function: {module}.attack}}"
    Path("own.yaml").write_text(f"{{format: 1, name: own, version: 1, attacks: [{attack}]}}")
    # Class 1 is bright, and these images are 0.1 into it.
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2))
    model[1].load_state_dict({"weight": torch.tensor([[0.0] * 3, [1.0] * 3]), "bias": torch.tensor([1.5, 0])})
    return lambda eps: robustvit.evaluate(model, torch.full((2, 3, 1, 1), 0.6), [1, 1], eps=eps, suite="own.yaml")


def test_a_users_attack_is_held_to_the_budget_even_if_it_works_in_place():
    evaluate = evaluate_with("cheat", "images.zero_()")
    assert [evaluate(eps).attacks["own"] for eps in (0.09, 0.11)] == [1, 0]


def test_a_users_attack_that_is_missing_or_returns_no_images_is_named():
    evaluate = evaluate_with("careless", "labels")
    with pytest.raises(InputError, match=r"careless\.attack must return"):
        evaluate(0.1)
    Path("own.yaml").write_text(Path("own.yaml").read_text().replace("careless", "gone"))
    with pytest.raises(InputError, match=r"cannot import the attack gone\.attack"):
        evaluate(0.1)


def test_the_audit_leads_from_two_models_to_evidence_and_a_failed_gate(capsys, monkeypatch):
    monkeypatch.setattr("robustvit.evaluation.job.save_examples", lambda *_: None)
    monkeypatch.setattr("robustvit.reporting.page.chart_svg", lambda *_: b"")
    for name, levels in {"dark": (90, 112, 113), "light": (114, 115, 140)}.items():
        Path("photos/test", name).mkdir(parents=True)
        for level in levels:
            Image.new("RGB", (6, 6), (level,) * 3).save(f"photos/test/{name}/{level}.png")
    Image.fromarray(np.tri(6, dtype=bool)).save("mask.png")
    Path("my_project.py").write_text("from torch.nn import *\nMyNet = lambda: Sequential(Flatten(), Linear(108, 1))")
    # Normalised, the mean is zero at level 114.5, and a level is 0.017.
    for name, bias in {"old": 0.1, "new": 0.017}.items():
        torch.save({"1.weight": torch.full((1, 108), 1 / 108), "1.bias": torch.tensor([bias])}, f"{name}.pth")
    with pytest.raises(SystemExit, match="3"):
        follow("docs/audit.md", {"certify": "--draws 20 --attack false"})
    printed = capsys.readouterr().out
    assert re.search(r"Clean +66.67% +100.00% +\+33.33 ", printed)
    assert "4 of 4 broken images have a PNG" in printed
    norms = [read_report(Path("audit", name)).threat.norm for name in ("l1", "patch", "mask", "union")]
    assert norms == ["l1", "patch", "linf", "union"]
    assert "Proven accuracy" in Path("audit/report.html").read_text()
    assert read_report(Path("audit/least")).least_change["not_found"] == 0
