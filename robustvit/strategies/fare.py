"""FARE (Schlarmann et al. 2024): hardening an encoder with no labels."""

from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from robustvit.attacks.divergence import squared_distance
from robustvit.attacks.pgd import Model
from robustvit.models.classifier import Classifier
from robustvit.models.speedups import frozen_copy
from robustvit.strategies.pgd import PGD
from robustvit.threats import Linf


@dataclass(eq=False, kw_only=True)
class FARE(PGD):
    """||f(attacked) - f0(clean)||^2, which the attack raises. f is the encoder, and f0 is f as the run found it.

    No label is read, and whatever read f0's embeddings can read f's.

    Args:
        eps: The radius of the attack. Default: 2/255 for L-inf.
    """

    default_threat = Linf(2 / 255)
    default_lr = 1e-5
    needs_labels = False
    takes_classes = False
    trains_head = False
    original: Classifier = field(init=False, repr=False)
    _restored: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)

    @torch.no_grad()
    def targets(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.original.features(images).float()

    def perturb(self, model: Model, images: Tensor, targets: Tensor) -> Tensor:
        # The distance has no gradient at the clean image, so the start must be random.
        start, encoder = self.threat.random_start(images), _encoder(model)
        return self.ascend(
            encoder, images, targets, start=start, steps=self.steps, step_size=self.stride, loss=squared_distance
        )

    def loss(self, model: Model, images: Tensor, attacked: Tensor, targets: Tensor) -> Tensor:
        return squared_distance(_encoder(model)(attacked), targets).mean()

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.original = frozen_copy(pl_module.classifier, lambda weight: weight.detach().clone(), torch.clone)
        if self._restored:
            self.original.load_state_dict(self._restored)
        self._restored = {}

    def state_dict(self) -> dict[str, Any]:
        return {"original": self.original.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict["original"]


def _encoder(model: Model) -> Model:
    return model.features if isinstance(model, Classifier) else model
