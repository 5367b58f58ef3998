"""What a model means reaches the figure, from Python and from the command line."""

import argparse
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import robustvit
from robustvit.commands import main
from robustvit.results.store import read_report
from tests.models.test_weight_files import MEAN, STD, under

pytestmark = pytest.mark.slow


def write(root, images, names):
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(root / name / f"{number}.png")
    return root


def brightest_channel():
    net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3, bias=False))
    net[2].weight.data = 20 * torch.eye(3)
    return net


def test_a_trained_class_of_ones_own_keeps_its_classes_where_a_folder_lacks_one(tmp_path):
    labels = torch.arange(18) % 3
    for part in ("train", "test"):
        images = 0.5 * torch.rand(18, 3, 8, 8) + 0.5 * torch.eye(3)[labels, :, None, None]
        write(tmp_path / part, images, np.array(["a", "b", "c"])[labels])
    shutil.rmtree(tmp_path / "test/a")
    train, test = (ImageFolder(tmp_path / part, ToTensor()) for part in ("train", "test"))
    settings = {"trainer": {"max_steps": 1, "accelerator": "cpu"}, "wandb": {"mode": "disabled"}}
    run = robustvit.fit(brightest_channel(), train, objective="nat", batch_size=4, out=tmp_path / "run", **settings)
    for model in (run.model, robustvit.load(tmp_path / "run", model=brightest_channel())):
        report = robustvit.evaluate(model, test, eps=0, suite="quick")
        assert (report.clean_accuracy, list(report.per_class), report.assumptions) == (1, ["b", "c"], [])
        assert robustvit.certify(model, test, sigma=0.01, draws=10, attack=False).plain_accuracy == 1


@pytest.fixture
def labelled(tmp_path):
    """A network, and the flags of a folder that it labelled, on images of 32 x 16 with ImageNet's normalisation."""
    net = timm.create_model("test_resnet", num_classes=2, zero_init_last=False).eval()
    images = (255 * torch.rand(24, 3, 32, 16) * torch.rand(24, 3, 1, 1)).round() / 255
    with torch.no_grad():
        net.fc.weight *= 1000
        net.fc.bias -= net((images - MEAN) / STD).mean(0)
        labels = net((images - MEAN) / STD).argmax(1)
    write(tmp_path / "images", images, map(str, labels.tolist()))
    return net, ["--data.name=folder", f"--data.root={tmp_path / 'images'}", "--suite=quick", "--eps=0", "--device=cpu"]


def test_a_file_is_scored_with_the_weights_and_the_normalisation_that_it_holds(tmp_path, labelled, capsys):
    net, data = labelled
    weights, lagging = net.state_dict(), timm.create_model("test_resnet", num_classes=2).state_dict()
    size = {"input_size": [3, 32, 16], "crop_pct": 1.0}
    statistics = {"mean": MEAN.flatten().tolist(), "std": STD.flatten().tolist()}

    def scored(name, content, *flags):
        torch.save({"args": argparse.Namespace(**size)} | content, tmp_path / "x.pth")
        model = ["--model.name=test_resnet", f"--model.pretrained={tmp_path / 'x.pth'}"]
        main(["evaluate", *model, *data, *flags, f"--out={tmp_path / name}"])
        report = read_report(tmp_path / name)
        return report.clean_accuracy, any("normalisation" in each for each in report.assumptions)

    accuracy, is_assumed = scored("bare", {"model": weights})
    assert (accuracy < 0.8, is_assumed) == (True, True)
    assert "mean (0.5, 0.5, 0.5)" in "".join(capsys.readouterr())
    flags = [f"--model.{key}={values}" for key, values in statistics.items()]
    assert scored("flags", {"model": weights}, *flags) == (1, False)
    assert scored("layer", {"model": under("0.", {"mean": MEAN, "std": STD}) | under("1.", weights)}) == (1, False)
    both = {"args": argparse.Namespace(**size, **statistics), "state_dict": weights, "state_dict_ema": lagging}
    assert scored("chosen", both, "--model.weights_key=state_dict") == (1, False)
    with pytest.raises(SystemExit):
        scored("guessed", both)
    assert "state_dict, state_dict_ema" in capsys.readouterr().err


def test_a_folder_of_timms_is_scored_at_an_input_that_is_not_square(tmp_path, labelled):
    net, data = labelled
    statistics = {"mean": MEAN.flatten().tolist(), "std": STD.flatten().tolist()}
    net.pretrained_cfg |= statistics | {"input_size": (3, 32, 16), "crop_pct": 1.0}
    timm.models._hub.save_for_hf(net, str(tmp_path / "model"), safe_serialization=True)
    main(["evaluate", f"--model.name=local-dir:{tmp_path / 'model'}", *data, f"--out={tmp_path / 'out'}"])
    assert read_report(tmp_path / "out").clean_accuracy == 1


@pytest.mark.parametrize("outputs", [None, "probabilities"])
def test_a_single_output_from_a_sigmoid_is_attacked_and_certified_as_a_probability(outputs):
    """The boundary is a mean of 0.5, which lies 0.01 from each image in L-inf, and 0.04 in L2."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(16, 1), nn.Sigmoid())
    nn.init.constant_(net[1].weight, 10), nn.init.constant_(net[1].bias, -80)
    model, labels = robustvit.wrap(net, outputs=outputs) if outputs else net, torch.tensor([0, 1, 1, 1, 1])
    images = (0.49 + 0.02 * labels).view(5, 1, 1, 1).expand(5, 1, 4, 4)
    report = robustvit.evaluate(model, images, labels, eps=0.02, suite="quick")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0)
    radii = robustvit.certify(model, images, labels, sigma=0.05, attack=False).radii
    assert 0.02 < radii.min() <= radii.max() <= 0.04
