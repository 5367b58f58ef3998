"""The way that 0.1.0 spelt a threat."""

from dataclasses import dataclass

from robustvit.threats import Threat, named_threat


@dataclass(init=False)
class ThreatModel:
    """`ThreatModel("l2", 0.5, 32)` is `L2(0.5, resolution=32)`."""

    norm: str
    eps: float
    resolution: int | None

    def __new__(cls, norm: str = "linf", eps: float = 8 / 255, resolution: int | None = None) -> Threat:  # type: ignore[misc]
        return named_threat(norm, eps, resolution=resolution)
