"""A convolutional stem for ViTs (Singh et al. 2023)."""

from typing import Any

from timm.layers import LayerNorm2d
from torch import nn

from robustvit.errors import InputError
from robustvit.models.families import family


def add_conv_stem(vit: Any) -> None:
    """Replace the patch projection with 3 x 3 convolutions that each halve the side and double the width."""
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
