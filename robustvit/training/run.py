"""One training run, into a folder of checkpoints."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback, Timer
from lightning.pytorch.loggers import Logger
from torch import nn

from robustvit.durations import OutOfTime, require_time, seconds_left
from robustvit.files import fresh_folder
from robustvit.models.memory import reusing_memory
from robustvit.models.reit import has_reit
from robustvit.models.state import preserved
from robustvit.results.run import METRICS, write_run
from robustvit.strategies.modifier import frozen_layers
from robustvit.strategies.reit import ReitRandomisation
from robustvit.training import folder, slurm
from robustvit.training.config import FitConfig
from robustvit.training.hardware import allowed_seconds
from robustvit.training.loggers import MetricsCsv, start_wandb, wandb_mode
from robustvit.training.module import module_class
from robustvit.training.process import restored_process
from robustvit.training.progress import CollapseWarning, OneClassWarning, Progress
from robustvit.training.resume import resume_command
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
    with restored_process(config.seed_everything):
        return train(set_up(config, out, resume), extra)


def train(setup: Setup, extra: Sequence[Callback] = ()) -> Path:
    """Returns the run's folder, also when `trainer.max_time` ends it. A `time_limit` around it raises OutOfTime."""
    config, trainer, classifier = setup.config, setup.trainer, setup.classifier
    # Not in `set_up`: a dry run need not read every image, and a model that is refused has seen none.
    classifier.record_training(setup.data.dataset.preprocess, setup.data.dataset.seen)
    with ExitStack() as cleanup:
        # Only the first rank writes, so the others never need to learn a fresh folder's name.
        out = setup.out or Path()
        if trainer.is_global_zero:
            out = setup.out or fresh_folder(config.data.name)
            cleanup.enter_context(folder.claim(out, setup.resume, setup.header.config))
            cleanup.callback(slurm.mark_visited, out)
            trainer.loggers = _loggers(setup, out, cleanup)
        trainer.strategy.checkpoint_io = CheckpointWriter(replace(setup.header, spec=classifier.spec))
        trainer.callbacks += _callbacks(setup, out, extra)  # type: ignore[attr-defined]

        log.info(
            f"Training {setup.header.spec.name} ({sum(weight.numel() for weight in classifier.parameters()):,} "
            f"parameters) with {type(config.objective).__name__}{' and ReiT' if has_reit(classifier) else ''}, "
            f"{setup.header.threat}, on {trainer.world_size} x {trainer.strategy.root_device.type} in "
            f"{trainer.precision}, into {out}"
        )
        cleanup.enter_context(reusing_memory(trainer.strategy.root_device))
        cleanup.enter_context(preserved(classifier, keep_weights=True))
        cleanup.enter_context(config.objective.in_run(config.threat, trainer.callbacks))  # type: ignore[attr-defined]
        _set_training_modes(classifier)
        module = module_class(classifier)(
            classifier.for_training() if config.objective.needs_labels else classifier, config
        )
        try:
            trainer.fit(module, datamodule=setup.data, ckpt_path=setup.checkpoint, weights_only=True)
        except OutOfTime:
            require_time()
            command = resume_command(out, setup.header.config)
            log.warning("Out of time, and saved. Go on with: %s --trainer.max_time=null", command)
        else:
            # A callback may have ended it early, which is a proper end too.
            _record(setup, out, trainer.global_step, planned_steps=trainer.global_step)
    return out


def _set_training_modes(network: nn.Module) -> None:
    """`train()`, but what is frozen keeps its mode, and its BatchNorm layers their statistics."""
    modes = {layer: layer.training for layer in frozen_layers(network)}
    network.train()
    for layer, was_training in modes.items():
        layer.training = was_training and not getattr(layer, "track_running_stats", False)


def _loggers(setup: Setup, out: Path, cleanup: ExitStack) -> list[Logger]:
    config = setup.config
    loggers: list[Logger] = [MetricsCsv(out / METRICS, setup.first_step)]
    if config.trainer.logger and (mode := wandb_mode(config.wandb)) != "disabled":
        loggers.append(wandb_logger := start_wandb(config.wandb, mode, out, setup.header.config))
        cleanup.push(lambda kind, *_: wandb_logger.experiment.finish(exit_code=int(kind is not None)))
    return loggers


def _callbacks(setup: Setup, out: Path, extra: Sequence[Callback]) -> list[Callback]:
    config, is_first_rank = setup.config, setup.trainer.is_global_zero
    # It has no duration and only counts, over all of the run's starts.
    stopwatch, allowed = Timer(), allowed_seconds(config.trainer)
    saving = Saving(
        out,
        monitor=_monitor(config),
        command=resume_command(out, setup.header.config),
        seconds_left=lambda: min(seconds_left(), allowed - stopwatch.time_elapsed()),
        on_saved=lambda step: _record(setup, out, step, setup.steps),
    )

    def start(*_: object) -> None:
        saving.listen()
        # Not before Lightning has accepted them, so that a resume that fails leaves the settings that worked.
        if is_first_rank:
            folder.write_config(out, setup.header.config)
        _record(setup, out, setup.first_step, setup.steps)

    # First, as another callback's start can take minutes.
    callbacks = [LambdaCallback(on_sanity_check_start=saving.listen, on_train_start=start), *config.callbacks]
    if has_reit(setup.classifier):
        callbacks.append(ReitRandomisation())
    if config.trainer.enable_progress_bar and is_first_rank:
        callbacks.append(Progress(out.name))
    if config.objective.attack_steps == 1 and config.objective.needs_labels:
        callbacks.append(CollapseWarning())
    # Saving follows the others, so that it saves their state after they have updated it.
    return [*callbacks, OneClassWarning(), stopwatch, saving, *extra]


def _monitor(config: FitConfig) -> str:
    """The metric that chooses best.ckpt."""
    if not config.objective.needs_labels:
        return "val/robust_distance"
    if config.objective.validation_noise:
        return "val/noisy_accuracy"
    return "val/robust_accuracy" if config.objective.attack_steps else "val/clean_accuracy"


def _record(setup: Setup, out: Path, steps: int, planned_steps: int) -> None:
    header = setup.header
    if setup.trainer.is_global_zero:
        facts = {"model": header.spec.name, "threat": header.threat, "generated": header.data.is_generated}
        write_run(out, header.config, steps=steps, planned_steps=planned_steps, **facts)  # type: ignore[arg-type]
