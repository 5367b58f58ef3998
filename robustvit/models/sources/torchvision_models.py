"""torchvision's classifiers, as `torchvision:resnet18` or, with the name of its weights, `...18.IMAGENET1K_V1`."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.class_names import published_classes
from robustvit.models.sources.base import Source, did_you_mean, make_spec
from robustvit.models.spec import ModelSpec
from robustvit.models.weight_files import Weights

# These two rescale their input when given published weights, and have side heads that only their own recipe trains.
_WITH_SIDE_HEADS = ("googlenet", "inception_v3")
_SIDE_HEADS = ("aux1.", "aux2.", "AuxLogits.")
_TRANSFORM_INPUT = (
    "The weights do not record torchvision's transform_input, so it is on, as for the published ones. If they were "
    "trained from scratch it was probably off: build their model in a function, and give that as --model.factory."
)
# The published DenseNets date from when a layer could be called norm.1, which is now norm1.
_DOTTED_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])\.")


class Torchvision(Source):
    library, prefixes = "torchvision", ("torchvision:",)
    size_argument, loading_arguments = "image_size", frozenset({"weights", "pretrained"})

    def check_name(self, name: str) -> None:
        _entry(name)

    def pretrained_spec(self, name: str) -> ModelSpec:
        architecture, weights = _entry(name)
        steps = weights.transforms()
        size = steps.crop_size[0]
        arguments: dict[str, Any] = {"image_size": size} if architecture.startswith("vit_") else {}
        if architecture in _WITH_SIDE_HEADS:
            arguments = {"transform_input": True, "aux_logits": False, "init_weights": False}
        preprocess = Preprocess(
            (size, size),
            crop_fraction=size / steps.resize_size[0],
            interpolation=steps.interpolation.value,
            mean=tuple(steps.mean),
            std=tuple(steps.std),
        )
        names = published_classes(weights.meta["categories"])
        return make_spec(name, preprocess, names, len(names), arguments=arguments)

    def spec_from_args(self, spec: ModelSpec, script_arguments: Mapping[str, Any]) -> ModelSpec:
        """From references/classification/train.py."""
        if not {"val_crop_size", "val_resize_size", "interpolation"} <= script_arguments.keys():
            guesses = (_TRANSFORM_INPUT,) if spec.arguments.get("transform_input") else ()
            return replace(spec, card=replace(spec.card, guesses=guesses))
        if "transform_input" in spec.arguments:
            from_published = bool(script_arguments.get("weights") or script_arguments.get("pretrained"))
            spec = replace(spec, arguments=spec.arguments | {"transform_input": from_published})
        side, interpolation = script_arguments["val_crop_size"], script_arguments["interpolation"]
        fraction = side / script_arguments["val_resize_size"]
        framing = Preprocess((side, side), crop_fraction=fraction, interpolation=interpolation)
        return replace(self.resized_spec(spec, side), card=spec.card.with_framing(framing, "file"))

    def pretrained_weights(self, name: str) -> Weights:
        architecture, weights = _entry(name)
        return models.get_model(architecture, weights=weights).state_dict()

    def download_url(self, name: str) -> str | None:
        url: str = _entry(name)[1].url
        return None if Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2]).is_file() else url

    def create(self, spec: ModelSpec) -> nn.Module:
        return models.get_model(_entry(spec.name)[0], num_classes=spec.card.output_count, **spec.arguments)

    def convert_weights(self, weights: Weights, spec: ModelSpec) -> Weights:
        network: Any = self.create(spec)
        kept = {
            _DOTTED_LAYER.sub(r"\1\2.", key): each for key, each in weights.items() if not key.startswith(_SIDE_HEADS)
        }
        if isinstance(network, models.VisionTransformer):
            kept = interpolate_embeddings(network.image_size, network.patch_size, OrderedDict(kept))
        network.load_state_dict(kept)
        return network.state_dict()


SOURCE = Torchvision()


def _entry(name: str) -> tuple[str, Any]:
    """The architecture, and torchvision's record of its weights."""
    architecture, _, tag = name.removeprefix("torchvision:").partition(".")
    if architecture not in (known := models.list_models(models)):
        raise InputError(f"torchvision has no classifier {architecture!r}{did_you_mean(architecture.lower(), known)}")
    tags = models.get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in tags:
        raise InputError(f"torchvision has no weights {tag} for {architecture}. It has: {', '.join(tags)}")
    return architecture, tags[tag]
