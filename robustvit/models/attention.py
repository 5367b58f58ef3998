"""The one module that knows the inside of timm's attention layers.

`replace_forward` gives such a layer our forward pass, on the same parameters and state-dict keys. It computes what
timm's does, only faster, and adds two things: a term before the output projection (ReiT), and a limit on the queries.
"""

from typing import Any

import torch
from timm.layers import Attention
from timm.models.swin_transformer import WindowAttention
from torch import Tensor, nn
from torch.nn import functional as F

SHORT_SEQUENCE = 128


class LateBiasLinear(nn.Linear):
    """Compiled, a bias that is added apart joins the next kernel. Otherwise it costs a pass over the output."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight) + self.bias if torch.compiler.is_compiling() else super().forward(x)


class _FastLayer(nn.Module):
    qkv: nn.Linear
    proj: nn.Linear
    attn_drop: nn.Dropout
    proj_drop: nn.Dropout
    num_heads: int
    # Called with the layer and its queries. What it returns is added to the attention output.
    addend: nn.Module | None
    # Compile short sequences as plain products and a softmax, which on a CPU beat the fused kernel.
    unfused = False

    def attend(self, tokens: Tensor, bias: Tensor | None, causal: bool = False, queries: int | None = None) -> Tensor:
        dropout = self.attn_drop.p if self.training else 0.0
        is_plain = not (causal or dropout) and _is_plain_linear(self.qkv)
        if queries and tokens.is_cpu and is_plain and bias is None:
            query, mixed = _pool(self, tokens, queries)
        elif self.unfused and torch.compiler.is_compiling() and is_plain and tokens.shape[1] <= SHORT_SEQUENCE:
            query, key, value = _heads_separately(self, tokens, queries)
            mixed = _softmax(query, key, bias) @ value
        else:
            query, key, value = _heads(self, tokens, queries)
            mixed = F.scaled_dot_product_attention(query, key, value, bias, dropout, is_causal=causal)
        mixed = mixed.transpose(1, 2)
        if self.addend is not None:
            mixed = mixed + self.addend(self, query.transpose(1, 2))
        return self.proj_drop(self.proj(mixed.flatten(2)))


class FastAttention(_FastLayer, Attention):
    """ViT's, DeiT's and MobileViT's layer. With `queries`, only that many leading tokens get an output."""

    def forward(
        self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False, queries: int | None = None
    ) -> Tensor:
        return self.attend(x, attn_mask, is_causal, queries)


class FastWindowAttention(_FastLayer, WindowAttention):
    """Swin's layer."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.attend(x, _window_bias(self, x.shape[0], mask))


_REPLACEMENTS: dict[type, type] = {Attention: FastAttention, WindowAttention: FastWindowAttention}


def attention_layers(model: nn.Module) -> list[Any]:
    """The layers of the three families, in order. Their subclasses compute something else, and are left out."""
    return [module for module in model.modules() if type(module) in _REPLACEMENTS or isinstance(module, _FastLayer)]


def is_windowed(layer: nn.Module) -> bool:
    return isinstance(layer, WindowAttention)


def extra_layers(layer: nn.Module) -> list[str]:
    """What the layer has beyond plain attention, such as q_norm or a gate."""
    return [
        name
        for name, child in layer.named_children()
        if name not in ("qkv", "proj", "addend") and not isinstance(child, nn.Identity | nn.Dropout | nn.Softmax)
    ]


def replace_forward(layer: Any) -> None:
    """Swap in our forward pass. The layer must have no `extra_layers`."""
    if type(layer) in _REPLACEMENTS:
        layer.__class__ = _REPLACEMENTS[type(layer)]
        layer.addend = None


def projection(layer: Any) -> tuple[Tensor, Tensor]:
    """The q, k and v projections: weights (3, heads, head width, width) and biases (3, heads, head width)."""
    weight, bias = (layer.qkv.weight, layer.qkv.bias) if _is_plain_linear(layer.qkv) else _as_affine_map(layer.qkv)
    if bias is None:
        bias = weight.new_zeros(weight.shape[0])
    return weight.unflatten(0, (3, layer.num_heads, -1)), bias.unflatten(0, (3, layer.num_heads, -1))


def _is_plain_linear(qkv: nn.Module) -> bool:
    """Whether its weight and bias are all that it computes with. An adapter such as LoRA adds more."""
    is_linear = type(qkv) is nn.Linear or type(qkv) is LateBiasLinear
    return is_linear and not (qkv._forward_hooks or qkv._forward_pre_hooks)


def _as_affine_map(qkv: nn.Module) -> tuple[Tensor, Tensor]:
    """The weight and bias that the whole adapter amounts to, read off its answers to zero and to the unit vectors."""
    base = next(part for part in qkv.modules() if isinstance(part, nn.Linear))
    units = torch.eye(base.in_features, dtype=base.weight.dtype, device=base.weight.device)
    answers = qkv(F.pad(units, (0, 0, 1, 0)))
    return (answers[1:] - answers[0]).T, answers[0]


def attention_weights(layer: Any, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
    """The softmax that fused attention never stores, as (rows, heads, queries, keys)."""
    query, key, _ = _heads(layer, tokens)
    return _softmax(query, key, _window_bias(layer, tokens.shape[0], mask) if is_windowed(layer) else None)


def _softmax(query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
    scores = query @ key.mT * query.shape[-1] ** -0.5
    return (scores if bias is None else scores + bias).softmax(-1)


def _heads(layer: Any, tokens: Tensor, queries: int | None = None) -> tuple[Tensor, ...]:
    """Queries, keys and values, each (rows, heads, tokens, head width)."""
    if queries and _is_plain_linear(layer.qkv):
        return _heads_separately(layer, tokens, queries)
    query, key, value = layer.qkv(tokens).unflatten(-1, (3, layer.num_heads, -1)).unbind(2)
    return tuple(part.transpose(1, 2) for part in (query[:, :queries], key, value))


def _heads_separately(layer: Any, tokens: Tensor, queries: int | None) -> tuple[Tensor, ...]:
    """The same from three products, whose gradients need no stacking."""
    parts = zip((tokens[:, :queries], tokens, tokens), *projection(layer), strict=True)
    return tuple(
        (F.linear(source, weight.flatten(0, 1)).unflatten(-1, bias.shape) + bias).transpose(1, 2)
        for source, weight, bias in parts
    )


def _pool(layer: Any, tokens: Tensor, queries: int) -> tuple[Tensor, Tensor]:
    """A few queries and their outputs, with no keys or values made: the projections go to the few, not to the many.

    The keys' bias adds the same to each of a query's scores, and so drops out of the softmax.
    """
    weight, bias = projection(layer)
    query = project(tokens[:, :queries], weight[:1], bias[:1])[0].transpose(1, 2)
    probes = torch.einsum("rhqd,hdc->rhqc", query * query.shape[-1] ** -0.5, weight[1])
    attended = (probes.flatten(1, 2) @ tokens.mT).softmax(-1)
    pooled = (attended @ tokens).view_as(probes)
    return query, torch.einsum("rhqc,hdc->rhqd", pooled, weight[2]) + bias[2].unsqueeze(1)


def project(tokens: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    """Send tokens (..., width) through a slice of `projection`. Each part comes back as (..., heads, head width)."""
    return F.linear(tokens, weight.flatten(0, 2), bias.flatten()).unflatten(-1, bias.shape).unbind(-3)


def _window_bias(layer: Any, rows: int, mask: Tensor | None) -> Tensor:
    bias = layer._get_rel_pos_bias()
    return bias if mask is None else (bias + mask.unsqueeze(1)).repeat(rows // mask.shape[0], 1, 1, 1)
