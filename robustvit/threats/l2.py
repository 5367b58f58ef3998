"""The L2 ball."""

from __future__ import annotations

from math import inf, sqrt
from typing import TYPE_CHECKING

from robustvit.threats.threat import Threat, vector_norm

if TYPE_CHECKING:
    from torch import Tensor

# The least normal number of float32 and of bfloat16.
_TINY = 2.0**-126


def unit_length(gradient: Tensor) -> Tensor:
    # Scaling by the largest element first keeps the squares of a tiny gradient from underflowing.
    gradient = gradient / vector_norm(gradient, inf).clamp_min(_TINY)
    return gradient / vector_norm(gradient, 2).clamp_min(_TINY)


class L2(Threat, norm="l2"):
    """The change of an image may have a Euclidean length of `eps`."""

    title = "L2"

    def measure(self, change: Tensor) -> Tensor:
        return vector_norm(change, 2)

    def direction(self, gradient: Tensor) -> Tensor:
        return unit_length(gradient)

    def project(self, candidates: Tensor, images: Tensor) -> Tensor:
        change = candidates - images
        return (images + change * (self.eps / self.measure(change).clamp_min(1e-12)).clamp_max(1)).clamp(0, 1)

    def noise(self, images: Tensor) -> Tensor:
        """Of uniform direction and uniform length."""
        direction = unit_length(images.detach().clone().normal_())
        return direction * self.eps * self.measure(direction).uniform_()

    def square_step(self, area: float) -> float:
        return self.eps * sqrt(area)
