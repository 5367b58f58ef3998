"""What every threat knows. Tensors are (N, C, H, W) in [0, 1], and each image is measured by itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from robustvit.specs.errors import InputError, require_range
from robustvit.specs.fraction import Fraction

if TYPE_CHECKING:
    from torch import Tensor

KINDS: dict[str, type[Threat]] = {}


@dataclass(frozen=True)
class Threat(ABC):
    """The changes of at most `eps` to [0, 1] pixels, on images of side `resolution` (None: as they come).

    A subclass gives `norm`, its name in configs and results, and `title`, its name for people.
    """

    norm: str = field(init=False, repr=False)
    eps: float
    resolution: int | None = field(default=None, kw_only=True)

    title: ClassVar[str]
    default_eps: ClassVar[float | None] = None

    def __init_subclass__(cls, norm: str) -> None:
        cls.norm = norm
        KINDS[norm] = cls

    def __post_init__(self) -> None:
        # A plain float, because checkpoints store this and are read with weights_only.
        object.__setattr__(self, "eps", float(Fraction(self.eps)))
        self.require_length("eps", self.eps)
        require_range("resolution", self.resolution, 1)

    def __str__(self) -> str:
        size = "native size" if self.resolution is None else f"{self.resolution} px"
        return f"{self.title} {Fraction(self.eps)} at {size}"

    def require_length(self, name: str, length: float | None) -> None:
        """Refuse a radius or a step that makes no sense in this norm."""
        require_range(name, length, 0)

    def scaled(self, factor: float) -> Self:
        return replace(self, eps=self.eps * factor)

    @abstractmethod
    def measure(self, change: Tensor) -> Tensor:
        """The size of each image's change, shaped (N, 1, 1, 1) to broadcast."""

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The step of size 1 that raises a linear loss most. A zero gradient gives no step."""

    @abstractmethod
    def project(self, candidates: Tensor, images: Tensor) -> Tensor:
        """Candidates moved to within `eps` of their images, and into [0, 1]."""

    @abstractmethod
    def noise(self, images: Tensor) -> Tensor:
        """A random change of at most `eps` for each image."""

    @abstractmethod
    def square_step(self, area: float) -> float:
        """How far random search moves a square that covers this share of the image."""

    def random_start(self, images: Tensor) -> Tensor:
        return (images + self.noise(images)).clamp(0, 1)


def named_threat(norm: str = "linf", eps: float | None = None, **details: Any) -> Threat:
    """A threat from plain data, such as `dataclasses.asdict` gives of one. None is the norm's default eps.

    >>> print(named_threat(resolution=32), "|", named_threat("l2", 0.5))
    L-inf 8/255 at 32 px | L2 0.5 at native size
    """
    if norm not in KINDS:
        raise InputError(f"norm must be {' or '.join(sorted(KINDS, reverse=True))}, not {norm!r}")
    eps = KINDS[norm].default_eps if eps is None else eps
    if eps is None:
        raise InputError(f"norm {norm} has no default eps: give one, such as 0.5 for l2 on CIFAR")
    return KINDS[norm](eps, **details)


def vector_norm(change: Tensor, order: float) -> Tensor:
    return change.norm(order, dim=tuple(range(1, change.ndim)), keepdim=True)
