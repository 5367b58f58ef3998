"""From a config, and whatever the caller hands over in its place, to a training that is checked and ready."""

import logging
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer, seed_everything
from torch import nn

from robustvit.data.datamodule import ImageDataModule
from robustvit.data.splits import Splits, open_dataset, open_python_dataset
from robustvit.errors import InputError, first_line
from robustvit.models.build import new_classifier
from robustvit.models.card import card_of
from robustvit.models.checkpoint import Checkpoint, Header
from robustvit.models.class_names import flagged_classes
from robustvit.models.classifier import Classifier
from robustvit.models.encoders import model_to_harden
from robustvit.models.own import prepare_for_training
from robustvit.models.prepared import prepared_weights
from robustvit.models.pretrained import load_pretrained, starting_card, take_design
from robustvit.models.reit import apply_reit
from robustvit.models.spec import unnamed_classes
from robustvit.models.speedups import frozen_copy
from robustvit.strategies import Unfreeze
from robustvit.strategies.objective import hooks
from robustvit.training import slurm
from robustvit.training.config import FitConfig
from robustvit.training.estimate import pace_on, training_seconds
from robustvit.training.folder import require_free
from robustvit.training.hardware import allowed_seconds, build_trainer, require_synchronisable
from robustvit.training.labels import require_usable_labels
from robustvit.training.length import run_length
from robustvit.training.resume import parts_digest, require_same_run, resume_point, stored_state
from robustvit.training.sizing import sized, with_spaced_validation

log = logging.getLogger(__name__)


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

    def expected_seconds(self) -> float:
        splits, devices = self.data.dataset, self.trainer.world_size
        pace = pace_on(self.config, self.classifier, splits, devices)
        counts = len(splits.train), len(splits.validation)
        seconds = training_seconds(self.config, pace, *counts, self.first_step, devices)
        return min(seconds, allowed_seconds(self.config.trainer))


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
    if out is None:
        out = slurm.job_folder(config.resolved)
        resume = resume_point(out, None) or resume
    trainer = build_trainer(config)
    devices = trainer.world_size
    if not trainer.is_global_zero:
        logging.getLogger("robustvit").setLevel(logging.ERROR)
    elif out is not None:
        require_free(out, resume)

    if stored := stored_state(resume):
        config = replace(config, data=config.data.resuming(stored.data))
    splits = _open_data(config, stored, model, data, validation)
    if config.data.batch_size % devices or len(splits.validation) < devices:
        raise InputError(
            f"{devices} devices cannot share batches of {config.data.batch_size} (data.batch_size is the total) and "
            f"{len(splits.validation)} validation images"
        )

    given = _model_with_its_head(config, splits, stored) if model is None else model
    if isinstance(given, Classifier) and given.keeps_framing and data is None and splits.train.side is None:
        # Photos come at the encoder's own size.
        side = config.data.size or given.spec.image_size
        config, splits = replace(config, data=replace(config.data, size=side)), replace(splits, size=side)

    @lru_cache(1)
    def network(size: int) -> Classifier:
        return _network(config, replace(splits, size=size), given, devices)

    if config.budget:
        config = sized(
            config, splits, stored, devices, lambda size: pace_on(config, network(size), replace(splits, size=size))
        )
        splits = replace(splits, size=config.data.size or splits.size)
    classifier = network(splits.size)
    require_usable_labels(config, classifier, splits)
    config = with_spaced_validation(config, classifier, splits)
    trainer = build_trainer(
        config, unused_weights=devices > 1 and _may_leave_weights_unused(config, classifier, splits)
    )
    require_synchronisable(trainer, config.trainer, classifier)
    for check_run in hooks(config.callbacks, "check_run"):
        check_run(classifier, config.objective)

    resolved = config.resolved if model is None else config.resolved | {"model": {"name": classifier.spec.name}}
    _, height, width = splits.shape
    config = replace(config, threat=config.threat.fitted((0, *splits.shape)))
    threat = replace(config.threat, resolution=height if height == width else None)
    _, steps = run_length(config, len(splits.train), devices)
    if stored:
        require_same_run(stored, resolved, threat, splits, steps)
        if given is None:
            take_design(classifier, stored.spec)
        stored.resume_in(classifier)
    elif given is None:
        weights = prepared_weights(classifier.spec.name, config.model.pretrained, config.data.root)
        load_pretrained(classifier, weights, config.model.weights_key)

    header = Header(classifier.spec, threat, config.data, resolved, images=parts_digest(splits))
    loaders = ImageDataModule(config.data, splits, config.seed_everything)
    log.info(splits.note)
    checkpoint, first_step = (stored.path, stored.step) if stored else (None, 0)
    return Setup(config, trainer, loaders, classifier, header, out, resume, checkpoint, first_step, steps)


def _open_data(
    config: FitConfig, stored: Checkpoint | None, model: nn.Module | None, data: Any, validation: Any
) -> Splits:
    """Images that the starting weights were trained on are never held out."""
    if stored:
        card = stored.card
    elif model is None:
        card = starting_card(config.model)
    else:
        card = card_of(model)
    shared: dict[str, Any] = {"validation": validation, "labelled": config.objective.needs_labels}
    shared["earlier"] = card.with_seen(config.objective.seen).seen
    if data is None:
        classes = flagged_classes(config.model.classes) if config.model.classes else card.classes
        return open_dataset(config.data, class_names=classes, **shared)
    splits = open_python_dataset(data, config.data, **shared)
    return replace(splits, class_names=card.classes) if stored and not splits.class_names else splits


def _model_with_its_head(config: FitConfig, splits: Splits, stored: Checkpoint | None) -> Classifier | None:
    """For an objective that trains no head. Any other gets a new network, and its weights later."""
    if config.objective.trains_head or config.model.factory:
        return None
    if stored:
        return stored.load()
    weights = prepared_weights(config.model.name, config.model.pretrained, config.data.root)
    return model_to_harden(replace(config.model, pretrained=weights), splits.class_names, config.objective.needs_labels)


def _network(config: FitConfig, splits: Splits, model: nn.Module | None, devices: int) -> Classifier:
    seed_everything(config.seed_everything, verbose=False)
    needs_labels = config.objective.needs_labels
    if not needs_labels:
        splits = replace(splits, class_names=())
    if model is not None:
        classifier = prepare_for_training(model, splits.class_names, splits.shape)
        if config.reit:
            apply_reit(classifier, config.reit)
    elif splits.class_names or config.model.factory:
        classifier = new_classifier(config.model, splits.class_names, splits.size, config.reit)
    else:
        outputs = max(splits.highest_label + 1, 2)
        classifier = new_classifier(config.model, unnamed_classes(outputs), splits.size, config.reit)
        classifier.set_card(classifier.card.with_classes((), outputs, "default"))
    outputs = _outputs_in_training(classifier.as_logits(), splits, config.data.batch_size // devices)
    if needs_labels:
        _require_outputs_for(splits.highest_label, classifier, outputs)
        if splits.train.multi_label and outputs != splits.highest_label + 1:
            raise InputError(f"each image has {splits.highest_label + 1} labels, and the model has {outputs} outputs")
        classifier.set_card(replace(classifier.spec.card, multi_label=splits.train.multi_label))
    return classifier


def _may_leave_weights_unused(config: FitConfig, classifier: Classifier, splits: Splits) -> bool:
    """A user's own class may choose its layers anew for each batch, so one pass cannot tell."""
    if classifier.spec.is_own or any(isinstance(each, Unfreeze) for each in config.callbacks):
        return True
    if not config.objective.needs_labels and classifier.head_parameters():
        return True
    trial = frozen_copy(classifier).requires_grad_()
    with torch.enable_grad(), torch.random.fork_rng(devices=[]):
        logits = trial(trial.mean.new_zeros(1, *splits.shape))
    return any(each is None for each in torch.autograd.grad(logits.sum(), list(trial.parameters()), allow_unused=True))


@torch.no_grad()
def _outputs_in_training(classifier: Classifier, splits: Splits, device_batch: int) -> int:
    """Refuses a model that cannot be trained on these batches."""
    name = classifier.spec.name
    trained = next((weight for weight in classifier.parameters() if weight.requires_grad), None)
    if trained is None:
        raise InputError(f"no parameter of {name} requires a gradient, so there is nothing to train")
    try:
        # With buffers of its own, as a pass in training mode changes BatchNorm's statistics.
        trial = frozen_copy(classifier, torch.Tensor.detach, torch.Tensor.clone)
        for layer in trial.modules():
            layer.training = True
        return trial(torch.zeros(min(device_batch, 2), *splits.shape, device=trained.device)).shape[1]
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"{name} cannot train on batches of {device_batch} at {classifier.spec.image_size} px "
            f"({first_line(error)}): change --model.image_size or --data.batch_size"
        ) from error


def _require_outputs_for(highest: int, classifier: Classifier, outputs: int) -> None:
    name = classifier.spec.name
    if classifier.spec.head_kind == "none":
        raise InputError(f"{name} has no head to train with labels: make one with robustvit.probe, or use fare")
    if classifier.spec.head_kind == "neighbours":
        raise InputError("training would leave the gallery's embeddings behind: use fare, which keeps them valid")
    if highest >= outputs:
        raise InputError(
            f"the labels run up to {highest}, but {name} has {outputs} outputs: number the classes from 0, "
            f"or give it {highest + 1} outputs"
        )
