"""One way in for a model, wherever it is kept."""

from pathlib import Path

import torch
from torch import nn

from robustvit.errors import InputError
from robustvit.models.checkpoint import find_checkpoint, read_checkpoint
from robustvit.models.normalisation import PerChannel
from robustvit.models.own import wrap
from robustvit.models.pretrained import named_classifier
from robustvit.models.sources import sources


def load(
    checkpoint: Path | str,
    *,
    model: nn.Module | None = None,
    weights: Path | str | None = None,
    weights_key: str | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
) -> nn.Module:
    """A model in eval mode, from [0, 1] NCHW images to logits. Loading runs no code from the file.

    Args:
        checkpoint: A checkpoint, a run folder or an ONNX file, or a name such as "hf:microsoft/resnet-50".
        model: For a run that trained a class of your own, an instance to load the weights into.
        weights: For a name, a file of weights in place of the published ones.
        weights_key: Which set to take from a file that holds several, such as "state_dict_ema".
        mean: For a name or an ONNX file, what to subtract from [0, 1] pixels, in place of what is recorded.
        std: What to divide by then. Give it together with `mean`.
    """
    if _is_name(checkpoint):
        if model is not None:
            raise InputError(f"model= takes the weights of a run, and {checkpoint} is a model's name: leave it out")
        # Building draws random weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            pretrained = True if weights is None else str(weights)
            return named_classifier(str(checkpoint), pretrained, mean=mean, std=std, weights_key=weights_key)
    if weights is not None or weights_key is not None:
        raise InputError(f"weights= goes with a model's name, such as torchvision:resnet18, and not with {checkpoint}")
    if model is None and is_onnx(checkpoint):
        from robustvit.models.onnx_model import onnx_classifier  # Slow to import, and seldom needed.

        return wrap(onnx_classifier(find_checkpoint(checkpoint)), mean=mean, std=std)
    if mean is not None or std is not None:
        raise InputError(f"{checkpoint} records the mean and std that it was trained with: leave them out")
    classifier = read_checkpoint(find_checkpoint(checkpoint)).load(model)
    return model if model is not None and classifier.spec.takes_raw_images and not classifier.spec.head else classifier


def is_onnx(checkpoint: Path | str) -> bool:
    path = Path(checkpoint).expanduser()
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def _is_name(given: Path | str) -> bool:
    if not isinstance(given, str) or Path(given).expanduser().exists():
        return False
    # timm reads what follows a dot as the tag of a model's weights.
    is_file_name = ":" not in given and Path(given).suffix in (".ckpt", ".onnx")
    return not is_file_name and any(source.accepts(given) for source in sources())
