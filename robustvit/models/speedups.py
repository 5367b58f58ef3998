"""Changes to a network that save time and leave its logits and its state dict as they are."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from timm.layers import LayerNorm, LayerNorm2d, Mlp
from timm.models.convnext import ConvNeXtBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.models import attention
from robustvit.models.reit import reit_mode, set_reit_mode
from robustvit.models.state import eval_mode

Network = TypeVar("Network", bound=nn.Module)


class _ClassTokenBlock(Block):
    """A last block that computes only the leading tokens, as the head reads no others."""

    kept_tokens: int

    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        attended = self.attn(self.norm1(x), attn_mask=attn_mask, is_causal=is_causal, queries=self.kept_tokens)
        x = x[:, : self.kept_tokens] + self.drop_path1(self.ls1(attended))
        return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))


def skip_unread_tokens(vit: Any) -> None:
    """Cut a ViT's last block down to the class token, if that is all that its head reads."""
    last = vit.blocks[-1]
    is_plain = type(last) is Block and attention.attention_layers(last) and not attention.extra_layers(last.attn)
    if is_plain and vit.global_pool == "token" and not (last._forward_hooks or vit.norm._forward_hooks):
        attention.replace_forward(last.attn)
        last.__class__ = _ClassTokenBlock
        last.kept_tokens = vit.num_prefix_tokens


class _PatchProduct(nn.Conv2d):
    """A patch projection as one matrix product. On a CPU, the convolution's input gradient is several times slower."""

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = self.kernel_size
        if not images.is_cpu or images.shape[2] % rows or images.shape[3] % columns:
            return super().forward(images)
        patches = images.unflatten(3, (-1, columns)).unflatten(2, (-1, rows)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        return F.linear(patches, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


def multiply_patches(model: nn.Module) -> None:
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    if type(first) is not nn.Conv2d or first.groups != 1 or first.dilation != (1, 1):
        return
    if first.kernel_size == first.stride and first.padding in ((0, 0), "valid"):
        first.__class__ = _PatchProduct


class _PixelProduct(nn.Conv2d):
    """A 1x1 convolution of (N, H, W, C) features."""

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight.flatten(1), self.bias)


def _is_pointwise_on_cpu(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and layer.kernel_size == (1, 1) and layer.groups == 1 and layer.weight.is_cpu


def multiply_pixels(convnext: nn.Module) -> None:
    """On a CPU, run a small ConvNeXt's blocks as timm runs a large one's: channels last, with a linear MLP."""
    blocks: list[Any] = [each for each in convnext.modules() if type(each) is ConvNeXtBlock]
    for block in blocks:
        weighted = [layer for layer in block.mlp.children() if layer.state_dict()]
        if (type(block.norm), type(block.mlp)) == (LayerNorm2d, Mlp) and all(map(_is_pointwise_on_cpu, weighted)):
            block.use_conv_mlp, block.norm.__class__ = False, LayerNorm
            block.mlp.fc1.__class__ = block.mlp.fc2.__class__ = _PixelProduct


class _Float32Convolution(nn.Conv2d):
    """On a CPU, a depthwise convolution's gradients take up to 100 times as long in bf16."""

    def forward(self, images: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.float()
        with torch.autocast("cpu", enabled=False):
            return self._conv_forward(images.float(), self.weight.float(), bias).to(images.dtype)


def keep_depthwise_in_float32(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups == layer.in_channels > 1:
            layer.__class__ = _Float32Convolution


def fuse_attention(model: nn.Module) -> None:
    for layer in attention.attention_layers(model):
        if not attention.extra_layers(layer):
            attention.replace_forward(layer)


def bf16_weights(network: nn.Module) -> dict[Tensor, Tensor]:
    """For each weight that autocast would convert again in every pass, its conversion."""
    multiplying = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    return {weight: weight.detach().bfloat16() for layer in multiplying for weight in layer.parameters(False)}


def frozen_copy(
    classifier: Network,
    map_weight: Callable[[Tensor], Tensor] = Tensor.detach,
    map_buffer: Callable[[Tensor], Tensor] = lambda buffer: buffer,
    plain_reit: bool = True,
) -> Network:
    """A copy of a network in training: in eval mode, with plain ReiT tokens and no weight gradients.

    By default it shares the buffers and the weights' memory, so make it once the network is on its device.
    Running it changes nothing about the original: no mode, no buffer and no `.grad`.

    Args:
        map_weight, map_buffer: From each of the original's parameters and buffers to the copy's.
        plain_reit: Without it, ReiT stays in the original's mode.
    """
    shared: dict[int, Any] = {id(buffer): map_buffer(buffer) for buffer in classifier.buffers()}
    shared |= {id(weight): nn.Parameter(map_weight(weight), requires_grad=False) for weight in classifier.parameters()}
    # Such as activations that a layer keeps, and weight_norm's product. torch refuses to copy them.
    kept = (value for layer in classifier.modules() for value in vars(layer).values() if isinstance(value, Tensor))
    shared |= {id(value): value.detach() for value in kept if not value.is_leaf}
    with torch.no_grad():
        frozen = copy.deepcopy(classifier, shared)
    if plain_reit:
        set_reit_mode(frozen, "plain")
    for weight in frozen.parameters():
        weight.requires_grad_(False)
    for layer in frozen.modules():
        # Not by `eval()`, in which some adapters add themselves to the weights, here the original's too.
        layer.training = False
        if hasattr(layer, "attention_bias_cache"):
            layer.register_forward_pre_hook(_clear_bias_cache)
    return frozen


def _clear_bias_cache(layer: Any, _inputs: Any) -> None:
    # In eval mode TinyViT, LeViT and their kin keep a table made from their weights, which here go on changing.
    layer.attention_bias_cache.clear()


@contextmanager
def attack_mode(network: nn.Module) -> Iterator[None]:
    """Give the network itself the modes of a `frozen_copy` for a while. Frozen layers stay frozen afterwards."""
    with eval_mode(network), reit_mode(network, "plain"):
        yield
