"""PGD adversarial training (Madry et al. 2018)."""

from dataclasses import dataclass

from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class PGD(Objective):
    """Cross-entropy on projected steps from a uniform start.

    Args:
        steps: Steps of the attack.
        step_size: Default: eps / 4, or 1.25 eps / steps where that is more, so that few steps still span the ball.
    """

    steps: int = 10
    step_size: float | None = None

    @property
    def stride(self) -> float:
        return self.threat.eps * max(0.25, 1.25 / self.steps) if self.step_size is None else self.step_size

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        start = self.threat.random_start(images)
        return self.ascend(model, images, labels, start=start, steps=self.steps, step_size=self.stride)
