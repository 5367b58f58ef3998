"""Changes to a network that save time and leave its logits and its state dict as they are."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.models import attention
from robustvit.models.classifier import Classifier
from robustvit.models.reit import reit_mode, set_reit_mode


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
    is_plain = type(last) is Block and attention.attention_layers(last) and not attention.extra_parts(last.attn)
    if is_plain and vit.global_pool == "token":
        attention.open_up(last.attn)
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


def multiply_patches(model: Any) -> None:
    projection = model.patch_embed.proj
    if type(projection) is nn.Conv2d and projection.kernel_size == projection.stride and not any(projection.padding):
        projection.__class__ = _PatchProduct


def fuse_attention(model: nn.Module) -> None:
    for layer in attention.attention_layers(model):
        if not attention.extra_parts(layer):
            attention.open_up(layer)


def frozen_twin(classifier: Classifier, weight_of: Callable[[Tensor], Tensor] = Tensor.detach) -> Classifier:
    """A second view of a network in training: in eval mode, with plain ReiT tokens and no weight gradients.

    It shares the buffers, and by default the weights' memory too, so make it once the network is on its device.
    Running it changes nothing about the original: no mode, no buffer and no `.grad`.

    Args:
        weight_of: Maps each of the original's parameters to the twin's.
    """
    shared: dict[int, Any] = {id(buffer): buffer for buffer in classifier.buffers()}
    shared |= {id(weight): nn.Parameter(weight_of(weight), requires_grad=False) for weight in classifier.parameters()}
    twin = copy.deepcopy(classifier, shared).eval()
    set_reit_mode(twin, "plain")
    for layer in twin.modules():
        if hasattr(layer, "attention_bias_cache"):
            layer.register_forward_pre_hook(_forget_biases)
    return twin


def _forget_biases(layer: Any, _inputs: Any) -> None:
    # In eval mode TinyViT, LeViT and their kin keep a table made from their weights, which here go on changing.
    layer.attention_bias_cache.clear()


@contextmanager
def as_under_attack(network: nn.Module) -> Iterator[None]:
    """Give the network itself a twin's modes for a while. Frozen layers stay frozen afterwards."""
    modes = {layer: layer.training for layer in network.modules()}
    try:
        with reit_mode(network.eval(), "plain"):
            yield
    finally:
        network.train(modes[network])
        for layer, training in modes.items():
            layer.training = training
