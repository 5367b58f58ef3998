"""SMART+ (Huang et al. 2025): a smoothness term, and a pull toward a moving average of the weights."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from lightning import Trainer
from torch import Tensor

from robustvit.attacks.divergence import symmetric_kl
from robustvit.attacks.pgd import Model
from robustvit.errors import InputError, require_range
from robustvit.models.classifier import Classifier
from robustvit.models.speedups import frozen_copy
from robustvit.strategies.modifier import has_stepped
from robustvit.strategies.objective import Objective
from robustvit.threats import Linf


@dataclass(eq=False, kw_only=True)
class SMARTPlus(Objective):
    """CE(clean) + lambda_s S(attacked, clean) + mu S(clean, teacher), where S is the symmetric KL (Eq. 13).

    Args:
        eps: The radius of the attack. Default: the paper's 2/255 for L-inf.
        steps: Steps of the attack, the paper's T.
        step_size: Default: eps / 5.
        step: printed follows the gradient scaled to unit L2 norm, which hardly moves a large image. sign follows its
            sign, as PGD does. Under L2 both are the printed step.
        noise_variance: Of the Gaussian start, which is then projected into the ball.
        lambda_s: The weight of smoothness. The paper prints none.
        mu: The weight of the pull toward the teacher. The paper prints none.
        momentum: Of the teacher's moving average.
    """

    steps: int = 3
    step_size: float | None = None
    step: Literal["printed", "sign"] = "printed"
    noise_variance: float = 0.01
    lambda_s: float = 1.0
    mu: float = 1.0
    momentum: float = 0.9

    default_threat = Linf(2 / 255)
    loss_calls = 2
    teacher: Classifier = field(init=False, repr=False)
    _restored: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("noise_variance", "lambda_s", "mu"):
            require_range(f"objective.{name}", getattr(self, name), 0)
        require_range("objective.momentum", self.momentum, 0, 1)
        if self.step not in ("printed", "sign"):
            raise InputError(f"objective.step must be printed or sign, not {self.step!r}")

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        eps = self.threat.eps
        start = self.threat.project(images + self.noise_variance**0.5 * torch.randn_like(images), images)
        with torch.no_grad():
            clean = model(images)
        return self.ascend(
            model,
            images,
            clean,
            start=start,
            steps=self.steps,
            step_size=eps / 5 if self.step_size is None else self.step_size,
            step_norm="l2" if self.step == "printed" else None,
            loss=symmetric_kl,
        )

    def loss(self, model: Model, images: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
        # First, because the teacher shares the BatchNorm statistics that the passes below update.
        with torch.no_grad():
            taught = self.teacher(images)
        clean = model(images)
        smoothness, proximity = symmetric_kl(model(attacked), clean), symmetric_kl(clean, taught)
        return self.cross_entropy(clean, labels) + self.lambda_s * smoothness.mean() + self.mu * proximity.mean()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.teacher = frozen_copy(pl_module.classifier, lambda weight: weight.detach().clone())
        for name, weight in self._restored.items():
            self.teacher.get_parameter(name).copy_(weight)
        self._restored = {}

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if has_stepped(trainer, batch_idx):
            student = [weight.detach() for weight in pl_module.classifier.parameters()]
            torch._foreach_lerp_(list(self.teacher.parameters()), student, 1 - self.momentum)

    def state_dict(self) -> dict[str, Any]:
        return {"teacher": {name: weight.detach() for name, weight in self.teacher.named_parameters()}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict["teacher"]
