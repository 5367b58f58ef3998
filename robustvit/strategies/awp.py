"""Adversarial weight perturbation (Wu et al. 2020)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from robustvit.errors import require_range
from robustvit.models.classifier import Classifier
from robustvit.strategies.modifier import Modifier, run_fraction


@dataclass(eq=False, kw_only=True)
class Awp(Modifier):
    """AWP takes each gradient at weights that were moved up the loss, and then moves them back.

    Args:
        gamma: Each matrix or kernel moves by this share of its norm. The paper has 0.01 for PGD, and 0.005 for TRADES.
        start: The fraction of the run after which it acts.
    """

    gamma: float = 0.01
    start: float = 0.0

    _moved: list[Tensor] = field(default_factory=list, init=False, repr=False)
    _originals: list[Tensor] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("awp.gamma", self.gamma, 0, 1)
        require_range("awp.start", self.start, 0, 1)

    def before_loss(self, trainer: Trainer, classifier: Classifier, loss: Callable[[], Tensor]) -> None:
        if run_fraction(trainer) < self.start:
            return
        self._moved = [weight for weight in classifier.parameters() if weight.ndim > 1 and weight.requires_grad]
        buffers = list(classifier.buffers())
        statistics = [buffer.clone() for buffer in buffers]
        gradients = list(torch.autograd.grad(loss(), self._moved, materialize_grads=True))
        with torch.no_grad():
            # That pass is not trained on, so BatchNorm must not count it.
            torch._foreach_copy_(buffers, statistics)
            self._originals = [weight.clone() for weight in self._moved]
            sizes, slopes = (torch.stack(torch._foreach_norm(tensors)) for tensors in (self._moved, gradients))
            torch._foreach_mul_(gradients, (self.gamma * sizes / slopes.clamp_min(1e-20)).unbind())
            torch._foreach_add_(self._moved, gradients)

    @torch.no_grad()
    def on_after_backward(self, trainer: Trainer, pl_module: Any) -> None:
        # Copied back, as subtracting would leave each rank a different rounding error.
        if self._moved:
            torch._foreach_copy_(self._moved, self._originals)
        self._moved, self._originals = [], []
