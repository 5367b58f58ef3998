"""What pyproject.toml lets an installer choose."""

import sys
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

import robustvit

PROJECT = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIRED, PAPERS = PROJECT["dependencies"], PROJECT["optional-dependencies"]["papers"]
ALLOWED = {each.name: each.specifier for each in map(Requirement, REQUIRED + PAPERS)}


def test_every_dependency_has_a_lowest_version():
    assert [name for name, bounds in ALLOWED.items() if not any(each.operator in (">=", "==") for each in bounds)] == []


@pytest.mark.parametrize(
    ("name", "unfit"),
    [
        ("torch", "2.11.0"),
        ("wandb", "0.19.9"),
        ("nvidia-dali-cuda120", "2.3.0"),
        ("torchattacks", "3.5.1"),
        ("timm", "1.0.20"),
        ("torchmetrics", "1.4.1"),
        ("onnxscript", "0.6.0"),
    ],
)
def test_versions_that_will_not_do_are_ruled_out(name, unfit):
    assert unfit not in ALLOWED[name]


def test_torchattacks_which_overwrites_other_packages_is_installed_only_on_request():
    assert "torchattacks" not in [Requirement(each).name for each in REQUIRED]


def test_the_papers_attacks_do_without_the_stray_packages_of_torchattacks(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchattacks"]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("robustbench", "autoattack"):
        monkeypatch.setitem(sys.modules, name, None)
    suite = tmp_path / "suite.yaml"
    suite.write_text("{format: 1, name: a, version: 1, attacks: [{name: FGSM, method: torchattacks, attack: fgsm}]}")
    # Class 1 is bright, and these images are 0.1 into it.
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, 2))
    model[1].load_state_dict({"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.tensor([0.5, 0])})
    report = robustvit.evaluate(model, torch.full((2, 1, 1, 1), 0.6), [1, 1], eps=0.11, suite=str(suite))
    assert (report.clean_accuracy, report.attacks["FGSM"]) == (1, 0)
