"""The network as an attacker and a user see it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models.outputs import logits_in
from robustvit.models.spec import ModelSpec


class Classifier(nn.Module):
    """From images (N, C, H, W) in [0, 1] to logits. Resizing and normalising happen inside, so eps is in pixels.

    Attributes:
        head_names: Of the backbone's layers that give the logits. Empty where they are not known.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, spec: ModelSpec, head_names: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.backbone, self.spec, self.head_names, self.training = backbone, spec, head_names, backbone.training
        device = next((weight.device for weight in backbone.parameters()), None)
        self.register_buffer("mean", torch.tensor(spec.mean, device=device).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std, device=device).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        size = self.spec.image_size
        if self.spec.is_own:
            if len(self.spec.mean) not in (1, images.shape[1]):
                raise InputError(f"mean and std are for {len(self.spec.mean)} channels, and not {images.shape[1]}")
        elif images.shape[-2:] != (size, size):
            images = F.interpolate(images, (size, size), mode="bilinear", antialias=max(images.shape[-2:]) > size)
        if self.spec.channel_order == "bgr":
            images = images.flip(1)
        return logits_in(self.backbone((images - self.mean) / self.std))

    def head(self) -> dict[str, nn.Module]:
        return {name: layer for name, layer in self.backbone.named_modules() if name in self.head_names}

    def head_parameters(self) -> list[nn.Parameter]:
        return [weight for layer in self.head().values() for weight in layer.parameters()]

    def features(self, images: Tensor) -> Tensor:
        """What the head reads, as (N, width)."""
        if not (head := self.head()):
            raise InputError(f"features need a model from timm, transformers or torchvision, not {self.spec.name}")
        read: list[Tensor] = []
        with next(iter(head.values())).register_forward_pre_hook(lambda _, inputs: read.append(inputs[0])):
            self(images)
        return read[0] if read[0].ndim == 2 else read[0].flatten(2).mean(2)
