"""What the balls of the norms share: a mask, and a radius that may differ by image."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import TYPE_CHECKING, Any, Self

from robustvit.threats.mask import Mask
from robustvit.threats.threat import Threat

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, repr=False)
class Ball(Threat):
    """With a `mask`, only the values where it is true may change."""

    mask: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mask is not None and not isinstance(self.mask, Mask):
            object.__setattr__(self, "mask", Mask(self.mask))

    def __repr__(self) -> str:
        resolution = f", resolution={self.resolution}" if self.resolution else ""
        mask = f", mask=<{self.mask}>" if self.mask else ""
        return f"{type(self).__name__}({self.eps}{resolution}{mask})"

    @property
    def budget(self) -> str:
        return super().budget + (f" within {self.mask}" if self.mask else "")

    @property
    def details(self) -> dict[str, Any]:
        return {"mask": self.mask.plain()} if self.mask else {}

    def fitted(self, shape: Sequence[int]) -> Self:
        return replace(self, mask=self.mask.fitted(shape)) if self.mask else self

    def of(self, index: Tensor | slice) -> Self:
        return replace(self, mask=self.mask.of(index)) if self.mask else self

    def widest(self, images: Tensor) -> Threat:
        return Threat.widest(replace(self, mask=None), images)

    def masked(self, change: Tensor) -> Tensor:
        return self.mask.applied(change) if self.mask else change

    def project(self, candidates: Tensor, images: Tensor, radius: Tensor | None = None) -> Tensor:
        """`radius`, of shape (N, 1, 1, 1), takes the place of eps."""
        change = self.shrunk(self.masked(candidates - images), images, self.eps if radius is None else radius)
        return (images + change).clamp(0, 1)

    @abstractmethod
    def shrunk(self, change: Tensor, images: Tensor, radius: Any) -> Tensor:
        """The nearest change that is no larger than `radius`."""

    def steepest(self, gradient: Tensor) -> Tensor:
        """The direction in which a minimum-norm attack steps."""
        return gradient

    def least_moves(self, slopes: Tensor, room: Tensor, gain: Tensor) -> Tensor:
        """How far each value must move, within its room, for a linear function to rise by `gain` (N, 1).

        Slopes and room are magnitudes, (N, values). All values move at once, and each stops where it meets the box.
        """
        rates = self.steepest(slopes)
        stops, order = (room / rates).nan_to_num(0, 0).sort(1)
        speeds = (slopes * rates).gather(1, order)
        # The gain is concave in the time, so it reaches its goal at the latest of the times that its pieces give.
        still_moving = speeds.flip(1).cumsum(1).flip(1)
        stopped = (speeds * stops).cumsum(1) - speeds * stops
        time = ((gain - stopped) / still_moving).nan_to_num(0, 0, 0).amax(1, keepdim=True)
        return (time * rates).minimum(room)


def room_toward(images: Tensor, direction: Tensor) -> Tensor:
    """How far each value can go that way within [0, 1]."""
    return (1 - images).where(direction > 0, images) * (direction != 0)


def vector_norm(change: Tensor, order: float) -> Tensor:
    axes = tuple(range(1, change.ndim))
    # On a CPU, torch's own L-inf norm is not vectorised.
    if order == inf and change.is_cpu:
        return change.abs().amax(axes, keepdim=True)
    return change.norm(order, dim=axes, keepdim=True)
