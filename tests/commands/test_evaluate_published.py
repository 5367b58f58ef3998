"""`evaluate --model.name`: a timm model with its own weights, head and crop."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

from robustvit.errors import InputError
from robustvit.evaluation import measure
from robustvit.evaluation.choices import DataChoice, ModelChoice
from robustvit.evaluation.opened_model import OpenedModel
from robustvit.evaluation.request import evaluate_into
from robustvit.imaging.preprocess import Preprocess
from robustvit.results.pictures import EXAMPLES
from robustvit.results.store import read_rows

# Published with a crop of 0.95 and a bicubic filter.
NAME, SIZE = "test_efficientnet.r160_in1k", 160


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """On four photos of two of ImageNet's classes, in two chunks."""
    monkeypatch.setattr(measure, "CHUNK_IMAGES", 2)
    for number, noise in enumerate(np.random.default_rng(0).integers(256, size=(4, 150, 200, 3), dtype=np.uint8)):
        folder = tmp_path / "photos" / ("n01440764", "n01443537")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise).save(folder / f"{number}.png")

    def run(weights=False, out="out"):
        model, data = ModelChoice(NAME, weights and str(weights)), DataChoice("folder", str(tmp_path / "photos"))
        return evaluate_into(out=tmp_path / out, model=model, data=data, suite="quick", eps=0, device="cpu")

    return run


@pytest.mark.parametrize("answer", [0, 1])
def test_a_fine_tuned_head_is_the_one_that_answers(evaluate, tmp_path, answer):
    tuned = timm.create_model(NAME, num_classes=2)
    tuned.get_classifier().bias.data[answer] = 100
    torch.save(tuned.state_dict(), tmp_path / "tuned.pth")
    assert evaluate(tmp_path / "tuned.pth").clean_accuracy == 0.5
    assert {row.prediction for row in read_rows(tmp_path / "out")} == {answer}


@pytest.mark.parametrize(("classes", "cause"), [(0, "lack the head"), (3, "has 3 classes, but the images have 2")])
def test_weights_with_no_head_for_these_images_are_refused(evaluate, tmp_path, classes, cause):
    torch.save(timm.create_model(NAME, num_classes=classes).state_dict(), tmp_path / "tuned.pth")
    with pytest.raises(InputError, match=cause):
        evaluate(tmp_path / "tuned.pth")


def test_photos_are_cropped_as_the_weights_were_published(evaluate, tmp_path):
    evaluate()
    resize = transforms.Resize(int(SIZE / 0.95), transforms.InterpolationMode.BICUBIC)
    photo = Image.open(tmp_path / "photos" / next(read_rows(tmp_path / "out")).id)
    expected = np.asarray(transforms.CenterCrop(SIZE)(resize(photo))) / 255
    assert any(np.allclose(shown, expected) for shown in np.load(tmp_path / "out" / EXAMPLES)["clean"])


def test_a_folder_begun_by_the_first_release_goes_on_with_its_crop(evaluate, tmp_path, monkeypatch):
    seen = []

    def interrupted_once(*arguments):
        seen.append(arguments[2])
        if len(seen) == 2:
            raise KeyboardInterrupt
        return measure.measure(*arguments)

    monkeypatch.setattr("robustvit.evaluation.decisions.measure", interrupted_once)
    with monkeypatch.context() as first_release, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        first_release.setattr(OpenedModel, "framing", lambda _, side: Preprocess((side, side)))
        evaluate()
    request, part = tmp_path / "out" / "request.json", tmp_path / "out" / "unfinished" / "00000000.json"
    keys = "model", "images", "suite", "threat", "seed", "repeats", "curve"
    request.write_text(json.dumps({key: json.loads(request.read_text())[key] for key in keys} | {"format": 1}))
    stored = json.loads(part.read_text())
    for row in stored["rows"]:
        del row["clean_prediction"]
    part.write_text(json.dumps(stored))

    report = evaluate()
    assert torch.equal(seen[1], seen[2])
    assert (report.samples, report.source["crop"]) == (4, None)
    assert "begun with a crop of 0.875" in report.warnings[0]
    assert evaluate() == report
    assert len(seen) == 3
