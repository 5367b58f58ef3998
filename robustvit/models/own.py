"""The adapter for a user's own nn.Module, which robustvit can run but not rebuild."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from robustvit.config.user_code import import_users
from robustvit.data.directories import listed
from robustvit.errors import InputError, first_line
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.card import ModelCard, Outputs, card_of, recorded_card
from robustvit.models.class_names import Classes, published_classes, users_classes
from robustvit.models.classifier import Classifier
from robustvit.models.endpoint import is_url, open_endpoint
from robustvit.models.normalisation import PerChannel, with_users_normalisation
from robustvit.models.outputs import Activation, output_tensor, trace_output
from robustvit.models.service import Service
from robustvit.models.sources import source_of
from robustvit.models.spec import OWN, ModelSpec, Shape
from robustvit.models.state import eval_mode, preserved
from robustvit.seeding import seeded

log = logging.getLogger(__name__)


def wrap(
    net: Callable[[Tensor], Any] | str,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    classes: Classes | None = None,
    outputs: Outputs | None = None,
    threshold: float | Sequence[float] | None = None,
) -> Any:
    """Say what a network takes and gives. The result shares its weights, takes [0, 1] images, and returns its outputs.

    What is left out is taken from the run that trained the network, if robustvit did.

    Args:
        net: A module. For `evaluate` with an `access`, also any function, or the URL of a served model.
        mean: What to subtract from [0, 1] pixels: one number, or one for each channel.
        std: What to divide by then. Give it together with `mean`.
        classes: Their names in the order of the outputs, a mapping such as `class_to_idx`, or a file of either: JSON,
            or a name on each line. A single output scores the second of two.
        outputs: "logits" or "probabilities".
        threshold: A single output gives the second class where it is above this, on the scale that the network returns
            it on. With two outputs it is on the second's probability, and with many labels there may be one for each.

    >>> wrap(nn.Flatten(), mean=0.5, std=0.25)(torch.ones(1, 1, 1, 2))
    tensor([[2., 2.]])
    """
    net = as_module(net)
    card = net.spec.card if isinstance(net, Classifier) else _with_configured_classes(recorded_card(net), net)
    if isinstance(net, Classifier) and not net.spec.takes_raw_images and (mean is not None or std is not None):
        raise InputError(
            "this model takes [0, 1] images already, and normalises them itself: use it as it is, "
            "or give mean and std to robustvit.load"
        )
    card = with_users_normalisation(card, mean, std)
    if classes is not None:
        card = card.with_classes(users_classes(classes), 0, "user")
    if outputs is not None:
        card = card.with_outputs(outputs, "user")
    if threshold is not None:
        card = card.with_thresholds(threshold)
    if isinstance(net, Service):
        return Service(net.predict, card)
    if not isinstance(net, Classifier):
        return Classifier(net, ModelSpec(OWN + type(net).__name__, card))
    if count := net.spec.card.output_count:
        card = card.for_outputs(count)
    return type(net)(net.backbone, replace(net.spec, card=card), net.head_names)


def prepare_for_training(model: nn.Module, class_names: Sequence[str], shape: Shape) -> Classifier:
    """A caller's model, ready to train on images of this shape and these classes, which may be unknown and so empty.

    A Classifier is changed in place. If its head is for other classes, it gets the one that `build` would draw now.
    Train the result's `as_logits()`.
    """
    require_module(model)
    card = _with_configured_classes(card_of(model), model)
    classifier = model if isinstance(model, Classifier) else wrap(model)
    if next(classifier.parameters(), None) is None:
        raise InputError(f"{classifier.spec.name.removeprefix(OWN)} has no parameters that torch can train")
    values, activation = _first_outputs(classifier, shape)
    card = card.for_outputs(values.shape[1])
    if card.origin("outputs") != "user":
        card = card.with_outputs(_output_kind(values, activation) if classifier.spec.is_own else "logits", "file")

    spec, names = classifier.spec, tuple(class_names) or card.classes
    if spec.head and class_names:
        _require_own_classes(spec, names)
    elif names and classifier.head() and not card.outputs_fit(names):
        card = card.with_classes(names, len(names), "file")
        _replace_head(classifier, replace(spec, card=card))
    elif names:
        _require_enough_outputs(card, names)
        card = card.with_classes(names, card.output_count, "file")

    channels, height, width = shape
    if spec.is_own:
        classifier.spec = replace(spec, shape=(channels, height, width), image_size=max(height, width))
    if not classifier.keeps_framing:
        card = card.with_framing(Preprocess((height, width), channels=channels), "default")
    classifier.set_card(card)
    if not (spec.is_own or spec.head):
        source_of(spec.name).set_classes(classifier.backbone, classifier.spec)
    return classifier


def note_probabilities(classifier: Classifier, images: Tensor) -> None:
    """Put on its card that it gives probabilities, if it ends in a softmax or a sigmoid."""
    with torch.no_grad(), seeded(0):
        if trace_output(classifier, images[:2]).activation in ("softmax", "sigmoid"):
            classifier.set_card(classifier.spec.card.with_outputs("probabilities", "file"))


def published_normalisation(model: nn.Module) -> tuple[Sequence[float], Sequence[float]] | None:
    """The mean and std that a library's bare classifier is published for. Its owner may have trained it for others."""
    card = card_of(model)
    if card.normalises or card.origin("normalisation") != "default":
        return None
    net = model.backbone if isinstance(model, Classifier) else model
    if any((record := getattr(net, "pretrained_cfg", {})).get("mean", ())):
        return record["mean"], record["std"]
    # These keep theirs in a file of its own, or with their weights' name. Most use ImageNet's.
    if type(net).__module__.startswith(("transformers.", "torchvision.")):
        return IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    return None


def call_factory(factory: str, may_give_function: bool = False) -> nn.Module:
    """Call a function that the user has named in a flag or in a config that they trust."""
    try:
        model = import_users(factory)()
    except Exception as error:  # The user's own code can fail in any way.
        raise InputError(f"model.factory {factory} failed: {type(error).__name__}: {first_line(error)}") from error
    if may_give_function and callable(model):
        return as_module(model)
    if not isinstance(model, nn.Module):
        raise InputError(f"model.factory {factory} must return a torch.nn.Module, not a {type(model).__name__}")
    return model


def as_module(model: Any) -> nn.Module:
    """A function or a URL becomes a `Service`."""
    if is_url(model):
        return open_endpoint(model)
    if callable(model) and not isinstance(model, nn.Module | type):
        return Service(model)
    if not isinstance(model, Service):
        require_module(model)
    return model


def require_module(model: object) -> None:
    if isinstance(model, Service):
        raise InputError(f"{model.name} can only be asked, and this needs a torch.nn.Module: give the network itself")
    if not isinstance(model, nn.Module):
        hint = f"make one first, as in {model.__name__}()" if isinstance(model, type) else "robustvit.load makes one"
        raise InputError(f"the model must be a torch.nn.Module, not a {type(model).__name__}: {hint}")


def _with_configured_classes(card: ModelCard, net: nn.Module) -> ModelCard:
    """A model of transformers names its classes in its config, also from inside a wrapper such as LoRA's."""
    if isinstance(net, Classifier) or card.classes:
        return card
    found = (getattr(getattr(module, "config", None), "id2label", None) for module in net.modules())
    labels: dict[int, str] = next((each for each in found if isinstance(each, dict)), {})
    names = published_classes([labels[key] for key in sorted(labels, key=int)])
    return card.with_classes(names, len(names), "file") if names else card


def _first_outputs(classifier: Classifier, shape: Shape) -> tuple[Tensor, Activation | None]:
    """For a black and a white image. The model and the random state are left as they were."""
    images = torch.stack([classifier.mean.new_zeros(shape), classifier.mean.new_ones(shape)])
    gpus = list({weight.device for weight in classifier.parameters() if weight.is_cuda})
    try:
        with torch.no_grad(), torch.random.fork_rng(gpus), preserved(classifier), eval_mode(classifier):
            traced = trace_output(classifier, images)
    except InputError:
        raise
    except Exception as error:  # The user's own code can fail in any way.
        raise InputError(f"the model fails on float32 images of shape {tuple(shape)}: {first_line(error)}") from error
    values = output_tensor(traced.output, len(images))
    if not values.is_floating_point():
        raise InputError(f"the model returns {values.dtype}, and training needs logits: remove its argmax")
    return values, traced.activation


def _output_kind(values: Tensor, activation: Activation | None) -> Outputs:
    """An untrained model's values say little, so they count only where its final activation cannot be seen."""
    is_single, in_unit_range = values.shape[1] == 1, bool(((values >= 0) & (values <= 1)).all())
    if is_single and activation in ("softmax", "log_softmax", "logsigmoid"):
        raise InputError(f"the model's single output comes from a {activation}: return the logit, or its sigmoid")
    if activation is not None:
        return "probabilities" if activation in ("softmax", "sigmoid") else "logits"
    if is_single and in_unit_range:
        raise InputError(
            "the model's single output could be a logit or a probability: "
            'say which, with robustvit.wrap(net, outputs="logits") or outputs="probabilities"'
        )
    return "probabilities" if in_unit_range and bool(((values.sum(1) - 1).abs() < 1e-3).all()) else "logits"


def _require_enough_outputs(card: ModelCard, names: tuple[str, ...]) -> None:
    """For a head that cannot be replaced."""
    if len(names) > max(card.output_count, 2):
        raise InputError(
            f"the model has {card.output_count} outputs, and the data has {len(names)} classes: "
            f"give its last layer {len(names)} outputs, one logit for each class"
        )
    for position, (own, name) in enumerate(zip(card.classes, names, strict=False)):
        if own != name and card.origin("classes") == "user":
            raise InputError(
                f"class {position} is {own!r} in classes=, and {name!r} in the data, so training would change what "
                "the model's outputs mean: number the data's classes alike, or leave out classes="
            )


def _require_own_classes(spec: ModelSpec, names: tuple[str, ...]) -> None:
    """An encoder's head stands for its texts or its gallery, so no fresh one can take its place."""
    are_indices = names == tuple(map(str, range(len(spec.card.classes))))
    if spec.card.classes and names != spec.card.classes and not are_indices:
        raise InputError(
            f"the model's classes are {listed(spec.card.classes)}, and the data's {listed(names)}: "
            "give the model the data's, in that order"
        )


def _replace_head(classifier: Classifier, spec: ModelSpec) -> None:
    log.info("%s gets a fresh head, for the data's %d classes", spec.name, len(spec.class_names))
    with torch.random.fork_rng(devices=[]):
        fresh = source_of(spec.name).checked_create(spec)
    for name, layer in classifier.head().items():
        classifier.backbone.set_submodule(name, fresh.get_submodule(name).to(classifier.mean).train(layer.training))
