"""CIFAR's networks, against RobustBench's own classes, which torchattacks installs."""

import importlib.util
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn

import robustvit
from robustvit import InputError
from robustvit.models.build import new_classifier
from robustvit.models.config import ModelConfig
from robustvit.models.pretrained import load_pretrained

CIFAR10 = torch.tensor([[0.4914, 0.4822, 0.4465], [0.2471, 0.2435, 0.2616]]).view(2, 3, 1, 1)
CIFAR100 = {"mean": (0.5071, 0.4865, 0.4409), "std": (0.2673, 0.2564, 0.2762)}
IMAGES = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@cache
def zoo(file):
    """By its path, as the package itself imports much else."""
    package = Path(importlib.util.find_spec("robustbench").origin).parent
    spec = importlib.util.spec_from_file_location(file, package / "model_zoo" / "architectures" / f"{file}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def wide(depth=10, **arguments):
    return zoo("wide_resnet").WideResNet(depth, widen_factor=2, **arguments)


def preact(block="PreActBlock", **arguments):
    return zoo("resnet").PreActResNet(getattr(zoo("resnet"), block), [2, 2, 2, 2], **arguments)


def deepminds(kind="DMWideResNet", **arguments):
    return getattr(zoo("dm_wide_resnet"), kind)(**{"activation_fn": nn.SiLU} | arguments)


def as_they_are(images):
    return images


def normalised(images):
    return (images - CIFAR10[0]) / CIFAR10[1]


def trained(network, prepare):
    """Its BatchNorm layers have the statistics of these inputs, and weights that tell them apart."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            nn.init.normal_(layer.weight, 1, 0.2), nn.init.normal_(layer.bias, 0, 0.2)
    with torch.no_grad():
        network(prepare(IMAGES))
        return network.state_dict(), network.eval()(prepare(IMAGES))


@pytest.mark.parametrize(
    ("file", "name", "network", "prepare"),
    [
        ("Carmon2019Unlabeled", "wrn_16_2", lambda: wide(16, sub_block1=True), as_they_are),
        ("Hendrycks2019Using", "wrn_10_2", wide, lambda images: 2 * images - 1),
        ("Wang2023Better", "wrn_16_2", lambda: deepminds(depth=16, width=2), as_they_are),
        ("Cui2023", "wrn_10_1", lambda: deepminds(num_classes=100, depth=10, width=1, **CIFAR100), as_they_are),
        ("mine", "wrn_10_1_relu", lambda: deepminds(depth=10, width=1, activation_fn=nn.ReLU), as_they_are),
        ("Rebuffi2021Fixing_R18", "preact_resnet18", lambda: deepminds("DMPreActResNet"), as_they_are),
        ("Wong2020Fast", "preact_resnet18", preact, normalised),
        ("Rice2020Overfitting", "preact_resnet18", lambda: preact("PreActBlockV2", bn_before_fc=True), normalised),
        ("Sehwag2021Proxy_R18", "cifar_resnet18", lambda: zoo("resnet").ResNet18(), as_they_are),
    ],
)
def test_a_file_of_the_zoo_gives_the_logits_of_its_class(tmp_path, file, name, network, prepare):
    weights, expected = trained(network(), prepare)
    torch.save(
        {"state_dict": {f"module.{key}": each for key, each in weights.items()}}, path := tmp_path / f"{file}.pt"
    )
    torch.testing.assert_close(robustvit.load(name, weights=path)(IMAGES), expected, atol=1e-4, rtol=1e-4)
    start = new_classifier(ModelConfig(name), list(map(str, range(expected.shape[1]))), 32)
    load_pretrained(start, str(path))
    torch.testing.assert_close(start.eval()(IMAGES), expected, atol=1e-4, rtol=1e-4)


def test_weights_that_were_trained_on_another_normalisation_are_not_scored_without_it(tmp_path):
    weights, expected = trained(wide(), normalised)
    torch.save(weights, path := tmp_path / "renamed.pt")
    with pytest.raises(InputError, match=r"give their normalisation as --model\.mean"):
        robustvit.load("wrn_10_2", weights=path)
    with pytest.raises(InputError, match="give their normalisation"):
        load_pretrained(new_classifier(ModelConfig("wrn_10_2"), list("0123456789"), 32), str(path))
    torch.testing.assert_close(
        robustvit.load("wrn_10_2", weights=path, mean=CIFAR10[0], std=CIFAR10[1])(IMAGES), expected
    )
    torch.save(weights | {"mu": CIFAR10[:1], "sigma": CIFAR10[1:]}, path)
    torch.testing.assert_close(robustvit.load("wrn_10_2", weights=path)(IMAGES), expected)


@pytest.mark.parametrize("name", ["wrn_10_1", "preact_resnet18", "test_resnet"])
def test_weights_that_do_not_fit_name_the_nearest_network(tmp_path, name):
    torch.save(wide(22).state_dict(), tmp_path / "some.pt")
    with pytest.raises(InputError, match="The nearest known network is wrn_22_2"):
        robustvit.load(name, weights=tmp_path / "some.pt")


@pytest.mark.parametrize(("name", "cause"), [("wrn_30_10", "such as 28 or 34"), ("wrn_28_10", "no published weights")])
def test_a_name_alone_is_refused_with_the_cause(name, cause):
    with torch.device("meta"), pytest.raises(InputError, match=cause):
        robustvit.load(name)


@pytest.mark.slow
def test_a_training_keeps_the_variant_of_the_file_that_it_starts_from(tmp_path):
    torch.save(deepminds(depth=10, width=1).state_dict(), tmp_path / "start.pt")
    settings = {"objective": "nat", "optimizer": {"lr": 0}, "trainer": {"max_steps": 1, "logger": False}}
    data, model = (IMAGES.repeat(5, 1, 1, 1) * torch.rand(20, 1, 1, 1), torch.arange(20) % 10), {"name": "wrn_10_1"}
    run = robustvit.fit(
        None, data, model=model | {"pretrained": str(tmp_path / "start.pt")}, out=tmp_path / "a", **settings
    )
    longer = settings | {"trainer": {"max_steps": 2, "logger": False}, "ckpt_path": "last"}
    robustvit.fit(None, data, model=model | {"pretrained": str(tmp_path / "start.pt")}, out=run.folder, **longer)
    with pytest.raises(InputError, match="are for wrn_10_1, and not wrn_10_1_relu"):
        robustvit.fit(None, data, model={"name": "wrn_10_1_relu", "pretrained": str(run.folder)}, out=tmp_path / "c")
    again = robustvit.fit(None, data, model=model | {"pretrained": str(run.folder)}, out=tmp_path / "b", **settings)
    design = robustvit.load(again.folder).backbone.design
    assert (design.activation, design.tensorflow_padding) == ("silu", True)
