"""Strategies that work beside any objective."""

from lightning import Callback, Trainer

from robustvit.models.classifier import Classifier
from robustvit.strategies.objective import Objective


class Modifier(Callback):
    """Each modifier owns a different hook, so they compose in any order."""

    def check(self, classifier: Classifier, objective: Objective) -> None:
        """Raise InputError, before training, if this cannot work with the model or the objective."""

    def shape_attack(self, attacked_network: Classifier, objective: Objective) -> None:
        """Change the training attack. Called once, before compilation, which would ignore later hooks."""


def run_fraction(trainer: Trainer) -> float:
    """How much of the run is done. State derived from this alone survives a resume at any step."""
    return trainer.global_step / max(trainer.estimated_stepping_batches, 1)
