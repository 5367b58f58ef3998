"""How many batches and steps a run has, as Lightning will count them."""

from math import ceil

from robustvit.data.batches import step_sizes
from robustvit.training.config import FitConfig


def run_length(config: FitConfig, images: int, world_size: int = 1) -> tuple[int, int]:
    """The batches of an epoch, and the optimiser steps of the run."""
    data, options = config.data, config.trainer
    own_images = data.batch_size - data.extra_images(world_size) * world_size
    batches = len(step_sizes(images, own_images, world_size))
    batches = limited(batches, options.limit_train_batches)
    by_epochs = ceil(batches / options.accumulate_grad_batches) * options.max_epochs
    return batches, min(end for end in (by_epochs, options.max_steps) if end >= 0)


def limited(batches: int, limit: int | float | None) -> int:
    """A float of up to 1 is a share, and any other limit is a count."""
    if limit is None:
        return batches
    return min(batches, int(limit * batches if isinstance(limit, float) and limit <= 1 else limit))
