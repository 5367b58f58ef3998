"""The model to be measured, with its card and its run's data and threat as defaults."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

from robustvit.data.eval_sets import TestSet, open_test_set
from robustvit.data.known import known_set
from robustvit.data.sources import find_source
from robustvit.data.spec import FROM_PYTHON, DataSpec
from robustvit.data.splits import find_seen
from robustvit.errors import InputError, first_fault
from robustvit.evaluation.choices import DataChoice, ModelChoice, OwnClass
from robustvit.evaluation.identity import tensor_hashes, weights_hash
from robustvit.files import file_hash
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.card import ModelCard, card_of
from robustvit.models.checkpoint import Checkpoint, find_checkpoint, read_checkpoint
from robustvit.models.class_names import flagged_classes
from robustvit.models.classifier import Classifier, require_head
from robustvit.models.encoders import is_zero_shot, zero_shot
from robustvit.models.endpoint import open_endpoint
from robustvit.models.loading import is_onnx, load
from robustvit.models.normalisation import with_users_normalisation
from robustvit.models.own import call_factory, wrap
from robustvit.models.pretrained import named_classifier, pretrained_run
from robustvit.models.reit import apply_reit, has_reit, set_reit_mode
from robustvit.models.service import Service
from robustvit.models.sources import sources
from robustvit.models.spec import ReitSpec
from robustvit.results.run import BEST, CONFIG, LAST
from robustvit.seeding import seeded
from robustvit.threats import Threat, named_threat


@dataclass(frozen=True)
class OpenedModel:
    """A model, its checkpoint if it has one, and plain data that identifies it."""

    model: nn.Module
    checkpoint: Checkpoint | None
    source: dict[str, Any]

    def __post_init__(self) -> None:
        require_head(self.model)

    @cached_property
    def card(self) -> ModelCard:
        """An export, or a class that was given a run's weights by hand, gets what it lacks from the run."""
        card = card_of(self.model)
        if self.checkpoint is None:
            return card
        trained = self.checkpoint.card
        if not card.classes:
            card = card.with_classes(trained.classes, trained.output_count, "file")
        return card.with_seen(trained.seen)

    @property
    def name(self) -> str:
        """As results show it."""
        return self.source.get("model") or name_of(self.model)

    @property
    def thresholds(self) -> list[float]:
        """Also those that the model applies itself."""
        return list((self.model.spec.card if isinstance(self.model, Classifier) else self.card).thresholds)

    def data(self, choice: DataChoice) -> DataSpec:
        return choose_data(choice, self.checkpoint)

    def test_set(self, spec: DataSpec) -> TestSet:
        """Less the images that the weights have seen."""
        seen, stored = self.card.seen, self.checkpoint
        is_other_folder = stored and known_set(spec.name).own and spec.root != stored.data.root
        if stored and is_other_folder and not seen and stored.data.name != FROM_PYTHON:
            # Checkpoints before format 3 record their images only where the run split a folder.
            seen = find_seen(stored.data)
        return open_test_set(spec, seen, self.card.preprocess)

    def usual_side(self, test: TestSet) -> int:
        """The side that a run trained at. For any other model, that of small squares, or else the model's own."""
        if isinstance(self.model, Classifier) and self.model.keeps_framing:
            # An encoder is measured alike before and after it is hardened.
            return test.images.side or self.model.spec.image_size
        if self.checkpoint and self.checkpoint.threat.resolution:
            return self.checkpoint.threat.resolution
        size, is_trained = self.card.preprocess.size, self.card.seen or self.card.preprocess.native_size
        if size and (is_trained or isinstance(self.model, Service) or not test.images.side or size[0] != size[1]):
            return max(size)
        return test.native_size

    def framing(self, side: int) -> Preprocess:
        """The model's preprocessing, scaled to this longer side."""
        height, width = self.card.preprocess.size or (side, side)
        scale = side / max(height, width)
        return self.card.preprocess.at((max(1, round(scale * height)), max(1, round(scale * width))))

    def threat(self, norm: str | None, **given: Any) -> Threat:
        """What is not given is the checkpoint's, if the norm is."""
        trained = self.checkpoint.threat if self.checkpoint else named_threat()
        kept = trained.plain() if norm in (None, trained.norm) else {"norm": norm}
        return named_threat(**kept | {key: value for key, value in given.items() if value is not None})


def choose_data(choice: DataChoice, stored: Checkpoint | None) -> DataSpec:
    given = {key: each for key, each in asdict(choice).items() if each is not None}
    if stored and (choice.name is None or known_set(choice.name) == known_set(stored.data.name)):
        if choice.root:
            # The rules by which a run once read its own folder do not bind another.
            given["exact_folder_names"] = None
        return replace(stored.data, **given)
    if choice.name is None:
        raise InputError("give --data.name, such as cifar10, imagenet or folder, and --data.root")
    return DataSpec(**given)


def open_model(
    checkpoint: str | Path | None, choice: ModelChoice, reit: dict[str, Any] | None, data: DataChoice
) -> OpenedModel:
    """Build the model. `reit` changes its ReiT settings, or grafts ReiT on; None switches ReiT off."""
    if choice.onnx is not None:
        if checkpoint is None or is_onnx(checkpoint) or not is_onnx(choice.onnx):
            raise InputError("--model.onnx takes an .onnx file, beside the --checkpoint that it was exported from")
        exported = open_model(choice.onnx, replace(choice, onnx=None, factory=None), reit, data)
        return replace(exported, checkpoint=read_checkpoint(find_checkpoint(checkpoint)))
    # Seeded, so that a resumed evaluation meets the same weights even where they are random.
    with seeded(0):
        model, stored = _build(checkpoint, choice, data)
    if choice.classes or choice.outputs or choice.threshold is not None:
        classes = flagged_classes(choice.classes) if choice.classes else None
        model = wrap(model, classes=classes, outputs=choice.outputs, threshold=choice.threshold)
    name = name_of(model) if choice.url else choice.name or choice.factory or Path(str(checkpoint)).name
    source = _source(model, stored, name)

    settings = stored.spec.reit if stored else None
    if reit is None:
        set_reit_mode(model, "off")
    elif reit:
        settings = _changed(settings or ReitSpec(), reit)
        apply_reit(model, settings)
    if reit is None and has_reit(model):
        source["reit"] = "off"
    elif settings:
        source["reit"] = asdict(settings)
    return OpenedModel(model, stored, source)


def identify(model: nn.Module, folder: Path | None) -> OpenedModel:
    """A caller's model. It is a checkpoint's if it has its parameters, and its results go into that run's folder."""
    if folder is None:
        return OpenedModel(model, None, {})
    stored = _checkpoint_around(folder.absolute(), model)
    return OpenedModel(model, stored, _source(model, stored, name_of(model)))


def open_surrogate(given: str, classes: list[str] | None, data: DataChoice) -> OpenedModel:
    """From a run, a checkpoint or an ONNX file, or else by name. One with a text tower takes the `classes`."""
    if Path(given).expanduser().exists() or is_onnx(given):
        opened = open_model(given, ModelChoice(), {}, data)
        return replace(opened, source=opened.source | {"model": Path(given).name})
    if not any(source.accepts(given) for source in sources()):
        raise InputError(f"the surrogate {given} is neither a file, a run's folder nor a model's name")
    return open_model(None, ModelChoice(given, classes=classes if is_zero_shot(given, True) else None), {}, data)


def name_of(model: nn.Module) -> str:
    return model.name if isinstance(model, Service) else type(model).__name__


def _build(checkpoint: str | Path | None, choice: ModelChoice, data: DataChoice) -> tuple[nn.Module, Checkpoint | None]:
    if [choice.name, choice.url, checkpoint or choice.factory].count(None) != 2:
        raise InputError("give exactly one of --checkpoint, --model.name, --model.factory and --model.url")
    mean, std = choice.mean, choice.std
    if choice.name:
        return _named(choice.name, choice, data)
    _require_no_prompts(choice)
    if choice.weights_key is not None or choice.pretrained is not True:
        raise InputError("--model.pretrained and --model.weights_key go with --model.name")
    if checkpoint is None:
        made = open_endpoint(choice.url) if choice.url else call_factory(str(choice.factory), may_give_function=True)
        return wrap(made, mean=mean, std=std) if mean or std else made, None
    if is_onnx(checkpoint) and choice.factory is None:
        return load(checkpoint, mean=mean, std=std), None
    stored = read_checkpoint(find_checkpoint(checkpoint))
    if mean or std:
        raise InputError(f"{stored.path} records the mean and std that it was trained with: leave them out")
    if stored.spec.head_kind == "zero_shot" and choice.classes:
        raise InputError(
            f"{stored.path} holds the texts of its own classes. For others, give --model.name {stored.spec.name} "
            f"--model.pretrained {checkpoint} in place of --checkpoint"
        )
    return OwnClass(choice.factory).holding(stored), stored


def _named(name: str, choice: ModelChoice, data: DataChoice) -> tuple[nn.Module, Checkpoint | None]:
    run = pretrained_run(choice.pretrained) if isinstance(choice.pretrained, str) else None
    if is_zero_shot(name, choice.pretrained):
        classes = flagged_classes(choice.classes) if choice.classes else find_source(choose_data(data, run)).class_names
        model = zero_shot(name, classes, choice.prompts, weights=run.path if run else None)
        model.set_card(with_users_normalisation(model.card, choice.mean, choice.std))
        return model, run
    _require_no_prompts(choice)
    return named_classifier(
        name, choice.pretrained, mean=choice.mean, std=choice.std, weights_key=choice.weights_key
    ), run


def _require_no_prompts(choice: ModelChoice) -> None:
    if choice.prompts:
        raise InputError("--model.prompts is for zero-shot, from a --model.name that has a text tower, such as CLIP")


def _source(model: nn.Module, stored: Checkpoint | None, name: str) -> dict[str, Any]:
    return {
        "model": stored.spec.name if stored else name,
        "checkpoint": str(stored.path) if stored else None,
        "checkpoint_sha256": file_hash(stored.path) if stored else None,
        "weights_sha256": weights_hash(model),
        "reit": None,
    }


def _checkpoint_around(folder: Path, model: nn.Module) -> Checkpoint | None:
    files = (place / name for place in (folder, *folder.parents) for name in (BEST, LAST) if (place / CONFIG).exists())
    own = tensor_hashes(model.parameters())
    for file in files:
        with suppress(InputError):
            stored = read_checkpoint(file)
            if own and own <= tensor_hashes(stored.weights.values()):
                return stored
    return None


def _changed(settings: ReitSpec, changes: dict[str, Any]) -> ReitSpec:
    current = asdict(settings)
    if unknown := changes.keys() - current.keys():
        raise InputError(f"there is no setting reit.{min(unknown)}: choose from {', '.join(current)}")
    try:
        return TypeAdapter(ReitSpec).validate_python(current | changes)
    except ValidationError as error:
        raise InputError(first_fault(error, "reit")) from error
