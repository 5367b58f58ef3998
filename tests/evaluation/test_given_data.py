"""`robustvit.evaluate` with a threat, with data of any kind, and into a folder."""

import copy
import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

import robustvit
from robustvit import L2, Linf
from robustvit.attacks.pgd import pgd
from robustvit.commands import main
from robustvit.errors import InputError
from robustvit.evaluation import attacking, decisions, measure
from robustvit.reporting.survey import survey
from robustvit.results.store import read_report, read_rows
from tests import tiny

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "<nine>"]


class Named(Dataset):
    classes = NAMES

    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


def quick(*arguments, threat=Linf(0.15), **options):  # noqa: B008 (frozen)
    return robustvit.evaluate(*arguments, threat=threat, suite="quick", **options)


def test_each_kind_of_data_and_each_spelling_of_the_threat_give_one_report(digits):
    model, images, labels = digits
    released = robustvit.evaluate(model, images, labels, 0.15, "quick")
    assert quick(model, images, labels, eps=0.15, norm="linf") == quick(model, (images, labels)) == released
    for data in (Named(images, labels), DataLoader(Named(images, labels), 7, shuffle=True)):
        report = quick(model, data)
        assert list(report.per_class) == NAMES
        # The order of named classes is checked on one more pass of each image, and is said to be assumed.
        assert (report.passes, report.assumptions[:-1]) == (released.passes + len(labels), released.assumptions)
        named = ("class_names", "per_class", "passes", "assumptions")
        assert replace(report, **{key: getattr(released, key) for key in named}) == released
        assert torch.equal(report.adversarial, released.adversarial)


def test_the_classes_figures_are_those_of_the_examples(digits):
    model, images, labels = digits
    report = quick(model, images, labels)
    clean, attacked = model(images).argmax(1), model(report.adversarial).argmax(1)
    assert report.majority_accuracy == labels.bincount().max().item() / len(labels)
    assert list(report.per_class) == list(range(10))
    for label, figures in report.per_class.items():
        own = labels == label
        assert figures["samples"] == own.sum()
        assert figures["clean_accuracy"] == pytest.approx((clean[own] == label).double().mean())
        assert figures["robust_accuracy"] == pytest.approx((attacked[own] == label).double().mean())
        assert figures["broken_into"] == Counter(attacked[own & (clean == label) & (attacked != label)].tolist())
    assert any(figures["broken_into"] for figures in report.per_class.values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"eps": 0.1}, "conflicts"),
        ({"threat": L2(0.5), "norm": "linf"}, "conflicts"),
        ({"threat": 0.1}, "such as robustvit.Linf"),
        ({"threat": Linf(0.1, resolution=32)}, r"resolution is 32, and the images are \(1, 8, 8\)"),
    ],
)
def test_a_threat_that_cannot_be_meant_is_refused(digits, options, cause):
    with pytest.raises(InputError, match=cause):
        quick(*digits, **options)


def test_a_folder_is_resumed_by_the_same_call_and_refuses_other_pixels(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "CHUNK_IMAGES", 40)
    whole, numbers = quick(*digits), []

    def interrupted_once(*arguments):
        numbers.append(arguments[-1])
        if numbers == [0, 1]:
            raise KeyboardInterrupt
        return decisions.measure_decision(*arguments)

    monkeypatch.setattr(attacking, "measure_decision", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        quick(*digits, out=tmp_path)
    resumed = quick(*digits, out=tmp_path)
    assert (numbers, resumed.adversarial) == ([0, 1, 1, 2], None)
    assert replace(resumed, source={}) == whole
    assert read_report(tmp_path) == resumed
    model, images, labels = digits
    with pytest.raises(InputError, match="differs in pixels"):
        quick(model, images.index_fill(0, torch.tensor(50), 0.5), labels, out=tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("drawn_examples")
def test_images_of_two_channels_that_are_not_square_reach_the_page(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(2 * 5 * 9, 10))
    data = Named(torch.rand(3, 2, 5, 9), [9, 9, 1])
    report = quick(model, data, threat=L2(9), out=tmp_path / "wide")
    assert report.command.startswith("robustvit.evaluate(Sequential(...), Named(...), threat=L2(9.0)")
    assert np.load(tmp_path / "wide/examples.npz")["clean"].shape == (3, 5, 9, 2)
    main(["report", str(tmp_path), "--own_images"])
    page = (tmp_path / "report.html").read_text()
    shown = ["&lt;nine&gt;", "66.67", "does not clearly beat", "L2 9.0 at native size", "Named(...)", "image/webp"]
    assert [text for text in shown if text not in page] == []
    assert "Left out" not in page


@pytest.mark.slow
def test_a_runs_own_weights_stand_under_it_and_meet_only_its_test_images(tmp_path):
    for number in range(40):
        (folder := tmp_path / "images" / ("dark" if number < 20 else "light")).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 6 * number).save(folder / f"{number}.png")
    run = tiny.train(tmp_path / "run", objective="nat", data__name="folder", data__root=str(tmp_path / "images"))
    model = robustvit.load(run)
    report = quick(model, tmp_path / "images", out=run / "python")
    main(
        ["evaluate", f"--checkpoint={run}", "--suite=quick", "--threat.eps=0.15", "--device=cpu", f"--out={run}/shell"]
    )
    assert list(read_rows(run / "python")) == list(read_rows(run / "shell"))
    assert (report.samples, list(report.per_class)) == (8, ["dark", "light"])

    next(model.parameters()).data += 1
    quick(model, tmp_path / "images", out=run / "changed")
    names = {path.name: each.name for path, each in survey(tmp_path).evaluations.items()}
    assert names == {"python": "run", "shell": "run", "changed": type(model).__name__}


@pytest.mark.slow
def test_a_run_of_ones_own_class_gets_its_evaluation_from_python(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 10))
    settings = {"trainer": {"max_steps": 2, "accelerator": "cpu"}, "wandb": {"mode": "disabled"}}
    run = robustvit.fit(model, "digits", threat=L2(0.5), out=tmp_path / "mine", **settings)
    report = quick(run.model, "digits", out=run.folder / "test")
    found = survey(tmp_path)
    (each,) = found.evaluations.values()
    assert (found.problems, each.name, each.command.line) == ([], "mine", report.command)
    assert (str(each.run.record.threat), each.run.record.from_python) == ("L2 0.5 at 8 px", ["model"])


def test_the_examples_transfer_as_well_as_those_of_pgd(digits):
    model, images, labels = digits
    other = copy.deepcopy(model)
    for weight in other.parameters():
        weight.data += 0.5 * weight.data.std() * torch.randn_like(weight)
    report = robustvit.evaluate(model, images, labels, threat=Linf(0.25))
    by_pgd = pgd(model, images, labels, Linf(0.25), steps=10)
    ours, theirs = ((other(each).argmax(1) == labels).sum() for each in (report.adversarial, by_pgd))
    assert ours <= theirs + 2
    is_wrong = model(images).argmax(1) != labels
    assert (report.adversarial != images).flatten(1).any(1)[is_wrong].tolist() == [True] * int(is_wrong.sum()) != []


def test_a_report_pickles_with_its_examples_and_without_its_model(digits):
    report = quick(*digits)
    stored = pickle.dumps(report)
    assert b"Conv2d" not in stored
    assert torch.equal(pickle.loads(stored).adversarial, report.adversarial)


@pytest.mark.parametrize("is_normalised", [True, False])
def test_a_librarys_bare_network_is_refused_if_it_was_trained_on_normalised_images(digits, is_normalised):
    _, images, labels = digits
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    model.pretrained_cfg = {"mean": [0.5], "std": [0.25]}
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(100):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model((images - 0.5) / 0.25 if is_normalised else images), labels).backward()
        optimiser.step()
    if is_normalised:
        with pytest.raises(InputError, match="does better on normalised images"):
            quick(model, images, labels)
        model = robustvit.wrap(model, mean=0.5, std=0.25)
    assert quick(model, images, labels).clean_accuracy == 1
