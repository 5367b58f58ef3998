"""How long a training will take, from a rehearsal of a few small steps."""

from copy import deepcopy
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import torch
from lightning import Callback, Trainer

from robustvit.config.settings import Settings
from robustvit.data.catalogue import Splits
from robustvit.data.datamodule import ImageDataModule
from robustvit.data.whole_photos import WholePhotos
from robustvit.models.timing import clock, images_to_time, pass_operations, pass_seconds
from robustvit.seeding import seeded
from robustvit.training.attacker import worth_compiling
from robustvit.training.config import FitConfig, read_config
from robustvit.training.hardware import build_trainer
from robustvit.training.loop import built, run_length, run_loop, without_needless_advice
from robustvit.training.validation import validation_passes

# DeiT-T's on a CPU. What compiling saves cannot be timed without waiting for it, and is left out.
COMPILING_SECONDS = 120
MOST_STEPS, ENOUGH_SECONDS = 40, 2
_REHEARSAL = {
    "trainer": {"max_epochs": -1, "max_steps": MOST_STEPS, "limit_train_batches": None, "limit_val_batches": 0},
    **{"trainer.devices": 1, "trainer.num_nodes": 1, "trainer.strategy": "auto", "trainer.sync_batchnorm": False},
    **{"trainer.accumulate_grad_batches": 1, "trainer.callbacks": None, "trainer.profiler": None},
    # Each of these would make the first steps unlike the rest.
    **{"speed.compile": False, "unfreeze": None, "eps_warmup": None, "head_first": None},
    "data.extra": None,
}


@dataclass(frozen=True)
class Pace:
    """Seconds on one device: to train on an image, for an optimiser step, and for one of validation's passes."""

    image: float
    step: float
    validation_pass: float
    pass_operations: int
    device_type: str


def rehearse(config: FitConfig, dataset: Splits, devices: int = 1) -> Pace:
    """Time a copy of the run, with random weights. Nothing is written, and no random state changes."""
    with seeded(0), without_needless_advice():
        classifier = built(config, dataset)
        operations = pass_operations(classifier.eval(), torch.zeros(1, *dataset.shape))
        trainer = build_trainer(_changed(config), alone=True)
        device = trainer.strategy.root_device
        # Two passes attack, and three train.
        changes = {"data.batch_size": images_to_time(2.5 * operations, config.data.batch_size // devices, device)}
        if device.type == "cpu" and "steps" in config.resolved["objective"]:
            changes["objective.steps"] = 1
        short = _changed(config, changes)
        if isinstance(dataset.train, WholePhotos):
            # A run decodes each only once, so the timed steps meet none that is new.
            dataset = replace(dataset, train=dataset.train.subset([0] * len(dataset.train)))
        watch = _Stopwatch(skipped_passes=2 * (config.objective.attack_steps - short.objective.attack_steps))
        run_loop(trainer, classifier, ImageDataModule(short.data, dataset, 0), short, [watch])
    return Pace(watch.image_seconds, watch.step_seconds, watch.validation_pass, operations, device.type)


def _changed(config: FitConfig, changes: dict[str, Any] | None = None) -> FitConfig:
    flags = [*deepcopy(config.resolved).items(), *_REHEARSAL.items(), *(changes or {}).items()]
    return read_config(Settings(flags=flags))


def training_seconds(
    config: FitConfig, pace: Pace, images: int, validation_images: int, first_step: int = 0, devices: int = 1
) -> float:
    """What is left of a run on so many images, with its validation and its compiling."""
    if config.budget and config.awaits_sizing:
        return config.budget.seconds
    options, batch_size = config.trainer, config.data.batch_size
    batches, steps = run_length(config, images, devices)
    epoch_steps = max(ceil(batches / options.accumulate_grad_batches), 1)
    step_images = batches * min(batch_size, images) / epoch_steps / devices
    attack_work = 2 * pace.pass_operations * config.objective.attack_steps * step_images * steps
    compiles = worth_compiling(attack_work, pace.device_type) if config.speed.compile is None else config.speed.compile
    compiles = compiles and attack_work > 0 and first_step < steps
    step = step_images * pace.image + pace.step

    if (limit := options.limit_val_batches) is not None:
        share = isinstance(limit, float) and limit <= 1
        validation_images = int(min(validation_images, limit * (validation_images if share else batch_size)))
    validations = ceil((steps - first_step) / epoch_steps / options.check_val_every_n_epoch)
    passes = validation_passes(config.reit is not None, with_fgsm=config.objective.attack_steps == 1)
    validation = validation_images / devices * passes * pace.validation_pass
    return (steps - first_step) * step + validations * validation + COMPILING_SECONDS * compiles


class _Stopwatch(Callback):
    """Times each step but the first, with the optimiser apart: its time does not grow with the batch."""

    def __init__(self, skipped_passes: int) -> None:
        self.skipped_passes = skipped_passes
        self.image_seconds = self.step_seconds = self.validation_pass = 0.0
        self._started = self._stepping_from = self._stepping = 0.0
        self._images = 0

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        self._stepping_from = clock(pl_module.device)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        now, images = clock(pl_module.device), batch[0]
        if trainer.global_step == 1:
            self._started = now
            return
        self._images += len(images)
        self._stepping += now - self._stepping_from
        if now - self._started > ENOUGH_SECONDS or trainer.global_step == MOST_STEPS:
            trainer.should_stop = True
            network, attacker = pl_module.attacker.network, pl_module.attacker
            with torch.autocast(images.device.type, torch.bfloat16, enabled=attacker.bf16):
                attack_pass = pass_seconds(network, images)
            self.validation_pass = pass_seconds(pl_module.classifier.eval(), images) if attacker.bf16 else attack_pass
            self.step_seconds = self._stepping / (trainer.global_step - 1)
            self.image_seconds = (now - self._started - self._stepping) / self._images
            self.image_seconds += self.skipped_passes * attack_pass
