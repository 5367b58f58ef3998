"""The examples of docs/extending.md."""

import sys
from pathlib import Path

import pytest
import torch

import robustvit
from robustvit.errors import InputError
from robustvit.models.checkpoint import read_checkpoint
from robustvit.results.store import read_report
from tests import tiny
from tests.manual import CUT_DOWN, follow


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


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
