"""torch's int8 operators in floating point, on the same weights, so that a gradient can pass through them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def float_form(name: str) -> Callable[..., Tensor] | None:
    """What takes the place of this operator of the namespace `quantized`, if it is known."""
    form = _FORMS.get(name.replace("_relu", ""))
    if form is None or "_relu" not in name:
        return form
    return lambda *args, **kwargs: form(*args, **kwargs).relu()


def _linear(inputs: Tensor, packed: Any, *_: Any, **__: Any) -> Tensor:
    weight, bias = torch.ops.quantized.linear_unpack(packed)
    return F.linear(inputs, weight.dequantize(), bias)


def _conv2d(inputs: Tensor, packed: Any, *_: Any) -> Tensor:
    weight, bias = packed.unpack()
    geometry = packed.stride(), packed.padding(), packed.dilation(), packed.groups()
    return F.conv2d(inputs, weight.dequantize(), bias, *geometry)


def _batch_norm(inputs: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float, *_: Any) -> Tensor:
    return F.batch_norm(inputs, mean, var, weight, bias, eps=eps)


# The arguments that these leave out are the scale and zero point of the output.
_FORMS: dict[str, Callable[..., Tensor]] = {
    "linear": _linear,
    "linear_dynamic": _linear,
    "conv2d": _conv2d,
    "batch_norm2d": _batch_norm,
    "layer_norm": lambda inputs, shape, weight, bias, eps, *_: F.layer_norm(inputs, shape, weight, bias, eps),
    "add": lambda left, right, *_: left + right,
}
