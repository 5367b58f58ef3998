"""Leading a collapsed run back, or ending it."""

import logging
from dataclasses import dataclass, field
from typing import Any

from lightning import Trainer

from robustvit.errors import InputError, require_range
from robustvit.models.classifier import Classifier
from robustvit.strategies.eps_warmup import stair_share
from robustvit.strategies.modifier import Modifier, predicts_one_class, require_attack, run_fraction
from robustvit.strategies.objective import Objective

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class Recovery(Modifier):
    """When the model predicts one class for all validation images, eps falls to a tenth, and rises again in stairs.

    The stairs take half of what is left of the run.

    Args:
        tries: How often that may happen. The next time, the run ends with an error.
    """

    tries: int = 2

    # The fractions of the run at which it collapsed.
    _collapses: list[float] = field(default_factory=list, init=False, repr=False)
    _share: float = field(default=1.0, init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("recovery.tries", self.tries, 0)

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        require_attack("recovery", objective)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        # It may have served an earlier run.
        self._collapses, self._share = [], 1.0

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not predicts_one_class(trainer) or run_fraction(trainer) >= 1:
            return
        if len(self._collapses) == self.tries:
            raise InputError(
                f"training has collapsed: after epoch {trainer.current_epoch + 1} the model still predicts one class "
                "for every validation image. Start anew with half the --threat.eps, or a lower --optimizer.lr"
            )
        self._collapses.append(run_fraction(trainer))
        log.warning("To recover from predicting one class, the training attack starts again from a tenth of its eps.")

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if self._collapses:
            since = self._collapses[-1]
            self._share = stair_share(2 * max(run_fraction(trainer) - since, 0) / (1 - since))

    def eps_share(self) -> float:
        return self._share

    def state_dict(self) -> dict[str, Any]:
        return {"collapses": self._collapses}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._collapses = state_dict["collapses"]
