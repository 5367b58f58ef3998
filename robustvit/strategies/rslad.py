"""RSLAD (Zi et al. 2021): distilling a robust teacher."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustvit.attacks.divergence import kl_from
from robustvit.attacks.pgd import Model
from robustvit.data.directories import listed
from robustvit.errors import InputError, first_line, require_range
from robustvit.imaging.seen import SeenImages
from robustvit.models.card import card_of
from robustvit.models.classifier import Classifier
from robustvit.models.loading import load
from robustvit.models.own import note_probabilities, wrap
from robustvit.models.speedups import frozen_copy
from robustvit.strategies.objective import Objective
from robustvit.strategies.pgd import PGD
from robustvit.strategies.trades import START_DEVIATION


@dataclass(eq=False, kw_only=True)
class RSLAD(PGD):
    """(1 - alpha) KL(teacher(clean) || clean) + alpha KL(teacher(clean) || attacked). The attack raises the second.

    Args:
        teacher: A robust model with the same classes: a run, a checkpoint or, from Python, a module.
        alpha: The weight of the attacked images. The paper's is 5/6.
    """

    teacher: Any = None
    alpha: float = 0.8333333333333334

    loss_calls = 2
    takes_classes = False
    _frozen: Classifier = field(init=False, repr=False)
    _is_examined: bool = field(default=False, init=False, repr=False)
    _order: list[int] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("objective.alpha", self.alpha, 0, 1)
        if isinstance(self.teacher, str | Path):
            # Absolute, so that the run can be resumed from any folder.
            self.teacher = str(Path(self.teacher).expanduser().absolute())
        elif not isinstance(self.teacher, nn.Module):
            raise InputError("rslad needs objective.teacher: a run, a checkpoint or, from Python, a module")
        teacher = wrap(load(self.teacher) if isinstance(self.teacher, str) else self.teacher)
        self._frozen = frozen_copy(teacher, lambda weight: weight.detach().clone(), torch.clone)

    @property
    def seen(self) -> SeenImages:
        return card_of(self._frozen).seen

    def check_run(self, classifier: Classifier, objective: Objective) -> None:
        own, theirs = classifier.card.classes, self._frozen.card.classes
        if own and theirs and sorted(own) != sorted(theirs):
            raise InputError(f"the teacher's classes are {listed(theirs)}, and the data's {listed(own)}")
        self._order = [theirs.index(name) for name in own] if own and theirs and own != theirs else None
        self._frozen.set_card(replace(self._frozen.spec.card, multi_label=classifier.card.multi_label))
        images = self._frozen.mean.new_zeros(2, *classifier.card.preprocess.shape)
        try:
            count = self._frozen.as_logits()(images).shape[1]
        except RuntimeError as error:
            raise InputError(f"the teacher fails on the data's images: {first_line(error)}") from error
        if count != len(classifier.spec.class_names):
            raise InputError(f"the teacher has {count} classes, and the model {len(classifier.spec.class_names)}")

    @torch.no_grad()
    def targets(self, images: Tensor, labels: Tensor) -> Tensor:
        """The teacher's logits."""
        self._frozen.to(images.device)
        if not self._is_examined:
            note_probabilities(self._frozen, images)
            self._is_examined = True
        logits = self._frozen.for_training()(images).float()
        return logits if self._order is None else logits[..., self._order]

    def perturb(self, model: Model, images: Tensor, targets: Tensor) -> Tensor:
        start, taught = (images + START_DEVIATION * torch.randn_like(images)).clamp(0, 1), self._taught(images, targets)
        return self.ascend(model, images, taught, start=start, steps=self.steps, step_size=self.stride, loss=kl_from)

    def loss(self, model: Model, images: Tensor, attacked: Tensor, targets: Tensor) -> Tensor:
        taught = self._taught(images, targets)
        return kl_from(model(images), taught).lerp(kl_from(model(attacked), taught), self.alpha).mean()

    def _taught(self, images: Tensor, targets: Tensor) -> Tensor:
        """A user's own loop hands over its labels, soft ones too, in place of `targets`."""
        return targets if self.is_in_run else self.targets(images, targets)
