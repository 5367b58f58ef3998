"""The examples of docs/extending.md, tried as a contributor would."""

import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import robustvit
from robustvit.errors import InputError
from robustvit.models import sources
from robustvit.reporting.terminal import print_report
from robustvit.results.store import read_report
from tests import tiny
from tests.manual import CUT_DOWN, follow


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("robustvit.results.pictures._save", lambda *_: None)


@pytest.fixture
def _with_a_new_source(tmp_path, monkeypatch):
    """As if the page's mlp_models.py lay among the package's own sources."""
    (folder := tmp_path / "sources").mkdir()
    (folder / "mlp_models.py").symlink_to(tmp_path / "mlp_models.py")
    monkeypatch.setattr(sources, "__path__", [*sources.__path__, str(folder)])
    sources.sources.cache_clear()
    yield
    sources.sources.cache_clear()


def first_loss(name, **settings):
    run = tiny.train(Path(name), trainer__max_steps=1, trainer__limit_val_batches=0, **settings)
    return tiny.metrics(run, "train/loss")[0]


@pytest.mark.slow
@pytest.mark.usefixtures("_with_a_new_source")
def test_the_examples_run_and_act():
    follow("docs/extending.md", CUT_DOWN | {"evaluate": "--samples 20"})
    report = read_report(Path("runs/margin/corners"))
    assert report.robust_accuracy <= min(report.attacks["best corner"], report.attacks["PGD-10"])

    trained, images = robustvit.load("runs/mlp"), torch.rand(2, 3, 8, 8)
    save_file(trained.backbone.state_dict(), "64.safetensors")
    assert torch.equal(robustvit.load("mlp:64")(images), trained(images))

    objectives = ["pgd", *({"class_path": "pairing.LogitPairing", "weight": w} for w in (0, 9)), "margin.MarginPGD"]
    plain, unpaired, paired, by_margin = (first_loss(str(at), objective=each) for at, each in enumerate(objectives))
    assert by_margin != plain == unpaired < paired
    gentle = first_loss("gentle", trainer__callbacks=[{"class_path": "gentle.GentleFirstEpoch"}])
    assert gentle == first_loss("halved", threat__eps=4 / 255) < plain


def evaluate_with(module, body, eps):
    Path(f"{module}.py").write_text(f"def attack(model, images, labels, threat):\n    return {body}\n")
    attack = f"{{name: own, method: function, function: {module}.attack}}"
    Path("own.yaml").write_text(f"{{format: 1, name: own, version: 1, attacks: [{attack}]}}")
    # Class 1 is bright, and these images are 0.1 into it.
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2))
    model[1].load_state_dict({"weight": torch.tensor([[0.0] * 3, [1.0] * 3]), "bias": torch.tensor([1.5, 0])})
    return robustvit.evaluate(model, torch.full((2, 3, 1, 1), 0.6), [1, 1], eps=eps, suite="own.yaml")


def test_a_users_attack_is_held_to_the_threat_even_if_it_works_in_place():
    assert [evaluate_with("darken", "images.sub_(threat.eps)", eps).attacks["own"] for eps in (0.09, 0.11)] == [1, 0]
    report = evaluate_with("cheat", "images.zero_()", 0.09)
    assert (report.conclusive, report.upper_bound) == (False, 1)


def test_an_attack_that_leaves_the_threat_is_not_taken_for_a_sign_of_randomness(capsys):
    report = evaluate_with("overshoot", "images - 1.5 * threat.eps", 0.09)
    assert (report.attacks["own"], report.robust_accuracy) == (0, 1)
    print_report(report)
    assert "random" not in capsys.readouterr().out


def test_a_users_attack_that_is_missing_or_returns_no_images_is_named():
    with pytest.raises(InputError, match=r"careless\.attack must return"):
        evaluate_with("careless", "labels", 0.1)
    Path("own.yaml").write_text(Path("own.yaml").read_text().replace("careless", "gone"))
    with pytest.raises(InputError, match=r"cannot import the attack gone\.attack"):
        robustvit.evaluate(torch.nn.Flatten(), torch.rand(2, 3, 1, 1), [1, 1], suite="own.yaml")
