"""The checkpoint format: a Lightning checkpoint with a header of plain data that rebuilds the model."""

import warnings
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustvit import __version__
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError, first_line, require_format
from robustvit.files import atomic_path
from robustvit.migrations.checkpoint import migrated
from robustvit.models.build import build, load_weights, with_head
from robustvit.models.card import ModelCard, attach_card
from robustvit.models.classifier import Classifier
from robustvit.models.heads import EncoderWithHead, blank_head
from robustvit.models.own import require_module
from robustvit.models.reit import apply_reit
from robustvit.models.spec import OWN, ModelSpec
from robustvit.models.weight_files import load_exactly
from robustvit.results.run import BEST, LAST
from robustvit.threats import Threat, named_threat

FORMAT = 3
_HEADER_KEY = "robustvit"
_WEIGHT_PREFIX = "classifier.backbone."


class NotACheckpoint(InputError):
    """Not a checkpoint of ours, though it may hold weights."""


@dataclass(frozen=True)
class Header:
    """What a run was: its network, the threat it trained for, its data and its config.

    Attributes:
        images: A digest of the training and validation images, by which a resumed run knows them. 0.1.0 stored none.
    """

    spec: ModelSpec
    threat: Threat
    data: DataSpec
    config: dict[str, Any]
    images: str | None = field(default=None, kw_only=True)

    @property
    def card(self) -> ModelCard:
        return self.spec.card


@dataclass(frozen=True)
class Checkpoint(Header):
    """A header, the backbone's weights, and the optimiser steps behind them."""

    path: Path
    weights: dict[str, Tensor]
    step: int

    def classifier(self, model: nn.Module | None = None) -> Classifier:
        """As `load`, giving (N, classes) logits whatever the network itself returns."""
        return self.load(model).as_logits()

    def load(self, model: nn.Module | None = None) -> Classifier:
        """The model in eval mode. Given a `model`, bare or from `wrap`, the weights go into that."""
        spec, origin = self.spec, f"the weights in {self.path}"
        if model is not None:
            require_module(model)
            classifier = model if isinstance(model, Classifier) else Classifier(model, spec)
            self._require_normalisation(classifier)
            if spec.head and not isinstance(classifier.backbone, EncoderWithHead):
                classifier = with_head(classifier.backbone, blank_head(spec.head, spec.card.output_count), spec)
            load_exactly(classifier.backbone, self.weights, f"{origin} do not fit {classifier.spec.name}")
            if spec.reit is not None:
                apply_reit(classifier, spec.reit)
            spec = replace(spec, card=replace(spec.card, thresholds=classifier.card.thresholds or spec.card.thresholds))
            classifier.spec = spec
            classifier.set_card(spec.card)
        elif spec.is_own:
            raise InputError(
                f"{self.path} holds only the weights of your {spec.name.removeprefix(OWN)}: give an instance to "
                "robustvit.load as model=, or give the command a function that makes one as --model.factory"
            )
        else:
            # Building draws random weights, which must not move the caller's generator.
            with torch.random.fork_rng(devices=[]):
                classifier = build(spec)
                # A later version of a library may have renamed its layers.
                load_weights(classifier, self.weights, origin)
        attach_card(classifier.backbone, spec.card)
        return classifier.eval()

    def resume_in(self, classifier: Classifier) -> None:
        """Give this run's card to the model that its config makes, which must be the same. Weights are left alone."""
        spec = classifier.spec
        if replace(spec, card=self.card) != self.spec or spec.class_names != self.spec.class_names:
            raise InputError(f"{self.path} is from another model: its classes or its input differ from this run's")
        self._require_normalisation(classifier)
        outputs = spec.card.outputs
        classifier.set_card(self.card if self.card.outputs else self.card.with_outputs(outputs, "file"))

    def _require_normalisation(self, classifier: Classifier) -> None:
        card = classifier.card
        if card.origin("normalisation") == "user" and card.normalisation != self.card.normalisation:
            mean, std, _ = self.card.normalisation
            raise InputError(f"{self.path} was trained with mean {mean} and std {std}, unlike this model")


def write_checkpoint(path: Path, header: Header, lightning_state: dict[str, Any]) -> None:
    """Write atomically. The state's `state_dict` holds the classifier under the name `classifier`."""
    plain = {"format": FORMAT, "version": __version__, "spec": header.spec.to_plain(), "threat": header.threat.plain()}
    plain |= {"data": asdict(header.data), "config": header.config, "images": header.images}
    # Given a path, torch would write by itself, and lose the cause of a failure.
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        torch.save({**lightning_state, _HEADER_KEY: plain}, file)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read tensors and plain data alone: a checkpoint never runs code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror or first_line(error)}") from error
    except Exception as error:  # A damaged file can fail anywhere in pickle or zip.
        hint = ": an ONNX file can only be evaluated, by itself" if path.suffix.lower() == ".onnx" else ""
        raise NotACheckpoint(f"{path} is damaged, or is no robustvit checkpoint{hint}") from error
    plain = stored.get(_HEADER_KEY) if isinstance(stored, dict) else None
    if not isinstance(plain, dict):
        raise NotACheckpoint(f"{path} is no robustvit checkpoint: bare weights go in --model.pretrained")
    require_format(path, plain.get("format"), FORMAT, 1, 2)
    try:
        plain = migrated(plain)
        return Checkpoint(
            spec=ModelSpec.from_plain(plain["spec"]),
            threat=named_threat(**plain["threat"]),
            data=DataSpec(**plain["data"]),
            config=plain["config"],
            images=plain["images"],
            path=path,
            weights={
                key.removeprefix(_WEIGHT_PREFIX): value
                for key, value in stored["state_dict"].items()
                if key.startswith(_WEIGHT_PREFIX)
            },
            step=stored.get("global_step", 0),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error


def find_checkpoint(file_or_run: Path | str) -> Path:
    """The file itself, or a run folder's best.ckpt, or its last.ckpt if it stopped before any validation."""
    path = Path(file_or_run).expanduser()
    for candidate in (path, path / BEST, path / LAST):
        if candidate.is_file():
            return candidate
    if (path / "config.json").is_file():
        raise InputError(
            f"{path} is no run: name a folder of transformers as hf:{path}, and timm's as local-dir:{path}"
        )
    raise InputError(f"{path} holds no {BEST} or {LAST}" if path.is_dir() else f"there is no checkpoint at {path}")
