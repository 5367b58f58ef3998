"""torchvision's classifiers, as `torchvision:resnet18` or, with the name of its weights, `...18.IMAGENET1K_V1`."""

import difflib
import math
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models

from robustvit.errors import InputError
from robustvit.models.sources.base import Source, as_class_names
from robustvit.models.spec import Crop, ModelSpec
from robustvit.models.weight_files import Weights

# Through these, a spec read from a checkpoint could make torchvision reach the network.
_LOADING_ARGUMENTS = {"weights", "pretrained"}
# These two rescale their input when given published weights, and have side heads that only their own recipe trains.
_WITH_SIDE_HEADS = ("googlenet", "inception_v3")
_SIDE_HEADS = ("aux1.", "aux2.", "AuxLogits.")


class Torchvision(Source):
    library = "torchvision"

    def check(self, name: str) -> None:
        _entry(name)

    def published(self, name: str) -> ModelSpec:
        architecture, weights = _entry(name)
        steps = weights.transforms()
        size, mean = steps.crop_size[0], tuple(steps.mean)
        arguments: dict[str, Any] = {"image_size": size} if architecture.startswith("vit_") else {}
        if architecture in _WITH_SIDE_HEADS:
            arguments = {"transform_input": True, "aux_logits": False, "init_weights": False}
        crop = Crop(math.floor(1e4 * size / steps.resize_size[0]) / 1e4, steps.interpolation.value, "center", mean)
        names = as_class_names(weights.meta["categories"])
        return ModelSpec(name, names, size, mean, tuple(steps.std), arguments, crop=crop)

    def weights(self, name: str) -> Weights:
        architecture, weights = _entry(name)
        return models.get_model(architecture, weights=weights).state_dict()

    def address(self, name: str) -> str | None:
        url: str = _entry(name)[1].url
        return None if Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2]).is_file() else url

    def network(self, spec: ModelSpec) -> nn.Module:
        if forbidden := _LOADING_ARGUMENTS & set(spec.arguments):
            raise InputError(f"model.arguments may not hold {min(forbidden)}: weights come from model.pretrained")
        return models.get_model(_entry(spec.name)[0], num_classes=len(spec.class_names), **spec.arguments)

    def head(self, network: Any) -> tuple[str, ...]:
        return ([name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1],)

    def fitted(self, weights: Weights, spec: ModelSpec) -> Weights:
        network = self.network(spec)
        network.load_state_dict({key: value for key, value in weights.items() if not key.startswith(_SIDE_HEADS)})
        return network.state_dict()


def _entry(name: str) -> tuple[str, Any]:
    """The architecture, and torchvision's record of its weights."""
    architecture, _, tag = name.removeprefix("torchvision:").partition(".")
    if architecture not in (known := models.list_models(models)):
        close = difflib.get_close_matches(architecture.lower(), known, n=3, cutoff=0.4)
        hint = f": did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"torchvision has no classifier {architecture!r}{hint}")
    tags = models.get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in tags:
        raise InputError(f"torchvision has no weights {tag} for {architecture}. It has: {', '.join(tags)}")
    return architecture, tags[tag]
