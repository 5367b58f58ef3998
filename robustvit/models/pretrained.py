"""Starting weights, from the hub or a file, fitted to another input size and other classes."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustvit.errors import InputError, first_line
from robustvit.models.build import build, published_spec
from robustvit.models.checkpoint import own_checkpoint
from robustvit.models.classifier import Classifier
from robustvit.models.sources import source_of
from robustvit.models.spec import is_unnamed, unnamed_classes
from robustvit.models.weight_files import Weights, load_exactly, read_weights, some_keys

# The weights that timm resamples, without a word, for another size of image, patch or window.
_RESAMPLED = ("pos_embed", "position_bias_table", "patch_embed.proj.weight")


def named_classifier(name: str, pretrained: bool | str = True) -> Classifier:
    """A model at its own input size, in eval mode. It has exactly the given weights, with their head."""
    if isinstance(pretrained, bool):
        classifier = build(published_spec(name))
        load_pretrained(classifier, pretrained)
        return classifier.eval()

    # A head of any size shows which keys to look for.
    spec = source_of(name).published(name)
    classifier = build(replace(spec, class_names=unnamed_classes(2)))
    weights, class_names = _from_file(pretrained, classifier)
    origin = f"the weights in {pretrained}"
    classes = _head_size(weights, classifier, origin)
    if class_names or classes != len(spec.class_names):
        spec = replace(spec, class_names=class_names or unnamed_classes(classes))
    classifier = build(spec)
    for key, own in classifier.backbone.state_dict().items():
        if key.endswith(_RESAMPLED) and key in weights and weights[key].numel() != own.numel():
            raise InputError(
                f"{origin} are for another size than {name}: their {key} is {tuple(weights[key].shape)}, "
                f"not {tuple(own.shape)}. Build their model in a function, and give that as --model.factory"
            )
    _load(classifier, weights, origin)
    return classifier.eval()


def load_pretrained(classifier: Classifier, source: bool | str) -> None:
    """Load every weight but a head for other classes, or refuse. True is the hub, and False loads nothing."""
    if source is False:
        return
    name = classifier.spec.name
    if source is True:
        # The head of one of timm's own names serves any classes of its number, as it always has.
        weights, class_names = _from_hub(name), source_of(name).published(name).class_names if ":" in name else ()
    else:
        weights, class_names = _from_file(source, classifier)

    fresh = classifier.backbone.state_dict()
    head = _head_keys(classifier)
    same_shape = all(key in weights and weights[key].shape == fresh[key].shape for key in head)
    if not same_shape or not (is_unnamed(class_names) or class_names == classifier.spec.class_names):
        weights = weights | {key: fresh[key] for key in head}
    _load(classifier, weights, "the published weights" if source is True else f"the weights in {source}")


def _load(classifier: Classifier, weights: Weights, origin: str) -> None:
    fresh, spec = classifier.backbone.state_dict(), classifier.spec
    if _shapes(weights) != _shapes(fresh) and not spec.is_own:
        try:
            fitted = source_of(spec.name).fitted(weights, spec)
        except (RuntimeError, AttributeError, KeyError, ValueError, AssertionError) as error:
            detail = " ".join(str(error).split())[:200]
            raise InputError(f"{origin} do not fit {spec.name}. Their keys: {some_keys(weights)}. {detail}") from error
        # All that can be missing now is a convolutional stem, which has no counterpart to load.
        weights = {key: fitted.get(key, value) for key, value in fresh.items()}
    load_exactly(classifier.backbone, weights, f"{origin} do not fit {spec.name}")


def _head_size(weights: Weights, classifier: Classifier, origin: str) -> int:
    """Older files keep under `head` what timm now calls `head.fc`, and timm renames it as it loads them."""
    names = [key for key in _head_keys(classifier) if key.endswith("weight")]
    for key in (*names, *(f"{name.partition('.')[0]}.weight" for name in names)):
        if key in weights:
            return len(weights[key])
    raise InputError(
        f"{origin} lack the head of {classifier.spec.name}, {some_keys(names)}. Their last keys: "
        f"{some_keys(reversed(weights))}. Train a head with `robustvit fit`, or give your model as --model.factory"
    )


def _shapes(weights: Weights) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in weights.items()}


def _head_keys(classifier: Classifier) -> list[str]:
    return [key for key in classifier.backbone.state_dict() if key.rpartition(".")[0] in classifier.head_names]


def _from_hub(name: str) -> Weights:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return source_of(name).weights(name)
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        raise InputError(
            f"cannot get the pretrained weights of {name} ({first_line(error)[:100]}): "
            "give a file with --model.pretrained=FILE, or start at random with --model.pretrained=false"
        ) from error


def _from_file(source: str, classifier: Classifier) -> tuple[Weights, tuple[str, ...]]:
    """The weights, and the classes of their head where the file records them."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"model.pretrained is true, false or a file of weights, and {path} does not exist")
    if ours := own_checkpoint(path):
        return ours.weights, ours.spec.class_names
    return read_weights(path, classifier.backbone.state_dict().keys()), ()
