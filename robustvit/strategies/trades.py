"""TRADES (Zhang et al. 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robustvit.attacks.divergence import kl_from
from robustvit.attacks.pgd import Model
from robustvit.errors import require_range
from robustvit.strategies.pgd import PGD

# The divergence has no gradient at the clean image, so the attack starts this far off it.
START_DEVIATION = 0.001


@dataclass(eq=False, kw_only=True)
class TRADES(PGD):
    """CE(clean) + beta KL(p(clean) || p(attacked)), where the attack maximises that divergence.

    Args:
        beta: The weight of robustness against clean accuracy.
    """

    beta: float = 6.0

    loss_calls = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("objective.beta", self.beta, 0)

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        start = (images + START_DEVIATION * torch.randn_like(images)).clamp(0, 1)
        with torch.no_grad():
            clean = model(images)
        return self.ascend(model, images, clean, start=start, steps=self.steps, step_size=self.stride, loss=kl_from)

    def loss(self, model: Model, images: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
        clean = model(images)
        return self.cross_entropy(clean, labels) + self.beta * kl_from(model(attacked), clean).mean()
