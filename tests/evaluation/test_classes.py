"""Classes meet a model's outputs by name, and an order that the answers speak against is refused."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import robustvit
from robustvit import InputError
from robustvit.commands import main
from robustvit.evaluation.classes import require_order
from robustvit.results.store import read_report

ANIMALS = ["ant", "bee", "cat", "dog"]


class GreyReader(nn.Module):
    """Output i stands for grey level 20 i."""

    def __init__(self, outputs):
        super().__init__()
        self.register_buffer("levels", 20 * torch.arange(outputs) / 255)

    def forward(self, images):
        return -100 * (self.levels - images.mean((1, 2, 3))[:, None]).abs()


def write(root, names, each=6):
    """Class i, of those that have a name, is grey level 20 i."""
    for output, name in enumerate(names):
        for number in range(each if name else 0):
            (root / name).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4), (20 * output + number,) * 3).save(root / name / f"{number}.png")
    return root


def clean(model, data):
    return robustvit.evaluate(model, data, eps=0, suite="quick")


@pytest.mark.parametrize("as_data", [str, lambda root: ImageFolder(root, ToTensor())], ids=["path", "dataset"])
def test_a_missing_class_folder_shifts_no_label(tmp_path, as_data):
    data = as_data(write(tmp_path, ["ant", None, "cat", "dog"]))
    named = robustvit.wrap(GreyReader(4), classes=ANIMALS)
    report = clean(named, data)
    assert (report.clean_accuracy, list(report.per_class), report.class_names) == (1, ["ant", "cat", "dog"], ANIMALS)
    assert robustvit.certify(named, data, sigma=0.01, draws=10, attack=False).plain_accuracy == 1
    for measure in (clean, robustvit.certify):
        with pytest.raises(InputError, match="the model has 4 classes, but the images have 3"):
            measure(GreyReader(4), data)


def test_a_dataset_may_leave_outputs_to_spare_where_the_answers_bear_that_out(tmp_path):
    report = clean(GreyReader(6), ImageFolder(write(tmp_path, ANIMALS), ToTensor()))
    assert (report.clean_accuracy, report.class_names[3:]) == (1, ["dog", "output 4", "output 5"])
    assert any("in their order" in each for each in report.assumptions)


def test_folders_named_by_numbers_are_indices(tmp_path):
    numbers = list(map(str, range(12)))
    write(tmp_path, numbers)
    assert clean(GreyReader(12), tmp_path).clean_accuracy == 1
    assert clean(robustvit.wrap(GreyReader(12), classes=list("abcdefghijkl")), tmp_path).clean_accuracy == 1
    with pytest.raises(InputError, match=rf"in the order \[{','.join(numbers)}\], which explains 100%"):
        clean(GreyReader(12), ImageFolder(tmp_path, ToTensor()))
    shutil.rmtree(tmp_path / "3")
    assert clean(GreyReader(12), tmp_path).clean_accuracy == 1
    assert clean(GreyReader(12), ImageFolder(tmp_path, ToTensor())).clean_accuracy == 1


@pytest.mark.parametrize("order", [["dog", "ant", "cat", "bee"], sorted(map(str, range(12)))], ids=["words", "numbers"])
def test_another_order_is_shown_and_then_taken_as_a_flag(tmp_path, monkeypatch, capsys, order):
    monkeypatch.setattr(nn, "grey_reader", lambda: GreyReader(len(order)), raising=False)
    flags = [
        "--model.factory=torch.nn.grey_reader",
        "--data.name=folder",
        f"--data.root={write(tmp_path / 'a', order)}",
    ]
    flags += [f"--out={tmp_path / 'out'}", "--device=cpu"]
    shown = f"[{','.join(order)}]"
    for verb in (["evaluate"], ["certify", "--sigma=0.1"]):
        with pytest.raises(SystemExit, match="2"):
            main([*verb, *flags])
        assert f"in the order {shown}" in capsys.readouterr().err
    main(["evaluate", *flags, "--suite=quick", "--eps=0", f"--model.classes={shown}"])
    assert read_report(tmp_path / "out").clean_accuracy == 1


def test_one_image_of_each_class_is_enough_to_tell_text_from_number_order():
    names, labels = sorted(map(str, range(1000))), np.arange(1000)
    with pytest.raises(InputError, match=r"order \[0,1,2,3,"):
        require_order(names, labels, labels, np.array(list(map(int, names))), 1000)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(2, 40), st.integers(1, 60), st.floats(0, 1), st.booleans(), st.integers(0, 999))
def test_a_model_in_the_right_order_is_not_refused_however_weak(classes, each, accuracy, is_constant, seed):
    generator = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes).repeat(each), np.zeros(5 * each, int)])
    guesses = np.full(len(labels), classes - 1) if is_constant else generator.integers(classes, size=len(labels))
    answers = np.where(generator.random(len(labels)) < accuracy, labels, guesses)
    names = [f"class {index}" for index in range(classes)]
    assert require_order(names, np.arange(classes), labels, answers, classes) is None


def test_a_folder_from_when_numbers_were_sorted_as_text_goes_on(tmp_path, monkeypatch):
    names = sorted(map(str, range(12)))
    named, photos = robustvit.wrap(GreyReader(12), classes=names), write(tmp_path / "photos", names, each=2)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("robustvit.data.sources.folders.in_label_order", lambda names: tuple(sorted(names)))
        first = robustvit.evaluate(named, photos, suite="quick", out=tmp_path)
    request = json.loads((tmp_path / "request.json").read_text())
    (tmp_path / "request.json").write_text(json.dumps(request | {"format": 1, "outputs": None}))
    assert robustvit.evaluate(named, photos, suite="quick", out=tmp_path) == first
    (tmp_path / "request.json").write_text(json.dumps(request))
    with pytest.raises(InputError, match="differs in images"):
        robustvit.evaluate(named, photos, suite="quick", out=tmp_path)


def test_classes_come_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(nn, "grey_reader", lambda: GreyReader(4), raising=False)
    (tmp_path / "names.txt").write_text("\n".join(ANIMALS[::-1]))
    flags = ["--model.factory=torch.nn.grey_reader", f"--model.classes={tmp_path / 'names.txt'}", "--suite=quick"]
    main(
        [
            "evaluate",
            *flags,
            "--data.name=folder",
            f"--data.root={write(tmp_path / 'a', ANIMALS[::-1])}",
            f"--out={tmp_path}",
        ]
    )
    assert read_report(tmp_path).clean_accuracy == 1
