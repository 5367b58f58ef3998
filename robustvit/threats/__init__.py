"""What the attacker may do, one geometry a file. They use tensors' own methods, so reading a result needs no torch."""

from typing import TYPE_CHECKING, Literal

from robustvit.threats.ball import Ball
from robustvit.threats.l1 import L1
from robustvit.threats.l2 import L2
from robustvit.threats.linf import Linf
from robustvit.threats.patch import Patch
from robustvit.threats.threat import KINDS, Threat, named_threat
from robustvit.threats.union import Union

if TYPE_CHECKING:
    Norm = str
else:
    # For flags and configs, which list their choices.
    Norm = Literal[tuple(sorted(KINDS))]

__all__ = ["L1", "L2", "Ball", "Linf", "Norm", "Patch", "Threat", "Union", "named_threat"]
