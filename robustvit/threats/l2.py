"""The L2 ball."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

from robustvit.threats.ball import Ball, vector_norm

if TYPE_CHECKING:
    from torch import Tensor

# The least normal number of float32 and of bfloat16.
_TINY = 2.0**-126


def unit_length(gradient: Tensor) -> Tensor:
    # Scaling by the largest element first keeps the squares of a tiny gradient from underflowing.
    gradient = gradient / vector_norm(gradient, inf).clamp_min(_TINY)
    return gradient / vector_norm(gradient, 2).clamp_min(_TINY)


class L2(Ball, norm="l2"):
    """The change of an image may have a Euclidean length of `eps`."""

    title = "L2"

    def measure(self, change: Tensor) -> Tensor:
        return vector_norm(change, 2)

    def move(self, points: Tensor, gradient: Tensor, images: Tensor, size: float) -> Tensor:
        return points + size * unit_length(self.masked(gradient))

    def usable(self, gradient: Tensor, points: Tensor) -> Tensor:
        # A value pressed against 0 or 1 cannot move, and would take its share of the step's length.
        return gradient.masked_fill((points >= 1).where(gradient > 0, points <= 0), 0)

    def shrunk(self, change: Tensor, images: Tensor, radius: Any) -> Tensor:
        return change * (radius / self.measure(change).clamp_min(1e-12)).clamp_max(1)

    def noise(self, images: Tensor) -> Tensor:
        """Of uniform direction and uniform length."""
        direction = unit_length(self.masked(images.detach().clone().normal_()))
        return direction * self.eps * self.measure(direction).uniform_()
