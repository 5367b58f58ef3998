"""ONNX's operators that pad, slide a window or resample, in torch. They take one to three spatial axes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Numbers = Tensor | Sequence[int] | None
# Where in the input each output position lies, from the positions, the scale, and the lengths before and after.
_SOURCES = {
    "align_corners": lambda at, scale, old, new: at * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda at, scale, old, new: at / scale,
    "half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda at, scale, old, new: (at + 0.5) / scale - 0.5 + (old - new / scale) / 2,
    "pytorch_half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5 if new > 1 else 0 * at,
    "tf_half_pixel_for_nn": lambda at, scale, old, new: (at + 0.5) / scale,
}
_NEAREST = {
    "ceil": torch.ceil,
    "floor": torch.floor,
    "round_prefer_ceil": lambda source: (source + 0.5).floor(),
    "round_prefer_floor": lambda source: (source - 0.5).ceil(),
}


def as_list(numbers: Any) -> list[Any]:
    if isinstance(numbers, Tensor):
        return numbers.flatten().tolist()
    return [] if numbers is None else list(numbers)


def pad(x: Tensor, pads: Numbers, value: Any = None, axes: Numbers = None, mode: str = "constant") -> Tensor:
    """`pads` holds the width before each axis, and then the width after each."""
    pads, axes = as_list(pads), as_list(axes) or range(x.ndim)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if before == after == 0:
            continue
        if mode == "constant":
            x = F.pad(x, [0, 0] * (x.ndim - 1 - axis % x.ndim) + [before, after], value=float(value or 0))
            continue
        # A negative width cuts, before anything is repeated.
        x = pad(x, [min(before, 0), min(after, 0)], axes=[axis])
        at, last = torch.arange(-max(before, 0), x.shape[axis] + max(after, 0)), x.shape[axis] - 1
        reflected = last - (at % max(2 * last, 1) - last).abs()
        x = x.index_select(axis, {"edge": at.clamp(0, last), "reflect": reflected, "wrap": at % (last + 1)}[mode])
    return x


class Window:
    """The attributes that convolutions and pools share, with their defaults filled in."""

    def __init__(
        self,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> None:
        self.shape, self.auto_pad, self.rank = list(kernel_shape), auto_pad, len(kernel_shape)
        self.strides, self.dilations = list(strides or [1] * self.rank), list(dilations or [1] * self.rank)
        self.pads, self.axes = list(pads or [0, 0] * self.rank), range(2, 2 + self.rank)
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(self.shape, self.dilations, strict=True)]

    def pads_for(self, x: Tensor) -> list[int]:
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        sizes = zip(x.shape[2:], self.spans, self.strides, strict=True)
        return self.halved([max(0, span - (side % stride or stride)) for side, span, stride in sizes])

    def halved(self, totals: Sequence[int]) -> list[int]:
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return less + more if self.auto_pad == "SAME_UPPER" else more + less

    def overhang(self, x: Tensor) -> list[int]:
        """The further pads that a last, partial window needs. One that would start beyond the input is left out."""
        pads, widths = self.pads_for(x), []
        for axis, (side, span, stride) in enumerate(zip(x.shape[2:], self.spans, self.strides, strict=True)):
            padded = pads[axis] + side + pads[axis + self.rank]
            start = math.ceil((padded - span) / stride) * stride
            widths.append(start + span - padded if start < pads[axis] + side else 0)
        return [0] * self.rank + widths

    def convolve(self, x: Tensor, weight: Tensor, group: int, transposed: bool = False) -> Tensor:
        zeros = [0] * self.rank
        return torch.convolution(x, weight, None, self.strides, zeros, self.dilations, transposed, zeros, group)


def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **settings: Any) -> Tensor:
    window = Window(settings.pop("kernel_shape", weight.shape[2:]), **settings)
    y = window.convolve(pad(x, window.pads_for(x), axes=window.axes), weight, group)
    return y if bias is None else y + bias.view(-1, *[1] * window.rank)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **settings: Any,
) -> Tensor:
    window = Window(settings.pop("kernel_shape", weight.shape[2:]), **settings)
    y = window.convolve(x, weight, group, transposed=True)
    y, cuts = pad(y, [0] * window.rank + list(output_padding), axes=window.axes), window.pads
    if output_shape or window.auto_pad.startswith("SAME"):
        sides = output_shape[-window.rank :] or [n * by for n, by in zip(x.shape[2:], window.strides, strict=True)]
        excess = [full - side for full, side in zip(y.shape[2:], sides, strict=True)]
        y = pad(y, [0] * window.rank + [max(0, -each) for each in excess], axes=window.axes)
        cuts = window.halved([max(0, each) for each in excess])
    y = pad(y, [-cut for cut in cuts], axes=window.axes)
    return y if bias is None else y + bias.view(-1, *[1] * window.rank)


def max_pool(x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **settings: Any) -> Tensor:
    window = Window(**settings)
    padded = pad(x, window.pads_for(x), -math.inf, window.axes)
    padded = pad(padded, window.overhang(x) if ceil_mode else [], -math.inf, window.axes)
    return getattr(F, f"max_pool{window.rank}d")(padded, window.shape, window.strides, 0, window.dilations)


def sum_pool(x: Tensor, padding: float = 0, *, ceil_mode: int = 0, **settings: Any) -> Tensor:
    window = Window(**settings)
    padded = pad(x, window.pads_for(x), padding, window.axes)
    padded = pad(padded, window.overhang(x) if ceil_mode else [], 0, window.axes)
    return window.convolve(padded, x.new_ones(x.shape[1], 1, *window.shape), x.shape[1])


def average_pool(x: Tensor, *, count_include_pad: int = 0, **settings: Any) -> Tensor:
    return sum_pool(x, **settings) / sum_pool(x.new_ones(1, 1, *x.shape[2:]), count_include_pad, **settings)


def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None,
    *,
    axes: Numbers = None,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    extrapolation_value: float = 0,
    **filter_settings: Any,
) -> Tensor:
    """One axis at a time. torch's `interpolate` has few of these ways to place and weigh the samples."""
    axes, factors, lengths = as_list(axes) or range(x.ndim), as_list(scales), as_list(sizes)
    old = torch.tensor([x.shape[axis] for axis in axes])
    if not lengths:
        # In float32, as the runtime does it: 0.7 of 10 pixels is 7.
        lengths = (old * torch.tensor(factors)).long().tolist()
    elif keep_aspect_ratio_policy == "stretch":
        factors = (torch.tensor(lengths) / old).tolist()
    else:
        factor = {"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy](torch.tensor(lengths) / old)
        factors, lengths = [factor.item()] * len(axes), (old * factor + 0.5).long().tolist()
    for axis, scale, length in zip(axes, factors, lengths, strict=True):
        if scale == 1:
            continue
        side = x.shape[axis]
        source = _SOURCES[coordinate_transformation_mode](torch.arange(float(length)), scale, side, length)
        if mode == "nearest":
            x = x.index_select(axis, _NEAREST[nearest_mode](source).clamp(0, side - 1).long())
        else:
            x = (x.movedim(axis, -1) @ _filter(source, side, scale, mode, **filter_settings)).movedim(-1, axis)
    return x


def upsample(x: Tensor, scales: Tensor | Sequence[float], mode: str = "nearest") -> Tensor:
    """Also Resize before opset 11. The runtime takes the later neighbour where it shrinks an axis."""
    nearest = "ceil" if min(as_list(scales)) < 1 else "floor"
    return resize(x, None, scales, mode=mode, nearest_mode=nearest, coordinate_transformation_mode="asymmetric")


def _filter(
    source: Tensor,
    side: int,
    scale: float,
    mode: str,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
) -> Tensor:
    """The weight of each input position in each output, as (side, outputs). The edges are repeated outward."""
    width = max(1 / scale, 1) if antialias else 1
    margin = math.ceil(2 * width) + 1
    taps = torch.arange(-margin, side + margin)[:, None]
    d, a = (taps - source).abs() / width, cubic_coeff_a
    cubic = torch.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))
    weights = cubic if mode == "cubic" else (1 - d).relu()
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < side))
    return torch.zeros(side, len(source)).index_add(0, taps[:, 0].clamp(0, side - 1), weights / weights.sum(0))
