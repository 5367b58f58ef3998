"""N-FGSM (de Jorge et al. 2022): single-step training that resists collapse."""

from dataclasses import dataclass

from torch import Tensor

from robustvit.attacks.pgd import Model, cross_entropy, input_gradient
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class NFGSM(Objective):
    """Cross-entropy after noise within 2 eps and one step of eps. The result is not projected into the ball."""

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        threat = self.threat
        start = self.before_step((images + 2 * threat.noise(images)).clamp(0, 1), images)
        gradient = input_gradient(model, start, labels, cross_entropy)
        return threat.move(start, gradient, images, threat.eps).clamp(0, 1)
