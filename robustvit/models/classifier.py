"""The network as an attacker and a user see it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.specs.model import ModelSpec


class Classifier(nn.Module):
    """From RGB images (N, 3, H, W) in [0, 1] to logits. Resizing and normalising happen inside, so eps is in pixels."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, spec: ModelSpec) -> None:
        super().__init__()
        self.backbone = backbone
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        size = self.spec.image_size
        if images.shape[-2:] != (size, size):
            images = F.interpolate(images, (size, size), mode="bilinear", antialias=max(images.shape[-2:]) > size)
        if self.spec.channel_order == "bgr":
            images = images.flip(1)
        return self.backbone((images - self.mean) / self.std)
