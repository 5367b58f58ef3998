"""From a user's choice of model and data to the model and the data, with a checkpoint's own as defaults."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from torch import nn

from robustvit.data.known import known_set
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError, first_fault
from robustvit.evaluation.identity import weights_hash
from robustvit.files import file_hash
from robustvit.models.checkpoint import Checkpoint, find_checkpoint, own_checkpoint, read_checkpoint
from robustvit.models.classifier import Classifier
from robustvit.models.loading import is_onnx, load
from robustvit.models.own import made_by
from robustvit.models.pretrained import named_classifier
from robustvit.models.reit import graft, has_reit, set_reit_mode
from robustvit.models.spec import Crop, ReitSpec, is_unnamed
from robustvit.seeding import seeded
from robustvit.threats import Threat, named_threat


@dataclass(frozen=True)
class ModelChoice:
    """A model that is no robustvit checkpoint.

    Args:
        name: A timm name, hf-hub:NAME, local-dir:FOLDER, hf:NAME_OR_FOLDER or torchvision:NAME.
        pretrained: For name: true for the published weights, or a file of weights, whose head is kept.
        factory: A function such as my_package.make_model, which returns an nn.Module from [0, 1] RGB to logits.
            Beside a checkpoint of your own class, it makes the model that takes the weights.
        onnx: An export of --checkpoint, to be measured in its place, on the run's test images and under its threat.
    """

    name: str | None = None
    pretrained: bool | str = True
    factory: str | None = None
    onnx: str | None = None


@dataclass(frozen=True)
class OwnClass:
    """For a run that trained a class of your own.

    Args:
        factory: A function such as my_package.make_model, which returns the nn.Module that takes the weights.
    """

    factory: str | None = None

    def holding(self, stored: Checkpoint) -> Classifier:
        return stored.classifier(made_by(self.factory) if self.factory else None)


@dataclass(frozen=True)
class DataChoice:
    """The test images. Default: the checkpoint's.

    Args:
        name: digits, cifar10, cifar100, imagenette, tiny_imagenet, imagenet, or folder for your own classes.
        root: Where the set lies.
    """

    name: str | None = None
    root: str | None = None


@dataclass(frozen=True)
class OpenedModel:
    """A model, its checkpoint if it has one, and plain data that identifies it."""

    model: nn.Module
    checkpoint: Checkpoint | None
    source: dict[str, Any]

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """None for a model that does not name its classes."""
        names = self.model.spec.class_names if isinstance(self.model, Classifier) else ()
        return None if is_unnamed(names) else names

    @property
    def crop(self) -> Crop | None:
        """How photos were cut out for a published model."""
        return self.model.spec.crop if isinstance(self.model, Classifier) else None

    def data(self, choice: DataChoice) -> tuple[DataSpec, dict[str, Any] | None]:
        """The images to open, and the recorded split that keeps training images out of them."""
        stored = self.checkpoint
        if stored and (choice.name is None or known_set(choice.name) == known_set(stored.data.name)):
            return replace(stored.data, root=choice.root or stored.data.root), stored.split
        if choice.name is None:
            raise InputError("give --data.name, such as cifar10, imagenet or folder, and --data.root")
        return DataSpec(choice.name, choice.root), stored.split if stored else None

    def threat(
        self, norm: str | None, eps: float | None, resolution: int | None, native: int, **details: Any
    ) -> Threat:
        """What is not given is the checkpoint's, if the norm is."""
        trained = self.checkpoint.threat if self.checkpoint else named_threat()
        given = {"norm": norm, "eps": eps, "resolution": resolution or trained.resolution or native, **details}
        kept = trained.plain() if norm in (None, trained.norm) else {}
        return named_threat(**kept | {key: value for key, value in given.items() if value is not None})


def open_model(checkpoint: str | Path | None, choice: ModelChoice, reit: dict[str, Any] | None) -> OpenedModel:
    """Build the model. `reit` changes its ReiT settings, or grafts ReiT on; None switches ReiT off."""
    if choice.onnx is not None:
        if checkpoint is None or is_onnx(checkpoint) or not is_onnx(choice.onnx):
            raise InputError("--model.onnx takes an .onnx file, beside the --checkpoint that it was exported from")
        exported = open_model(choice.onnx, ModelChoice(), reit)
        return replace(exported, checkpoint=read_checkpoint(find_checkpoint(checkpoint)))
    if (choice.name is None) == (checkpoint is None and choice.factory is None):
        raise InputError("give exactly one of --checkpoint, --model.name and --model.factory")
    if checkpoint is not None and is_onnx(checkpoint) and choice == ModelChoice():
        stored = None
    else:
        stored = _run_behind(choice) if checkpoint is None else read_checkpoint(find_checkpoint(checkpoint))
    # Seeded, so that a resumed evaluation meets the same weights even where they are random.
    with seeded(0):
        model: Any = made_by(choice.factory) if choice.factory else None
        if stored:
            model = stored.classifier(model)
        elif choice.name:
            model = named_classifier(choice.name, choice.pretrained)
        elif checkpoint is not None:
            model = load(checkpoint)
    name = stored.spec.name if stored else choice.name or choice.factory or Path(str(checkpoint)).name
    source: dict[str, Any] = {"model": name, "checkpoint": stored and str(stored.path)}
    source["checkpoint_sha256"] = file_hash(stored.path) if stored else None
    source["weights_sha256"] = weights_hash(model)

    settings = stored.spec.reit if stored else None
    if reit is None:
        set_reit_mode(model, "off")
    elif reit:
        settings = _changed(settings or ReitSpec(), reit)
        graft(model, settings)
    source["reit"] = "off" if reit is None and has_reit(model) else settings and asdict(settings)
    return OpenedModel(model, stored, source)


def _run_behind(choice: ModelChoice) -> Checkpoint | None:
    """A checkpoint that was given as weights. Its weights alone would lose its sizes, its ReiT and its split."""
    path = Path(choice.pretrained).expanduser() if choice.name and isinstance(choice.pretrained, str) else None
    stored = own_checkpoint(path) if path and path.exists() else None
    if stored and stored.spec.name.partition(".")[0] != str(choice.name).partition(".")[0]:
        raise InputError(f"{stored.path} holds a {stored.spec.name}, not a {choice.name}: give it as --checkpoint")
    return stored


def _changed(settings: ReitSpec, changes: dict[str, Any]) -> ReitSpec:
    current = asdict(settings)
    if unknown := changes.keys() - current.keys():
        raise InputError(f"there is no setting reit.{min(unknown)}: choose from {', '.join(current)}")
    try:
        return TypeAdapter(ReitSpec).validate_python(current | changes)
    except ValidationError as error:
        raise InputError(first_fault(error, "reit")) from error
