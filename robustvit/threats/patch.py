"""A sticker: one square, anywhere in the image, with any content."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from robustvit.errors import InputError
from robustvit.threats.threat import Threat

if TYPE_CHECKING:
    from torch import Tensor


class Patch(Threat, norm="patch"):
    """One square of `side` pixels may take any values in [0, 1]. Its side is the threat's eps."""

    title = "Patch"
    is_connected = False

    def __init__(self, side: int | None = None, *, eps: float | None = None, resolution: int | None = None) -> None:
        if (side is None) == (eps is None):
            raise InputError("a patch needs its side in pixels, such as Patch(side=5)")
        super().__init__(side or eps or 0, resolution=resolution)

    def __repr__(self) -> str:
        return f"Patch(side={self.side})"

    @property
    def side(self) -> int:
        return int(self.eps + 1e-9)

    @property
    def budget(self) -> str:
        return f"Patch of {self.side} x {self.side}"

    def fitted(self, shape: Sequence[int]) -> Self:
        if self.eps != self.side:
            raise InputError(f"a patch's side is a whole number of pixels, not {self.eps:g}")
        if self.side > min(shape[2:]):
            raise InputError(f"a patch of side {self.side} does not fit into images of {shape[2]} x {shape[3]} px")
        return self

    def widest(self, images: Tensor) -> Threat:
        return Patch(min(images.shape[2:]))

    def measure(self, change: Tensor) -> Tensor:
        """The side of the smallest square round it."""
        changed = (change != 0).any(1)
        lines = changed.any(2), changed.any(1)
        height, width = (((line.cumsum(1) > 0) & (line.flip(1).cumsum(1) > 0).flip(1)).sum(1) for line in lines)
        return height.maximum(width).to(change.dtype).view(-1, 1, 1, 1)

    def move(self, points: Tensor, gradient: Tensor, images: Tensor, size: float) -> Tensor:
        """A patch stays where it is. An image with none gets one where a linear loss would gain most."""
        change = points - images
        gain = gradient * ((gradient > 0).to(images.dtype) - images)
        inside = self._best_square(change.square().where(change.any((1, 2, 3), keepdim=True), gain))
        return points + gradient.sign() * inside * (size / self.eps if self.eps else 0)

    def project(self, candidates: Tensor, images: Tensor) -> Tensor:
        candidates = candidates.clamp(0, 1)
        return candidates.where(self._best_square((candidates - images).square()), images)

    def noise(self, images: Tensor) -> Tensor:
        return (images.detach().clone().uniform_() - images) * self._random_square(images, self.side)

    def jump(self, points: Tensor, square: Tensor, images: Tensor, area: float) -> Tensor:
        """One try in four starts afresh in another place. The others paint a square on the patch."""
        colour = (square.sum((2, 3), keepdim=True) > 0).to(images.dtype)
        inside = self._best_square((points - images).square())
        dab = self._random_square(images, max(1, round(self.side * area**0.25)), among=inside)
        painted = colour.where(dab & inside, points)
        moved = colour.where(self._random_square(images, self.side), images)
        return moved.where(colour[:, :1].clone().uniform_() < 0.25, painted)

    def _best_square(self, values: Tensor) -> Tensor:
        """(N, 1, H, W), true on the square with the highest sum."""
        side = max(self.side, 1)
        return _square_at(values.sum(1).unfold(1, side, 1).sum(3).unfold(2, side, 1).sum(3), self.side, values)

    def _random_square(self, images: Tensor, side: int, among: Tensor | None = None) -> Tensor:
        """With `among`, its first pixel is one of those."""
        rows, columns = (length - max(side, 1) + 1 for length in images.shape[2:])
        scores = images.new_empty(len(images), rows, columns).uniform_()
        return _square_at(scores if among is None else scores + among[:, 0, :rows, :columns], side, images)


def _square_at(scores: Tensor, side: int, images: Tensor) -> Tensor:
    """The square whose first pixel has the highest of the (N, rows, columns) scores."""
    first = scores.flatten(1).argmax(1, keepdim=True)
    offsets = (
        first.new_ones(length).cumsum(0) - 1 - start
        for length, start in zip(images.shape[2:], (first // scores.shape[2], first % scores.shape[2]), strict=True)
    )
    rows, columns = ((offset >= 0) & (offset < side) for offset in offsets)
    return rows[:, None, :, None] & columns[:, None, None, :]
