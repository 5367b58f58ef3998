"""Suite robustbench."""

import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from pyautoattack import AutoAttack
from torch import nn
from torchvision.datasets import CIFAR10
from torchvision.transforms import ToTensor

import robustvit
from robustvit import InputError
from robustvit.data.known import known_set
from robustvit.evaluation.choices import DataChoice, ModelChoice
from robustvit.evaluation.request import evaluate_into
from robustvit.results.store import read_rows

HERE = __name__


def small():
    """It answers 8, a ship, to blue images, and 6, a frog, to red ones."""
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 10))
    model[2].weight.data = torch.zeros(10, 3).index_put_((torch.tensor([8, 6]),), 2 * torch.eye(3)[[2, 0]])
    model[2].bias.data = torch.arange(10) / 1000
    return model


def noisy():
    return nn.Sequential(nn.Flatten(), Noise(), nn.Linear(3072, 10))


class Noise(nn.Module):
    def forward(self, values):
        return values + torch.randn_like(values)


def evaluate(out, root, model="small", name="cifar10", **flags):
    data = DataChoice(name, str(root))
    return evaluate_into(None, out, model=ModelChoice(factory=f"{HERE}.{model}"), data=data, **flags)


@pytest.mark.slow
def test_each_verdict_is_that_of_autoattack_on_torchvisions_first_images(real_data, tmp_path, monkeypatch):
    report = evaluate(tmp_path / "out", real_data, suite="robustbench", samples=10)

    (tmp_path / "cifar-10-batches-py").mkdir()
    (tmp_path / "cifar-10-batches-py" / "test_batch").symlink_to(real_data / "test_batch")
    monkeypatch.setattr(CIFAR10, "_check_integrity", lambda _: True)
    monkeypatch.setattr(CIFAR10, "_load_meta", lambda _: None)
    images, labels = next(iter(torch.utils.data.DataLoader(CIFAR10(tmp_path, False, ToTensor()), 10)))
    model = small().eval()
    examples, _ = AutoAttack(model, eps=8 / 255, seed=0).run_standard_evaluation(images, labels)
    clean, robust = ((model(each).argmax(1) == labels).tolist() for each in (images, examples))
    rows = list(read_rows(tmp_path / "out"))
    assert ([row.clean for row in rows], [row.robust for row in rows]) == (clean, robust)
    assert 0 < sum(robust) < sum(clean)

    entry = json.loads((tmp_path / "out" / "robustbench.json").read_text())
    expected = {"dataset": "cifar10", "eps": "8/255", "clean_acc": f"{10 * sum(clean)}.0", "number_forward_passes": 1}
    assert entry.items() >= (expected | {"autoattack_acc": f"{10 * sum(robust)}.0", "name": None}).items()
    first = evaluate(tmp_path / "adaptive", real_data, samples=10, sampling="first")
    assert first.source["images_sha256"] == report.source["images_sha256"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"model": "noisy"}, "takes no random model"),
        ({"eps": 4 / 255}, "scores cifar10 at L-inf 8/255 or L2 0.5"),
        ({"sampling": "balanced"}, "leave out --sampling"),
        ({"labels": [0] * 8}, "not in the official order"),
    ],
)
def test_what_the_leaderboard_would_not_take_is_refused(tmp_path, flags, cause):
    flags = dict(flags)
    pixels = np.random.default_rng(0).integers(256, size=(8, 3072), dtype=np.uint8)
    batch = {"data": pixels, "labels": flags.pop("labels", [3, 8, 8, 0, 6, 6, 1, 6])}
    (tmp_path / "test_batch").write_bytes(pickle.dumps(batch))
    with pytest.raises(InputError, match=cause):
        evaluate(tmp_path / "out", tmp_path, suite="robustbench", **flags)


def test_other_images_are_refused():
    with pytest.raises(InputError, match="use suite autoattack"):
        robustvit.evaluate(small(), torch.rand(2, 3, 32, 32), [0, 1], suite="robustbench")


def imagenets():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1000))


def test_imagenets_images_are_those_of_the_list_in_its_order(tmp_path):
    files = [f"{wnid}/ILSVRC2012_val_{at:08}.JPEG" for at, wnid in enumerate(known_set("imagenet").class_names[:4])]
    for level, file in enumerate(files):
        (tmp_path / "val" / file).parent.mkdir(parents=True)
        Image.new("RGB", (20, 16), (50 * level, 99, 0)).save(tmp_path / "val" / file)
    flags = {"model": "imagenets", "name": "imagenet", "suite": "quick", "sampling": "first", "attack_resolution": 8}
    with pytest.raises(InputError, match=r"copy imagenet_test_image_ids\.txt"):
        evaluate(tmp_path / "out", tmp_path, **flags)
    (tmp_path / "imagenet_test_image_ids.txt").touch()
    with pytest.raises(InputError, match="is empty"):
        evaluate(tmp_path / "out", tmp_path, **flags)
    (tmp_path / "imagenet_test_image_ids.txt").write_text("\r\n".join([files[2], files[0], files[3], ""]))
    evaluate(tmp_path / "out", tmp_path, samples=2, **flags)
    assert [row.id for row in read_rows(tmp_path / "out")] == [f"val/{files[2]}", f"val/{files[0]}"]
