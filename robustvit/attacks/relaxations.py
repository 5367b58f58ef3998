"""Smooth stand-ins for the operators that hide a gradient. Only their gradients are used (BPDA, Athalye et al. 2018).

Each takes the arguments of the ATen operator that it is listed under, with booleans and integers as floats, and returns
None where the operator's own gradient will do.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

# A step is spread over this share of the mean distance of its inputs from it. A trace sets it for its own run.
USUAL_WIDTH = 0.5
STEP_WIDTH = ContextVar("STEP_WIDTH", default=USUAL_WIDTH)
# A tanh, a sigmoid or a clamp is as good as a step if its inputs are this many times as large as its linear range.
SATURATION = 10
# A sine that goes through this many radians is noise to an attack, and its slope drowns the rest of the gradient.
FAST_RADIANS = 30


class Choice(NamedTuple):
    """The indices that an argmax or a top-k chose along `dim`, and for each score a smooth weight of being chosen."""

    indices: Tensor
    weights: Tensor
    dim: int

    def rows(self) -> Tensor:
        return self.weights.movedim(self.dim, -1).flatten(end_dim=-2)


def choice(name: str, args: tuple[Any, ...], indices: Tensor) -> Choice | None:
    """For the operators that return the indices of their highest or lowest inputs."""
    if not (isinstance(args[0], Tensor) and args[0].requires_grad):
        return None
    if name in ("argmax", "argmin", "max", "min") and len(args) > 1 and isinstance(args[1], int):
        scores, dim = args[0] if name.endswith("max") else -args[0], args[1]
        return Choice(indices, _soft_argmax(scores, dim), dim)
    if name == "topk":
        # The defaults are the last dimension, and the largest values.
        values, count = args[:2]
        dim, largest = (*args[2:], *(-1, True)[len(args) - 2 :])[:2]
        scores = values if largest else -values
        return Choice(indices, _step(scores - scores.topk(count, dim).values.amin(dim, keepdim=True)), dim)
    return None


def _scaled(distances: Tensor) -> Tensor:
    width = STEP_WIDTH.get() * distances.detach().abs().nan_to_num(0, 0, 0).mean()
    return distances / width.clamp_min(1e-12)


def _step(distances: Tensor) -> Tensor:
    return _scaled(distances).sigmoid()


def _soft_argmax(scores: Tensor, dim: int) -> Tensor:
    return _scaled(scores - scores.amax(dim, keepdim=True).detach()).softmax(dim)


def _saturating(values: Tensor, low: Any, high: Any, centre: float = 0) -> Tensor | None:
    """For a function that rises from `low` to `high` round `centre`."""
    if (values - centre).abs().median() < SATURATION * (high - low) / 2:
        return None
    return (high - low) * _step(values - centre)


def _clamp(values: Tensor, low: Any = -1, high: Any = None) -> Tensor | None:
    if not (isinstance(low, int | float) and isinstance(high, int | float) and math.isfinite(high - low)):
        return None
    return _saturating(values, low, high, (low + high) / 2)


def _softmax(scores: Tensor, dim: int, *_: Any) -> Tensor | None:
    if scores.shape[dim] < 2 or scores.topk(2, dim).values.diff(dim=dim).abs().median() < SATURATION:
        return None
    return _soft_argmax(scores, dim)


def _wave(angles: Tensor) -> Tensor | None:
    return 0 * angles if angles.abs().mean() > FAST_RADIANS else None


def _where(condition: Tensor, first: Any, second: Any) -> Tensor:
    jump = torch.as_tensor(first - second).detach().nan_to_num(0, 0, 0)
    return torch.where(condition.bool(), first, second) + condition * jump


def _equal(left: Any, right: Any) -> Tensor | None:
    if isinstance(right, Choice):
        left, right = right, left
    if not isinstance(left, Choice):
        return 2 * _step(-(left - right).abs())
    # One column for each of the classes that the indices are compared with.
    return left.rows()[:, torch.as_tensor(right).flatten()]


def _scatter(target: Tensor, dim: int, index: Any, source: Any) -> Tensor | None:
    """As in a one-hot vote, or a layer that keeps its k largest values."""
    if not isinstance(index, Choice) or index.weights.shape != target.shape:
        return None
    entering = source.amin(dim, keepdim=True) if isinstance(source, Tensor) else source
    return index.weights * (entering - target).detach() + target.to(index.weights).scatter(dim, index.indices, source)


def _look_up(table: Tensor, index: Any) -> Tensor | None:
    """As in the choice of the nearest entry of a codebook."""
    return index.rows() @ table.reshape(len(table), -1).to(index.weights) if isinstance(index, Choice) else None


def _identity(values: Tensor, *_: Any, **__: Any) -> Tensor:
    return values


RELAXATIONS: dict[str, Callable[..., Tensor | None]] = {
    **dict.fromkeys(["round", "floor", "ceil", "trunc", "_to_copy", "quantize_per_tensor", "dequantize"], _identity),
    **dict.fromkeys(["remainder", "fmod", "frac"], lambda values, *_: 0 * values),
    **dict.fromkeys(["sign", "sgn"], lambda values: 2 * _step(values)),
    **dict.fromkeys(["gt", "ge"], lambda left, right: _step(left - right)),
    **dict.fromkeys(["lt", "le"], lambda left, right: _step(right - left)),
    **dict.fromkeys(["bitwise_not", "logical_not"], lambda flags: 1 - flags),
    **dict.fromkeys(["bitwise_and", "logical_and"], lambda left, right: left * right),
    **dict.fromkeys(["bitwise_or", "logical_or"], lambda left, right: left + right - left * right),
    **dict.fromkeys(["sin", "cos"], _wave),
    **dict.fromkeys(["scatter", "scatter_add"], _scatter),
    "floor_divide": lambda left, right: left / right,
    "div": lambda left, right, rounding_mode=None: left / right if rounding_mode else None,
    "heaviside": lambda values, _: _step(values),
    "threshold": lambda values, at, below: values * (values > at) + (at - below) * _step(values - at),
    "__rshift__": lambda values, bits: values / 2**bits,
    "__lshift__": lambda values, bits: values * 2**bits,
    "copy": lambda target, source, *_: source.expand_as(target),
    "eq": _equal,
    "where": _where,
    "masked_fill": lambda values, mask, filling: _where(mask, filling, values),
    "tanh": lambda values: _saturating(values, -1, 1),
    "sigmoid": lambda values: _saturating(values / 2, -0.5, 0.5),
    "hardtanh": lambda values, low=-1, high=1: _clamp(values, low, high),
    "clamp": _clamp,
    "_softmax": _softmax,
    "embedding": lambda table, index, *_: _look_up(table, index),
    "index": lambda table, indices: _look_up(table, indices[0]) if len(indices) == 1 else None,
    "index_select": lambda table, dim, index: _look_up(table, index) if dim == 0 else None,
    # Its slope at zero is infinite, and turns the whole gradient into NaN.
    "sqrt": lambda values: (values + 1e-20).sqrt(),
}
