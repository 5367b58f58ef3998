"""Versions of a transformer's layers that compile to faster CPU code. Run uncompiled, each layer is what it was."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from robustvit.models.attention import LateBiasLinear, attention_layers
from robustvit.models.speedups import fuse_attention

# GELU is x Phi(x). Phi and GELU's slope are each 1/2 + x P(x^2) / Q(x^2), to within float32's rounding, up to _CUTOFF,
# and constant past it. The coefficients are minimax fits, from the lowest power up.
_CUTOFF = 5.6
_PHI = (
    (0.398942222, 0.0343763915, 0.00470727652, 1.73853578e-4, 6.35654558e-6, 2.21450543e-8),
    (1.0, 0.252834548, 0.0289402497, 1.91299428e-3, 7.51028061e-5, 1.18020545e-6),
)
_SLOPE = (
    (0.797885345, -0.0309753722, 0.0142260699, 1.97510503e-5, 3.58993003e-5, 1.9216746e-7),
    (1.0, 0.294519561, 0.0409837371, 3.52263724e-3, 1.92051749e-4, 8.92817669e-6),
)


def _rational(x: Tensor, numerator: Sequence[float], denominator: Sequence[float]) -> Tensor:
    x = x.clamp(-_CUTOFF, _CUTOFF)
    square = x * x
    above: Any = numerator[-1]
    below: Any = denominator[-1]
    for power in reversed(range(len(numerator) - 1)):
        above, below = above * square + numerator[power], below * square + denominator[power]
    return 0.5 + x * above / below


class RationalGelu(torch.autograd.Function):
    """GELU with no call to erf or exp, which take a sixth of the time of a small ViT's matrix products."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.clamp(min=-_CUTOFF) * _rational(x, *_PHI)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * _rational(ctx.saved_tensors[0], *_SLOPE)


class _Gelu(nn.GELU):
    def forward(self, x: Tensor) -> Tensor:
        return RationalGelu.apply(x) if torch.compiler.is_compiling() else super().forward(x)


def use_cpu_kernels(model: nn.Module) -> None:
    """For float32. Compile with `OPTIONS`."""
    for layer in model.modules():
        if type(layer) is nn.GELU and layer.approximate == "none":
            layer.__class__ = _Gelu
        elif type(layer) is nn.Linear and layer.bias is not None:
            layer.__class__ = LateBiasLinear
    fuse_attention(model)
    for layer in attention_layers(model):
        layer.unfused = True


# The pattern matcher would put the biases and the fused attention back.
OPTIONS: dict[str, Any] = {"pattern_matcher": False, "cpp.enable_floating_point_contract_flag": "fast"}
