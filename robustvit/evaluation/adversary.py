"""What a user gives the attacker beside a threat: a class to reach, and models to practise on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.pgd import Model
from robustvit.data.directories import listed
from robustvit.data.eval_sets import TestSet
from robustvit.errors import InputError
from robustvit.evaluation.classes import Classes
from robustvit.evaluation.image_sets import ImageSets
from robustvit.evaluation.job import examined
from robustvit.evaluation.opened_model import OpenedModel
from robustvit.evaluation.outputs import LOWEST_LOGIT
from robustvit.evaluation.protocol import Protocol
from robustvit.evaluation.victim import Victim

STARTS = 3


@dataclass(frozen=True)
class Adversary:
    """`target` is a class's name, or its label in the data."""

    target: str | int | None = None
    surrogates: Sequence[OpenedModel] = ()

    def require_served(self, protocol: Protocol, multi_label: bool) -> None:
        suite = protocol.suite
        if protocol.access == "transfer" and not self.surrogates:
            raise InputError("access transfer sends examples that are made on another model: give a surrogate")
        if (self.surrogates or self.target is not None) and (suite.distance or suite.images != "test"):
            raise InputError(f"suite {suite.name} takes neither a target nor a surrogate: use suite adaptive")
        if (multi_label or self.target is not None) and (suite.distance or protocol.curve):
            raise InputError("a target or many labels are scored at one eps: use suite adaptive, with no curve")
        if multi_label and self.target is not None:
            raise InputError("with many labels each has a figure of its own, so there is no target to give")
        if multi_label and protocol.access and suite.attacks:
            raise InputError("a cap on queries is for one decision: give a function that returns one label's score")

    def without_target(self, test: TestSet, model_names: Sequence[str]) -> TestSet:
        """An image of the target class cannot be broken."""
        if self.target is None:
            return test
        names = list(test.class_names or model_names)
        is_target = test.images.labels == (names.index(name) if (name := self._name(names)) in names else self._label)
        if is_target.all():
            raise InputError(f"all the images are of the target class, {name}: give some of the others")
        return replace(test.subset(~is_target), of_target=test.images.subset(np.flatnonzero(is_target)))

    def aim(self, protocol: Protocol, sets: ImageSets, classes: Classes, outputs: int) -> Protocol:
        """With the target as one of the model's `outputs`."""
        if self.target is None:
            return protocol
        names, others = list(sets.clean.class_names), sets.clean.of_target
        if (name := self._name(names or classes.names)) in names:
            target = int(classes.positions[names.index(name)])
        else:
            target = list(classes.names).index(name) if name in classes.names else self._label
        if not 0 <= target < outputs or (names and name not in (*names, *classes.names)):
            known = listed(classes.names) if classes.names else f"0 to {outputs - 1}"
            raise InputError(f"the target {self.target!r} is not among the model's classes, {known}")
        starts = sets.read(others, range(min(STARTS, len(others)))) if others else None
        return replace(protocol, target=target, starts=starts)

    @contextmanager
    def ensemble(self, victim: Victim, sets: ImageSets, names: Sequence[str]) -> Iterator[Model | None]:
        """The surrogates' mean logits, for the victim's classes, which have these `names` or none."""
        with ExitStack() as stack:
            members = []
            for each in self.surrogates:
                member = stack.enter_context(examined(each.model, sets, victim.model_device, victim.batch_size))
                if not member.differentiable:
                    raise InputError(f"the surrogate {each.name} gives no gradient: give one that runs in torch")
                member.progress = member.batched.progress = victim.progress
                members.append((member, _columns(each, member, victim, names)))

            def mean_logits(images: Tensor) -> Tensor:
                padded = (F.pad(member(images), (0, 1), value=LOWEST_LOGIT)[:, columns] for member, columns in members)
                return torch.stack(list(padded)).mean(0)

            yield mean_logits if members else None

    @property
    def _label(self) -> int:
        return int(str(self.target)) if str(self.target).isdecimal() else -1

    def _name(self, names: Sequence[str]) -> str:
        is_label = not isinstance(self.target, str) or self.target not in names
        return names[self._label] if is_label and 0 <= self._label < len(names) else str(self.target)


def _columns(opened: OpenedModel, surrogate: Victim, victim: Victim, names: Sequence[str]) -> list[int]:
    """For each of the victim's classes, the surrogate's output, or -1 if it has none."""
    own = list(surrogate.card(opened.card).classes)
    if own and names and not set(own).isdisjoint(names):
        if lacking := [name for name in names if name not in own]:
            raise InputError(f"the surrogate {opened.name} lacks the class {lacking[0]}")
        return [own.index(name) for name in names]
    if surrogate.outputs != victim.classes and (names or victim.knows_its_classes):
        raise InputError(
            f"the surrogate {opened.name} has {surrogate.outputs} classes, and the model {victim.classes}: "
            "name both's classes, with --model.classes or robustvit.wrap(classes=)"
        )
    return [index if index < surrogate.outputs else -1 for index in range(victim.classes)]
