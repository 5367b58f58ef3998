"""From a user's choice of model to a spec, and from a spec to a network."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from robustvit.errors import InputError, first_line, require_range
from robustvit.models.classifier import Classifier
from robustvit.models.conv_stem import add_conv_stem
from robustvit.models.own import adopt, made_by
from robustvit.models.reit import graft
from robustvit.models.sources import source_of
from robustvit.models.spec import ChannelOrder, ModelSpec, ReitSpec


@dataclass(frozen=True)
class ModelConfig:
    """The network.

    Args:
        name: A timm classifier, with or without a weight tag, or hf-hub:NAME or local-dir:FOLDER for one of timm's,
            hf:NAME or hf:FOLDER for one of transformers', or torchvision:NAME.
        pretrained: true for the published weights, false for a random start, or a file of weights.
        image_size: Side that the model resizes its input to. Default: the published one, but the loader's for a
            timm model that takes any size or is given a patch_size.
        patch_size: Side of a patch, for models with a patch embedding.
        window_size: Side of an attention window, for Swin.
        dropped_strides: Run this many of the first stride-2 convolutions at stride 1, for MobileViT on small images.
        conv_stem: For ViT and DeiT: 3 x 3 convolutions in place of the patch projection. They start at random.
        channel_order: The order that the weights expect. Images are always handed over as RGB.
        arguments: More arguments for timm or torchvision, such as drop_path_rate, or keys of transformers' config.
        factory: In place of name, a function such as my_package.make_model, which returns an nn.Module from [0, 1]
            images to logits.
    """

    name: str = "vit_tiny_patch16_224"
    pretrained: bool | str = True
    image_size: int | None = None
    patch_size: int | None = None
    window_size: int | None = None
    dropped_strides: int = 0
    conv_stem: bool = False
    channel_order: ChannelOrder = "rgb"
    arguments: dict[str, Any] = field(default_factory=dict)
    factory: str | None = None

    def __post_init__(self) -> None:
        if self.factory is None:
            source_of(self.name).check(self.name)
        elif self.pretrained is True:
            # The weights that the factory gives are the start, and nothing is fetched.
            object.__setattr__(self, "pretrained", False)
        require_range("model.image_size", self.image_size, 1, 4096)
        require_range("model.patch_size", self.patch_size, 1)
        require_range("model.window_size", self.window_size, 1)
        require_range("model.dropped_strides", self.dropped_strides, 0)

    def spec(self, class_names: tuple[str, ...], loader_size: int, reit: ReitSpec | None = None) -> ModelSpec:
        if self.factory is not None:
            self.refuse_changes("models that are given by name, not by model.factory")
            make = partial(_from_factory, self.factory, tuple(class_names), loader_size)
            with torch.random.fork_rng(devices=[]):
                spec = make().spec
            return replace(spec, reit=reit or spec.reit, make=make)
        spec = source_of(self.name).adapted(self, loader_size)
        order = self.channel_order if spec.channel_order == "rgb" else spec.channel_order
        return replace(spec, class_names=tuple(class_names), channel_order=order, reit=reit, crop=None)

    def refuse_changes(self, served: str, but: Collection[str] = ()) -> None:
        """Refuse a change to the network that would otherwise be passed over."""
        for key in (each.name for each in fields(self) if each.name not in ("name", "pretrained", "factory", *but)):
            if getattr(self, key) != (default := getattr(ModelConfig(), key)):
                raise InputError(f"model.{key} is for {served}: set it to {json.dumps(default)}")


def _from_factory(factory: str, class_names: tuple[str, ...], size: int) -> Classifier:
    return adopt(made_by(factory), class_names, (3, size, size)).train()


def build(spec: ModelSpec) -> Classifier:
    """A classifier with random weights, or with those that its factory gives, and with ReiT if the spec has it."""
    classifier = spec.make() if spec.make else _from_library(spec)
    if spec.reit is not None:
        graft(classifier, spec.reit)
    return classifier


def _from_library(spec: ModelSpec) -> Classifier:
    source = source_of(spec.name)
    try:
        backbone = source.network(spec)
    except InputError:
        raise
    except Exception as error:  # Each library has its own ways to refuse an argument.
        raise InputError(f"{source.library} cannot build {spec.name}: {first_line(error)}") from error
    _drop_strides(backbone, spec)
    if spec.conv_stem:
        add_conv_stem(backbone)
    return Classifier(backbone, spec, source.head(backbone))


def _drop_strides(backbone: nn.Module, spec: ModelSpec) -> None:
    strided = [module for module in backbone.modules() if isinstance(module, nn.Conv2d) and module.stride == (2, 2)]
    if spec.dropped_strides and not (spec.architecture or spec.name).startswith("mobilevit"):
        raise InputError(f"model.dropped_strides is for MobileViT, not {spec.name}")
    require_range("model.dropped_strides", spec.dropped_strides, 0, len(strided))
    for convolution in strided[: spec.dropped_strides]:
        convolution.stride = (1, 1)


def published_spec(name: str) -> ModelSpec:
    """A model at its published size, with its crop and its classes. ImageNet's are wnids."""
    spec = source_of(name).published(name)
    if not spec.class_names:
        raise InputError(f"{name} is published without a classifier: train one with `robustvit fit`")
    return spec
