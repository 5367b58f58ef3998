"""A user's choice of model: the section `model` of a config. Importing this needs no torch."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any

from robustvit.errors import InputError, require_range
from robustvit.imaging.preprocess import ChannelOrder

# These say which weights a network gets and what they expect, and leave its architecture alone.
_FOR_ANY_MODEL = ("name", "pretrained", "factory", "mean", "std", "weights_key")


@dataclass(frozen=True)
class ModelConfig:
    """The network.

    Args:
        name: A timm classifier, with or without a weight tag, or hf-hub:NAME or local-dir:FOLDER for one of timm's,
            hf:NAME or hf:FOLDER for one of transformers', torchvision:NAME, or open_clip:hf-hub:NAME or
            open_clip:local-dir:FOLDER.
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
        mean: What the model subtracts from [0, 1] pixels: one number, or one for each channel. Default: what the
            file of weights records, or else the published one.
        std: What it then divides by. Give it together with mean.
        weights_key: Which set to take from a file that holds several, such as state_dict or state_dict_ema.
        classes: For fare and tecoa on a model with a text tower: their names, or a file with one a line. Default: the
            data's.
        prompts: The texts that stand for a class, with {} for its name. Default: ["a photo of a {}"].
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
    mean: float | list[float] | None = None
    std: float | list[float] | None = None
    weights_key: str | None = None
    classes: list[str] | None = None
    prompts: list[str] | None = None

    def __post_init__(self) -> None:
        if self.factory is not None and self.pretrained is True:
            # The weights that the factory gives are the start, and nothing is fetched.
            object.__setattr__(self, "pretrained", False)
        require_range("model.image_size", self.image_size, 1, 4096)
        require_range("model.patch_size", self.patch_size, 1)
        require_range("model.window_size", self.window_size, 1)
        require_range("model.dropped_strides", self.dropped_strides, 0)

    def refuse_changes(self, served: str, but: Collection[str] = ()) -> None:
        """Refuse a change to the network that would otherwise be passed over."""
        for key in (each.name for each in fields(self) if each.name not in (*_FOR_ANY_MODEL, *but)):
            if getattr(self, key) != (default := getattr(ModelConfig(), key)):
                raise InputError(f"model.{key} is for {served}: set it to {json.dumps(default)}")
