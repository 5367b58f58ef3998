"""What every threat knows. Tensors are (N, C, H, W) in [0, 1], and each image is measured by itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from robustvit.errors import InputError, require_range
from robustvit.threats.fraction import Fraction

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
    # Whether steps along a gradient can reach all of it. If not, it is no bad sign that random search does better.
    is_connected: ClassVar[bool] = True

    def __init_subclass__(cls, norm: str | None = None) -> None:
        if norm is not None:
            cls.norm = norm
            KINDS[norm] = cls

    def __post_init__(self) -> None:
        # A plain float, because checkpoints store this and are read with weights_only.
        object.__setattr__(self, "eps", float(Fraction(self.eps)))
        self.require_length("eps", self.eps)
        require_range("resolution", self.resolution, 1)

    def __str__(self) -> str:
        return f"{self.budget} at {'native size' if self.resolution is None else f'{self.resolution} px'}"

    @property
    def budget(self) -> str:
        return f"{self.title} {Fraction(self.eps)}"

    @property
    def details(self) -> dict[str, Any]:
        """Plain data for what it has beside a norm, an eps and a resolution."""
        return {}

    def plain(self) -> dict[str, Any]:
        """What `named_threat` takes."""
        return {"norm": self.norm, "eps": self.eps, "resolution": self.resolution, **self.details}

    def require_length(self, name: str, length: float | None) -> None:
        """Refuse a radius or a step that makes no sense in this norm."""
        require_range(name, length, 0)

    def fitted(self, shape: Sequence[int]) -> Self:
        """The threat for a set of images of shape (N, C, H, W), or a refusal. N is 0 for batches in any order."""
        return self

    def of(self, index: Tensor | slice) -> Self:
        """The threat for these of its images."""
        return self

    def parts(self) -> Sequence[Threat]:
        """Each is attacked by itself, and an image must withstand them all."""
        return [self]

    def scaled(self, factor: float) -> Self:
        return replace(self, eps=self.eps * factor)

    def widest(self, images: Tensor) -> Threat:
        """One of this kind that can turn any image grey, so that no sound attack within it fails."""
        return replace(self, eps=float(self.measure(images[:1] * 0 + 0.5)))

    @abstractmethod
    def measure(self, change: Tensor) -> Tensor:
        """The size of each image's change, shaped (N, 1, 1, 1) to broadcast."""

    @abstractmethod
    def move(self, points: Tensor, gradient: Tensor, images: Tensor, size: float) -> Tensor:
        """Points after the steepest step up `gradient`, which `project` must follow. A size of eps spans the radius."""

    @abstractmethod
    def project(self, candidates: Tensor, images: Tensor) -> Tensor:
        """Candidates moved to within `eps` of their images, and into [0, 1]."""

    @abstractmethod
    def noise(self, images: Tensor) -> Tensor:
        """A random change of at most `eps` for each image."""

    def step(self, points: Tensor, gradient: Tensor, images: Tensor, size: float) -> Tensor:
        return self.project(self.move(points, gradient, images, size), images)

    def usable(self, gradient: Tensor, points: Tensor) -> Tensor:
        """Without what a step from these points would be wasted on."""
        return gradient

    def random_start(self, images: Tensor) -> Tensor:
        return (images + self.noise(images)).clamp(0, 1)

    def jump(self, points: Tensor, square: Tensor, images: Tensor, area: float) -> Tensor:
        """Random search's next try, along `square`, which is zero but on this share of the image."""
        return self.step(points, square, images, self.eps * area**0.5)


def named_threat(norm: str = "linf", eps: float | None = None, **details: Any) -> Threat:
    """A threat from plain data. None is the norm's default eps.

    >>> print(named_threat(resolution=32), "|", named_threat("l2", 0.5))
    L-inf 8/255 at 32 px | L2 0.5 at native size
    """
    if norm not in KINDS:
        raise InputError(f"norm must be one of {', '.join(sorted(KINDS))}, not {norm!r}")
    kind, details = KINDS[norm], {key: value for key, value in details.items() if value is not None}
    if (eps := kind.default_eps if eps is None else eps) is None:
        raise InputError(f"norm {norm} has no default eps: give one, such as 0.5 for l2, 12 for l1 or 5 for patch")
    if unknown := details.keys() - {each.name for each in fields(kind)}:
        raise InputError(f"a threat of norm {norm} takes no {min(unknown)}")
    return kind(eps=eps, **details)
