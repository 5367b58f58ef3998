"""What robustvit asks of a library of models."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import constants, try_to_load_from_cache
from timm.data import ImageNetInfo
from torch import nn

from robustvit.errors import InputError, first_line
from robustvit.models.classifier import Classifier
from robustvit.models.spec import ModelSpec
from robustvit.models.weight_files import Weights
from robustvit.text import as_text

if TYPE_CHECKING:
    from robustvit.models.build import ModelConfig

HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class Source(ABC):
    """One library. Only `published` and `weights` may read files or the network: a spec can be anyone's."""

    library: str

    @abstractmethod
    def check(self, name: str) -> None:
        """Refuse a name that is plainly wrong."""

    @abstractmethod
    def published(self, name: str) -> ModelSpec:
        """The model with its authors' input, crop and classes. It has no classes if it comes with no head."""

    @abstractmethod
    def weights(self, name: str) -> Weights:
        """The published ones."""

    @abstractmethod
    def address(self, name: str) -> str | None:
        """Where `weights` would download them from. None if they are at hand."""

    @abstractmethod
    def network(self, spec: ModelSpec) -> nn.Module:
        """With random weights."""

    @abstractmethod
    def head(self, network: Any) -> tuple[str, ...]:
        """The names of the layers that give the logits."""

    @abstractmethod
    def fitted(self, weights: Weights, spec: ModelSpec) -> Weights:
        """Weights that differ in names or shapes, as the network takes them. Raises if they are another's."""

    def adapted(self, config: "ModelConfig", loader_size: int) -> ModelSpec:
        """The published model with a user's changes."""
        config.refuse_changes(f"timm's models, not {config.name}", but=("image_size", "channel_order", "arguments"))
        spec = self.published(config.name)
        return replace(
            spec, image_size=config.image_size or spec.image_size, arguments=spec.arguments | config.arguments
        )

    def relabel(self, network: Any, class_names: tuple[str, ...]) -> None:
        """Correct the network's own record of its classes."""
        if hasattr(network, "num_classes"):
            network.num_classes = len(class_names)


class FolderSource(Source):
    """A library that keeps a whole model, with its description, in a folder here or on the Hugging Face hub."""

    folder_prefix: str
    # What such a folder holds beside its weights.
    description: tuple[str, ...]

    @abstractmethod
    def repository(self, name: str) -> str | None:
        """The folder's name on the hub, if that is where `name` points."""

    @abstractmethod
    def save(self, classifier: Classifier, folder: Path, kept_share: float) -> None:
        """With its classes and its preprocessing, which keeps this share of an image's short side."""


def hub_address(repository: str, files: Sequence[str] = HUB_WEIGHTS) -> str | None:
    """None if any of the files has been downloaded."""
    is_cached = any(isinstance(try_to_load_from_cache(repository, file), str) for file in files)
    return None if is_cached else f"{constants.ENDPOINT}/{repository}/resolve/main/{files[0]}"


def folder_in(name: str) -> Path:
    return Path(name.partition(":")[2]).expanduser()


def as_class_names(labels: Sequence[str]) -> tuple[str, ...]:
    """ImageNet's classes become wnids, by which its images are filed. Some models have a background class first.

    >>> as_class_names(["background", "tench, Tinca tinca", "goldfish", *"x" * 998])[:2]
    ('background', 'n01440764')
    """
    names = [as_text(str(label)) for label in labels]
    if len(names) in (1000, 1001) and names[-1000].startswith("tench") and names[-999].startswith("goldfish"):
        names[-1000:] = ImageNetInfo().label_names()
    return tuple(names)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client, its HTTP library and the parsers share no base class.
        raise InputError(
            f"cannot read the model {name} ({first_line(error)[:160]}): check its name or folder. "
            "For a machine with no network, `robustvit prepare` fetches it"
        ) from error
