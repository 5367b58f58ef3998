"""The adapter for a user's own nn.Module, which robustvit can run but not rebuild."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from robustvit.config.user_code import import_users
from robustvit.errors import InputError, first_line
from robustvit.models.classifier import Classifier
from robustvit.models.sources import source_of
from robustvit.models.spec import OWN, ModelSpec, Shape, is_unnamed, unnamed_classes

log = logging.getLogger(__name__)
PerChannel = float | Sequence[float] | Tensor


def wrap(net: nn.Module, *, mean: PerChannel, std: PerChannel) -> Classifier:
    """A network that wants normalised input, as a model from [0, 1] images to logits. It shares the network's weights.

    Args:
        mean: One number, or one for each channel, on the scale of [0, 1] pixels.
        std: Likewise.

    >>> wrap(nn.Flatten(), mean=0.5, std=0.25)(torch.ones(1, 1, 1, 2))
    tensor([[2., 2.]])
    """
    _require_module(net)
    if isinstance(net, Classifier) and not net.spec.is_bare:
        raise InputError("this model takes [0, 1] images already, and normalises them itself: use it as it is")
    means, stds = _numbers("mean", mean), _numbers("std", std)
    if len(means) != len(stds) and min(len(means), len(stds)) > 1:
        raise InputError(f"mean is for {len(means)} channels, and std for {len(stds)}")
    if stds.min() <= 0:
        raise InputError(f"std must be above 0, not {stds.min():g}")
    if means.abs().max() > 1 or stds.max() > 1:
        raise InputError("mean and std are on the scale of [0, 1] pixels: divide them by 255")
    means, stds = torch.broadcast_tensors(means, stds)
    spec = ModelSpec(OWN + type(net).__name__, (), 0, tuple(means.tolist()), tuple(stds.tolist()))
    if isinstance(net, Classifier):
        return Classifier(net.backbone, replace(net.spec, mean=spec.mean, std=spec.std))
    return Classifier(net, spec)


def adopt(model: nn.Module, class_names: tuple[str, ...], shape: Shape) -> Classifier:
    """A caller's model, ready to train on images of this shape and these classes, which may be unknown and so empty.

    A Classifier is changed in place. If its head is for other classes, it gets the one that `build` would draw now.
    """
    classifier = model if isinstance(model, Classifier) else wrap(model, mean=0, std=1)
    if next(classifier.parameters(), None) is None:
        raise InputError(f"{classifier.spec.name.removeprefix(OWN)} has no parameters that torch can train")
    outputs, spec = _count_outputs(classifier, shape), replace(classifier.spec, crop=None)
    own_names = _own_names(classifier, outputs)
    names = tuple(class_names) or own_names
    is_other = len(names) != outputs or not (is_unnamed(own_names) or own_names == names)
    if is_other and classifier.head():
        _replace_head(classifier, replace(spec, class_names=names))
    elif len(names) > outputs:
        raise InputError(
            f"the model has {outputs} outputs, and the data has {len(names)} classes: "
            f"give its last layer {len(names)} outputs, one logit for each class"
        )
    else:
        names += unnamed_classes(outputs)[len(names) :]
    if spec.is_own:
        spec = replace(spec, shape=(shape[0], shape[1], shape[2]), image_size=max(shape[1:]))
    else:
        source_of(spec.name).relabel(classifier.backbone, names)
    classifier.spec = replace(spec, class_names=names)
    return classifier


def made_by(factory: str) -> nn.Module:
    """Call a function that the user has named in a flag or in a config that they trust."""
    try:
        model = import_users(factory)()
    except Exception as error:  # The user's own code can fail in any way.
        raise InputError(f"model.factory {factory} failed: {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(model, nn.Module):
        raise InputError(f"model.factory {factory} must return a torch.nn.Module, not a {type(model).__name__}")
    return model


def _require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        cure = f"make one first, as in {model.__name__}()" if isinstance(model, type) else "robustvit.load makes one"
        raise InputError(f"the model must be a torch.nn.Module, not a {type(model).__name__}: {cure}")


def _numbers(name: str, given: PerChannel) -> Tensor:
    try:
        numbers = torch.as_tensor(given, dtype=torch.float64, device="cpu").flatten()
    except (TypeError, ValueError, RuntimeError):
        numbers = torch.empty(0)
    if not len(numbers) or not numbers.isfinite().all():
        raise InputError(f"{name} must be a number, or one for each channel, not {given!r}")
    return numbers


def _own_names(classifier: Classifier, outputs: int) -> tuple[str, ...]:
    """Also from inside a wrapper, such as LoRA's."""
    for module in classifier.modules():
        if isinstance(module, Classifier):
            names = module.spec.class_names
        else:
            labels = getattr(getattr(module, "config", None), "id2label", None) or {}
            names = tuple(str(labels[key]) for key in sorted(labels) if not str(labels[key]).startswith("LABEL_"))
        if len(names) == outputs:
            return names
    return unnamed_classes(outputs)


def _count_outputs(classifier: Classifier, shape: Shape) -> int:
    try:
        with _unobserved(classifier):
            logits = classifier(classifier.mean.new_zeros(2, *shape))
    except InputError:
        raise
    except Exception as error:  # The user's own code can fail in any way.
        raise InputError(f"the model fails on float32 images of shape {tuple(shape)}: {first_line(error)}") from error
    if logits.ndim != 2 or len(logits) != 2 or logits.shape[1] < 2:
        raise InputError(
            f"the model returns shape {tuple(logits.shape)} for 2 images: training needs (images, classes), "
            "with one logit for each class even if there are only two"
        )
    return logits.shape[1]


@contextmanager
def _unobserved(model: nn.Module) -> Iterator[None]:
    """In eval mode, and leaving no trace in the modes, the buffers or the random state."""
    modes = {layer: layer.training for layer in model.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if not nn.parameter.is_lazy(buffer)]
    gpus = {weight.device for weight in model.parameters() if weight.is_cuda}
    with torch.no_grad(), torch.random.fork_rng(devices=list(gpus)):
        try:
            for layer in modes:
                layer.training = False
            yield
        finally:
            for layer, training in modes.items():
                layer.training = training
            for buffer, before in buffers:
                buffer.data = before


def _replace_head(classifier: Classifier, spec: ModelSpec) -> None:
    log.info("%s gets a fresh head, for the data's %d classes", spec.name, len(spec.class_names))
    with torch.random.fork_rng(devices=[]):
        fresh = source_of(spec.name).network(spec)
    for name, layer in classifier.head().items():
        classifier.backbone.set_submodule(name, fresh.get_submodule(name).to(classifier.mean).train(layer.training))
