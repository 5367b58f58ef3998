"""Single-step adversarial training (Goodfellow et al. 2015; the random start is from Wong et al. 2020)."""

from dataclasses import dataclass

from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class FGSM(Objective):
    """Cross-entropy on one steepest step.

    Args:
        random_start: Start anywhere in the ball. The papers' tables start from the clean image.
        step_size: Default: 1.25 eps from a random start, and eps from the clean image.
    """

    random_start: bool = True
    step_size: float | None = None

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        eps = self.threat.eps
        start, usual_step = (self.threat.random_start(images), 1.25 * eps) if self.random_start else (images, eps)
        step_size = usual_step if self.step_size is None else self.step_size
        return self.ascend(model, images, labels, start=start, steps=1, step_size=step_size)
