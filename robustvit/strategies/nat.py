"""Natural training."""

from dataclasses import dataclass

from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class NAT(Objective):
    """Cross-entropy on clean images. The threat model serves validation alone."""

    @property
    def attack_steps(self) -> int:
        return 0
