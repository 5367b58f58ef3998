"""A hardened model in the form of the library that it came from, to be used with no robustvit."""

import logging
from pathlib import Path

import torch

from robustvit.errors import InputError
from robustvit.export.check import require_same_logits
from robustvit.export.sample import Sample, read_for
from robustvit.files import atomic_folder, atomic_path
from robustvit.models.classifier import Classifier
from robustvit.models.encoders import bare_encoder
from robustvit.models.exported import state_dict_with_spec, write_card
from robustvit.models.pretrained import downloading, named_classifier
from robustvit.models.sources import source_of
from robustvit.models.sources.base import FolderSource
from robustvit.models.spec import ModelSpec

log = logging.getLogger(__name__)


@torch.no_grad()
def write_for_library(classifier: Classifier, sample: Sample, target: Path) -> list[str]:
    """A folder for timm or transformers, or else a state dict. Returns lines that say how to use it."""
    spec = classifier.spec
    source = None if spec.is_own else source_of(spec.name)
    if not isinstance(source, FolderSource):
        with atomic_path(target) as scratch, scratch.open("wb") as file:
            torch.save(state_dict_with_spec(classifier), file)
        return _instructions(spec)

    if spec.head:
        return _write_encoder(classifier, source, sample, target)
    with atomic_folder(target) as scratch:
        source.save(classifier, scratch)
        # Before the card is there, so that only what the library itself reads can count.
        reopened = named_classifier(f"{source.folder_prefix}{scratch}").as_logits()
        for batch in sample.batches("Checking the export"):
            images = read_for(classifier, batch)
            require_same_logits(spec.name, reopened(images), classifier(images))
        write_card(scratch, spec.card)
    return [f"It is a folder for {source.library}, and gives the checkpoint's logits."]


def _write_encoder(classifier: Classifier, source: FolderSource, sample: Sample, target: Path) -> list[str]:
    name = classifier.spec.name
    log.info("Reading the rest of the model from %s", name)
    with atomic_folder(target) as scratch:
        with downloading(name, "the export needs its config and any text tower"):
            source.save_encoder(name, classifier.backbone.get_submodule("encoder"), scratch)
        reopened, images = bare_encoder(f"{source.folder_prefix}{scratch}"), read_for(classifier, sample.images)
        require_same_logits(name, reopened(images), classifier.features(images))
        write_card(scratch, classifier.card.with_classes((), 0, "default"))
    return [
        f"It is a folder for {source.library}, and gives the checkpoint's embeddings. It has no head for its classes."
    ]


def require_expressible(spec: ModelSpec) -> None:
    if spec.head and not (spec.is_own or isinstance(source_of(spec.name), FolderSource)):
        raise InputError(f"only robustvit can build {spec.name} with a probe: use --format onnx or pt2")
    changes = {"ReiT": spec.reit, "a convolutional stem": spec.conv_stem, "dropped strides": spec.dropped_strides}
    if made := [name for name, is_made in changes.items() if is_made]:
        raise InputError(f"only robustvit can build {spec.name} with {made[0]}: use --format onnx or pt2")


def _instructions(spec: ModelSpec) -> list[str]:
    """All that a state dict does not say. A GoogLeNet takes it with any arguments, and then answers wrongly."""
    network, preprocess = f"your {spec.name.partition(':')[2]}", spec.card.preprocess
    if spec.name.startswith("torchvision:"):
        arguments = {"num_classes": spec.card.output_count} | spec.arguments
        builder = spec.name.removeprefix("torchvision:").partition(".")[0]
        network = f"torchvision.models.{builder}({', '.join(f'{key}={each!r}' for key, each in arguments.items())})"
    part = f"the central {preprocess.crop_fraction:.1%} of a photo's short side"
    if preprocess.crop_mode == "squash":
        part = "all of a photo, squeezed"
    scaling = f", less the mean {preprocess.mean} and over the std {preprocess.std}" if spec.card.normalises else ""
    return [
        f"It is a state dict for {network}",
        f"That takes {part}, as {preprocess.channel_order.upper()} {spec.input_shape} in [0, 1]{scaling}",
    ]
