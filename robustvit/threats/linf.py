"""The L-inf ball."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from robustvit.specs.errors import InputError
from robustvit.threats.threat import Threat, vector_norm

if TYPE_CHECKING:
    from torch import Tensor


class Linf(Threat, norm="linf"):
    """Each value of an image may change by `eps`."""

    title = "L-inf"
    default_eps = 8 / 255

    def require_length(self, name: str, length: float | None) -> None:
        super().require_length(name, length)
        if length is not None and length >= 1:
            raise InputError(f"{name} {length:g} lets an attacker replace any [0, 1] pixel: write {length:g}/255")

    def measure(self, change: Tensor) -> Tensor:
        return vector_norm(change, inf)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, candidates: Tensor, images: Tensor) -> Tensor:
        return (images + (candidates - images).clamp(-self.eps, self.eps)).clamp(0, 1)

    def noise(self, images: Tensor) -> Tensor:
        return images.detach().clone().uniform_(-self.eps, self.eps)

    def square_step(self, area: float) -> float:
        # From one face of the ball to the other.
        return 2 * self.eps
