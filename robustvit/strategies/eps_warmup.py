"""A training attack that starts small."""

from dataclasses import dataclass, field
from typing import Any

from lightning import Trainer

from robustvit.errors import require_range
from robustvit.models.classifier import Classifier
from robustvit.strategies.modifier import Modifier, require_attack, run_fraction
from robustvit.strategies.objective import Objective

# Not a smooth ramp, because each new eps costs a new CUDA graph.
STAIRS = 10


def stair_share(progress: float) -> float:
    """Of eps, this far up the stairs, which end at 1."""
    return min((int(STAIRS * progress + 1e-9) + 1) / STAIRS, 1)


@dataclass(eq=False, kw_only=True)
class EpsWarmup(Modifier):
    """The training attack's eps rises in ten equal stairs. Validation always uses the full eps.

    Args:
        warmup: The fraction of the run that the stairs take. 0.25 of 40 epochs is one stair an epoch.
    """

    warmup: float = 0.25

    _share: float = field(default=1.0, init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("eps_warmup.warmup", self.warmup, 0.001, 1)

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        require_attack("eps_warmup", objective)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._share = stair_share(run_fraction(trainer) / self.warmup)

    def eps_share(self) -> float:
        return self._share
