"""What the attacker may do, one geometry a file. They use tensors' own methods, so reading a result needs no torch."""

from robustvit.threats.l2 import L2
from robustvit.threats.linf import Linf
from robustvit.threats.threat import Threat, named_threat

__all__ = ["L2", "Linf", "Threat", "named_threat"]
