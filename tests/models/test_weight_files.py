"""Files of weights as training scripts save them, and what they record beside the weights."""

import argparse
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

import robustvit
from robustvit.errors import InputError
from robustvit.models.pretrained import load_pretrained
from tests.models.test_checkpoint import Payload
from tests.models.test_pretrained import target

MEAN, STD = (torch.tensor(each).view(1, 3, 1, 1) for each in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))


def resnet(**arguments):
    """Its name says a mean and a std of 0.5, and 160 px."""
    return timm.create_model("test_resnet", num_classes=10, zero_init_last=False, **arguments).eval()


def loaded(tmp_path, content, **arguments):
    torch.save(content, tmp_path / "x.pth")
    return robustvit.load("test_resnet", weights=tmp_path / "x.pth", **arguments)


@dataclass
class Settings:
    out: Path = Path("runs")
    mean: tuple = IMAGENET_DEFAULT_MEAN
    std: tuple = IMAGENET_DEFAULT_STD


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    ("name", "wrapped"),
    [
        ("bare.ckpt", lambda weights: weights),
        ("lightning.ckpt", lambda weights: {"epoch": 3, "state_dict": under("net.", weights)}),
        ("tutorial.pth", lambda weights: {"model": "a name", "model_state_dict": weights, "loss": torch.ones(())}),
        ("nested.pth", lambda weights: {"net": under("module.model.", weights), "optimiser": {"state": {0: {}}}}),
        ("objects.pth", lambda weights: {"net": weights, "best": np.float64(0.9), "log": np.ones(3), "out": Path()}),
        ("twice.pt", lambda weights: under("module.model.", weights) | under("module.attacker.model.", weights)),
    ],
)
def test_weights_load_from_the_wrappings_that_training_scripts_give_them(tmp_path, name, wrapped):
    weights = timm.create_model("test_resnet", num_classes=10).state_dict()
    torch.save(wrapped(weights), tmp_path / name)
    model = target("test_resnet", {})
    load_pretrained(model, str(tmp_path / name))
    torch.testing.assert_close(model.backbone.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("wrapped", "shown"),
    [
        (lambda one, other: {"epoch": 3, "accuracy": 0.9}, "no weights. Its keys: epoch, accuracy"),
        (lambda one, other: {"student": one, "teacher": other}, "each of student, teacher"),
        (lambda one, other: under("student.", one) | under("teacher.", other), "each of student, teacher"),
        (lambda one, other: nn.Linear(2, 2), r"whole pickled model.*state_dict\(\)"),
        (lambda one, other: {"net": one, "mean": ["a"], "std": ["b"]}, "the mean or the std in .* is damaged"),
        (lambda one, other: {"encoder.0.kernel": torch.ones(2)}, r"Their keys: encoder\.0\.kernel"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_its_keys(tmp_path, wrapped, shown):
    torch.save(wrapped(*(timm.create_model("test_resnet").state_dict() for _ in range(2))), tmp_path / "x.pth")
    with pytest.raises(InputError, match=shown):
        load_pretrained(target("test_resnet", {}), str(tmp_path / "x.pth"))


def test_timms_arguments_give_the_normalisation_the_size_the_crop_and_the_pooling(tmp_path):
    theirs, images = resnet(global_pool="max"), torch.rand(2, 3, 32, 32)
    input_settings = {"mean": list(IMAGENET_DEFAULT_MEAN), "std": list(IMAGENET_DEFAULT_STD), "img_size": 32}
    args = argparse.Namespace(model="test_resnet", crop_pct=0.5, gp="max", input_size=None, **input_settings)
    model = loaded(tmp_path, {"args": args, "state_dict": theirs.state_dict()})
    torch.testing.assert_close(model(images), theirs((images - MEAN) / STD))
    assert (model.card.preprocess.size, model.card.preprocess.crop_fraction) == ((32, 32), 0.5)
    assert model.card.assumptions("framing", "normalisation") == []


@pytest.mark.slow
def test_timms_arguments_with_no_mean_take_that_of_the_tag_that_was_trained(tmp_path):
    name, tag = "mobilenetv3_large_100", "mobilenetv3_large_100.miil_in21k_ft_in1k"
    theirs = timm.create_model(name, num_classes=2)
    args = argparse.Namespace(model=tag, mean=None, std=None, crop_pct=None)
    torch.save({"args": args, "state_dict": theirs.state_dict()}, tmp_path / "x.pth")
    assert theirs.pretrained_cfg["mean"] == IMAGENET_DEFAULT_MEAN
    assert robustvit.load(name, weights=tmp_path / "x.pth").card.normalisation == ((0, 0, 0), (1, 1, 1), "rgb")


def test_timms_arguments_beat_a_name_whose_network_has_the_same_keys(tmp_path):
    sizes, images = {"depth": 1, "embed_dim": 12, "num_heads": 3}, torch.rand(2, 3, 32, 32)
    theirs = timm.create_model("deit_tiny_patch16_224", num_classes=2, img_size=32, **sizes).eval()
    args = argparse.Namespace(model="deit_tiny_patch16_224", mean=None, img_size=32, model_kwargs=sizes)
    torch.save({"args": args, "state_dict": theirs.state_dict()}, tmp_path / "x.pth")
    model = robustvit.load("vit_tiny_patch16_224", weights=tmp_path / "x.pth")
    torch.testing.assert_close(model(images), theirs((images - MEAN) / STD))


def test_another_scripts_arguments_settle_no_normalisation(tmp_path):
    args = argparse.Namespace(model="my_resnet", mean=None, input_size=32)
    card = loaded(tmp_path, {"args": args, "model": resnet().state_dict()}).card
    assert (card.preprocess.size, card.origin("normalisation")) == ((32, 32), "default")


class Normalise(nn.Module):
    def __init__(self, names, scale):
        super().__init__()
        for name, values in zip(names, (MEAN, STD), strict=True):
            self.register_buffer(name, values * scale)


@pytest.mark.parametrize(
    "content",
    [
        lambda net: nn.Sequential(Normalise(("mean", "std"), 1), net).state_dict(),
        lambda net: {"model": nn.Sequential(Normalise(("new_mean", "new_std"), 1), net).state_dict()},
        lambda net: nn.Sequential(Normalise(("pixel_mean", "pixel_std"), 255), net).state_dict(),
        lambda net: net.state_dict() | {"mu": MEAN, "sigma": STD},
        lambda net: {"state_dict": net.state_dict(), "mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD},
        lambda net: {"state_dict": net.state_dict(), "img_mean": MEAN.numpy(), "img_std": STD},
        lambda net: {"state_dict": net.state_dict(), "hyper_parameters": vars(Settings())},
        lambda net: {"state_dict": net.state_dict(), "cfg": Settings()},
    ],
)
@pytest.mark.slow
def test_a_normalisation_in_the_file_is_used_for_scoring_and_for_training(tmp_path, content):
    theirs, images = resnet(), torch.rand(2, 3, 160, 160)
    start = target("test_resnet", {}, image_size=160).eval()
    scored = loaded(tmp_path, content(theirs))
    load_pretrained(start, str(tmp_path / "x.pth"))
    for model in (scored, start):
        torch.testing.assert_close(model(images), theirs((images - MEAN) / STD))
        assert model.card.origin("normalisation") == "file"


def test_the_users_normalisation_beats_the_files_and_the_names_is_only_assumed(tmp_path):
    weights = resnet().state_dict()
    (sentence,) = loaded(tmp_path, weights).card.assumptions("normalisation")
    assert "mean (0.5, 0.5, 0.5)" in sentence
    model = loaded(tmp_path, weights | {"mu": MEAN, "sigma": STD}, mean=0.25, std=0.125)
    start = target("test_resnet", {}, mean=0.25, std=0.125)
    load_pretrained(start, str(tmp_path / "x.pth"))
    assert model.card.normalisation == start.card.normalisation == ((0.25,), (0.125,), "rgb")


def test_the_std_of_a_noise_is_no_normalisation(tmp_path):
    model = loaded(tmp_path, {"state_dict": resnet().state_dict(), "config": {"mean": 0.0, "std": 0.25}})
    assert model.card.origin("normalisation") == "default"


def test_an_object_in_the_file_runs_no_code(tmp_path):
    loaded(tmp_path, {"state_dict": resnet().state_dict(), "args": Payload(tmp_path / "touched")})
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "notes",
    [
        {"classes": list("jihgfedcba")},
        {"class_names": np.array(list("jihgfedcba"))},
        {"meta": {"CLASSES": tuple("jihgfedcba")}},
        {"class_to_idx": {name: 9 - at for at, name in enumerate("abcdefghij")}},
        {"idx_to_class": {9 - at: name for at, name in enumerate("abcdefghij")}},
        {"config": {"id2label": {str(9 - at): name for at, name in enumerate("abcdefghij")}}},
    ],
)
def test_classes_in_the_file_name_the_outputs(tmp_path, notes):
    assert loaded(tmp_path, {"state_dict": resnet().state_dict(), **notes}).card.classes == tuple("jihgfedcba")


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (lambda one, other: {"state_dict": one, "state_dict_ema": other}, ("state_dict", "state_dict_ema")),
        (lambda one, other: {"state_dict": under("net.", one) | under("ema.module.", other)}, ("net", "ema")),
    ],
)
@pytest.mark.slow
def test_of_two_sets_that_differ_the_user_chooses_the_one_to_score(tmp_path, content, keys):
    sets = resnet().state_dict(), resnet().state_dict()
    with pytest.raises(InputError, match=rf"{keys[0]}, .*{keys[1]}.*--model.weights_key"):
        loaded(tmp_path, content(*sets))
    for key, weights in zip(keys, sets, strict=True):
        model = loaded(tmp_path, content(*sets), weights_key=key)
        torch.testing.assert_close(model.backbone.state_dict(), weights, rtol=0, atol=0)
    with pytest.raises(InputError, match=r"no weights under 'best'\. It has: state_dict"):
        loaded(tmp_path, content(*sets), weights_key="best")
    loaded(tmp_path, content(sets[0], sets[0]))


def test_training_starts_from_the_average_and_says_so(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("robustvit"), "propagate", True)
    average, model = resnet().state_dict(), target("test_resnet", {})
    torch.save({"state_dict": resnet().state_dict(), "state_dict_ema": average}, tmp_path / "x.pth")
    with caplog.at_level(logging.INFO, "robustvit"):
        load_pretrained(model, str(tmp_path / "x.pth"))
    torch.testing.assert_close(model.backbone.state_dict(), average, rtol=0, atol=0)
    assert "under state_dict_ema" in caplog.text


def test_a_network_is_scored_without_the_layers_round_it_only_on_request(tmp_path):
    weights = under("net.", resnet().state_dict()) | {"criterion.weight": torch.ones(10)}
    loaded(tmp_path, weights)
    weights |= under("denoiser.", nn.Conv2d(3, 3, 1).state_dict())
    with pytest.raises(InputError, match=r"also holds denoiser.weight.*--model.weights_key=net"):
        loaded(tmp_path, weights)
    loaded(tmp_path, weights, weights_key="net")
