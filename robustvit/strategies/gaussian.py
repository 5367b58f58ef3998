"""Training under Gaussian noise (Cohen et al. 2019), for a model that `certify` can prove much about."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.errors import InputError
from robustvit.strategies.objective import Objective


@dataclass(eq=False, kw_only=True)
class Gaussian(Objective):
    """Cross-entropy on noisy images. Accuracy under that noise chooses best.ckpt.

    Args:
        sigma: The noise's deviation, on [0, 1] pixels.
    """

    sigma: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.sigma <= 10:
            raise InputError(f"objective.sigma must be above 0 and at most 10, on [0, 1] pixels, not {self.sigma:g}")

    @property
    def attack_steps(self) -> int:
        return 0

    @property
    def validation_noise(self) -> float:
        return self.sigma

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        # Not clipped, like the noise that the model will be certified under.
        return images + self.sigma * torch.randn_like(images)
