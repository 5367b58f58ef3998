"""What the attacker may do, one geometry a file. They use tensors' own methods, so reading a result needs no torch."""

from typing import TYPE_CHECKING, Literal

from robustvit.threats.l2 import L2
from robustvit.threats.linf import Linf
from robustvit.threats.threat import KINDS, Threat, named_threat

if TYPE_CHECKING:
    Norm = str
else:
    # For flags and configs, which list their choices.
    Norm = Literal[tuple(sorted(KINDS, reverse=True))]

__all__ = ["L2", "Linf", "Norm", "Threat", "named_threat"]
