"""One training run, into a folder of checkpoints."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import LambdaCallback, Timer
from lightning.pytorch.loggers import Logger

from robustvit.durations import OutOfTime, require_time, seconds_left
from robustvit.files import fresh_folder
from robustvit.results.run import METRICS
from robustvit.training import folder
from robustvit.training.config import FitConfig
from robustvit.training.hardware import allowed_seconds
from robustvit.training.loggers import MetricsCsv, start_wandb, wandb_mode
from robustvit.training.loop import run_loop, without_needless_advice
from robustvit.training.progress import CollapseWarning, OneAnswerWarning, Progress
from robustvit.training.saving import CheckpointWriter, Saving
from robustvit.training.setup import Setup, set_up

log = logging.getLogger(__name__)


def fit(config: FitConfig, out: Path | None = None, resume: Path | None = None, extra: Sequence[Callback] = ()) -> Path:
    """Train, and return the run's folder. Whatever can be refused is refused before anything is written.

    Args:
        out: Default: a fresh folder under runs/.
        resume: A checkpoint to go on from. If it does not exist yet, the run starts over.
        extra: More callbacks.
    """
    setup = set_up(config, out, resume)
    log.info(setup.data.dataset.note)
    return train(setup, extra)


def train(setup: Setup, extra: Sequence[Callback] = ()) -> Path:
    """Returns the run's folder, also when `trainer.max_time` ends it. A `time_limit` around it raises OutOfTime."""
    config, trainer, spec = replace(setup.config, resolved=setup.header.config), setup.trainer, setup.header.spec
    with ExitStack() as cleanup:
        cleanup.enter_context(without_needless_advice())
        # Only the first rank writes, so the others never need to learn a fresh folder's name.
        out = setup.out or (fresh_folder(config.data.name) if trainer.is_global_zero else Path())
        if trainer.is_global_zero:
            cleanup.enter_context(folder.claim(out, setup.resume, config.resolved))
            trainer.loggers = _loggers(config, out, setup.first_step, cleanup)
        trainer.strategy.checkpoint_io = CheckpointWriter(setup.header)

        log.info(
            f"Training {spec.name} ({sum(weight.numel() for weight in setup.classifier.parameters()):,} parameters) "
            f"with {type(config.objective).__name__}{' and ReiT' if spec.reit else ''}, {setup.header.threat}, on "
            f"{trainer.world_size} x {trainer.strategy.root_device.type} in {trainer.precision}, into {out}"
        )
        try:
            saving = _saving(config, out, stopwatch := Timer())
            # First, as another callback's start can take minutes.
            listener = LambdaCallback(on_sanity_check_start=saving.listen, on_train_start=saving.listen)
            trainer.callbacks.insert(0, listener)  # type: ignore[attr-defined]
            # Saving follows the others, so that it saves their state after they have updated it.
            callbacks = [*_watchers(config, trainer, out), stopwatch, saving, *extra]
            run_loop(trainer, setup.classifier, setup.data, config, callbacks, setup.checkpoint)
        except OutOfTime:
            require_time()
            command = folder.resume_command(out, config.resolved)
            log.warning("Out of time, and saved. Go on with: %s --trainer.max_time=null", command)
    return out


def _loggers(config: FitConfig, out: Path, first_step: int, cleanup: ExitStack) -> list[Logger]:
    loggers: list[Logger] = [MetricsCsv(out / METRICS, first_step)]
    if config.trainer.logger and (mode := wandb_mode(config.wandb)) != "disabled":
        loggers.append(wandb_logger := start_wandb(config.wandb, mode, out, config.resolved))
        cleanup.push(lambda kind, *_: wandb_logger.experiment.finish(exit_code=int(kind is not None)))
    return loggers


def _watchers(config: FitConfig, trainer: Trainer, out: Path) -> list[Callback]:
    callbacks: list[Callback] = []
    if config.trainer.enable_progress_bar and trainer.is_global_zero:
        callbacks.append(Progress(out.name, interactive=sys.stderr.isatty()))
    if config.objective.attack_steps == 1:
        callbacks.append(CollapseWarning())
    if trainer.is_global_zero:
        # Not before Lightning has accepted it, so that a resume that fails leaves the config that worked.
        callbacks.append(LambdaCallback(on_train_start=lambda *_: folder.write_config(out, config.resolved)))
    return [*callbacks, OneAnswerWarning()]


def _saving(config: FitConfig, out: Path, stopwatch: Timer) -> Saving:
    """The stopwatch has no duration and only counts, over all of the run's starts."""
    allowed, objective = allowed_seconds(config.trainer), config.objective
    decisive = "noisy" if objective.validation_noise else "robust" if objective.attack_steps else "clean"
    return Saving(
        out,
        f"val/{decisive}_accuracy",
        folder.resume_command(out, config.resolved),
        lambda: min(seconds_left(), allowed - stopwatch.time_elapsed()),
    )
