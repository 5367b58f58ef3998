"""Strategies that work beside any objective."""

from collections.abc import Callable

from lightning import Callback, Trainer
from torch import Tensor, nn

from robustvit.errors import InputError
from robustvit.models.classifier import Classifier
from robustvit.results.chance import FEWEST_IMAGES
from robustvit.strategies.objective import Objective


class Modifier(Callback):
    """The hooks that a run calls beside Lightning's. Any callback may have them, and they compose in any order."""

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        """Raise InputError, before training, if this cannot work with the model or the objective."""

    def shape_attack(self, attacked_network: Classifier) -> None:
        """Change the network that the training attack sees. Called before compilation, which ignores later hooks."""

    def eps_share(self) -> float:
        """How much of eps the training attack may use now. The callbacks' shares multiply."""
        return 1.0

    def before_attack_step(self, attacked: Tensor, images: Tensor) -> Tensor:
        """The point that the attack's next step starts from."""
        return attacked

    def label_smoothing_amount(self) -> float:
        """For the loss that is trained on. The largest counts."""
        return 0.0

    def before_loss(self, trainer: Trainer, classifier: Classifier, loss: Callable[[], Tensor]) -> None:
        """Act between the attack and the pass that is trained on. `loss` computes the batch's loss."""


def require_attack(key: str, objective: Objective) -> None:
    if not objective.attack_steps:
        raise InputError(f"{key} weakens the training attack, and {type(objective).__name__} has none")


def require_labels(key: str, objective: Objective) -> None:
    if not objective.needs_labels:
        raise InputError(f"{key} needs labels, and {type(objective).__name__} reads none")


def frozen_layers(network: nn.Module) -> set[nn.Module]:
    """All layers within any part of the network that has weights, of which none requires a gradient."""
    frozen: set[nn.Module] = set()
    for part in network.modules():
        if part not in frozen and {weight.requires_grad for weight in part.parameters()} == {False}:
            frozen.update(part.modules())
    return frozen


def run_fraction(trainer: Trainer) -> float:
    """How much of the run is done. State derived from this alone survives a resume at any step."""
    return trainer.global_step / max(trainer.estimated_stepping_batches, 1)


def predicts_one_class(trainer: Trainer) -> bool:
    """Whether the latest validation's images, if they are enough to tell, all got the same prediction."""
    if trainer.sanity_checking:
        return False
    scores = trainer.callback_metrics
    return bool(scores.get("val/same_answer_share") == 1 and scores["val/images"] >= FEWEST_IMAGES)


def has_stepped(trainer: Trainer, batch_idx: int) -> bool:
    """Whether this batch ended with an optimiser step, or only added to the gradients."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or batch_idx + 1 == trainer.num_training_batches
