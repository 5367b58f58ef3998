"""Suites corruptions and shift, on small folders in each published layout."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import ImageNetInfo
from torch import nn

from robustvit.data.corruptions import ALEXNET_ERRORS, CORRUPTIONS
from robustvit.data.known import known_set
from robustvit.data.shift import shifted_classes
from robustvit.errors import InputError
from robustvit.evaluation.choices import DataChoice, ModelChoice
from robustvit.evaluation.request import evaluate_into
from robustvit.results.store import read_report, read_rows

WNIDS = ImageNetInfo().label_names()


class ColourReader(nn.Module):
    """Prefers the class nearest to the number that an image's red and green spell."""

    def __init__(self, classes):
        super().__init__()
        self.register_buffer("classes", torch.arange(classes))

    def forward(self, images):
        red, green, _ = (images.mean((2, 3)) * 255).T
        return -(self.classes - (red * 100 + green)[:, None]).abs()


def spelling(number, side):
    return np.full((side, side, 3), (number // 100, number % 100, 0), np.uint8)


def save(folder, numbers, side):
    folder.mkdir(parents=True, exist_ok=True)
    for position, number in enumerate(numbers):
        Image.fromarray(spelling(number, side)).save(folder / f"{position}.png")


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    def run(classes, name, suite, root, **more):
        monkeypatch.setattr(nn, "colour_reader", lambda: ColourReader(classes), raising=False)
        model, data = ModelChoice(factory="torch.nn.colour_reader"), DataChoice(name, str(root))
        return evaluate_into(out=tmp_path / "out", model=model, data=data, suite=suite, device="cpu", **more)

    return run


def write_cifar(root, name, corruptions=CORRUPTIONS):
    """Five images, of which severity s spoils s - 1, and all five in the four corruptions that do not count."""
    known = known_set(name)
    labels = np.arange(5) * (known.class_count // 5)
    for label in labels:
        save(root / name / "test" / known.class_names[label], [label], 32)
    folder = root / f"{known.title}-C"
    folder.mkdir()
    np.save(folder / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    for corruption in corruptions:
        spoilt = [np.arange(5) < (count if corruption in ALEXNET_ERRORS else 5) for count in range(5)]
        np.save(folder / corruption, np.stack([spelling(number, 32) for number in (labels + spoilt).ravel()]))
    return folder


@pytest.mark.parametrize(("name", "classes", "root"), [("cifar10", 10, "CIFAR-10-C"), ("cifar100", 100, "cifar100")])
def test_cifar_c_gives_each_severity_and_the_plain_mean_of_fifteen(tmp_path, evaluate, name, classes, root):
    write_cifar(tmp_path, name)
    report = evaluate(classes, name, "corruptions", tmp_path / root)
    assert (report.samples, report.clean_accuracy, report.robust_accuracy, report.warnings) == (5, 1, None, [])
    assert [report.sets[f"fog/{severity}"]["error"] for severity in range(1, 6)] == pytest.approx(
        [0, 0.2, 0.4, 0.6, 0.8]
    )
    assert report.summary["corruptions"]["spatter"] == 1
    assert report.summary["mce"] == report.summary["difference"] == pytest.approx(0.4)
    assert read_report(tmp_path / "out") == report
    assert len(list(read_rows(tmp_path / "out"))) == 5 + 19 * 5 * 5


def test_a_sample_limit_applies_to_each_severity_and_missing_corruptions_are_named(tmp_path, evaluate):
    folder = write_cifar(tmp_path, "cifar10", ["fog"]).rename(tmp_path / "elsewhere")
    report = evaluate(10, "cifar10", "corruptions", tmp_path, samples=2, shifted_root=str(folder))
    assert [each["samples"] for each in report.sets.values()] == [2] * 6
    assert "lacks gaussian_noise" in report.warnings[0]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: shutil.rmtree(folder), "found no CIFAR-10-C"),
        (lambda folder: (folder / "labels.npy").unlink(), "labels.npy cannot be read"),
        (lambda folder: (folder / "fog.npy").write_bytes((folder / "fog.npy").read_bytes()[:500]), "fog.npy cannot"),
        (lambda folder: np.save(folder / "fog", np.array([print], object)), "fog.npy cannot be read"),
        (lambda folder: np.save(folder / "fog", np.zeros((25, 32, 32, 3))), "must be uint8"),
        (lambda folder: np.save(folder / "labels", np.arange(25)), "not CIFAR-10-C"),
    ],
)
def test_damaged_cifar_c_is_refused_before_any_work(tmp_path, evaluate, damage, cause):
    damage(write_cifar(tmp_path, "cifar10", ["fog"]))
    with pytest.raises(InputError, match=cause):
        evaluate(10, "cifar10", "corruptions", tmp_path, shifted_root=str(tmp_path))
    assert not (tmp_path / "out").exists()


def test_tiny_imagenet_c_maps_by_wnid_and_skips_the_stray_folders_under_frost(tmp_path, evaluate):
    wnids = WNIDS[10:13]
    for label, wnid in enumerate(wnids):
        save(tmp_path / "tiny-imagenet-200" / "val" / wnid, [label], 64)
    for severity in "12345":
        frost = tmp_path / "Tiny-ImageNet-C" / "Tiny-ImageNet-C" / "frost" / severity
        for wnid, number in zip([WNIDS[0], *wnids], [0, 0, 1, 0], strict=True):
            save(frost / wnid, [number], 64)
    report = evaluate(3, "tiny_imagenet", "corruptions", tmp_path / "tiny-imagenet-200")
    assert report.summary["mce"] == pytest.approx(1 / 3)
    assert "1 folders under frost" in report.warnings[1]


def test_imagenet_c_is_normalised_by_alexnet_and_never_cropped(tmp_path, evaluate):
    save(tmp_path / "imagenet" / "val" / WNIDS[7], [7], 224)
    for severity in "12345":
        folder = tmp_path / "ImageNet-C" / "weather" / "fog" / severity / WNIDS[7]
        save(folder, [7], 224)
        # Only a border, which a second crop would cut off, makes this image wrong.
        framed = np.pad(spelling(7, 204), ((10, 10), (10, 10), (0, 0)), constant_values=9)
        Image.fromarray(framed).save(folder / "framed.png")
    summary = evaluate(1000, "imagenet", "corruptions", tmp_path).summary
    assert (summary["mean_error"], summary["mce"]) == pytest.approx((0.5, 0.5 / 0.819324))


def test_shift_keeps_each_sets_own_logits_and_its_own_clean_images(tmp_path, evaluate):
    # Class 6 (stingray) is the first of ImageNet-A, and class 1 (goldfish) the first of ImageNet-R.
    save(tmp_path / "imagenet" / "val" / WNIDS[6], [5], 40)
    save(tmp_path / "imagenet" / "val" / WNIDS[1], [1, 999], 40)
    save(tmp_path / "imagenet-a" / WNIDS[6], [0, 5, 6, 999], 40)
    (tmp_path / "imagenet-a" / "README.txt").write_text("n01498041 stingray")
    save(tmp_path / "imagenet-r" / WNIDS[1], [0], 40)
    save(tmp_path / "ImageNet-Sketch" / "sketch" / WNIDS[1], [0, 1], 40)

    report = evaluate(1000, "imagenet", "shift", tmp_path)
    assert (report.clean_accuracy, report.robust_accuracy) == (pytest.approx(1 / 3), None)
    assert report.summary["ImageNet-A"] == {"clean_error": 0, "shifted_error": 0.25, "difference": 0.25}
    assert report.summary["ImageNet-Sketch"] == pytest.approx(
        {"clean_error": 2 / 3, "shifted_error": 0.5, "difference": -1 / 6}
    )
    assert report.summary["ImageNet-R"]["shifted_error"] == 0
    assert report.sets["ImageNet-R/clean"]["samples"] == 3


@pytest.mark.slow
def test_attacks_on_imagenet_a_keep_its_200_logits_too(tmp_path, evaluate):
    for wnid in shifted_classes("ImageNet-A"):
        save(tmp_path / "imagenet-a" / wnid, [0 if wnid == WNIDS[6] else WNIDS.index(wnid)], 4)
    report = evaluate(1000, "folder", "quick", tmp_path / "imagenet-a", eps=1e-6)
    assert report.clean_accuracy == report.robust_accuracy == 1


@pytest.mark.slow
def test_imagenet_a_classes_with_real_weights(real_data, tmp_path):
    """Needs timm's resnet18.a1_in1k in the local Hugging Face cache, and downloads nothing."""
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("timm/resnet18.a1_in1k has not been downloaded")
    shutil.copyfile(weights, tmp_path / "weights.safetensors")
    for folder in (real_data / "samples" / "imagenet" / "val").iterdir():
        if folder.name in shifted_classes("ImageNet-A"):
            shutil.copytree(folder, tmp_path / "imagenet-a" / folder.name)
    model = ModelChoice("resnet18.a1_in1k", str(tmp_path / "weights.safetensors"))
    data = DataChoice("imagenet", str(real_data / "samples" / "imagenet"))
    report = evaluate_into(out=tmp_path / "out", model=model, data=data, suite="shift", shifted_root=str(tmp_path))
    assert report.sets["ImageNet-A"]["samples"] >= 5
    assert report.summary["ImageNet-A"]["shifted_error"] == report.summary["ImageNet-A"]["clean_error"] < 0.3
