"""torch's int8 operators in floating point, on the same weights, so that a gradient can pass through them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def is_quantised(model: nn.Module) -> bool:
    homes = (type(module).__module__ for module in model.modules())
    return any(home.startswith("torch.ao.nn.") and ".quantized" in home for home in homes)


def float_form(operator: Callable[..., Any]) -> Callable[..., Tensor] | None:
    """What takes the place of `operator`, or None if it is none of the known int8 ones."""
    if operator in (torch.quantize_per_tensor, Tensor.dequantize, torch.dequantize):
        return lambda values, *_, **__: values.dequantize() if values.is_quantized else values
    if getattr(operator, "__module__", None) != "torch._ops.quantized":
        return None
    name = operator.__name__
    form = _FORMS.get(name.replace("_relu", ""))
    return (lambda *args, **kwargs: form(*args, **kwargs).relu()) if form and "_relu" in name else form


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
    "layer_norm": lambda inputs, shape, weight, bias, eps, **_: F.layer_norm(inputs, shape, weight, bias, eps),
    "add": lambda left, right, *_, **__: left + right,
}
