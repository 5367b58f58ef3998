"""What a run minimises. Lightning ignores what hooks return, so the module calls `perturb` and `loss` itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from math import prod
from typing import Any, ClassVar

from lightning import Callback
from torch import Tensor, nn
from torch.nn import functional as F

from robustvit.attacks.pgd import Model, ascend
from robustvit.errors import require_range
from robustvit.models.shortcuts import as_under_attack
from robustvit.threats import Norm, Threat, named_threat


@dataclass(eq=False, kw_only=True)
class Objective(Callback):
    """A training attack and a loss. Images are (N, C, H, W) in [0, 1].

    Args:
        eps: The same as threat.eps.
        norm: The same as threat.norm.
    """

    eps: float | None = None
    norm: Norm = "linf"

    default_threat: ClassVar[Threat] = named_threat()
    _run_threat: Threat | None = field(default=None, init=False, repr=False)
    _callbacks: Sequence[Callback] = field(default=(), init=False, repr=False)

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "perturb" in vars(cls):
            cls.perturb = _undisturbing(cls.perturb)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        if self.eps is None and self.norm == self.default_threat.norm:
            self.eps = self.default_threat.eps
        self.eps = self.threat.eps
        require_range("objective.steps", getattr(self, "steps", None), 1)
        self.threat.require_length("objective.step_size", getattr(self, "step_size", None))

    @property
    def threat(self) -> Threat:
        """What the training attack may do, as it is now."""
        full = replace(self._run_threat, eps=self.eps or 0) if self._run_threat else named_threat(self.norm, self.eps)
        return full.scaled(prod(share() for share in hooks(self._callbacks, "eps_share")))

    @property
    def attack_steps(self) -> int:
        """Gradients that `perturb` takes for one batch."""
        return getattr(self, "steps", 1)

    @property
    def validation_noise(self) -> float:
        """If it is not 0, accuracy under Gaussian noise of this deviation is validated too, and chooses best.ckpt."""
        return 0.0

    def perturb(self, model: Model, images: Tensor, labels: Tensor) -> Tensor:
        """The attacked images. A network is in eval mode for the while, so that its BatchNorm counts nothing."""
        return images

    def loss(self, model: Model, images: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
        """The batch's loss, a scalar. `model` is the network in training mode."""
        return self.cross_entropy(model(attacked), labels)

    def cross_entropy(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        """By default the mean over the batch, with the run's label smoothing."""
        smoothing = max((amount() for amount in hooks(self._callbacks, "label_smoothing_amount")), default=0.0)
        return F.cross_entropy(logits, labels, label_smoothing=smoothing, reduction=reduction)

    def ascend(self, model: Model, images: Tensor, target: Tensor, **settings: Any) -> Tensor:
        """`robustvit.attacks.pgd.ascend` within this objective's threat, as the run's modifiers shape it."""
        return ascend(model, images, target, self.threat, before_step=self.before_step, **settings)

    @property
    def step_edits(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        return hooks(self._callbacks, "before_attack_step")

    def before_step(self, attacked: Tensor, images: Tensor) -> Tensor:
        """The point that the attack's next step starts from."""
        for edit in self.step_edits:
            attacked = edit(attacked, images)
        return attacked

    @contextmanager
    def in_run(self, threat: Threat, callbacks: Sequence[Callback]) -> Iterator[None]:
        """Within, it trains against `threat`, and asks the callbacks' hooks. Afterwards it can serve another run."""
        own = self.norm, self.eps
        self.norm, self.eps, self._run_threat, self._callbacks = threat.norm, threat.eps, threat, callbacks
        try:
            yield
        finally:
            (self.norm, self.eps), self._run_threat, self._callbacks = own, None, ()


def hooks(callbacks: Sequence[Callback], name: str) -> list[Callable[..., Any]]:
    """The hook of this name, as `Modifier` describes it, of each callback that has one."""
    return [hook for callback in callbacks if callable(hook := getattr(callback, name, None))]


def _undisturbing(perturb: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`fit` hands over a twin in eval mode, but a user's own loop hands over the network in training."""

    @wraps(perturb)
    def guarded(self: Objective, model: Model, *batch: Any, **named: Any) -> Tensor:
        if not (isinstance(model, nn.Module) and model.training):
            return perturb(self, model, *batch, **named)
        with as_under_attack(model):
            return perturb(self, model, *batch, **named)

    return guarded
