"""Strategies that work beside any objective."""

from collections.abc import Callable

from lightning import Callback, Trainer
from torch import Tensor

from robustvit.models.classifier import Classifier
from robustvit.specs.errors import InputError
from robustvit.strategies.objective import Objective


class Modifier(Callback):
    """Each modifier owns a different hook, so they compose in any order."""

    def check(self, classifier: Classifier, objective: Objective) -> None:
        """Raise InputError, before training, if this cannot work with the model or the objective."""

    def shape_attack(self, attacked_network: Classifier, objective: Objective) -> None:
        """Change the training attack. Called once, before compilation, which would ignore later hooks."""

    def before_loss(self, trainer: Trainer, classifier: Classifier, loss: Callable[[], Tensor]) -> None:
        """Act between the attack and the pass that is trained on. `loss` computes the batch's loss."""


def require_attack(key: str, objective: Objective) -> None:
    if not objective.attack_steps:
        raise InputError(f"{key} weakens the training attack, and {type(objective).__name__} has none")


def run_fraction(trainer: Trainer) -> float:
    """How much of the run is done. State derived from this alone survives a resume at any step."""
    return trainer.global_step / max(trainer.estimated_stepping_batches, 1)


def has_stepped(trainer: Trainer, batch_idx: int) -> bool:
    """Whether this batch ended with an optimiser step, or only added to the gradients."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or batch_idx + 1 == trainer.num_training_batches
