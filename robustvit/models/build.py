"""From a user's choice of model to a spec, and from a spec to a network."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import PretrainedCfg
from torch import nn

from robustvit.models.classifier import Classifier
from robustvit.models.conv_stem import add_conv_stem
from robustvit.models.reit import graft
from robustvit.specs.errors import InputError, first_line, require_range
from robustvit.specs.model import ChannelOrder, ModelSpec, ReitSpec

# Through these, a spec read from a checkpoint could make timm open files or reach the network.
_LOADING_ARGUMENTS = {"pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir"}


@dataclass(frozen=True)
class ModelConfig:
    """The network.

    Args:
        name: Any timm classifier, with or without a weight tag.
        pretrained: true for timm's weights from the hub, false for a random start, or a file of weights.
        image_size: Side that the model resizes its input to. Default: the loader's, or timm's for a model that is
            built for one size and given no patch_size.
        patch_size: Side of a patch, for models with a patch embedding.
        window_size: Side of an attention window, for Swin.
        dropped_strides: Run this many of the first stride-2 convolutions at stride 1, for MobileViT on small images.
        conv_stem: For ViT and DeiT: 3 x 3 convolutions in place of the patch projection. They start at random.
        channel_order: The order that the weights expect. Images are always handed over as RGB.
        arguments: More arguments for timm.create_model, such as depth or drop_path_rate.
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

    def __post_init__(self) -> None:
        timm_defaults(self.name)
        require_range("model.image_size", self.image_size, 1, 4096)
        require_range("model.patch_size", self.patch_size, 1)
        require_range("model.window_size", self.window_size, 1)
        require_range("model.dropped_strides", self.dropped_strides, 0)

    def spec(self, class_names: tuple[str, ...], loader_size: int, reit: ReitSpec | None = None) -> ModelSpec:
        defaults = timm_defaults(self.name)
        sizes = {}
        if self.patch_size and str(defaults.first_conv).startswith("patch_embed"):
            sizes["patch_size"] = self.patch_size
        if self.window_size and self.name.startswith("swin"):
            sizes["window_size"] = self.window_size
        keeps_own_size = defaults.fixed_input_size and "patch_size" not in sizes | self.arguments
        image_size = self.image_size or (defaults.input_size[-1] if keeps_own_size else loader_size)
        if defaults.fixed_input_size:
            sizes["img_size"] = image_size
        if image_size % sizes.get("patch_size", 1):
            raise InputError(f"model.patch_size {self.patch_size} does not divide the model's {image_size} px input")
        return ModelSpec(
            name=self.name,
            class_names=tuple(class_names),
            image_size=image_size,
            mean=tuple(defaults.mean),
            std=tuple(defaults.std),
            arguments=sizes | self.arguments,
            channel_order=self.channel_order,
            dropped_strides=self.dropped_strides,
            conv_stem=self.conv_stem,
            reit=reit,
        )


def timm_defaults(name: str) -> PretrainedCfg:
    """timm's record of a model's input and weights. Unknown names are refused."""
    if not timm.is_model(name):
        close = difflib.get_close_matches(name.lower().replace("-", "_"), timm.list_models(), n=3, cutoff=0.4)
        raise InputError(f"timm has no model {name!r}" + (f": did you mean {' or '.join(close)}?" if close else ""))
    try:
        return timm.models.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"timm has no weight tag {name!r}. It has: {', '.join(tags)}") from None


def build(spec: ModelSpec) -> Classifier:
    """A classifier with random weights, and with ReiT if the spec has it."""
    timm_defaults(spec.name)
    if forbidden := _LOADING_ARGUMENTS & set(spec.arguments):
        raise InputError(f"model.arguments may not hold {min(forbidden)}: weights come from model.pretrained")
    try:
        backbone = timm.create_model(spec.name, num_classes=len(spec.class_names), **spec.arguments)
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise InputError(f"timm cannot build {spec.name} with {spec.arguments}: {first_line(error)}") from error
    _drop_strides(backbone, spec)
    if spec.conv_stem:
        add_conv_stem(backbone)
    if spec.reit is not None:
        graft(backbone, spec.reit)
    return Classifier(backbone, spec)


def _drop_strides(backbone: nn.Module, spec: ModelSpec) -> None:
    strided = [module for module in backbone.modules() if isinstance(module, nn.Conv2d) and module.stride == (2, 2)]
    if spec.dropped_strides and not spec.name.startswith("mobilevit"):
        raise InputError(f"model.dropped_strides is for MobileViT, not {spec.name}")
    require_range("model.dropped_strides", spec.dropped_strides, 0, len(strided))
    for convolution in strided[: spec.dropped_strides]:
        convolution.stride = (1, 1)


def timm_spec(name: str, class_names: Iterable[str] | None = None) -> ModelSpec:
    """A timm model at its published size. Its classes are by default the published ones, with ImageNet's as wnids."""
    defaults = timm_defaults(name)
    if class_names is None:
        if not defaults.num_classes:
            raise InputError(f"{name} is published without a classifier: train one with `robustvit fit`")
        subset = infer_imagenet_subset(defaults.to_dict())
        class_names = ImageNetInfo(subset).label_names() if subset else map(str, range(defaults.num_classes))
    return ModelConfig(name).spec(tuple(class_names), defaults.input_size[-1])
