"""What a run minimises. Lightning ignores what hooks return, so the module calls `perturb` and `loss` itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from lightning import Callback
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.attacks.pgd import Model, ascend
from robustvit.models.shortcuts import as_under_attack
from robustvit.specs.errors import require_range
from robustvit.specs.threat import Norm, ThreatModel


@dataclass(eq=False, kw_only=True)
class Objective(Callback):
    """A training attack and a loss. Images are (N, 3, H, W) in [0, 1].

    Args:
        eps: The radius of the training attack, and of the attack that validation uses. Default: 8/255 for L-inf.
        norm: linf or l2.
    """

    eps: float | None = None
    norm: Norm = "linf"
    # Modifiers set these three: the share of eps in use, the labels' smoothing, and an edit before each attack step.
    strength: float = field(default=1.0, init=False, repr=False)
    label_smoothing: float = field(default=0.0, init=False, repr=False)
    before_step: Callable[[Tensor, Tensor], Tensor] | None = field(default=None, init=False, repr=False)

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "perturb" in vars(cls):
            cls.perturb = _undisturbing(cls.perturb)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        self.eps = self.threat.eps
        for name in ("steps", "step_size"):
            require_range(f"objective.{name}", getattr(self, name, None), 1 if name == "steps" else 0)
        if self.norm == "linf":
            require_range("objective.step_size, on [0, 1] pixels,", getattr(self, "step_size", None), 0, 0.99)

    @property
    def threat(self) -> ThreatModel:
        """The training attack's ball, as it is now."""
        return ThreatModel.of(self.norm, self.eps and self.eps * self.strength)

    @property
    def attack_steps(self) -> int:
        """Gradients that `perturb` takes for one batch."""
        return getattr(self, "steps", 1)

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        """The attacked images. A network is in eval mode for the while, so that its BatchNorm counts nothing."""
        return images

    def loss(self, model: Model, images: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
        """The batch's loss, a scalar. `model` is the network in training mode."""
        return self.cross_entropy(model(attacked), labels)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean over the batch, with the run's label smoothing."""
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)

    def ascend(self, model: Model, images: Tensor, target: Tensor, **settings: Any) -> Tensor:
        """`robustvit.attacks.pgd.ascend` within this objective's threat model, as the run's modifiers shape it."""
        return ascend(model, images, target, self.threat, before_step=self.before_step, **settings)


def _undisturbing(perturb: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`fit` hands over a twin in eval mode, but a user's own loop hands over the network in training."""

    @wraps(perturb)
    def guarded(self: Objective, model: Model, *batch: Any, **named: Any) -> Tensor:
        if not (isinstance(model, nn.Module) and model.training):
            return perturb(self, model, *batch, **named)
        with as_under_attack(model):
            return perturb(self, model, *batch, **named)

    return guarded
