"""The L1 ball. It is handled together with the [0, 1] box, as one after the other loses much (Croce and Hein 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from robustvit.threats.ball import Ball, room_toward, vector_norm

if TYPE_CHECKING:
    from torch import Tensor

# As many as float32 has bits to tell thresholds apart by.
_BISECTIONS = 24


class L1(Ball, norm="l1"):
    """The changes of an image's values may add up to `eps`."""

    title = "L1"

    def measure(self, change: Tensor) -> Tensor:
        return vector_norm(change, 1)

    def move(self, points: Tensor, gradient: Tensor, images: Tensor, size: float) -> Tensor:
        """Toward the corner where a linear loss is highest: the steepest values go to 0 or 1 until eps is spent."""
        gradient = self.masked(gradient)
        order = gradient.abs().flatten(1).argsort(dim=1, descending=True)
        room = room_toward(images, gradient).flatten(1).gather(1, order)
        spent = (self.eps - (room.cumsum(1) - room)).clamp_min(0).minimum(room)
        corner = images + spent.scatter(1, order, spent).view(images.shape) * gradient.sign()
        # A share of the way that is left never arrives. Squared, PGD's ten steps of eps / 4 leave under 1% of it.
        return corner.lerp(points, max(1 - size / self.eps, 0) ** 2 if self.eps else 1)

    def shrunk(self, change: Tensor, images: Tensor, radius: Any) -> Tensor:
        """Every value loses the same amount: the least that leaves them within the radius, once held to the box."""
        sizes, room = change.abs().nan_to_num(), room_toward(images, change)
        if sizes.is_cpu and (self.measure(sizes.minimum(room)) <= radius).all():
            return change
        high = sizes.amax((1, 2, 3), keepdim=True)
        low = high * 0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            fits = self.measure((sizes - middle).clamp_min(0).minimum(room)) <= radius
            low, high = low.where(fits, middle), middle.where(fits, high)
        return (sizes - high).clamp_min(0).minimum(room) * change.sign()

    def least_moves(self, slopes: Tensor, room: Tensor, gain: Tensor) -> Tensor:
        """The steepest values move first, each through all of its room."""
        ranked, order = slopes.sort(1, descending=True)
        gains = ranked * room.gather(1, order)
        moves = ((gain - (gains.cumsum(1) - gains)).clamp_min(0).minimum(gains) / ranked).nan_to_num(0)
        return moves.scatter(1, order, moves)

    def noise(self, images: Tensor) -> Tensor:
        """Part of the way to a random corner."""
        corner = self.move(images, images.detach().clone().normal_(), images, self.eps) - images
        return corner * self.measure(corner).uniform_()
