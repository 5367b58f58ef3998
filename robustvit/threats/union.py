"""Several threats at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

from robustvit.errors import InputError
from robustvit.threats.threat import Threat, named_threat

if TYPE_CHECKING:
    from torch import Tensor

MOST_MEMBERS = 16
# Adding a change to an image rounds it by less than this share.
_ROUNDING = 1e-5


@dataclass(frozen=True, init=False, repr=False)
class Union(Threat, norm="union"):
    """An image is robust if it is under every member. `eps` multiplies theirs.

    The evaluator attacks within each of the `parts`. Where one attack is run, as in training, the images of a batch
    take the members in turn.
    """

    members: tuple[Threat, ...] = field(default=(), kw_only=True)

    title = "Union"
    default_eps = 1.0

    def __init__(
        self, *threats: Threat, members: Iterable[Any] = (), eps: float = 1.0, resolution: int | None = None
    ) -> None:
        given = [named_threat(**each) if isinstance(each, Mapping) else each for each in (*threats, *members)]
        if not 0 < len(given) <= MOST_MEMBERS or not all(isinstance(each, Threat) for each in given):
            raise InputError(f"a union needs 1 to {MOST_MEMBERS} threats as members, such as Linf(4 / 255) and L2(0.5)")
        flat = (replace(part, resolution=None) for each in given for part in each.parts())
        object.__setattr__(self, "members", tuple(dict.fromkeys(flat)))
        Threat.__init__(self, eps, resolution=resolution)
        self.parts()

    def __repr__(self) -> str:
        return f"Union({', '.join(map(repr, self.parts()))})"

    @property
    def budget(self) -> str:
        return " or ".join(part.budget for part in self.parts())

    @property
    def details(self) -> dict[str, Any]:
        return {"members": [{"norm": each.norm, "eps": each.eps, **each.details} for each in self.members]}

    def fitted(self, shape: Sequence[int]) -> Self:
        return replace(self, members=tuple(each.fitted(shape) for each in self.members))

    def of(self, index: Tensor | slice) -> Self:
        return replace(self, members=tuple(each.of(index) for each in self.members))

    def parts(self) -> Sequence[Threat]:
        return [each.scaled(self.eps) for each in self.members]

    def measure(self, change: Tensor) -> Tensor:
        """The least multiple of a member's eps that holds it."""
        shares = ((each.measure(change) / each.eps).nan_to_num(0) for each in self.members)
        return reduce(lambda first, second: first.minimum(second), shares)

    def move(self, points: Tensor, gradient: Tensor, images: Tensor, size: float) -> Tensor:
        return self._in_turn(lambda part: part.move(points, gradient, images, size * part.eps / (self.eps or 1)))

    def project(self, candidates: Tensor, images: Tensor) -> Tensor:
        """A candidate that lies within some member stays there."""
        nearest = {part: part.project(candidates, images) for part in self.parts()}
        projected = self._in_turn(nearest.__getitem__)
        for point in nearest.values():
            projected = point.where((point - candidates).abs().amax((1, 2, 3), keepdim=True) < _ROUNDING, projected)
        return projected

    def noise(self, images: Tensor) -> Tensor:
        return self._in_turn(lambda part: part.noise(images))

    def _in_turn(self, make: Callable[[Threat], Tensor]) -> Tensor:
        first, *others = map(make, self.parts())
        mixed = first.clone()
        for turn, other in enumerate(others, 1):
            mixed[turn :: len(self.members)] = other[turn :: len(self.members)]
        return mixed
