"""Starting weights, from the hub or a file, fitted to another input size and other classes."""

import logging
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from robustvit.models.build import build, timm_defaults, timm_spec
from robustvit.models.checkpoint import own_checkpoint
from robustvit.models.classifier import Classifier
from robustvit.models.weight_files import Weights, read_weights, some_keys
from robustvit.specs.errors import InputError, first_line
from robustvit.specs.model import ModelSpec

_PATCH_KERNEL = "patch_embed.proj.weight"
# The weights that timm resamples, without a word, for another size of image, patch or window.
_RESAMPLED = ("pos_embed", "position_bias_table", _PATCH_KERNEL)


def timm_classifier(name: str, pretrained: bool | str = True) -> Classifier:
    """A timm model at its own input size, in eval mode. It has exactly the given weights, with their head."""
    if isinstance(pretrained, bool):
        classifier = build(timm_spec(name))
        load_pretrained(classifier, pretrained)
        return classifier.eval()

    # A head of any size shows which keys to look for.
    classifier = build(timm_spec(name, unnamed_classes(2)))
    weights, class_names = _from_file(pretrained, classifier)
    origin = f"the weights in {pretrained}"
    classes = _head_size(weights, classifier, origin)
    if class_names is None and classes != timm_defaults(name).num_classes:
        class_names = unnamed_classes(classes)
    classifier = build(timm_spec(name, class_names))
    for key, own in classifier.backbone.state_dict().items():
        if key.endswith(_RESAMPLED) and key in weights and weights[key].numel() != own.numel():
            raise InputError(
                f"{origin} are for another size than {name}: their {key} is {tuple(weights[key].shape)}, "
                f"not {tuple(own.shape)}. Build their model in a function, and give that as --model.factory"
            )
    _load(classifier, weights, origin)
    return classifier.eval()


def unnamed_classes(count: int) -> tuple[str, ...]:
    """Stand-ins for the classes of a head whose file does not name them."""
    return tuple(f"output {index}" for index in range(count))


def load_pretrained(classifier: Classifier, source: bool | str) -> None:
    """Load every weight but a head for other classes, or refuse. True is the hub, and False loads nothing."""
    if source is False:
        return
    if source is True:
        weights, class_names = _from_hub(classifier.spec.name), None
    else:
        weights, class_names = _from_file(source, classifier)

    fresh = classifier.backbone.state_dict()
    head = head_keys(classifier)
    same_shape = all(key in weights and weights[key].shape == fresh[key].shape for key in head)
    if not same_shape or class_names not in (None, classifier.spec.class_names):
        weights = weights | {key: fresh[key] for key in head}
    _load(classifier, weights, "timm's weights" if source is True else f"the weights in {source}")


def _load(classifier: Classifier, weights: Weights, origin: str) -> None:
    fresh = classifier.backbone.state_dict()
    if _shapes(weights) != _shapes(fresh):
        fitted = _fitted(weights, classifier.spec, origin)
        # All that can be missing now is a convolutional stem, which has no counterpart to load.
        weights = {key: fitted.get(key, value) for key, value in fresh.items()}
    classifier.backbone.load_state_dict(weights)


def _head_size(weights: Weights, classifier: Classifier, origin: str) -> int:
    """Older files keep under `head` what timm now calls `head.fc`, and timm renames it as it loads them."""
    names = [key for key in head_keys(classifier) if key.endswith("weight")]
    for key in (*names, *(f"{name.partition('.')[0]}.weight" for name in names)):
        if key in weights:
            return len(weights[key])
    raise InputError(
        f"{origin} lack the head of {classifier.spec.name}, {some_keys(names)}. Their last keys: "
        f"{some_keys(reversed(weights))}. Train a head with `robustvit fit`, or give your model as --model.factory"
    )


def _shapes(weights: Weights) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in weights.items()}


def _fitted(weights: Weights, spec: ModelSpec, origin: str) -> Weights:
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
        raise InputError(
            f"{origin} do not fit {spec.name} with {spec.arguments}. Their keys: {some_keys(weights)}. {detail}"
        ) from error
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


def _from_hub(name: str) -> Weights:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return timm.create_model(name, pretrained=True).state_dict()
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        raise InputError(
            f"cannot get the pretrained weights of {name} ({first_line(error)[:100]}): "
            "give a file with --model.pretrained=FILE, or start at random with --model.pretrained=false"
        ) from error


def _from_file(source: str, classifier: Classifier) -> tuple[Weights, tuple[str, ...] | None]:
    """The weights, and the classes of their head where the file records them."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"model.pretrained is true, false or a file of weights, and {path} does not exist")
    if ours := own_checkpoint(path):
        return ours.weights, ours.spec.class_names
    return read_weights(path, classifier.backbone.state_dict().keys()), None
