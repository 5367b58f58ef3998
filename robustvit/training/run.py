"""One training run, from a config to a folder of checkpoints."""

import copy
import hashlib
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback, Timer
from lightning.pytorch.loggers import Logger

from robustvit.data.batches import step_sizes
from robustvit.data.catalogue import Splits, open_dataset
from robustvit.data.datamodule import ImageDataModule
from robustvit.data.layouts import LAYOUT
from robustvit.models.build import build
from robustvit.models.checkpoint import Header, read_checkpoint
from robustvit.models.classifier import Classifier
from robustvit.models.prepared import prepared_weights
from robustvit.models.pretrained import load_pretrained
from robustvit.specs.budget import OutOfTime, require_time, seconds_left
from robustvit.specs.errors import InputError, first_line
from robustvit.specs.files import fresh_folder
from robustvit.specs.run_files import METRICS
from robustvit.training import folder
from robustvit.training.config import FitConfig
from robustvit.training.hardware import allowed_seconds, build_trainer, require_synchronisable
from robustvit.training.loggers import MetricsCsv, start_wandb, wandb_mode
from robustvit.training.module import wrap
from robustvit.training.progress import CollapseWarning, OneAnswerWarning, Progress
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


@dataclass(frozen=True)
class Run:
    """A training that is built and checked, and has written nothing yet.

    Attributes:
        checkpoint: The file that it goes on from, at `first_step`.
        steps: Of the optimiser, by the end.
    """

    config: FitConfig
    trainer: Trainer
    data: ImageDataModule
    classifier: Classifier
    header: Header
    out: Path | None
    resume: Path | None
    checkpoint: Path | None
    first_step: int
    steps: int


def fit(config: FitConfig, out: Path | None = None, resume: Path | None = None, extra: Sequence[Callback] = ()) -> Path:
    """Train, and return the run's folder. Whatever can be refused is refused before anything is written.

    Args:
        out: Default: a fresh folder under runs/.
        resume: A checkpoint to go on from. If it does not exist yet, the run starts over.
        extra: More callbacks.
    """
    run = set_up(config, out, resume)
    log.info(run.data.dataset.note)
    return train(run, extra)


def set_up(config: FitConfig, out: Path | None = None, resume: Path | None = None) -> Run:
    trainer = build_trainer(config)
    if not trainer.is_global_zero:
        logging.getLogger("robustvit").setLevel(logging.ERROR)
    elif out is not None:
        folder.require_free(out, resume)

    checkpoint = folder.stored_state(resume)
    stored = read_checkpoint(checkpoint) if checkpoint else None
    layout = stored.layout if stored else LAYOUT
    dataset = open_dataset(config.data, layout)
    if config.data.batch_size % trainer.world_size or len(dataset.validation) < trainer.world_size:
        raise InputError(
            f"{trainer.world_size} devices cannot share batches of {config.data.batch_size} (data.batch_size is the "
            f"total) and {len(dataset.validation)} validation images"
        )
    data = ImageDataModule(config.data, dataset, config.seed_everything)
    spec = config.model.spec(dataset.class_names, dataset.size, config.reit)
    threat = replace(config.objective.threat, resolution=dataset.size)
    about_images: dict[str, Any] = {"native_size": dataset.native_size, "layout": layout, "images": _digest(dataset)}
    header = Header(spec, threat, config.data, dataset.split, config.resolved, **about_images)
    _, steps = run_length(config, len(dataset.train), trainer.world_size)
    first_step = folder.resumed_step(stored, header, steps) if stored else 0

    seed_everything(config.seed_everything, verbose=False)
    classifier = build(spec)
    _require_runnable(classifier, dataset.size, config.data.batch_size // trainer.world_size)
    require_synchronisable(trainer, config.trainer, classifier)
    for modifier in config.modifiers:
        modifier.check(classifier, config.objective)
    if checkpoint is None:
        load_pretrained(classifier, prepared_weights(spec.name, config.model.pretrained, config.data.root))
    return Run(config, trainer, data, classifier, header, out, resume, checkpoint, first_step, steps)


def _digest(dataset: Splits) -> str:
    """Of which images train and which validate. One file more or less deals them all anew."""
    parts = [(list(part.ids), part.labels.tolist()) for part in (dataset.train, dataset.validation)]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def run_length(config: FitConfig, images: int, world_size: int = 1) -> tuple[int, int]:
    """The batches of an epoch and the steps of the run, as Lightning will count them."""
    data, options = config.data, config.trainer
    device_batch = data.batch_size // world_size
    added = min(round(data.extra_share * device_batch), device_batch - 1) if data.extra else 0
    batches = len(step_sizes(images, data.batch_size - added * world_size, world_size))
    if (limit := options.limit_train_batches) is not None:
        batches = min(batches, int(limit * batches) if isinstance(limit, float) and limit <= 1 else int(limit))
    by_epochs = ceil(batches / options.accumulate_grad_batches) * options.max_epochs
    return batches, min(end for end in (by_epochs, options.max_steps) if end >= 0)


def train(run: Run, extra: Sequence[Callback] = ()) -> Path:
    """Returns the run's folder, also when `trainer.max_time` ends it. A `time_limit` around it raises OutOfTime."""
    config, trainer, spec = run.config, run.trainer, run.header.spec
    with ExitStack() as cleanup:
        cleanup.enter_context(without_needless_advice())
        # Only the first rank writes, so the others never need to learn a fresh folder's name.
        out = run.out or (fresh_folder(config.data.name) if trainer.is_global_zero else Path())
        if trainer.is_global_zero:
            cleanup.enter_context(folder.claim(out, run.resume, config.resolved))
            trainer.loggers = _loggers(config, out, run.first_step, cleanup)
        trainer.strategy.checkpoint_io = CheckpointWriter(run.header)
        trainer.callbacks += [*_callbacks(config, trainer, out), *extra]  # type: ignore[attr-defined]
        cleanup.enter_context(config.objective.in_run(config.objective.threat, trainer.callbacks))  # type: ignore[attr-defined]

        log.info(
            f"Training {spec.name} ({sum(weight.numel() for weight in run.classifier.parameters()):,} parameters) with "
            f"{type(config.objective).__name__}{' and ReiT' if spec.reit else ''}, {run.header.threat}, on "
            f"{trainer.world_size} x {trainer.strategy.root_device.type} in {trainer.precision}, into {out}"
        )
        try:
            trainer.fit(wrap(run.classifier, config), datamodule=run.data, ckpt_path=run.checkpoint, weights_only=True)
        except OutOfTime:
            require_time()
            command = folder.resume_command(out, config.resolved)
            log.warning("Out of time, and saved. Go on with: %s --trainer.max_time=null", command)
    return out


@contextmanager
def without_needless_advice() -> Iterator[None]:
    with warnings.catch_warnings():
        for advice in _NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        yield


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
    if trainer.is_global_zero:
        # Not before Lightning has accepted it, so that a resume that fails leaves the config that worked.
        callbacks.append(LambdaCallback(on_train_start=lambda *_: folder.write_config(out, config.resolved)))
    # It has no duration and only counts, over all of the run's starts.
    callbacks.append(stopwatch := Timer())
    allowed = allowed_seconds(config.trainer)
    saving = Saving(
        out,
        "val/robust_accuracy" if steps else "val/clean_accuracy",
        folder.resume_command(out, config.resolved),
        lambda: min(seconds_left(), allowed - stopwatch.time_elapsed()),
    )
    # Last, so that it saves the others' state after they have updated it.
    return [*callbacks, OneAnswerWarning(), saving]
