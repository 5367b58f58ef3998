"""What robustvit asks of a library of models."""

import difflib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import constants, try_to_load_from_cache
from torch import Tensor, nn

from robustvit.data.threads import progress
from robustvit.errors import InputError, first_line
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.card import ModelCard
from robustvit.models.classifier import Classifier
from robustvit.models.config import ModelConfig
from robustvit.models.spec import ModelSpec
from robustvit.models.weight_files import Weights, WeightSet

HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
TEXT_BATCH = 64


class Texts(NamedTuple):
    """A text tower's embeddings (N, width), and the scale and the bias that make a cosine with one into a logit."""

    embeddings: Tensor
    scale: float
    bias: float


class Source(ABC):
    """One library. A spec can come from anyone, so building its network reads no file and nothing online.

    To add one, put a module in this package that subclasses this, and holds an instance as `SOURCE`.

    Attributes:
        prefixes: One of them starts the name of each of its models, such as "hf:".
        size_argument: The argument that gives the input's size, for those of its models that are built for one.
        loading_arguments: Are refused. Through them, a checkpoint's spec could open files or reach the network.
        weights_arguments: Those that a set of weights decides, so that a training which starts from it takes them.
    """

    library: str
    prefixes: tuple[str, ...]
    size_argument: str | None = None
    loading_arguments: frozenset[str] = frozenset()
    weights_arguments: frozenset[str] = frozenset()
    has_published_weights = True

    @abstractmethod
    def pretrained_spec(self, name: str) -> ModelSpec:
        """The model with its authors' input, crop and classes, as `make_spec` puts them together."""

    @abstractmethod
    def pretrained_weights(self, name: str) -> Weights:
        """Downloaded if need be."""

    @abstractmethod
    def create(self, spec: ModelSpec) -> nn.Module:
        """With random weights, and `spec.card.output_count` outputs."""

    def checked_create(self, spec: ModelSpec) -> nn.Module:
        """`create`, or `create_encoder` if the spec has a `head`, for arguments that come from a user or a file."""
        if forbidden := self.loading_arguments & spec.arguments.keys():
            raise InputError(f"model.arguments may not hold {min(forbidden)}: weights come from model.pretrained")
        try:
            return self.create_encoder(spec) if spec.head else self.create(spec)
        except InputError:
            raise
        except Exception as error:  # Each library has its own ways to refuse an argument.
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"{self.library} cannot build {spec.name}: {cause}") from error

    def create_encoder(self, spec: ModelSpec) -> nn.Module:
        """From normalised images to embeddings, with random weights. By default, the classifier less its head."""
        network = self.create(replace(spec, card=spec.card.with_classes((), 2, "default")))
        for name in self.head_names(network):
            network.set_submodule(name, nn.Identity())
        return network

    def pretrained_encoder(self, spec: ModelSpec, texts: Sequence[str] = ()) -> tuple[nn.Module, Texts | None]:
        """And what its text tower, if it has one, makes of any `texts`."""
        encoder, weights = self.create_encoder(spec), self.pretrained_weights(spec.name)
        encoder.load_state_dict({key: weights[key] for key in encoder.state_dict()})
        return encoder, None

    def has_text_tower(self, name: str) -> bool:
        return False

    def accepts(self, name: str) -> bool:
        return name.startswith(self.prefixes) and name not in self.prefixes

    def check_name(self, name: str) -> None:
        """Refuse a name that is plainly wrong."""
        return

    def download_url(self, name: str) -> str | None:
        """Where `pretrained_weights` would download them from. None if they are at hand."""
        return None

    def head_names(self, network: Any) -> tuple[str, ...]:
        """The names of the layers that give the logits."""
        names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return (names[-1],)

    def convert_weights(self, weights: Weights, spec: ModelSpec) -> Weights:
        """Weights that differ from the network's in names or shapes, as it takes them."""
        return weights

    def configured_spec(self, config: ModelConfig, loader_size: int) -> ModelSpec:
        """The published model with a user's changes."""
        config.refuse_changes(f"timm's models, not {config.name}", but=("image_size", "channel_order", "arguments"))
        spec = self.pretrained_spec(config.name)
        spec = replace(spec, arguments=spec.arguments | config.arguments)
        return spec if config.image_size is None else self.resized_spec(spec, config.image_size)

    def resized_spec(self, spec: ModelSpec, side: int) -> ModelSpec:
        """The model for square images of this side."""
        arguments = {key: side if key == self.size_argument else value for key, value in spec.arguments.items()}
        return replace(spec, image_size=side, shape=None, arguments=arguments)

    def spec_from_args(self, spec: ModelSpec, script_arguments: Mapping[str, Any]) -> ModelSpec:
        """The model as the library's training script made it, from any arguments that are stored with the weights."""
        return spec

    def own_key(self, key: str) -> str | None:
        """A key of someone's file as the network has it. None drops it."""
        return key

    def spec_from_weights(self, spec: ModelSpec, found: WeightSet) -> ModelSpec:
        """The model that someone's file is for, as far as that shows."""
        return self.spec_from_args(spec, found.script_arguments)

    def check_weights_name(self, name: str, stored: str) -> None:
        """Refuse weights that were saved under another name, where their keys would not show that."""
        return

    def check_weights(self, classifier: Classifier) -> None:
        """Refuse weights from a file that show themselves to be for another input than they would get."""
        return

    def nearest_name(self, weights: Weights) -> str | None:
        """The name of the model that they most look like, if this library can tell."""
        return None

    def set_classes(self, network: Any, spec: ModelSpec) -> None:
        """Correct the network's own record of its classes."""
        if hasattr(network, "num_classes"):
            network.num_classes = spec.card.output_count


class FolderSource(Source):
    """A library that keeps a whole model, with its config, in a folder here or on the Hugging Face hub."""

    folder_prefix: str
    # What such a folder holds beside its weights.
    config_files: tuple[str, ...]

    @abstractmethod
    def repository(self, name: str) -> str | None:
        """The folder's name on the hub, if that is where `name` points."""

    @abstractmethod
    def save(self, classifier: Classifier, folder: Path) -> None:
        """With the classes and the preprocessing of its card."""

    @abstractmethod
    def save_encoder(self, name: str, encoder: nn.Module, folder: Path) -> None:
        """The published model, whole, with this encoder's weights in place of its own."""


@torch.no_grad()
def embed_texts(encode: Callable[[list[str]], Tensor], texts: Sequence[str], scale: Tensor, bias: Any) -> Texts:
    """`scale` is the logarithm that CLIP and its kin store, and `bias` may be None."""
    starts = progress(range(0, len(texts), TEXT_BATCH), "Embedding the classes", unit="batches")
    embeddings = torch.cat([encode(list(texts[start : start + TEXT_BATCH])) for start in starts])
    return Texts(embeddings, float(scale.exp()), 0.0 if bias is None else float(bias))


def make_spec(name: str, preprocess: Preprocess, classes: Sequence[str], outputs: int, **settings: Any) -> ModelSpec:
    """A published model. It has no `outputs` if it comes with no head, and no `classes` if nothing names them."""
    if not all(map(math.isfinite, preprocess.mean + preprocess.std)) or min(preprocess.std) <= 0:
        raise InputError(f"{name} records a mean of {preprocess.mean} and a std of {preprocess.std}, which cannot be")
    card = ModelCard(preprocess, origins={"framing": "file", "normalisation": "file"})
    card = card.with_classes(classes, outputs, "file").with_outputs("logits", "file")
    channels, height, width = preprocess.shape
    shape = None if channels == 3 and height == width else preprocess.shape
    return ModelSpec(name, card, max(height, width), shape=shape, **settings)


def hub_address(repository: str, files: Sequence[str] = HUB_WEIGHTS) -> str | None:
    """None if any of the files has been downloaded."""
    is_cached = any(isinstance(try_to_load_from_cache(repository, file), str) for file in files)
    return None if is_cached else f"{constants.ENDPOINT}/{repository}/resolve/main/{files[0]}"


def did_you_mean(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, known, n=3, cutoff=0.4)
    return f": did you mean {' or '.join(close)}?" if close else ""


def folder_in(name: str) -> Path:
    return Path(name.partition(":")[2].removeprefix("local-dir:")).expanduser()


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client, its HTTP library and the parsers share no base class.
        hint = "check its name or folder. For a machine with no network, `robustvit prepare` fetches it"
        if folder_in(name).is_dir():
            hint = "check the JSON files there"
        raise InputError(f"cannot read the model {name} ({first_line(error)[:300]}): {hint}") from error
