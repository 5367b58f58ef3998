"""How long a training will take: its passes are counted, and each kind is timed on the run's own network."""

from dataclasses import dataclass, replace
from math import ceil
from time import perf_counter
from typing import Self

import torch
from torch import Tensor, nn

from robustvit.data.splits import Splits
from robustvit.data.threads import default_workers
from robustvit.models.classifier import Classifier
from robustvit.models.speedups import frozen_copy
from robustvit.models.timing import call_seconds, pass_operations, pass_seconds
from robustvit.seeding import seeded
from robustvit.strategies import Awp
from robustvit.strategies.attacker import worth_compiling
from robustvit.training.config import FitConfig
from robustvit.training.hardware import choose_device, choose_precision
from robustvit.training.length import limited, run_length
from robustvit.training.module import module_class
from robustvit.training.optimizers import build_optimizer
from robustvit.training.validation import validation_passes

# DeiT-T's on a CPU. What compiling saves cannot be timed without waiting for it, and is left out.
COMPILING_SECONDS = 120
# Lightning's loop and logging, which count for a very small model.
STEP_SECONDS = 0.004
TIMED_IMAGES = 8


@dataclass(frozen=True)
class Pace:
    """Seconds on one device.

    Attributes:
        attack_pass, training_pass, validation_pass: For one image, forward or backward. Validation is in fp32.
        step: Of the optimiser.
        operations: In a pass.
        decoding: Of a photo, by one thread.
    """

    attack_pass: float
    training_pass: float
    validation_pass: float
    step: float
    operations: int
    device_type: str = "cpu"
    decoding: float = 0.0

    def scaled_to(self, operations: int) -> Self:
        """A guess for a network that was not timed."""
        growth = operations / self.operations
        return replace(
            self,
            attack_pass=growth * self.attack_pass,
            training_pass=growth * self.training_pass,
            validation_pass=growth * self.validation_pass,
            operations=operations,
        )


def pace_on(config: FitConfig, classifier: Classifier, splits: Splits, devices: int = 1) -> Pace:
    """With a few of the run's own images."""
    with seeded(0):
        sample, started = splits.train.sample(TIMED_IMAGES, seed=0), perf_counter()
        images = sample.read(range(len(sample)), splits.size)
    # Images of one small size are decoded before the run starts.
    decoding = (perf_counter() - started) / len(sample) if splits.train.side is None else 0.0
    batch = images[torch.arange(config.data.batch_size // devices) % len(images)]
    return replace(measure_pace(config, classifier, batch), decoding=decoding)


def measure_pace(config: FitConfig, classifier: Classifier, images: Tensor) -> Pace:
    """For batches like `images`. It works on a copy, so neither the classifier nor the random state changes."""
    device, bf16 = choose_device(config.trainer), choose_precision(config.trainer) == "bf16-mixed"
    images = images.to(device)
    frozen = frozen_copy(
        classifier.as_logits(), lambda weight: weight.detach().to(device), lambda buffer: buffer.to(device, copy=True)
    )
    module_class(classifier).shortcuts.apply(frozen.backbone, device, bf16)
    with seeded(0):
        operations = pass_operations(frozen, images)
    attack_pass = validation_pass = pass_seconds(frozen, images)
    with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
        if bf16:
            attack_pass = pass_seconds(frozen, images)
        pairs = zip(frozen.parameters(), classifier.parameters(), strict=True)
        trained = [weight.requires_grad_() for weight, original in pairs if original.requires_grad]
        for layer in frozen.modules():
            layer.training = True
        training_pass = pass_seconds(frozen, images, weights=trained)
    return Pace(attack_pass, training_pass, validation_pass, _step_seconds(config, trained), operations, device.type)


def _step_seconds(config: FitConfig, weights: list[Tensor]) -> float:
    copies = [nn.Parameter(weight.detach().clone()) for weight in weights]
    gradients = [torch.ones_like(copy) for copy in copies]
    optimizer = build_optimizer(config.optimizer, copies, fused=True)

    def step() -> None:
        for copy, gradient in zip(copies, gradients, strict=True):
            copy.grad = gradient
        optimizer.step()

    # The first makes the optimiser's state.
    step()
    return call_seconds(step, copies[0].device) + STEP_SECONDS


def training_seconds(
    config: FitConfig, pace: Pace, images: int, validation_images: int, first_step: int = 0, devices: int = 1
) -> float:
    """What is left of a run on so many images, with its validation and its compiling."""
    if config.budget and config.awaits_sizing:
        return config.budget.seconds
    options, objective, batch_size = config.trainer, config.objective, config.data.batch_size
    batches, steps = run_length(config, images, devices)
    epoch_steps, steps_left = max(ceil(batches / options.accumulate_grad_batches), 1), steps - first_step
    epoch_images = batches * batch_size if config.data.extra else min(batches * batch_size, images)
    step_images = epoch_images / epoch_steps / devices

    losses = 2 if any(isinstance(each, Awp) for each in config.modifiers) else 1
    image = 2 * objective.attack_steps * pace.attack_pass + 2 * losses * objective.loss_calls * pace.training_pass
    if not objective.takes_classes:
        # The pass that gives the targets.
        image += pace.attack_pass
    seconds = steps_left * (step_images * image + pace.step)

    validation_batches = limited(ceil(validation_images / batch_size), options.limit_val_batches)
    validated = min(validation_images, validation_batches * batch_size) / devices
    validations = ceil(steps_left / epoch_steps / options.check_val_every_n_epoch)
    passes = validation_passes(config.reit is not None, with_fgsm=objective.attack_steps == 1)
    seconds += validations * validated * passes * pace.validation_pass

    if config.data.whole:
        # The loader keeps a small copy of each.
        seconds += (images + validation_images) * pace.decoding
    elif pace.device_type == "cpu":
        seconds += steps_left * step_images * pace.decoding / (config.data.workers or default_workers())

    attack_work = 2 * pace.operations * objective.attack_steps * step_images * steps
    compiles = worth_compiling(attack_work, pace.device_type) if config.speed.compile is None else config.speed.compile
    return seconds + COMPILING_SECONDS if compiles and attack_work and steps_left else seconds
