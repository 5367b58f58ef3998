"""N-FGSM (de Jorge et al. 2022): single-step training that resists collapse."""

from dataclasses import dataclass

from torch import Tensor

from robustvit.attacks.ball import steepest_ascent, uniform_start
from robustvit.attacks.pgd import Model, cross_entropy, input_gradient
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class NFGSM(Objective):
    """Cross-entropy after noise within 2 eps and one step of eps. The result is not projected into the ball."""

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        eps = self.threat.eps
        start = uniform_start(images, self.norm, 2 * eps)
        if self.before_step is not None:
            start = self.before_step(start, images)
        gradient = input_gradient(model, start, labels, cross_entropy)
        return (start + eps * steepest_ascent(gradient, self.norm)).clamp(0, 1)
