"""The L-inf ball."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

from robustvit.errors import InputError
from robustvit.threats.ball import Ball, vector_norm

if TYPE_CHECKING:
    from torch import Tensor


class Linf(Ball, norm="linf"):
    """Each value of an image may change by `eps`."""

    title = "L-inf"
    default_eps = 8 / 255

    def require_length(self, name: str, length: float | None) -> None:
        super().require_length(name, length)
        if length is not None and length >= 1:
            raise InputError(f"{name} {length:g} lets an attacker replace any [0, 1] pixel: write {length:g}/255")

    def measure(self, change: Tensor) -> Tensor:
        return vector_norm(change, inf)

    def move(self, points: Tensor, gradient: Tensor, images: Tensor, size: float) -> Tensor:
        return points + size * self.masked(gradient).sign()

    def shrunk(self, change: Tensor, images: Tensor, radius: Any) -> Tensor:
        return change.clamp(-radius, radius)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def noise(self, images: Tensor) -> Tensor:
        return self.masked(images.detach().clone().uniform_(-self.eps, self.eps))

    def jump(self, points: Tensor, square: Tensor, images: Tensor, area: float) -> Tensor:
        # From one face of the ball to the other.
        return self.step(points, square, images, 2 * self.eps)
