"""Fitting a run's image size and length to the time that it is granted."""

import logging
from dataclasses import replace
from math import ceil
from time import perf_counter
from typing import Any

from robustvit.data.catalogue import Splits
from robustvit.data.whole_photos import WholePhotos, seen_whole
from robustvit.durations import spell_span
from robustvit.errors import InputError
from robustvit.models.checkpoint import Checkpoint
from robustvit.training.config import FROM_PYTHON, FitConfig
from robustvit.training.cost import rehearse, training_seconds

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
TIMED_PHOTOS = 8


def sized(config: FitConfig, splits: Splits, stored: Checkpoint | None, devices: int) -> tuple[FitConfig, Splits]:
    """With the size and the epochs that the config leaves to its budget. A resumed run keeps those that it had."""
    assert config.budget is not None
    is_open = config.data.size is None and splits.train.side is None and splits.test is not None
    sizes = sorted(config.budget.sizes) if is_open else [splits.size]
    if stored:
        size, earlier = stored.threat.resolution or splits.size, stored.config["trainer"]
        length = {key: earlier[key] for key in ("max_epochs", "check_val_every_n_epoch")}
        size, length = size if is_open else splits.size, length if config.awaits_sizing else {}
    elif not config.awaits_sizing:
        size, length = sizes[0], {}
    elif devices > 1:
        raise InputError("a budget is timed on one device: give --trainer.devices=1, or --trainer.max_epochs")
    elif FROM_PYTHON in config.resolved:
        raise InputError("a budget times a copy of the run, which it cannot make of objects: give trainer.max_epochs")
    else:
        size, length = _chosen(config, splits, sizes)
    return _with(config, size if is_open else config.data.size, length), replace(splits, size=size)


def _chosen(config: FitConfig, splits: Splits, sizes: list[int]) -> tuple[int, dict[str, int]]:
    assert config.budget is not None
    size, *larger = sizes
    seconds = _costs(config, splits, size)
    allowed = PLANNED_SHARE * config.budget.seconds
    if seconds[FEWEST_EPOCHS] > allowed:
        least = spell_span(1.1 * seconds[FEWEST_EPOCHS] / PLANNED_SHARE)
        raise InputError(
            f"a budget of {config.budget.time} is too short: {FEWEST_EPOCHS} epochs of {len(splits.train):,} images "
            f"at {size} px need {least}"
        )
    for candidate in larger:
        if seconds[ENOUGH_EPOCHS] > allowed or (more := _costs(config, splits, candidate))[ENOUGH_EPOCHS] > allowed:
            break
        size, seconds = candidate, more
    epochs = max(count for count, cost in seconds.items() if cost <= allowed)
    log.info("Within %s, this machine can train for %d epochs at %d px.", config.budget.time, epochs, size)
    if len(splits.validation) < FEWEST_TO_CHOOSE_BY:
        log.warning("%d validation images cannot choose an epoch, so the last is kept.", len(splits.validation))
    return size, _length(config, splits, epochs)


def _costs(config: FitConfig, splits: Splits, size: int) -> dict[int, float]:
    """Seconds, by the number of epochs."""
    pace = rehearse(_with(config, size, {"max_epochs": 1}), replace(splits, size=size))
    counts, decoding = (len(splits.train), len(splits.validation)), _decoding_seconds(splits)
    return {
        epochs: decoding + training_seconds(_with(config, size, _length(config, splits, epochs)), pace, *counts)
        for epochs in range(FEWEST_EPOCHS, MOST_EPOCHS + 1)
    }


def _decoding_seconds(splits: Splits) -> float:
    """Of photos that are decoded only once, which a rehearsal leaves out."""
    if not isinstance(splits.train, WholePhotos):
        return 0
    sample, started = seen_whole(splits.train.sample(TIMED_PHOTOS, seed=0)), perf_counter()
    sample.read(range(len(sample)), splits.size)
    return (perf_counter() - started) / len(sample) * (len(splits.train) + len(splits.validation))


def _length(config: FitConfig, splits: Splits, epochs: int) -> dict[str, int]:
    apart = ceil(epochs / MOST_VALIDATIONS) if len(splits.validation) >= FEWEST_TO_CHOOSE_BY else epochs
    return {"max_epochs": epochs, "check_val_every_n_epoch": max(apart, config.trainer.check_val_every_n_epoch)}


def _with(config: FitConfig, size: int | None, length: dict[str, Any]) -> FitConfig:
    plain = config.resolved
    resolved = plain | {"data": plain["data"] | {"size": size}, "trainer": plain["trainer"] | length}
    trainer = replace(config.trainer, **length)
    return replace(config, data=replace(config.data, size=size), trainer=trainer, resolved=resolved)
