"""Fitting a run's image size and length to the time that it is granted, and its validation to its length."""

import logging
from collections.abc import Callable
from dataclasses import replace
from math import ceil

from robustvit.data.splits import Splits
from robustvit.durations import spell_span
from robustvit.errors import InputError
from robustvit.models.checkpoint import Checkpoint
from robustvit.models.classifier import Classifier
from robustvit.models.reit import has_reit
from robustvit.models.speedups import frozen_copy
from robustvit.models.timing import pass_operations
from robustvit.seeding import seeded
from robustvit.strategies import Recovery
from robustvit.training.config import FitConfig
from robustvit.training.estimate import Pace, training_seconds
from robustvit.training.length import limited, run_length
from robustvit.training.validation import validation_passes

log = logging.getLogger(__name__)

# The rest is for starting, for saving, and for the error of a timing that lasts seconds.
PLANNED_SHARE = 0.9
FEWEST_EPOCHS, MOST_EPOCHS = 3, 200
# A larger size must leave time for this many.
ENOUGH_EPOCHS = 12
# Each costs about half an epoch.
MOST_VALIDATIONS = 5
# With fewer, luck would choose best.ckpt, so only the end is validated.
FEWEST_TO_CHOOSE_BY = 30
# Of a run's passes. With fewer operations than these, all of its validations take seconds, and none is left out.
VALIDATION_SHARE, WORTH_SPACING = 0.1, 1e12
# Keys of the section `trainer`.
Length = dict[str, int]


def sized(
    config: FitConfig, splits: Splits, stored: Checkpoint | None, devices: int, pace_at: Callable[[int], Pace]
) -> FitConfig:
    """With the size and the epochs that the config leaves to its budget. A resumed run keeps those that it had.

    Args:
        pace_at: Times the network on images of this side.
    """
    assert config.budget is not None
    chooses_size = config.data.size is None and splits.train.side is None and config.data.root is not None
    sizes = sorted(config.budget.sizes) if chooses_size else [splits.size]
    size, length = sizes[0], {}
    if stored:
        size = stored.threat.resolution or splits.size
        if config.awaits_sizing:
            length = {key: stored.config["trainer"][key] for key in ("max_epochs", "check_val_every_n_epoch")}
    elif not config.awaits_sizing:
        log.info("The run's length is set by trainer.max_epochs or max_steps, and not by its budget.")
    elif devices > 1:
        raise InputError("a budget is timed on one device: give --trainer.devices=1, or --trainer.max_epochs")
    else:
        size, length = _chosen(config, splits, sizes, pace_at)
    config = _with_length(config, length)
    return replace(config, data=replace(config.data, size=size)) if chooses_size else config


def with_spaced_validation(config: FitConfig, classifier: Classifier, splits: Splits) -> FitConfig:
    """From counts and not from a clock, so that every rank, and a resumed run, decides the same."""
    objective, options, batch_size = config.objective, config.trainer, config.data.batch_size
    batches, steps = run_length(config, len(splits.train))
    epochs = ceil(steps / max(1, ceil(batches / options.accumulate_grad_batches)))
    training = (
        steps * options.accumulate_grad_batches * batch_size * (2 * objective.attack_steps + 3 * objective.loss_calls)
    )
    validated = batch_size * limited(ceil(len(splits.validation) / batch_size), options.limit_val_batches)
    each = min(validated, len(splits.validation)) * validation_passes(has_reit(classifier), objective.attack_steps == 1)
    apart = ceil(epochs / max(1, int(training * VALIDATION_SHARE / (1 - VALIDATION_SHARE) / max(each, 1))))
    # A collapse is noticed only by a validation.
    is_needed = any(isinstance(each, Recovery) for each in config.callbacks)
    if is_needed or not config.may_validate_less or apart <= options.check_val_every_n_epoch:
        return config
    with seeded(0):
        operations = pass_operations(frozen_copy(classifier), classifier.mean.new_zeros(2, *splits.shape))
    if epochs * each * operations < WORTH_SPACING:
        return config
    log.info("Validating every %d epochs, to save time (--trainer.check_val_every_n_epoch sets that)", apart)
    return replace(config, trainer=replace(options, check_val_every_n_epoch=apart))


def _chosen(config: FitConfig, splits: Splits, sizes: list[int], pace_at: Callable[[int], Pace]) -> tuple[int, Length]:
    assert config.budget is not None
    size, *larger = sizes
    seconds = _costs(config, splits, pace_at(size))
    allowed = PLANNED_SHARE * config.budget.seconds
    if seconds[FEWEST_EPOCHS] > allowed:
        least = spell_span(1.1 * seconds[FEWEST_EPOCHS] / PLANNED_SHARE)
        raise InputError(
            f"a budget of {config.budget.time} is too short: {FEWEST_EPOCHS} epochs of {len(splits.train):,} images "
            f"at {size} px need {least}"
        )
    for candidate in larger:
        if seconds[ENOUGH_EPOCHS] > allowed:
            break
        more = _costs(config, splits, pace_at(candidate))
        if more[ENOUGH_EPOCHS] > allowed:
            break
        size, seconds = candidate, more
    epochs = max(count for count, cost in seconds.items() if cost <= allowed)
    log.info("Within %s, this machine can train for %d epochs at %d px.", config.budget.time, epochs, size)
    if len(splits.validation) < FEWEST_TO_CHOOSE_BY:
        log.warning("%d validation images cannot choose an epoch, so the last is kept.", len(splits.validation))
    return size, _length(config, splits, epochs)


def _costs(config: FitConfig, splits: Splits, pace: Pace) -> dict[int, float]:
    """Seconds, by the number of epochs."""
    counts = len(splits.train), len(splits.validation)
    return {
        epochs: training_seconds(_with_length(config, _length(config, splits, epochs)), pace, *counts)
        for epochs in range(FEWEST_EPOCHS, MOST_EPOCHS + 1)
    }


def _length(config: FitConfig, splits: Splits, epochs: int) -> Length:
    apart = ceil(epochs / MOST_VALIDATIONS) if len(splits.validation) >= FEWEST_TO_CHOOSE_BY else epochs
    return {"max_epochs": epochs, "check_val_every_n_epoch": max(apart, config.trainer.check_val_every_n_epoch)}


def _with_length(config: FitConfig, length: Length) -> FitConfig:
    return replace(config, trainer=replace(config.trainer, **length), awaits_sizing=False)  # type: ignore[arg-type]
