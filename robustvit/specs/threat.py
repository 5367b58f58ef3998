"""What the attacker may do."""

from dataclasses import dataclass
from typing import Literal, get_args

from robustvit.specs.errors import InputError, require_range
from robustvit.specs.fraction import Fraction

Norm = Literal["linf", "l2"]
DEFAULT_LINF_EPS = 8 / 255


@dataclass(frozen=True)
class ThreatModel:
    """A ball of radius `eps` around [0, 1] pixels, on images of side `resolution` (None: as they come).

    >>> print(ThreatModel("linf", 8 / 255, 32))
    L-inf 8/255 at 32 px
    """

    norm: Norm = "linf"
    eps: float = DEFAULT_LINF_EPS
    resolution: int | None = None

    def __post_init__(self) -> None:
        # A plain float, because checkpoints store this and are read with weights_only.
        object.__setattr__(self, "eps", float(Fraction(self.eps)))
        if self.norm not in get_args(Norm):
            raise InputError(f"norm must be linf or l2, not {self.norm!r}")
        require_range("eps", self.eps, 0)
        require_range("resolution", self.resolution, 1)
        if self.norm == "linf" and self.eps >= 1:
            raise InputError(f"eps {self.eps:g} lets an attacker replace any [0, 1] pixel: write {self.eps:g}/255")

    @classmethod
    def of(cls, norm: Norm, eps: float | None, resolution: int | None = None) -> "ThreatModel":
        """Like the constructor, with None for the norm's default eps. Only L-inf has one."""
        if eps is None and norm == "l2":
            raise InputError("norm l2 has no default eps: give one, such as 0.5 for CIFAR")
        return cls(norm, DEFAULT_LINF_EPS if eps is None else eps, resolution)

    def __str__(self) -> str:
        size = "native size" if self.resolution is None else f"{self.resolution} px"
        return f"{'L-inf' if self.norm == 'linf' else 'L2'} {Fraction(self.eps)} at {size}"
