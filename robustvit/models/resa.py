"""II-ReSA: ReiT's search, at inference, for a second token that acts unlike the first (Eq. 12 and 13).

Every function works on a stack of layers at once. Weights are (layers, 3, heads, head width, width), biases are
(layers, 3, heads, head width), and tokens are (layers, rows, width).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.models.spec import ReitSpec


class Similarity(NamedTuple):
    """Eq. 12 as a function of the second token, for a fixed first one.

    Up to a constant factor it is the sum over heads of (Wq^T k1 . Wq^T k2) (v1 . v2). Both factors are affine in the
    second token, so each is kept as a slope (layers, rows, 2 heads, width) and an offset (layers, rows, 2 heads).
    A search step then needs neither the weights nor autograd.
    """

    slope: Tensor
    offset: Tensor

    @classmethod
    def to(cls, first: Tensor, weight: Tensor, bias: Tensor) -> "Similarity":
        key, value = keys_and_values(first, weight, bias).unbind(2)
        query_gram = weight[:, 0] @ weight[:, 0].mT
        probes = torch.stack([torch.einsum("lrhd,lhde->lrhe", key, query_gram), value], dim=2)
        slope = torch.einsum("lrphd,lphdc->lrphc", probes, weight[:, 1:])
        offset = (probes * bias[:, None, 1:]).sum(-1)
        return cls(slope.flatten(2, 3).contiguous(), offset.flatten(2))

    def gradient(self, second: Tensor) -> Tensor:
        factors = (second.unsqueeze(-2) @ self.slope.mT) + self.offset.unsqueeze(-2)
        # The product rule: each factor's slope is weighted by the other factor of its head.
        return (factors.roll(factors.shape[-1] // 2, -1) @ self.slope).squeeze(-2)


def keys_and_values(tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Shaped (layers, rows, 2, heads, head width)."""
    flat = torch.baddbmm(bias[:, 1:].flatten(1).unsqueeze(1), tokens, weight[:, 1:].flatten(1, 3).mT)
    return flat.unflatten(-1, bias[0, 1:].shape)


def search(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor, spec: ReitSpec) -> Tensor:
    """Eq. 13, repeated. Both tokens already carry the intensity."""
    similarity = Similarity.to(first, weight, bias)
    for _ in range(spec.search_steps):
        second = second.sub(similarity.gradient(second).sign(), alpha=spec.search_step_size)
        if spec.normalise:
            second = spec.intensity * F.layer_norm(second, second.shape[-1:], eps=1e-20)
    return second


def choose(noise: Tensor, weight: Tensor, bias: Tensor, spec: ReitSpec) -> Tensor:
    """What each head takes from its token: a key and a value, or for the authors' variant a slice of the token.

    Args:
        noise: Standard normal, (layers, rows, 2 width + heads): the two tokens, and a coin for each head in its sign.

    Returns:
        (layers, rows, 2, heads, head width), or for the authors' variant (layers, rows, 1, heads, head width).
    """
    heads, width = weight.shape[2], weight.shape[-1]
    first, second = (spec.intensity * noise[..., : 2 * width]).chunk(2, dim=-1)

    def by_head(tokens: Tensor) -> Tensor:
        if spec.variant == "authors":
            return tokens.unflatten(-1, (1, heads, -1))
        return keys_and_values(tokens, weight, bias)

    if not spec.pair:
        return by_head(first)
    second = search(first, first if spec.start_from_first else second, weight.detach(), bias.detach(), spec)
    takes_first = noise[:, :, None, 2 * width :, None] > 0
    return torch.where(takes_first, by_head(first), by_head(second))
