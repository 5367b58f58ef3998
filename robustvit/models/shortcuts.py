"""Which of the `speedups` suit which network, and which of its parts are worth compiling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from timm.models import (
    ByobNet,
    ConvNeXt,
    MobileNetV3,
    ResNet,
    SwinTransformer,
    VisionTransformer,
    VisionTransformerDistilled,
)
from torch import nn
from torchvision import models as torchvision_models

from robustvit.models import speedups
from robustvit.models.cifar_resnets import CifarResNet
from robustvit.models.families import family
from robustvit.models.heads import EncoderWithHead


@dataclass(frozen=True)
class Shortcuts:
    """Faster forms of a family's layers, which give the same logits.

    Attributes:
        channels_last: Convolutions are bound by memory traffic, and the fast kernels want this layout.
        blocks: Gives the parts to compile, in place of the whole. Those that are alike share one compilation.
    """

    changes: tuple[Callable[[Any], None], ...] = ()
    channels_last: bool = False
    blocks: Callable[[Any], list[nn.Module]] | None = None

    def apply(self, backbone: nn.Module, device: torch.device, bf16: bool) -> None:
        for change in self.changes:
            change(backbone)
        # On Apple's GPUs, torch 2.11 to 2.13 gets BatchNorm wrong in that layout.
        if self.channels_last and device.type != "mps":
            backbone.to(memory_format=torch.channels_last)
        if device.type == "cpu" and bf16:
            speedups.keep_depthwise_in_float32(backbone)

    def parts_to_compile(self, network: nn.Module, backbone: nn.Module) -> list[nn.Module]:
        return self.blocks(backbone) if self.blocks else [network]


def _encoder_blocks(backbone: EncoderWithHead) -> list[nn.Module]:
    lists = [list(each) for each in backbone.modules() if isinstance(each, nn.ModuleList)]
    return lists[0] if len(lists) == 1 else [backbone.encoder]


NO_SHORTCUTS, CONVOLUTIONAL = Shortcuts(), Shortcuts(channels_last=True)
VIT = Shortcuts((speedups.skip_unread_tokens, speedups.multiply_patches), blocks=lambda vit: list(vit.blocks))
SWIN = Shortcuts((speedups.fuse_attention, speedups.multiply_patches))
CONVNEXT = Shortcuts((speedups.multiply_patches, speedups.multiply_pixels), channels_last=True)
ENCODER = Shortcuts((speedups.multiply_patches,), blocks=_encoder_blocks)
# By exact type, as a subclass may read what a shortcut leaves out.
_BY_TYPE: dict[type, Shortcuts] = {
    **dict.fromkeys([VisionTransformer, VisionTransformerDistilled], VIT),
    **dict.fromkeys([MobileNetV3, ResNet, torchvision_models.ResNet, CifarResNet], CONVOLUTIONAL),
    ConvNeXt: CONVNEXT,
    SwinTransformer: SWIN,
    EncoderWithHead: ENCODER,
}


def shortcuts_for(backbone: nn.Module) -> Shortcuts:
    if type(backbone) is ByobNet and family(backbone) == "mobilevit":
        return CONVOLUTIONAL
    return _BY_TYPE.get(type(backbone), NO_SHORTCUTS)


def backbone_in(model: nn.Module) -> nn.Module:
    """The first part that has shortcuts, or else the whole. A wrapper may read what they leave out, so check logits."""
    return next((each for each in model.modules() if shortcuts_for(each) is not NO_SHORTCUTS), model)
