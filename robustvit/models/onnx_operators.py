"""ONNX's operators in torch, for the gradient of a graph.

Parameters bear the names in ONNX's specification, so that one function serves the opsets in which a setting is an
attribute, and those in which it is an input. Quantised values stay floats, and their rounding passes gradients.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from onnx import helper
from torch import Tensor
from torch.nn import functional as F

Sizes = list[int] | tuple[int, ...]
Numbers = Tensor | Sequence[int]


def _list(numbers: Any) -> list[Any]:
    return [] if numbers is None else numbers.flatten().tolist() if isinstance(numbers, Tensor) else list(numbers)


def _along(x: Tensor, values: Tensor, axis: int) -> Tensor:
    """One value, or one for each position on an axis, shaped to broadcast over `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _pad(x: Tensor, pads: Numbers, value: Any = None, axes: Numbers | None = None, mode: str = "constant") -> Tensor:
    pads, padded = _list(pads), [axis % x.ndim for axis in _list(axes)] or list(range(x.ndim))
    ends = {axis: (pads[at], pads[at + len(padded)]) for at, axis in enumerate(padded)}
    first = 0 if mode == "constant" else 2
    widths = [width for axis in reversed(range(first, x.ndim)) for width in ends.get(axis, (0, 0))]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return F.pad(x, widths, mode, None if value is None or mode != "constant" else float(value))


def _window_pads(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Any, auto_pad: str
) -> list[int]:
    """Top, left, bottom and right."""
    if not auto_pad.startswith("SAME"):
        return list(pads)
    totals = [
        max(0, (math.ceil(side / stride) - 1) * stride + (reach - 1) * gap + 1 - side)
        for side, reach, stride, gap in zip(x.shape[2:], kernel, strides, dilations, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto_pad == "SAME_UPPER" else more + less


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    kernel_shape: Any = None,
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
) -> Tensor:
    if x.ndim == 3:
        stride, gap, ends = (1, strides[0]), (1, dilations[0]), (0, pads[0], 0, pads[-1])
        settings: dict[str, Any] = {"auto_pad": auto_pad, "group": group, "strides": stride, "dilations": gap}
        return _conv(x[:, :, None], weight[:, :, None], bias, pads=ends, **settings)[:, :, 0]
    pads = _window_pads(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    if pads[:2] != pads[2:]:
        x, pads = _pad(x, pads, axes=(2, 3)), [0, 0]
    return F.conv2d(x, weight, bias, strides, pads[:2], dilations, group)


def _pool(
    largest: bool,
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (1, 1),
    pads: Sizes = (0, 0, 0, 0),
    storage_order: int = 0,
    strides: Sizes = (1, 1),
) -> Tensor:
    pad = partial(_pad, pads=_window_pads(x, kernel_shape, strides, dilations, pads, auto_pad), axes=(2, 3))
    if largest:
        return F.max_pool2d(pad(x, value=-math.inf), kernel_shape, strides, 0, dilations, bool(ceil_mode))
    average = partial(F.avg_pool2d, kernel_size=kernel_shape, stride=strides, ceil_mode=bool(ceil_mode))
    return average(pad(x)) / average(pad(torch.ones_like(x[:1, :1]), value=count_include_pad))


def _gemm(
    a: Tensor, b: Tensor, c: Any = 0, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    return alpha * (a.T if transA else a) @ (b.T if transB else b) + beta * (0 if c is None else c)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], eps=epsilon) * scale + (0 if bias is None else bias)


def _reduced(
    function: Any, x: Tensor, axes: Numbers | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if noop_with_empty_axes and not _list(axes):
        return x
    return function(x, dim=_list(axes) or list(range(x.ndim)), keepdim=bool(keepdims))


def _reshape(x: Tensor, shape: Numbers, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(_list(shape))])


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    axes = _list(axes)
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _slice(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Any = None) -> Tensor:
    starts = _list(starts)
    cuts = map(slice, starts, _list(ends), _list(steps) or [1] * len(starts))
    for axis, cut in zip(_list(axes) or range(len(starts)), cuts, strict=True):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[cut], dtype=torch.long))
    return x


def _split(x: Tensor, split: Numbers | None = None, axis: int = 0, num_outputs: int = 1) -> Sequence[Tensor]:
    return x.chunk(num_outputs, axis) if split is None else x.split(_list(split), axis)


def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    antialias: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    **_finer_points: Any,
) -> Tensor:
    size = _list(sizes)[-2:] or [int(side * by) for side, by in zip(x.shape[2:], _list(scales)[-2:], strict=True)]
    if mode == "nearest":
        return F.interpolate(x, size)
    corners = coordinate_transformation_mode == "align_corners"
    return F.interpolate(x, size, mode=f"bi{mode}", align_corners=corners, antialias=bool(antialias))


def _cast(x: Tensor, to: int, **_for_float8: Any) -> Tensor:
    kind = helper.tensor_dtype_to_np_dtype(to)
    return x.to(torch.float32 if kind.kind == "f" else torch.from_numpy(np.empty(0, kind)).dtype)


def _constant(**only: Any) -> Tensor:
    (value,) = only.values()
    return torch.as_tensor(value)


def _quantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, saturate: int = 1) -> Tensor:
    zero = torch.zeros((), dtype=torch.uint8) if zero is None else zero
    levels, limits = x / _along(x, scale, axis) + _along(x, zero, axis), torch.iinfo(zero.dtype)
    return (levels + (levels.round() - levels).data).clamp(limits.min, limits.max)


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    return (x.float() - (0 if zero is None else _along(x, zero, axis))) * _along(x, scale, axis)


def _quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.data.min().clamp(max=0), x.data.max().clamp(min=0)
    scale = ((high - low) / 255).clamp_min(1e-30)
    zero = (-low / scale).round().byte()
    return _quantise(x, scale, zero), scale, zero


def _conv_integer(x: Tensor, weight: Tensor, zero: Any = 0, weight_zero: Any = 0, **settings: Any) -> Tensor:
    return _conv(x.float() - zero, weight.float() - _along(weight, torch.as_tensor(weight_zero), 0), **settings)


_SAME_IN_TORCH = """
    Abs Add Ceil Cos Erf Exp Floor Greater IsInf IsNaN Less Log MatMul Mul Neg Pow Reciprocal Relu Round Sigmoid Sign
    Sin Sqrt Sub Tanh Where
"""
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_IN_TORCH.split()},
    "And": torch.logical_and,
    "AveragePool": partial(_pool, False),
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon=1e-5, **_for_training: F.batch_norm(
        x, mean, variance, scale, bias, eps=epsilon
    ),
    "Cast": _cast,
    "CastLike": lambda x, like: x.to(like.dtype),
    "Clip": lambda x, min=None, max=None: x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=0.0: torch.as_tensor(value).reshape(()).expand(_list(shape)),
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantise,
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Dropout": lambda x, *_settings, **_older_settings: x,
    "DynamicQuantizeLinear": _quantise_dynamically,
    "Einsum": lambda *terms, equation: torch.einsum(equation, *terms),
    "Elu": F.elu,
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, _list(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indices, axis=0: x[(*[slice(None)] * (axis % x.ndim), indices.long())],
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices.long() % x.shape[axis]),
    "GatherND": lambda x, indices, batch_dims=0: x[indices.unbind(-1)],
    "Gelu": F.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: _reduced(torch.mean, x, range(2, x.ndim)),
    "GlobalMaxPool": lambda x: _reduced(torch.amax, x, range(2, x.ndim)),
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: F.group_norm(x, x.shape[1], scale, bias, epsilon),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LessOrEqual": torch.le,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMulInteger": lambda a, b, a_zero=0, b_zero=0: (a.float() - a_zero) @ (b.float() - b_zero),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "MaxPool": partial(_pool, True),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Mish": F.mish,
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a % b,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Pad": _pad,
    "QuantizeLinear": _quantise,
    "Range": lambda start, limit, delta: torch.arange(start.item(), limit.item(), delta.item()),
    "ReduceL2": partial(_reduced, torch.linalg.vector_norm),
    "ReduceMax": partial(_reduced, torch.amax),
    "ReduceMean": partial(_reduced, torch.mean),
    "ReduceMin": partial(_reduced, torch.amin),
    "ReduceSum": partial(_reduced, torch.sum),
    "Reshape": _reshape,
    "Resize": _resize,
    "ScatterND": lambda x, indices, updates, reduction="none": x.index_put(
        indices.unbind(-1), updates, accumulate=reduction == "add"
    ),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": F.softplus,
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_list(axes)),
    "Sum": lambda *terms: reduce(torch.add, terms),
    "Tile": lambda x, repeats: x.repeat(_list(repeats)),
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
}
