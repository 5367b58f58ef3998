"""What a run minimises. Lightning ignores what hooks return, so the module calls `perturb` and `loss` itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from math import prod
from typing import Any, ClassVar, Self

from lightning import Callback
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.pgd import Model, ascend
from robustvit.data.checks import require_pixels
from robustvit.errors import InputError, require_range
from robustvit.imaging.seen import NOTHING_SEEN, SeenImages
from robustvit.strategies.own_loop import OwnLoop
from robustvit.threats import Norm, Threat, named_threat


@dataclass(eq=False, kw_only=True)
class Objective(Callback):
    """A training attack and a loss. Images are (N, C, H, W) in [0, 1].

    Args:
        threat: What the attack may do. In a run it is the run's, at the share of eps that the modifiers allow.
        eps: The same as threat.eps.
        norm: The same as threat.norm.
    """

    threat: Threat = field(default=None, repr=False)  # type: ignore[assignment]
    eps: float | None = None
    norm: Norm | None = None

    default_threat: ClassVar[Threat] = named_threat()
    default_lr: ClassVar[float] = 1e-3
    # Without labels, the data may have none, and the attacked distance from `targets` chooses best.ckpt.
    needs_labels: ClassVar[bool] = True
    # If not, a model that a config names keeps the head that it has, and gets no fresh one for the data's classes.
    trains_head: ClassVar[bool] = True
    # Whether `loss` needs a class's index, and so can take neither soft labels nor many.
    needs_one_class: ClassVar[bool] = False
    # If not, `targets` gives something else than the labels, such as a teacher's logits.
    takes_classes: ClassVar[bool] = True
    # How often `loss` calls the network in training, for the estimate of a run's time.
    loss_calls: ClassVar[int] = 1
    _callbacks: Sequence[Callback] = field(default=(), init=False, repr=False)
    _is_attacking: bool = field(default=False, init=False, repr=False)
    _own_loop: OwnLoop | None = field(default=None, init=False, repr=False)
    compiles_in_own_loop: bool | None = field(default=None, init=False, repr=False)

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "perturb" in vars(cls):
            cls.perturb = _for_any_loop(cls.perturb)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        given = self.threat
        if not isinstance(given, Threat | None):
            raise InputError(f"threat must be one such as Linf(8 / 255), not {given!r}")
        threat = changed_threat(given or self.default_threat, norm=self.norm, eps=self.eps)
        if given not in (None, threat):
            raise InputError(f"the threat is {given.budget}, and norm and eps say {threat.budget}: give one")
        self.has_own_threat = any(each is not None for each in (given, self.norm, self.eps))
        self.threat = threat
        require_range("objective.steps", getattr(self, "steps", None), 1)
        self.threat.require_length("objective.step_size", getattr(self, "step_size", None))

    def __setattr__(self, name: str, value: Any) -> None:
        """Once it is made, `norm` and `eps` are the threat's, whichever of the three is assigned to."""
        if name in ("threat", "norm", "eps") and hasattr(self, "has_own_threat"):
            threat = value if name == "threat" else changed_threat(self.threat, **{name: value})
            vars(self).update(threat=threat, norm=threat.norm, eps=threat.eps)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code cannot be copied or pickled.
        return vars(self) | {"_own_loop": None}

    def compile(self, on: bool = True) -> Self:
        """For a loop of your own: compile the attack at once, or never. Default: once its work would have repaid it."""
        self.compiles_in_own_loop, self._own_loop = on, None
        return self

    @property
    def seen(self) -> SeenImages:
        """The images that reach the weights by way of this objective, such as through a teacher."""
        return NOTHING_SEEN

    @property
    def is_in_run(self) -> bool:
        """False in a user's own loop. A run's callbacks include the objective itself."""
        return bool(self._callbacks)

    @property
    def attack_steps(self) -> int:
        """Gradients that `perturb` takes for one batch."""
        return getattr(self, "steps", 1)

    @property
    def validation_noise(self) -> float:
        """If it is not 0, accuracy under Gaussian noise of this deviation is validated too, and chooses best.ckpt."""
        return 0.0

    def targets(self, images: Tensor, labels: Tensor) -> Tensor:
        """What a run hands to `perturb` and `loss` as the batch's labels."""
        return labels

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
        own = self.threat
        self.threat, self._full_threat, self._share, self._callbacks = threat, threat, 1.0, callbacks
        try:
            yield
        finally:
            self.threat, self._callbacks = own, ()

    def scale_threat(self) -> None:
        """Before each of a run's attacks: take the share of eps that the callbacks allow now."""
        share = prod(each() for each in hooks(self._callbacks, "eps_share"))
        if share != self._share:
            self.threat, self._share = self._full_threat.scaled(share), share

    @contextmanager
    def attacking(self) -> Iterator[None]:
        """Within, `perturb` trusts that it gets pixels, and a model in eval mode that returns logits."""
        self._is_attacking = True
        try:
            yield
        finally:
            self._is_attacking = False


def changed_threat(threat: Threat, **keys: Any) -> Threat:
    """With those of the keys that are not None. Under another norm, nothing of the old threat is kept.

    >>> print(changed_threat(named_threat("l2", 0.5), eps=1), "|", changed_threat(named_threat("l2", 0.5), norm="linf"))
    L2 1.0 at native size | L-inf 8/255 at native size
    """
    keys = {key: value for key, value in keys.items() if value is not None}
    if all(getattr(threat, key, None) == value for key, value in keys.items()):
        return threat
    kept = threat.plain() if keys.get("norm", threat.norm) == threat.norm else {}
    return named_threat(**kept | keys)


def hooks(callbacks: Sequence[Callback], name: str) -> list[Callable[..., Any]]:
    """The hook of this name, as `Modifier` describes it, of each callback that has one."""
    return [hook for callback in callbacks if callable(hook := getattr(callback, name, None))]


def _for_any_loop(perturb: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`fit` hands over checked images and a network in eval mode. A user's own loop hands over whatever it has."""

    @wraps(perturb)
    def guarded(self: Objective, model: Model, images: Tensor, *more: Any, **named: Any) -> Tensor:
        if self._is_attacking:
            return perturb(self, model, images, *more, **named)
        require_pixels(images)
        self.threat.fitted(images.shape)
        self._own_loop = self._own_loop or OwnLoop(self)
        return self._own_loop.perturb(model, images, *more, *named.values())

    return guarded
