"""Learning-rate schedules, in fractions of the run so that they stretch with it."""

import math
from dataclasses import dataclass, field
from typing import Literal

from robustvit.errors import require_range


@dataclass(frozen=True)
class Schedule:
    """The learning rate over the run.

    Args:
        name: What follows the warm-up. cosine with a warm-up is the Lightweight paper's DLR.
        warmup: The fraction of the run over which the rate rises linearly.
        milestones: For step: the fractions of the run at which the rate is multiplied by gamma.
        gamma: For step.
        restarts: For cosine: how often the rate jumps back up.
    """

    name: Literal["constant", "step", "cosine"] = "cosine"
    warmup: float = 0.1
    milestones: list[float] = field(default_factory=lambda: [0.5, 0.75])
    gamma: float = 0.1
    restarts: int = 0

    def __post_init__(self) -> None:
        require_range("schedule.warmup, a fraction of the run,", self.warmup, 0, 1)
        for milestone in self.milestones:
            require_range("each of schedule.milestones, a fraction of the run,", milestone, 0, 1)
        require_range("schedule.gamma", self.gamma, 0, 1)
        require_range("schedule.restarts", self.restarts, 0)

    def factor(self, step: int, total_steps: int) -> float:
        """What multiplies the optimiser's rate at a step, counted from 0.

        >>> [round(Schedule("step", warmup=0).factor(step, 4), 2) for step in range(4)]
        [1.0, 1.0, 0.1, 0.01]
        """
        warmup_steps = round(self.warmup * total_steps)
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        if self.name == "step":
            return self.gamma ** sum(step >= round(milestone * total_steps) for milestone in self.milestones)
        if self.name == "cosine":
            span = max(total_steps - warmup_steps, 1)
            return (1 + math.cos(math.pi * ((step - warmup_steps) * (self.restarts + 1) % span) / span)) / 2
        return 1.0
