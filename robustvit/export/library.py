"""A hardened model in the form of the library that it came from, to be used with no robustvit."""

from pathlib import Path

import torch

from robustvit.errors import InputError
from robustvit.export.check import require_same_logits
from robustvit.export.framing import Framing
from robustvit.export.trial import Trial
from robustvit.files import atomic_folder, atomic_path
from robustvit.models.classifier import Classifier
from robustvit.models.pretrained import named_classifier
from robustvit.models.sources import source_of
from robustvit.models.sources.base import FolderSource


@torch.no_grad()
def write_for_library(classifier: Classifier, framing: Framing, trial: Trial, target: Path) -> str:
    """A folder for timm or transformers, or else a state dict. Returns how to use it."""
    spec = classifier.spec
    source = None if spec.is_own else source_of(spec.name)
    if not isinstance(source, FolderSource):
        with atomic_path(target) as scratch, scratch.open("wb") as file:
            torch.save(classifier.backbone.state_dict(), file)
        scaling = "" if spec.is_bare else f", less the mean {spec.mean} and over the std {spec.std}"
        return f"a state dict for {spec.channel_order.upper()} images {spec.input_shape} in [0, 1]{scaling}"

    with atomic_folder(target) as scratch:
        source.save(classifier, scratch, framing.kept_share)
        # The library's own loader and preprocessing read the folder back.
        reopened = named_classifier(f"{source.folder_prefix}{scratch}")
        for images, _ in trial.batches("Checking the export"):
            require_same_logits(spec.name, reopened(images), classifier(images))
    return f"a folder for {source.library}, which gives the checkpoint's logits"


def require_expressible(classifier: Classifier) -> None:
    spec = classifier.spec
    changes = {"ReiT": spec.reit, "a convolutional stem": spec.conv_stem, "dropped strides": spec.dropped_strides}
    if made := [name for name, is_made in changes.items() if is_made]:
        raise InputError(f"only robustvit can build {spec.name} with {made[0]}: use --format onnx or pt2")
