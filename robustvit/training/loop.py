"""What a run and its rehearsal share: the model that a config builds, the count of steps, and the loop."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path

from lightning import Callback, Trainer

from robustvit.data.batches import step_sizes
from robustvit.data.catalogue import Splits
from robustvit.data.datamodule import ImageDataModule
from robustvit.models.build import build
from robustvit.models.classifier import Classifier
from robustvit.models.reit import has_reit
from robustvit.models.shortcuts import undone_afterwards
from robustvit.strategies.reit import ReitRandomisation
from robustvit.training.config import FitConfig
from robustvit.training.module import lightning_module

# Lightning's advice on matters that this package has settled.
_NEEDLESS_ADVICE = (
    "The number of training batches",
    "You're resuming from a checkpoint that ended before",
    r"`isinstance\(treespec, LeafSpec\)`",
    "There is a wandb run already in progress",
    "Total length of `.*` across ranks is zero",
)


def built(config: FitConfig, splits: Splits) -> Classifier:
    """The config's model for these images, with random weights. Classes with no names are called by their labels."""
    names = splits.class_names or tuple(map(str, range(max(splits.highest_label, 1) + 1)))
    return build(config.model.spec(names, splits.size, config.reit))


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


def run_loop(
    trainer: Trainer,
    classifier: Classifier,
    data: ImageDataModule,
    config: FitConfig,
    watchers: Sequence[Callback],
    checkpoint: Path | None = None,
) -> None:
    """Train with the config's threat and strategies. Of the classifier, only the weights and buffers change."""
    callbacks = [*config.callbacks, *[ReitRandomisation()] * has_reit(classifier), *watchers]
    trainer.callbacks += callbacks  # type: ignore[attr-defined]
    with undone_afterwards(classifier), config.objective.in_run(config.threat, callbacks):
        module = lightning_module(classifier.train(), config)
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)


@contextmanager
def without_needless_advice() -> Iterator[None]:
    with warnings.catch_warnings():
        for advice in _NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        yield
