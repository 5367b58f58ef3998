"""One training run, from a config to a folder of checkpoints."""

import copy
import logging
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.loggers import Logger

from robustvit.data.catalogue import open_dataset
from robustvit.data.datamodule import ImageDataModule
from robustvit.models.build import build
from robustvit.models.checkpoint import Header
from robustvit.models.classifier import Classifier
from robustvit.models.pretrained import load_pretrained
from robustvit.specs.errors import InputError, first_line
from robustvit.specs.files import fresh_folder
from robustvit.specs.run_files import METRICS
from robustvit.training import folder
from robustvit.training.config import FitConfig
from robustvit.training.hardware import build_trainer, keep_freed_memory
from robustvit.training.loggers import MetricsCsv, start_wandb, wandb_mode
from robustvit.training.module import wrap
from robustvit.training.progress import CollapseWarning, Progress
from robustvit.training.saving import CheckpointWriter, Saving

log = logging.getLogger(__name__)

# Lightning's advice on matters that this package has settled.
_NEEDLESS_ADVICE = (
    "The number of training batches",
    "You're resuming from a checkpoint that ended before",
    r"`isinstance\(treespec, LeafSpec\)`",
    "There is a wandb run already in progress",
    "Total length of `.*` across ranks is zero",
)


def fit(config: FitConfig, out: Path | None = None, resume: Path | None = None, extra: Sequence[Callback] = ()) -> Path:
    """Train, and return the run's folder. Whatever can be refused is refused before anything is written.

    Args:
        out: Default: a fresh folder under runs/.
        resume: A checkpoint to go on from. If it does not exist yet, the run starts over.
        extra: More callbacks.
    """
    trainer = build_trainer(config)
    if not trainer.is_global_zero:
        logging.getLogger("robustvit").setLevel(logging.ERROR)
    elif out is not None:
        folder.require_free(out, resume)

    dataset = open_dataset(config.data)
    if config.data.batch_size % trainer.world_size or len(dataset.validation) < trainer.world_size:
        raise InputError(
            f"{trainer.world_size} devices cannot share batches of {config.data.batch_size} (data.batch_size is the "
            f"total) and {len(dataset.validation)} validation images"
        )
    data = ImageDataModule(config.data, dataset, config.seed_everything)
    spec = config.model.spec(dataset.class_names, dataset.size, config.reit)
    threat = replace(config.objective.threat, resolution=dataset.size)
    header = Header(spec, threat, config.data, dataset.split, config.resolved)
    checkpoint = resume if resume is not None and resume.exists() else None
    first_step = folder.resumed_step(checkpoint, header) if checkpoint else 0

    seed_everything(config.seed_everything, verbose=False)
    classifier = build(spec)
    _require_runnable(classifier, dataset.size, config.data.batch_size // trainer.world_size)
    for modifier in config.modifiers:
        modifier.check(classifier, config.objective)
    if checkpoint is None:
        load_pretrained(classifier, config.model.pretrained)

    with ExitStack() as cleanup:
        cleanup.enter_context(warnings.catch_warnings())
        for advice in _NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        # Only the first rank writes, so the others never need to learn a fresh folder's name.
        out = out or (fresh_folder(config.data.name) if trainer.is_global_zero else Path())
        if trainer.is_global_zero:
            cleanup.enter_context(folder.claim(out, resume, config.resolved))
            trainer.loggers = _loggers(config, out, first_step, cleanup)
        trainer.strategy.checkpoint_io = CheckpointWriter(header)
        trainer.callbacks += [*_callbacks(config, trainer, out), *extra]  # type: ignore[attr-defined]

        log.info(dataset.note)
        log.info(
            f"Training {spec.name} ({sum(weight.numel() for weight in classifier.parameters()):,} parameters) with "
            f"{type(config.objective).__name__}{' and ReiT' if spec.reit else ''}, {threat}, on {trainer.world_size} x "
            f"{trainer.strategy.root_device.type} in {trainer.precision}, into {out}"
        )
        if trainer.strategy.root_device.type == "cpu":
            keep_freed_memory()
        trainer.fit(wrap(classifier, config), datamodule=data, ckpt_path=checkpoint, weights_only=True)
    return out


@torch.no_grad()
def _require_runnable(classifier: Classifier, size: int, device_batch: int) -> None:
    spec = classifier.spec
    try:
        # A copy, as a pass in training mode changes BatchNorm's statistics.
        copy.deepcopy(classifier)(torch.zeros(min(device_batch, 2), 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"{spec.name} cannot train on batches of {device_batch} at {spec.image_size} px ({first_line(error)}): "
            "change --model.image_size or --data.batch_size"
        ) from error


def _loggers(config: FitConfig, out: Path, first_step: int, cleanup: ExitStack) -> list[Logger]:
    loggers: list[Logger] = [MetricsCsv(out / METRICS, first_step)]
    if config.trainer.logger and (mode := wandb_mode(config.wandb)) != "disabled":
        loggers.append(wandb_logger := start_wandb(config.wandb, mode, out, config.resolved))
        cleanup.push(lambda kind, *_: wandb_logger.experiment.finish(exit_code=int(kind is not None)))
    return loggers


def _callbacks(config: FitConfig, trainer: Trainer, out: Path) -> list[Callback]:
    steps = config.objective.attack_steps
    callbacks: list[Callback] = [config.objective, *config.modifiers]
    if config.trainer.enable_progress_bar and trainer.is_global_zero:
        callbacks.append(Progress(out.name, interactive=sys.stderr.isatty()))
    if steps == 1:
        callbacks.append(CollapseWarning())
    # Last, so that it saves the others' state after they have updated it.
    return [*callbacks, Saving(out, "val/robust_accuracy" if steps else "val/clean_accuracy")]
