"""`perturb` in a user's own loop: on the fast paths of `fit`, for as long as they give that model's logits."""

import logging
import weakref
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from robustvit.attacks.pgd import Model
from robustvit.errors import first_line
from robustvit.models.card import ModelCard
from robustvit.models.classifier import Classifier
from robustvit.models.memory import reusing_memory
from robustvit.models.outputs import as_logits, label_pairs, output_tensor, trace_output
from robustvit.models.own import note_probabilities, wrap
from robustvit.models.shortcuts import backbone_in, shortcuts_for
from robustvit.models.spec import OWN, ModelSpec
from robustvit.models.speedups import attack_mode
from robustvit.models.timing import pass_operations
from robustvit.seeding import seeded
from robustvit.strategies.attacker import Attacker, worth_compiling

if TYPE_CHECKING:
    from robustvit.strategies.objective import Objective

log = logging.getLogger(__name__)
# As shares of the largest logit: how far the copy's may lie from the model's, in fp32 and in bf16.
SLACK = {False: 1e-3, True: 0.1}


class OwnLoop:
    """Holds a frozen copy of the last model that it met, which shares that model's weights."""

    def __init__(self, objective: "Objective") -> None:
        self.objective = objective
        self._attacker: Attacker | None = None
        self._made_for: tuple[object, ...] = ()
        self._operations, self._per_image, self._is_tuned = 0, 0, False

    def perturb(self, model: Model, images: Tensor, labels: Any) -> Tensor:
        """`labels` may be None, as not every attack reads them."""
        # With no loss scaling, fp16 would round small gradients to zero.
        is_fp16, many_labels = _autocast_type(images) == torch.float16, False
        precision = torch.autocast(images.device.type, enabled=False) if is_fp16 else nullcontext()
        # Lightning validates in inference mode, whose tensors take no gradient until they are cloned outside it.
        with torch.inference_mode(False), precision, reusing_memory(images.device):
            if labels is not None:
                many_labels = self.objective.takes_classes and _are_many(labels)
                is_whole = many_labels or not labels.is_floating_point()
                labels = labels.to(torch.long if is_whole else labels.dtype, copy=True)
            return self._perturb(model, images.clone(), labels, many_labels)

    def _perturb(self, model: Model, images: Tensor, labels: Any, many_labels: bool) -> Tensor:
        if isinstance(model, DistributedDataParallel | nn.DataParallel):
            model = model.module
        with attack_mode(model) if isinstance(model, nn.Module) else nullcontext():
            if attacker := self._attacker_for(model, images, many_labels):
                self._tune(attacker, images, labels)
                return attacker(images, labels)
            with self.objective.attacking():
                plain = _giving_logits(model, many_labels) if self.objective.needs_labels else model
                return self.objective.perturb(plain, images, labels)

    def _attacker_for(self, model: Model, images: Tensor, many_labels: bool) -> Attacker | None:
        """None for a model that no copy follows."""
        if not isinstance(model, nn.Module):
            return None
        weight, bf16 = next(model.parameters(), None), _autocast_type(images) == torch.bfloat16
        if weight is None or {weight.dtype, images.dtype} != {torch.float32} or not self.objective.attack_steps:
            return None
        made_for = model, images.device, images.shape[1:], bf16, many_labels
        if made_for == self._made_for and (self._attacker is None or self._follows(self._attacker, images)):
            return self._attacker
        self._made_for, self._attacker, self._operations, self._is_tuned = made_for, None, 0, False
        try:
            attacker = Attacker(self._classifier(model, images, many_labels), self.objective, bf16, shortcuts=True)
            if self._follows(attacker, images):
                with seeded(0):
                    self._attacker, self._per_image = attacker, pass_operations(attacker.network, images)
        except Exception as error:  # The user's own class can refuse to be copied in any way.
            log.debug("The attack runs on the model itself: %s", first_line(error))
        return self._attacker

    def _classifier(self, model: nn.Module, images: Tensor, many_labels: bool) -> Classifier:
        # The loop calls a bare model on these very images, so a normalisation that its card records is not added.
        classifier = wrap(model) if isinstance(model, Classifier) else Classifier(model, ModelSpec(OWN, ModelCard()))
        if not self.objective.needs_labels:
            return classifier
        classifier.set_card(replace(classifier.spec.card, multi_label=many_labels))
        note_probabilities(classifier, images)
        return classifier.for_training()

    @torch.no_grad()
    def _follows(self, attacker: Attacker, images: Tensor) -> bool:
        """The loop may have replaced a layer or changed a setting since the copy was made."""
        with seeded(0):
            own = attacker.original(images[:2]).float()
        with seeded(0):
            copied = attacker.logits(images[:2]).float()
        return bool((copied - own).abs().max() <= SLACK[attacker.bf16] * own.abs().max())

    def _tune(self, attacker: Attacker, images: Tensor, labels: Any) -> None:
        self._operations += 2 * self._per_image * len(images) * self.objective.attack_steps
        asked = self.objective.compiles_in_own_loop
        is_due = worth_compiling(self._operations, images.device.type) if asked is None else asked
        if is_due and not self._is_tuned:
            log.info("Compiling the attack, which can take a minute or two")
            self._is_tuned, backbone = True, backbone_in(attacker.network)
            attacker.compile(shortcuts_for(backbone).parts_to_compile(attacker.network, backbone), images, labels)
            if attacker.can_record and labels is not None:
                attacker.record(images, labels)
            # A loop that is worth compiling keeps its memory between calls too, as a run of `fit` does.
            held = ExitStack()
            held.enter_context(reusing_memory(images.device))
            weakref.finalize(self, held.close)


def _autocast_type(images: Tensor) -> torch.dtype | None:
    device = images.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _are_many(labels: Tensor) -> bool:
    """Whether they are (N, labels) of 0 and 1, and not shares of one class each."""
    if labels.ndim != 2 or labels.shape[1] == 1:
        return False
    return not labels.is_floating_point() or bool(((labels.sum(1) - 1).abs() > 0.01).any())


def _giving_logits(model: Model, many_labels: bool) -> Model:
    """Whatever the model returns. A last softmax or sigmoid saturates, so what goes into it is attacked."""
    model = model.as_logits() if isinstance(model, Classifier) and model.card.thresholds else model
    weight = next(model.parameters(), None) if isinstance(model, nn.Module) else None
    may_be_probabilities = True

    def logits(images: Tensor) -> Tensor:
        nonlocal may_be_probabilities
        if weight is not None and weight.is_floating_point():
            images = images.to(weight.dtype)
        values = output_tensor(model(images), len(images))
        # One value outside [0, 1] settles it, so an ordinary model's device is waited for only once.
        may_be_probabilities = may_be_probabilities and bool(((values >= 0) & (values <= 1)).all())
        if may_be_probabilities and (answer := trace_output(model, images)).activation in ("softmax", "sigmoid"):
            values = output_tensor(answer.pre_activation, len(images))
        return label_pairs(values) if many_labels else as_logits(values)

    return logits
