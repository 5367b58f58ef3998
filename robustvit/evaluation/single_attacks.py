"""The attacks of a suite that are scored by themselves. Each says what it needs, and what it is likely to cost."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import BaseModel, Field, JsonValue
from torch import Tensor

from robustvit.attacks.autoattack import autoattack, qualifier
from robustvit.attacks.pgd import Model, pgd
from robustvit.attacks.randomness import with_own_noise
from robustvit.attacks.torchattacks import SQUARE_QUERIES, UNBOUNDED, AttackName, run_torchattacks
from robustvit.config.user_code import require_users
from robustvit.errors import InputError
from robustvit.evaluation.victim import Victim
from robustvit.threats import L1, L2, Linf, Threat

Count = Annotated[int, Field(ge=1, le=100_000, strict=True)]
# DeepFool takes about four steps, and goes image by image, which is several times slower than a batch.
DEEPFOOL_STEPS, ALONE_FACTOR = 4, 3


class Attack(BaseModel, frozen=True, extra="forbid"):
    """An entry of a suite, which works within any threat, or only within the unmasked `threats`."""

    threats: ClassVar[tuple[type[Threat], ...]] = ()

    def serves(self, threat: Threat) -> bool:
        return not self.threats or all(isinstance(part, self.threats) and not part.details for part in threat.parts())

    @property
    def kind(self) -> str:
        return str(dict(self)["method"])


class SingleAttack(Attack, ABC, frozen=True):
    """An attack with a figure of its own.

    Attributes:
        scored_once: Whether one draw scores its examples, as in the papers.
    """

    scored_once: ClassVar[bool] = False

    @property
    def averages_draws(self) -> bool:
        """Whether it averages its gradients over a random model's draws (EOT), and no lucky one can end it."""
        return False

    @property
    def unbounded(self) -> bool:
        """Whether it looks for the nearest example, and ignores eps."""
        return False

    def title(self, victim: Victim) -> str:
        return str(dict(self)["name"])

    def examples(self, victim: Victim, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
        model = with_own_noise(victim) if victim.random else victim
        batches = (slice(first, first + victim.batch_size) for first in range(0, len(images), victim.batch_size))
        return torch.cat([self.attack_batch(model, images[at], labels[at], threat.of(at), victim) for at in batches])

    @abstractmethod
    def attack_batch(self, model: Model, images: Tensor, labels: Tensor, threat: Threat, victim: Victim) -> Tensor:
        """`model` is the victim, with noise that no reseeding by the attack can freeze."""

    @abstractmethod
    def passes(self, classes: int, random: bool, standing: float) -> float:
        """Expected for one image, if the share `standing` of them withstand attack."""


class Pgd(SingleAttack, frozen=True):
    """The usual PGD, with `draws` behind each gradient if the model is random."""

    method: Literal["pgd"]
    name: str
    steps: Count
    draws: Count = 1

    @property
    def averages_draws(self) -> bool:
        return self.draws > 1

    def attack_batch(self, model: Model, images: Tensor, labels: Tensor, threat: Threat, victim: Victim) -> Tensor:
        return pgd(model, images, labels, threat, self.steps, self.draws if victim.random else 1)

    def passes(self, classes: int, random: bool, standing: float) -> float:
        return 2 * self.steps * (self.draws if random else 1)


class Torchattacks(SingleAttack, frozen=True):
    """An attack of torchattacks, or `none` for the clean images."""

    method: Literal["torchattacks"]
    name: str
    attack: AttackName | Literal["none"]
    steps: Count = 1

    threats = (Linf,)
    scored_once = True

    @property
    def kind(self) -> str:
        return self.attack

    @property
    def unbounded(self) -> bool:
        return self.attack in UNBOUNDED

    def attack_batch(self, model: Model, images: Tensor, labels: Tensor, threat: Threat, victim: Victim) -> Tensor:
        if self.attack == "none":
            return images
        return run_torchattacks(model, images, labels, threat, self.attack, self.steps, victim.classes)

    def passes(self, classes: int, random: bool, standing: float) -> float:
        if self.attack == "autoattack":
            return standing * _autoattack_passes(self.steps, classes, SQUARE_QUERIES) + self.steps
        if self.attack == "deepfool":
            return ALONE_FACTOR * min(self.steps, DEEPFOOL_STEPS) * (classes + 1)
        return 0 if self.attack == "none" else 2 * self.steps


class AutoAttack(SingleAttack, frozen=True):
    """AutoAttack, as its authors' package runs it."""

    method: Literal["autoattack"]

    threats = (Linf, L2, L1)

    def title(self, victim: Victim) -> str:
        return "AutoAttack" + qualifier(victim.random, victim.classes)

    def examples(self, victim: Victim, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
        # All at once, as it packs the survivors of each of its stages into full batches.
        return self.attack_batch(with_own_noise(victim) if victim.random else victim, images, labels, threat, victim)

    def attack_batch(self, model: Model, images: Tensor, labels: Tensor, threat: Threat, victim: Victim) -> Tensor:
        return autoattack(
            model, images, labels, threat, random=victim.random, classes=victim.classes, batch_size=victim.batch_size
        )

    def passes(self, classes: int, random: bool, standing: float) -> float:
        return standing * (2 * 100 * 2 * 20 if random else _autoattack_passes(100, classes, 5000))


class UserFunction(SingleAttack, frozen=True):
    """A user's `function`, named as module.name. It maps a model, images, labels and a threat to images.

    Attributes:
        settings: Its further keyword arguments.
        eot: Whether it averages over a random model's draws.
    """

    method: Literal["function"]
    name: str
    function: str
    settings: dict[str, JsonValue] = {}
    eot: bool = False

    @property
    def averages_draws(self) -> bool:
        return self.eot

    def load(self) -> Callable[..., Any]:
        function = require_users("attack", self.function)
        try:
            signature(function).bind("model", "images", "labels", "threat", **self.settings)
        except TypeError as error:
            raise InputError(
                f"{self.function} is no function of a model, images, labels and a threat: {error}"
            ) from error
        return partial(function, **self.settings)

    def attack_batch(self, model: Model, images: Tensor, labels: Tensor, threat: Threat, victim: Victim) -> Tensor:
        # Copies, as an attack that works in place would move the centre of the ball.
        with torch.enable_grad():
            examples = self.load()(model, images.clone(), labels.clone(), threat)
        if not isinstance(examples, Tensor) or examples.shape != images.shape:
            raise InputError(f"the attack {self.function} must return a tensor of the images' shape")
        return examples.detach().to(images)

    def passes(self, classes: int, random: bool, standing: float) -> float:
        """It is taken to be like PGD-10."""
        return 20


# The methods that a suite can list beside `cascade` and `distance`.
SINGLE_ATTACKS = (Pgd, Torchattacks, AutoAttack, UserFunction)


def _autoattack_passes(steps: int, classes: int, queries: int) -> int:
    """On an image that withstands all of APGD, targeted APGD, FAB and Square."""
    targets = min(classes - 1, 9)
    return 2 * steps * (1 + targets) + 3 * steps * targets + queries
