"""From a user's choice of model to a spec, and from a spec to a network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from timm.layers import LayerNorm2d
from torch import nn

from robustvit.errors import InputError, require_range
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.card import ModelCard
from robustvit.models.classifier import Classifier
from robustvit.models.config import ModelConfig
from robustvit.models.families import family
from robustvit.models.heads import EncoderWithHead, blank_head
from robustvit.models.normalisation import with_users_normalisation
from robustvit.models.own import call_factory, prepare_for_training, wrap
from robustvit.models.reit import apply_reit
from robustvit.models.sources import source_of
from robustvit.models.spec import OWN, ModelSpec, ReitSpec
from robustvit.models.weight_files import Weights, load_exactly, some_keys


def check_model(config: ModelConfig) -> None:
    """Refuse a name or a setting that is plainly wrong. This reads no file, and runs none of the user's code."""
    with_users_normalisation(ModelCard(), config.mean, config.std)
    if config.weights_key is not None and not isinstance(config.pretrained, str):
        raise InputError("model.weights_key chooses among the weights in a file: give that as model.pretrained")
    if config.factory is None:
        source_of(config.name).check_name(config.name)


def new_classifier(
    config: ModelConfig, class_names: Sequence[str], loader_size: int, reit: ReitSpec | None = None
) -> Classifier:
    """The config's model for these classes, in training mode. Its weights are random, or those of its factory."""
    if config.factory is None:
        return build(spec_for(config, class_names, loader_size, reit))
    config.refuse_changes("models that are given by name, not by model.factory")
    model = call_factory(config.factory)
    if config.mean is not None or config.std is not None:
        model = wrap(model, mean=config.mean, std=config.std)
    classifier = prepare_for_training(model, class_names, (3, loader_size, loader_size)).train()
    if reit is not None:
        apply_reit(classifier, reit)
    return classifier


def spec_for(
    config: ModelConfig, class_names: Sequence[str], loader_size: int, reit: ReitSpec | None = None
) -> ModelSpec:
    """For a model that is given by name. The user's changes are in it, and nothing is built."""
    spec = source_of(config.name).configured_spec(config, loader_size)
    card = spec.card.with_classes(class_names, len(class_names), "file")
    card = card.with_framing(Preprocess((loader_size, loader_size)), "default")
    if config.channel_order != "rgb":
        mean, std, _ = card.normalisation
        card = card.with_normalisation(mean, std, config.channel_order, card.origin("normalisation"))
    return replace(spec, card=with_users_normalisation(card, config.mean, config.std), reit=reit)


def build(spec: ModelSpec) -> Classifier:
    """A library's model with random weights, and with ReiT if the spec has it."""
    if spec.is_own:
        raise InputError(f"only its own code can build {spec.name.removeprefix(OWN)}")
    source = source_of(spec.name)
    backbone = source.checked_create(spec)
    if spec.head:
        classifier = with_head(backbone, blank_head(spec.head, spec.card.output_count), spec)
    else:
        _drop_strides(backbone, spec)
        if spec.conv_stem:
            _add_conv_stem(backbone)
        classifier = Classifier(backbone, spec, source.head_names(backbone))
    if spec.reit is not None:
        apply_reit(classifier, spec.reit)
    return classifier


def with_head(encoder: nn.Module, head: nn.Module, spec: ModelSpec) -> Classifier:
    return Classifier(EncoderWithHead(encoder, head), spec, ("head",))


def _drop_strides(backbone: nn.Module, spec: ModelSpec) -> None:
    strided = [module for module in backbone.modules() if isinstance(module, nn.Conv2d) and module.stride == (2, 2)]
    if spec.dropped_strides and not (spec.architecture or spec.name).startswith("mobilevit"):
        raise InputError(f"model.dropped_strides is for MobileViT, not {spec.name}")
    require_range("model.dropped_strides", spec.dropped_strides, 0, len(strided))
    for convolution in strided[: spec.dropped_strides]:
        convolution.stride = (1, 1)


def _add_conv_stem(vit: Any) -> None:
    """3 x 3 convolutions for the patch projection. Each halves the side and doubles the width (Singh et al. 2023)."""
    projection = vit.patch_embed.proj if family(vit) == "vit" else None
    if not isinstance(projection, nn.Conv2d) or projection.stride[0] not in (2, 4, 8, 16, 32):
        raise InputError("model.conv_stem needs a ViT or DeiT from timm whose patch_size is 2, 4, 8, 16 or 32")
    width, halvings = projection.out_channels, projection.stride[0].bit_length() - 1
    layers: list[nn.Module] = []
    inputs = projection.in_channels
    for remaining in reversed(range(halvings)):
        outputs = max(width >> remaining, 8)
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), LayerNorm2d(outputs), nn.GELU()]
        inputs = outputs
    vit.patch_embed.proj = nn.Sequential(*layers, nn.Conv2d(inputs, width, 1))


def load_weights(classifier: Classifier, weights: Weights, origin: str) -> None:
    """Load all or nothing. The library first renames and resizes those that differ from its network's."""
    fresh, spec = classifier.backbone.state_dict(), classifier.spec
    if _shapes(weights) != _shapes(fresh) and not (spec.is_own or spec.head):
        try:
            weights = source_of(spec.name).convert_weights(weights, spec)
        except (RuntimeError, AttributeError, KeyError, ValueError, AssertionError) as error:
            detail = " ".join(str(error).split())[:200]
            raise InputError(f"{origin} do not fit {spec.name}. Their keys: {some_keys(weights)}. {detail}") from error
        if spec.conv_stem:
            # The stem has no counterpart to load.
            weights = {key: weights.get(key, value) for key, value in fresh.items()}
    load_exactly(classifier.backbone, weights, f"{origin} do not fit {spec.name}")


def _shapes(weights: Weights) -> dict[str, torch.Size | None]:
    return {key: getattr(value, "shape", None) for key, value in weights.items()}


def published_spec(name: str) -> ModelSpec:
    """A model at its published size, with its crop and its classes. ImageNet's are wnids."""
    spec = source_of(name).pretrained_spec(name)
    if not spec.card.output_count:
        raise InputError(
            f"{name} is published without a classifier: give it one with robustvit.zero_shot or robustvit.probe"
        )
    return spec
