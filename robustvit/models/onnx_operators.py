"""ONNX's operators in torch, for the gradient of a graph.

Parameters bear the names in ONNX's specification, so that one function serves the opsets in which a setting is an
attribute, and those in which it is an input. Quantised values stay floats, and their rounding passes gradients.
A tuple is several outputs, and a list is a sequence.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn import functional as F

from robustvit.models import onnx_spatial as spatial
from robustvit.models.onnx_spatial import Numbers, as_list

Operator = Callable[..., Any]


def _along(x: Tensor, values: Any, axis: int, block_size: int = 0) -> Tensor:
    """One value, or one for each position or block on an axis, shaped to broadcast over `x`."""
    values = torch.as_tensor(0 if values is None else values).float()
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if values.numel() > 1 else values.reshape(())


def _gemm(
    a: Tensor, b: Tensor, c: Any = 0, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    return alpha * (a.mT if transA else a) @ (b.mT if transB else b) + beta * (0 if c is None else c)


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float = 1e-5, **settings: Any
) -> Tensor:
    if settings.get("training_mode"):
        return F.batch_norm(x, None, None, scale, bias, training=True, eps=epsilon)
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], eps=epsilon) * scale + (0 if bias is None else bias)


def _local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    squares = spatial.pad(x.square(), [(size - 1) // 2, size // 2], axes=[1]).unfold(1, size, 1)
    return x / (bias + alpha * squares.mean(-1)) ** beta


def _flat_softmax(function: Operator, x: Tensor, axis: int = 1) -> Tensor:
    return function(x.flatten(axis), -1).reshape(x.shape)


def _reduced(
    function: Operator, x: Tensor, axes: Numbers = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if noop_with_empty_axes and not as_list(axes):
        return function(x[None], dim=[0], keepdim=False)
    return function(x, dim=as_list(axes) or list(range(x.ndim)), keepdim=bool(keepdims))


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    product = reduce(partial(torch.prod, keepdim=True), dim, x)
    return product if keepdim else product.squeeze(dim)


def _cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    dim = int(axis)
    sums = x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
    return sums - x if exclusive else sums


def _index_of(function: Operator, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
    return function(x, axis, bool(keepdims))


def _hardmax(x: Tensor, axis: int = -1) -> Tensor:
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1.0)


def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    indices = indices.long()
    is_on = torch.where(indices < 0, indices + int(depth), indices)[..., None] == torch.arange(int(depth))
    return torch.where(is_on, values[1], values[0]).movedim(-1, axis)


def _reshape(x: Tensor, shape: Numbers, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(as_list(shape))])


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    axes = as_list(axes)
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _slice(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers = None, steps: Numbers = None) -> Tensor:
    starts = as_list(starts)
    cuts = map(slice, starts, as_list(ends), as_list(steps) or [1] * len(starts))
    for axis, cut in zip(as_list(axes) or range(len(starts)), cuts, strict=True):
        kept = range(x.shape[axis])[cut]
        x = x.index_select(axis, kept.start + kept.step * torch.arange(len(kept)))
    return x


def _split(x: Tensor, split: Numbers = None, axis: int = 0, num_outputs: int = 1) -> tuple[Tensor, ...]:
    return x.chunk(num_outputs, axis) if split is None else x.split(as_list(split), axis)


def _split_to_sequence(x: Tensor, split: Tensor | None = None, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(split.tolist(), axis))


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    return F.pixel_shuffle(F.channel_shuffle(x, blocksize**2) if mode == "DCR" else x, blocksize)


def _space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    y = F.pixel_unshuffle(x, blocksize)
    return F.channel_shuffle(y, x.shape[1]) if mode == "DCR" else y


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        return torch.stack([_gather_nd(*pair, batch_dims - 1) for pair in zip(x, indices, strict=True)])
    return x[indices.unbind(-1)]


def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    indices = indices.long() % x.shape[axis]
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    how = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[reduction]
    return x.scatter_reduce(axis, indices, updates, how)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    places = torch.arange(x.numel()).view(x.shape)[indices.unbind(-1)]
    return _scatter_elements(x.flatten(), places.flatten(), updates.flatten(), 0, reduction).view(x.shape)


def _grid_sample(
    x: Tensor, grid: Tensor, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return F.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


def _dtype(onnx_type: int) -> torch.dtype:
    return torch.from_numpy(np.empty(0, helper.tensor_dtype_to_np_dtype(onnx_type))).dtype


def _cast(x: Tensor, to: int, **_for_float8: Any) -> Tensor:
    return x.float() if _dtype(to).is_floating_point else x.to(_dtype(to))


def _constant(**only: Any) -> Tensor:
    (value,) = only.values()
    return torch.as_tensor(value)


def _quantise(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, block_size: int = 0, **settings: int
) -> Tensor:
    limits = torch.iinfo(_dtype(settings.get("output_dtype") or TensorProto.UINT8) if zero is None else zero.dtype)
    levels = x / _along(x, scale, axis, block_size)
    rounded = levels + (levels.round() - levels).detach()
    return (rounded if zero is None else rounded + _along(x, zero, axis, block_size)).clamp(limits.min, limits.max)


def _dequantise(
    x: Tensor, scale: Any, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    centred = x.float() if zero is None else x.float() - _along(x, zero, axis, block_size)
    return centred * _along(x, scale, axis, block_size)


def _quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = ((high - low) / 255).clamp_min(1e-30)
    zero = (-low / scale).round().byte()
    return _quantise(x, scale, zero), scale, zero


def _conv_integer(x: Tensor, weight: Tensor, zero: Any = None, weight_zero: Any = None, **settings: Any) -> Tensor:
    return spatial.conv(_dequantise(x, 1, zero), _dequantise(weight, 1, weight_zero, axis=0), **settings)


def _quantised_conv(*inputs: Any, **settings: Any) -> Tensor:
    """Each tensor comes with its scale and zero point. The bias is in units of the product of the inputs' scales."""
    x, weight, output = inputs[:3], inputs[3:6], inputs[6:8]
    bias = [each * x[1] * weight[1] for each in inputs[8:]]
    return _quantise(spatial.conv(_dequantise(*x), _dequantise(*weight, axis=0), *bias, **settings), *output)


def _quantised_gemm(*inputs: Any, **settings: Any) -> Tensor:
    a, b, bias, output = inputs[:3], inputs[3:6], inputs[6], inputs[7:]
    bias = None if bias is None else bias * a[1] * b[1] * settings.get("alpha", 1)
    y = _gemm(_dequantise(*a), _dequantise(*b, axis=0 if settings.get("transB") else 1), bias, **settings)
    return _quantise(y, *output) if output else y


def _global_average(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True)


def _quantised(function: Operator, *inputs: Any, channels_last: int = 0) -> Any:
    """`inputs` are each operand with its scale and zero point, and then those of the result."""
    operands = [_dequantise(*inputs[at : at + 3], axis=-1) for at in range(0, len(inputs) - 2, 3)]
    return _quantise(function(*operands), *inputs[-2:])


_SAME_IN_TORCH = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p MatMul
    Mul Neg Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where
"""
_REDUCTIONS: dict[str, Operator] = {
    "L1": partial(torch.linalg.vector_norm, ord=1),
    "L2": torch.linalg.vector_norm,
    "LogSum": lambda x, **over: x.sum(**over).log(),
    "LogSumExp": torch.logsumexp,
    "Max": torch.amax,
    "Mean": torch.mean,
    "Min": torch.amin,
    "Prod": _product,
    "Sum": torch.sum,
    "SumSquare": lambda x, **over: x.square().sum(**over),
}
OPERATORS: dict[str, Operator] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_IN_TORCH.split()},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": getattr(torch, f"bitwise_{name.lower()}") for name in ("And", "Not", "Or", "Xor")},
    **{f"Reduce{name}": partial(_reduced, function) for name, function in _REDUCTIONS.items()},
    "ArgMax": partial(_index_of, torch.argmax),
    "ArgMin": partial(_index_of, torch.argmin),
    "AveragePool": spatial.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": lambda x, like, **_for_float8: x.to(like.dtype),
    "Celu": F.celu,
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=0.0: torch.as_tensor(value).reshape(()).expand(as_list(shape)),
    "Conv": spatial.conv,
    "ConvInteger": _conv_integer,
    "ConvTranspose": spatial.conv_transpose,
    "CumSum": _cumulative_sum,
    "DepthToSpace": _depth_to_space,
    "DequantizeLinear": _dequantise,
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Dropout": lambda x, *_settings, **_older_settings: x,
    "DynamicQuantizeLinear": _quantise_dynamically,
    "Einsum": lambda *terms, equation: torch.einsum(equation, *terms),
    "Elu": F.elu,
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, as_list(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indices, axis=0: x[(*[slice(None)] * (axis % x.ndim), indices.long())],
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices.long() % x.shape[axis]),
    "GatherND": _gather_nd,
    "Gelu": F.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": _global_average,
    "GlobalLpPool": lambda x, p=2: torch.linalg.vector_norm(x, p, list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: _reduced(torch.amax, x, range(2, x.ndim)),
    "GreaterOrEqual": torch.ge,
    "GridSample": _grid_sample,
    "Hardmax": _hardmax,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: F.group_norm(x, x.shape[1], scale, bias, epsilon),
    "IsInf": lambda x, detect_negative=1, detect_positive=1: (
        x.isneginf() & bool(detect_negative) | x.isposinf() & bool(detect_positive)
    ),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LessOrEqual": torch.le,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "LpNormalization": lambda x, axis=-1, p=2: F.normalize(x, p, axis),
    "LpPool": lambda x, p=2, **settings: spatial.sum_pool(x.abs() ** p, **settings).clamp_min(1e-30) ** (1 / p),
    "LRN": _local_response_norm,
    "MatMulInteger": lambda a, b, a_zero=None, b_zero=None: (
        _dequantise(a, 1, a_zero, axis=-2) @ _dequantise(b, 1, b_zero, axis=-1)
    ),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "MaxPool": spatial.max_pool,
    "Mean": lambda *terms: reduce(torch.add, terms) / len(terms),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Mish": F.mish,
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a % b,
    "OneHot": _one_hot,
    "Pad": spatial.pad,
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "QGemm": _quantised_gemm,
    "QLinearAdd": partial(_quantised, torch.add),
    "QLinearConv": _quantised_conv,
    "QLinearGlobalAveragePool": partial(_quantised, _global_average),
    "QLinearMatMul": partial(_quantised, torch.matmul),
    "QLinearMul": partial(_quantised, torch.mul),
    "QLinearSigmoid": partial(_quantised, torch.sigmoid),
    "QuantizeLinear": _quantise,
    "Range": lambda start, limit, delta, stash_type=1: torch.arange(start.item(), limit.item(), delta.item()),
    "Reshape": _reshape,
    "Resize": spatial.resize,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * F.elu(x, alpha),
    "SequenceAt": lambda sequence, position: sequence[int(position)],
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Shrink": lambda x, bias=0.0, lambd=0.5: torch.where(x.abs() > lambd, x - bias * x.sign(), 0),
    "Size": lambda x: torch.tensor(x.numel()),
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(as_list(axes)),
    "Sum": lambda *terms: reduce(torch.add, terms),
    "ThresholdedRelu": lambda x, alpha=1.0: F.threshold(x, alpha, 0),
    "Tile": lambda x, repeats: x.repeat(as_list(repeats)),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: x.topk(int(k), axis, bool(largest)),
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Trilu": lambda x, k=0, upper=1: x.triu(int(k)) if upper else x.tril(int(k)),
    "Unsqueeze": _unsqueeze,
    "Upsample": spatial.upsample,
}
# Operators whose meaning has changed: the opset that changed it, and what they were until then.
EARLIER: dict[str, tuple[int, Operator]] = {
    "Hardmax": (13, partial(_flat_softmax, _hardmax)),
    "LogSoftmax": (13, partial(_flat_softmax, torch.log_softmax)),
    "Resize": (11, spatial.upsample),
    "Softmax": (13, partial(_flat_softmax, torch.softmax)),
}
