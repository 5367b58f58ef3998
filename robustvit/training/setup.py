"""From a config, and whatever the caller hands over in its place, to a training that is checked and ready."""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer, seed_everything
from torch import nn

from robustvit.data.catalogue import Splits, open_dataset
from robustvit.data.datamodule import ImageDataModule
from robustvit.data.given import open_given
from robustvit.data.layouts import LAYOUT
from robustvit.errors import InputError, first_line
from robustvit.models.checkpoint import Header, read_checkpoint
from robustvit.models.classifier import Classifier
from robustvit.models.own import adopt
from robustvit.models.prepared import prepared_weights
from robustvit.models.pretrained import load_pretrained
from robustvit.models.reit import graft
from robustvit.models.shortcuts import frozen_twin
from robustvit.strategies.objective import hooks
from robustvit.training import folder
from robustvit.training.config import FitConfig
from robustvit.training.hardware import build_trainer, require_synchronisable
from robustvit.training.loop import built, run_length
from robustvit.training.sizing import sized


@dataclass(frozen=True)
class Setup:
    """A training that has written nothing yet.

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


def set_up(
    config: FitConfig,
    out: Path | None = None,
    resume: Path | None = None,
    *,
    model: nn.Module | None = None,
    data: Any = None,
    validation: Any = None,
) -> Setup:
    """Refuses whatever can be refused. The config builds the model and opens the data, unless they are given."""
    trainer = build_trainer(config)
    if not trainer.is_global_zero:
        logging.getLogger("robustvit").setLevel(logging.ERROR)
    elif out is not None:
        folder.require_free(out, resume)

    checkpoint = folder.stored_state(resume)
    stored = read_checkpoint(checkpoint) if checkpoint else None
    layout = stored.layout if stored else LAYOUT
    splits = (
        open_dataset(config.data, layout, validation) if data is None else open_given(data, validation, config.data)
    )
    if config.data.batch_size % trainer.world_size or len(splits.validation) < trainer.world_size:
        raise InputError(
            f"{trainer.world_size} devices cannot share batches of {config.data.batch_size} (data.batch_size is the "
            f"total) and {len(splits.validation)} validation images"
        )
    if config.budget:
        config, splits = sized(config, splits, stored, trainer.world_size)
        trainer = build_trainer(config)
    loaders = ImageDataModule(config.data, splits, config.seed_everything)

    seed_everything(config.seed_everything, verbose=False)
    classifier = built(config, splits) if model is None else adopt(model, splits.class_names, splits.shape)
    if model is not None and config.reit:
        graft(classifier, config.reit)
    _require_trainable(classifier, splits, config.data.batch_size // trainer.world_size)
    require_synchronisable(trainer, config.trainer, classifier)
    for check_run in hooks(config.callbacks, "check_run"):
        check_run(classifier, config.objective)

    _, height, width = splits.shape
    config = replace(config, threat=config.threat.fitted((0, *splits.shape)))
    threat = replace(config.threat, resolution=height if height == width else None)
    resolved = config.resolved if model is None else config.resolved | {"model": {"name": classifier.spec.name}}
    about_images: dict[str, Any] = {"native_size": splits.native_size, "layout": layout, "images": _digest(splits)}
    header = Header(classifier.spec, threat, config.data, splits.split, resolved, **about_images)
    _, steps = run_length(config, len(splits.train), trainer.world_size)
    first_step = folder.resumed_step(stored, header, steps) if stored else 0
    if model is None and checkpoint is None:
        load_pretrained(classifier, prepared_weights(classifier.spec.name, config.model.pretrained, config.data.root))
    return Setup(config, trainer, loaders, classifier, header, out, resume, checkpoint, first_step, steps)


def _digest(splits: Splits) -> str:
    """Of which images train and which validate. One file more or less deals them all anew."""
    parts = [(list(part.ids), part.labels.tolist()) for part in (splits.train, splits.validation)]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@torch.no_grad()
def _require_trainable(classifier: Classifier, splits: Splits, device_batch: int) -> None:
    name = classifier.spec.name
    trained = next((weight for weight in classifier.parameters() if weight.requires_grad), None)
    if trained is None:
        raise InputError(f"no parameter of {name} requires a gradient, so there is nothing to train")
    try:
        # With buffers of its own, as a pass in training mode changes BatchNorm's statistics.
        trial = frozen_twin(classifier, torch.Tensor.detach, torch.Tensor.clone)
        for layer in trial.modules():
            layer.training = True
        outputs = trial(torch.zeros(min(device_batch, 2), *splits.shape, device=trained.device)).shape[1]
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"{name} cannot train on batches of {device_batch} at {classifier.spec.image_size} px "
            f"({first_line(error)}): change --model.image_size or --data.batch_size"
        ) from error
    if (highest := splits.highest_label) >= outputs:
        raise InputError(
            f"the labels run up to {highest}, but {name} has {outputs} outputs: number the classes from 0, "
            f"or give it {highest + 1} outputs"
        )
