"""Starting weights, from the hub or a file, fitted to another input size and other classes."""

import logging
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from robustvit.models import checkpoint
from robustvit.models.build import build, timm_defaults, timm_spec
from robustvit.models.classifier import Classifier
from robustvit.specs.errors import InputError, first_line
from robustvit.specs.model import ModelSpec

_PATCH_KERNEL = "patch_embed.proj.weight"


def timm_classifier(name: str, pretrained: bool | str = True) -> Classifier:
    """A timm model with its own head and input size, in eval mode."""
    classifier = build(timm_spec(name))
    load_pretrained(classifier, pretrained)
    return classifier.eval()


def load_pretrained(classifier: Classifier, source: bool | str) -> None:
    """Load every weight but a head for other classes, or refuse. True is the hub, and False loads nothing."""
    if source is False:
        return
    spec = classifier.spec
    if source is True:
        weights, class_names = _from_hub(spec.name), None
    else:
        weights, class_names = _from_file(Path(source).expanduser())

    fresh = classifier.backbone.state_dict()
    head = head_keys(classifier)
    same_shape = all(key in weights and weights[key].shape == fresh[key].shape for key in head)
    if not same_shape or class_names not in (None, spec.class_names):
        weights = weights | {key: fresh[key] for key in head}

    if _shapes(weights) != _shapes(fresh):
        fitted = _fitted(weights, spec, "timm's weights" if source is True else f"the weights in {source}")
        # All that can be missing now is a convolutional stem, which has no counterpart to load.
        weights = {key: fitted.get(key, value) for key, value in fresh.items()}
    classifier.backbone.load_state_dict(weights)


def _shapes(weights: dict[str, Tensor]) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in weights.items()}


def _fitted(weights: dict[str, Tensor], spec: ModelSpec, origin: str) -> dict[str, Tensor]:
    """The weights of timm's model at the spec's sizes. timm resizes the position tables."""
    # Told that the head fits, timm loads strictly.
    classes = len(spec.class_names)
    overlay = {"state_dict": weights, "num_classes": classes, "label_offset": 0}
    try:
        fitted = timm.create_model(
            spec.name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=classes, **spec.arguments
        ).state_dict()
    except (RuntimeError, AttributeError, KeyError, ValueError, AssertionError) as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(f"{origin} do not fit {spec.name} with {spec.arguments}: {detail}") from error
    if _PATCH_KERNEL in weights and weights[_PATCH_KERNEL].shape[-1] % fitted[_PATCH_KERNEL].shape[-1] == 0:
        fitted[_PATCH_KERNEL] = shrink_kernel(weights[_PATCH_KERNEL], fitted[_PATCH_KERNEL].shape[-1])
    return fitted


def shrink_kernel(kernel: Tensor, side: int) -> Tensor:
    """Sum blocks of a patch kernel, so that a small patch gives what its nearest-neighbour enlargement gave."""
    return kernel.unflatten(3, (side, -1)).unflatten(2, (side, -1)).sum((3, 5))


def head_keys(classifier: Classifier) -> list[str]:
    heads: Any = timm_defaults(classifier.spec.name).classifier or ()
    names = (heads,) if isinstance(heads, str) else heads
    return [key for key in classifier.backbone.state_dict() if key.rpartition(".")[0] in names]


def _from_hub(name: str) -> dict[str, Tensor]:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return timm.create_model(name, pretrained=True).state_dict()
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        raise InputError(
            f"cannot get the pretrained weights of {name} ({first_line(error)[:100]}): "
            "give a file with --model.pretrained=FILE, or start at random with --model.pretrained=false"
        ) from error


def _from_file(path: Path) -> tuple[dict[str, Tensor], tuple[str, ...] | None]:
    """The weights, and the classes of their head where the file records them."""
    if not path.exists():
        raise InputError(f"model.pretrained is true, false or a file of weights, and {path} does not exist")
    if path.is_dir() or path.suffix == ".ckpt":
        ours = checkpoint.read_checkpoint(checkpoint.find_checkpoint(path))
        return ours.weights, ours.spec.class_names
    try:
        weights = timm.models.load_state_dict(str(path))
    except Exception as error:  # A damaged file can fail anywhere in pickle, zip or safetensors.
        raise InputError(f"{path} is damaged, or holds more than weights (.safetensors, .pth or .bin)") from error
    if not weights:
        raise InputError(f"{path} holds no weights")
    return weights, None
