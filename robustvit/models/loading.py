"""One way in for a model, wherever it is kept."""

from pathlib import Path

import timm
import torch
from torch import nn

from robustvit.models.checkpoint import find_checkpoint, read_checkpoint
from robustvit.models.pretrained import named_classifier
from robustvit.models.sources import SOURCES
from robustvit.specs.errors import InputError


def load(checkpoint: Path | str, *, model: nn.Module | None = None, weights: Path | str | None = None) -> nn.Module:
    """A model in eval mode, from [0, 1] NCHW images to logits. Loading runs no code from the file.

    Args:
        checkpoint: A checkpoint or run folder, or a name as `--model.name` takes it, such as "hf:microsoft/resnet-50".
        model: For a run that trained a class of your own, an instance to load the weights into.
        weights: For a name, a file of weights in place of the published ones.
    """
    if _is_name(checkpoint):
        if model is not None:
            raise InputError(f"model= takes the weights of a run, and {checkpoint} is a model's name: leave it out")
        # Building draws random weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            return named_classifier(str(checkpoint), True if weights is None else str(weights))
    if weights is not None:
        raise InputError(f"weights= goes with a model's name, such as torchvision:resnet18, and not with {checkpoint}")
    classifier = read_checkpoint(find_checkpoint(checkpoint)).classifier(model)
    is_bare = classifier.spec.is_own and (classifier.spec.mean, classifier.spec.std) == ((0,), (1,))
    return model if model is not None and is_bare else classifier


def _is_name(given: Path | str) -> bool:
    if not isinstance(given, str) or Path(given).expanduser().exists():
        return False
    return given.startswith(tuple(SOURCES)) or (timm.is_model(given) and Path(given).suffix not in (".ckpt", ".onnx"))
