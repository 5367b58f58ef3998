"""CIFAR's networks, such as wrn_28_10 and preact_resnet18, and the files that RobustBench's zoo holds of them."""

import re
from dataclasses import fields, replace
from typing import Any

import torch
from torch import nn

from robustvit.errors import InputError, require_range
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.cifar_resnets import CifarResNet, Design
from robustvit.models.classifier import Classifier
from robustvit.models.sources.base import Source, make_spec
from robustvit.models.sources.zoo_files import CIFAR10, is_deepminds, own_key, zoo_normalisation
from robustvit.models.spec import ModelSpec
from robustvit.models.weight_files import Weights, WeightSet

_NAME = re.compile(
    r"(wrn_(?P<depth>\d+)_(?P<width>\d+)|(?P<kind>preact|cifar)_resnet(?P<layers>18|34))(_(?P<activation>relu|silu))?"
)
_DEPTHS = {"18": (2, 2, 2, 2), "34": (3, 4, 6, 3)}
# The mean of CIFAR's pixels, and how far from it, after normalisation, the weights' own record of it may lie.
USUAL_PIXEL, PIXEL_SLACK = 0.47, 0.25


class CifarModels(Source):
    library, prefixes = "robustvit", ()
    has_published_weights = False
    weights_arguments = frozenset(each.name for each in fields(Design))

    def accepts(self, name: str) -> bool:
        return bool(_NAME.fullmatch(name))

    def check_name(self, name: str) -> None:
        _design(name)

    def pretrained_spec(self, name: str) -> ModelSpec:
        preprocess = Preprocess((32, 32), crop_fraction=1.0, mean=CIFAR10[0], std=CIFAR10[1])
        return make_spec(name, preprocess, (), 10)

    def pretrained_weights(self, name: str) -> Weights:
        raise InputError(f"{name} has no published weights: give a file, such as one of RobustBench's, or train it")

    def create(self, spec: ModelSpec) -> nn.Module:
        return CifarResNet(replace(_design(spec.name), **spec.arguments), spec.card.output_count)

    def own_key(self, key: str) -> str | None:
        return own_key(key)

    def spec_from_weights(self, spec: ModelSpec, found: WeightSet) -> ModelSpec:
        """As the zoo's class for such keys would run them."""
        design, arguments = _design(spec.name), dict[str, Any]()
        if is_deepminds(found.stored_keys):
            arguments = {"tensorflow_padding": True}
            if not spec.name.endswith("_relu"):
                arguments["activation"] = "silu"
            if len(design.widths) == 4:
                arguments |= {"shortcut": "input", "shortcut_kernel": 3}
        elif design.pre_activation and len(design.widths) == 4 and "norm.weight" not in found.weights:
            arguments = {"final_norm": False, "shortcut": "input"}
        design = replace(design, **arguments)
        mean, std = zoo_normalisation(found)
        guess = (
            f"The weights do not say how {spec.name} was built, so it runs as in RobustBench: with {design.activation}"
        )
        guess += f", and with shortcuts from the {design.shortcut} features." if design.pre_activation else "."
        card = replace(spec.card.with_normalisation(mean, std, "rgb", "default"), guesses=(guess,))
        return replace(spec, card=card, arguments=spec.arguments | arguments)

    def check_weights_name(self, name: str, stored: str) -> None:
        """ReLU and SiLU have the same keys."""
        if self.accepts(stored) and stored != name:
            raise InputError(f"these weights are for {stored}, and not {name}: give that name")

    def check_weights(self, classifier: Classifier) -> None:
        """The first BatchNorm remembers the mean of the stem's outputs, which gives away that of its inputs."""
        network: Any = classifier.backbone
        norm = network.stages[0][0].norm1 if network.design.pre_activation else network.norm
        if not norm.running_mean.any():
            return
        kernel_sums = network.stem.weight.detach().sum((2, 3))
        seen = torch.linalg.lstsq(kernel_sums, norm.running_mean[:, None]).solution.mean()
        given = ((USUAL_PIXEL - classifier.mean) / classifier.std).mean()
        if abs(seen - given) > PIXEL_SLACK:
            raise InputError(
                f"these weights were trained on inputs with a mean of about {seen:.2f}, and CIFAR's would reach them "
                f"with {given:.2f}: give their normalisation as --model.mean and --model.std, with 0 and 1 for none"
            )

    def nearest_name(self, weights: Weights) -> str | None:
        own = {own_key(key): each for key, each in weights.items()}
        found = (re.search(r"stages\.(\d)\.(\d+)\.conv1\.weight$", key or "") for key in own)
        blocks = {(int(each[1]), int(each[2])): own[each.string] for each in found if each}
        if (2, 0) not in blocks:
            return None
        depth = sum(stage == 2 for stage, _ in blocks)
        if (3, 0) not in blocks:
            return f"wrn_{6 * depth + 4}_{max(1, len(blocks[2, 0]) // 64)}"
        has_normalised_shortcut = any("shortcut.1." in key for key in own if key)
        return f"{'cifar' if has_normalised_shortcut else 'preact'}_resnet{18 if depth <= 3 else 34}"


SOURCE = CifarModels()


def _design(name: str) -> Design:
    parts: Any = _NAME.fullmatch(name)
    activation: Any = parts["activation"] or "relu"
    if parts["kind"]:
        return Design(64, (64, 128, 256, 512), _DEPTHS[parts["layers"]], parts["kind"] == "preact", activation)
    depth, width = int(parts["depth"]), int(parts["width"])
    require_range(f"the depth of {name}", depth, 10, 1000)
    require_range(f"the width of {name}", width, 1, 64)
    if (depth - 4) % 6:
        lower = depth - (depth - 4) % 6
        raise InputError(f"a WideResNet's depth is 6n + 4, such as {lower} or {lower + 6}, and not {depth}")
    return Design(16, (16 * width, 32 * width, 64 * width), ((depth - 4) // 6,) * 3, activation=activation)
