"""Gradual, layer-wise unfreezing (GU)."""

from dataclasses import dataclass, field
from math import ceil
from typing import Any

from lightning import Trainer
from timm.models import group_parameters
from torch import nn

from robustvit.errors import InputError, require_range
from robustvit.models.classifier import Classifier
from robustvit.strategies.modifier import Modifier
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class Unfreeze(Modifier):
    """Gradual unfreezing: the head trains first, and the other layer groups thaw from back to front.

    Args:
        epochs_per_group: Epochs between one group's thaw and the next.
        finish_by: In a run too short for that pace, all groups have thawed by this fraction of it.
    """

    epochs_per_group: float = 1.0
    finish_by: float = 0.5

    _groups: list[list[str]] = field(default_factory=list, init=False, repr=False)
    _frozen_groups: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("unfreeze.epochs_per_group", self.epochs_per_group, 0.001)
        require_range("unfreeze.finish_by", self.finish_by, 0.001, 1)

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        if len(_layer_groups(classifier.backbone)) < 2:
            raise InputError(f"unfreeze needs the layer groups of a timm model, and {classifier.spec.name} has none")

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        # Nothing freezes before this point: DDP never synchronises what was frozen when it wrapped the model.
        self._groups, self._frozen_groups = _layer_groups(pl_module.classifier.backbone), 0

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        # Derived from the step, not kept, so that a resume at any point freezes the same groups.
        to_thaw = len(self._groups) - 1
        steps_per_epoch = ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        pace = min(
            self.epochs_per_group * steps_per_epoch, self.finish_by * trainer.estimated_stepping_batches / to_thaw
        )
        frozen_groups = max(to_thaw - int(trainer.global_step / pace + 1e-9), 0)
        if frozen_groups != self._frozen_groups:
            self._frozen_groups = frozen_groups
            _freeze(pl_module.classifier.backbone, self._groups, frozen_groups)


def _layer_groups(backbone: Any) -> list[list[str]]:
    """Parameter names, front to back. What the model's owner has frozen is in none, and so never thaws."""
    if not hasattr(backbone, "group_matcher"):
        return []
    groups = group_parameters(backbone, backbone.group_matcher(coarse=False)).values()
    return [[name for name in group if backbone.get_parameter(name).requires_grad] for group in groups]


def _freeze(backbone: nn.Module, groups: list[list[str]], count: int) -> None:
    trains = {name: place >= count for place, group in enumerate(groups) for name in group}
    for name, is_thawed in trains.items():
        backbone.get_parameter(name).requires_grad_(is_thawed)
    for name, module in backbone.named_modules():
        if getattr(module, "track_running_stats", False) and f"{name}.weight" in trains:
            module.training = trains[f"{name}.weight"]
