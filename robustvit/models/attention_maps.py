"""Where a transformer looks: rollout for ViT and DeiT, and the last layer's attention for Swin and MobileViT."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models import attention
from robustvit.models.classifier import Classifier
from robustvit.models.families import family


def has_attention_map(model: nn.Module) -> bool:
    if not isinstance(model, Classifier) or model.spec.is_own or model.spec.head or family(model) == "other":
        return False
    layers = attention.attention_layers(model)
    return bool(layers) and not any(map(attention.extra_layers, layers))


def require_attention_map(model: Classifier) -> None:
    if not has_attention_map(model):
        served = "timm's ViT, DeiT, Swin or MobileViT, given by name and with plain attention"
        raise InputError(f"--attention needs {served}, and this model is {model.spec.name}")


@torch.no_grad()
def attention_map(model: Any, images: Tensor) -> Tensor:
    """One map (N, H, W) for each image, at the image's size, with a peak of 1."""
    return logits_and_attention_map(model, images)[1]


def logits_and_attention_map(model: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    """Both from one forward pass, so that a random model's map belongs to its logits."""
    kind = family(model)
    layers = attention.attention_layers(model)
    weights: list[Tensor] = []

    def record(layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Any]) -> None:
        weights.append(attention.attention_weights(layer, args[0], kwargs.get("mask")).mean(1))

    with ExitStack() as hooks:
        for layer in layers if kind == "vit" else layers[-1:]:
            hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        logits = model(images)

    grid = {"vit": _rollout, "swin": _window_grid, "mobilevit": _unfolded_grid}[kind](model.backbone, weights)
    enlarged = F.interpolate(grid.unsqueeze(1), images.shape[-2:], mode="bilinear").squeeze(1)
    return logits, enlarged / enlarged.amax((1, 2), keepdim=True).clamp_min(1e-12)


def _rollout(vit: Any, weights: list[Tensor]) -> Tensor:
    """Abnar and Zuidema's rollout, from the tokens that the head reads back to the patches."""
    prefix = vit.num_prefix_tokens
    read = slice(0, 1) if vit.global_pool == "token" else slice(prefix, None)
    identity = torch.eye(weights[0].shape[-1], dtype=weights[0].dtype, device=weights[0].device)
    flow = identity[read].mean(0, keepdim=True)
    for layer_weights in reversed(weights):
        flow = (flow @ layer_weights + flow) / 2
    return flow[:, 0, prefix:].unflatten(1, vit.patch_embed.grid_size)


def _window_grid(swin: Any, weights: list[Tensor]) -> Tensor:
    block = swin.layers[-1].blocks[-1]
    side, window = block.input_resolution[0], block.window_size[0]
    across = math.ceil(side / window)
    received = weights[-1].mean(1).view(-1, across, across, window, window)
    grid = received.transpose(2, 3).reshape(-1, across * window, across * window)
    return grid[:, :side, :side].roll(block.shift_size, (1, 2))


def _unfolded_grid(mobilevit: Any, weights: list[Tensor]) -> Tensor:
    """MobileViT attends across patches, separately for each pixel position within a patch."""
    patch = mobilevit.stages[-1][-1].patch_size[0]
    across = math.isqrt(weights[-1].shape[-1])
    received = weights[-1].mean(1).view(-1, patch, patch, across, across)
    return received.permute(0, 3, 1, 4, 2).reshape(-1, across * patch, across * patch)
