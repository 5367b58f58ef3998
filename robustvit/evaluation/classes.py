"""Which of a model's outputs stands for each class of a set: by name where both have names, and else by order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom

from robustvit.data import shift
from robustvit.data.known import known_set
from robustvit.errors import InputError
from robustvit.evaluation.image_sets import NamedSet

CURE = "name the model's classes in the order of its outputs, with --model.classes or robustvit.wrap(classes=)"
# Another order is far better if it wins a sign test at this risk and, on the classes that it moves, is twice as
# accurate, and right on half of the images or five times as often as chance.
RISK, GAIN, ENOUGH_ACCURACY, CHANCE_MULTIPLE = 0.001, 2, 0.5, 5
SHOWN_CLASSES = 20


class Classes(NamedTuple):
    """How a set meets a model.

    Attributes:
        names: Of the outputs that compete. Empty if nothing names them.
        positions: For each of the set's labels, its place among those.
        keep: The outputs that compete, or None for all.
    """

    names: Sequence[str]
    positions: np.ndarray
    matched_by: Literal["name", "index", "order"]
    keep: list[int] | None = None


def match_classes(found: NamedSet, model_names: Sequence[str], outputs: int) -> Classes:
    """Names that are numbers are taken for indices, and a model with 1,000 unnamed outputs for ImageNet's."""
    names, labels = found.class_names, found.images.labels
    if found.images.label_sets is not None:
        return _match_labels(names, found.images.label_sets.shape[1], model_names, outputs)
    if not names:
        if labels.max() >= outputs:
            span = f"{labels.min()} to {labels.max()}"
            raise InputError(f"labels run from {span}, but the model's classes are 0 to {outputs - 1}")
        return Classes(_for_all_outputs(model_names, outputs), np.arange(outputs), "index")
    if not model_names and outputs == 1000 and set(names) <= set(imagenet := known_set("imagenet").class_names):
        model_names = imagenet
    if not set(names).isdisjoint(model_names):
        return _by_name(found, _for_all_outputs(model_names, outputs))

    indices, from_python = [str(index) for index in range(outputs)], found.images.from_python
    are_indices = set(names) == set(indices) if model_names else set(names) <= set(indices)
    if are_indices and not (from_python and len(names) == outputs):
        return Classes(indices, np.array([int(name) for name in names]), "order")
    if model_names and not from_python:
        raise _stranger(names[labels.min()], model_names)
    # `require_order` lets a Dataset have fewer classes only if the model's answers bear that out.
    if len(names) > outputs or (len(names) < outputs and not from_python):
        raise _other_count(names, outputs)
    return Classes(_for_all_outputs(names, outputs), np.arange(len(names)), "order")


def _match_labels(names: Sequence[str], count: int, model_names: Sequence[str], outputs: int) -> Classes:
    """Of images with many labels, each of which is 0 or 1 and needs no other place."""
    if names and not set(names).isdisjoint(model_names):
        if strangers := [name for name in names if name not in model_names]:
            raise _stranger(strangers[0], model_names)
        return Classes(names, np.arange(2), "name", keep=[model_names.index(name) for name in names])
    if count != outputs:
        raise InputError(f"each image has {count} labels, and the model has {outputs} outputs")
    return Classes(model_names or names, np.arange(2), "index")


def require_order(
    names: Sequence[str], positions: np.ndarray, labels: np.ndarray, answers: np.ndarray, outputs: int
) -> None:
    """Refuse a match by order, if the model's `answers` to images with these `labels` speak against it."""
    counts = np.zeros((len(names), outputs))
    np.add.at(counts, (labels, answers), 1)
    present = counts.any(1)
    if len(names) < outputs and list(names) != list(map(str, positions)):
        if (counts.argmax(1) != positions)[present].any():
            raise _other_count(names, outputs)
        return
    is_right, weights = positions[labels] == answers, 1 / counts.sum(1)[labels]
    for order, would_be_right in _other_orders(names, labels, answers, counts):
        moved = (order != positions)[labels]
        gained, lost = (would_be_right & ~is_right).sum(), (is_right & ~would_be_right).sum()
        if not moved.any() or binom.cdf(lost, gained + lost, 0.5) > RISK:
            continue
        # Each class counts the same, or a model that always gives one answer would seem to know an order.
        ours, theirs = (np.average(each[moved], weights=weights[moved]) for each in (is_right, would_be_right))
        if theirs >= max(GAIN * ours, min(ENOUGH_ACCURACY, CHANCE_MULTIPLE / outputs)):
            shown = [names[label] for label in np.argsort(order)]
            if len(shown) > SHOWN_CLASSES:
                shown[SHOWN_CLASSES:] = ["..."]
            raise InputError(
                f"the model's classes seem to be in the order [{','.join(shown)}], which explains "
                f"{would_be_right.mean():.0%} of its answers against {is_right.mean():.0%}: {CURE}"
            )


def _other_orders(
    names: Sequence[str], labels: np.ndarray, answers: np.ndarray, counts: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each class's output under the usual ways to sort and under the best fit, and the answers that are then right."""
    for key in (str, str.casefold, lambda name: (len(name), name)):
        order = np.argsort(sorted(range(len(names)), key=[key(name) for name in names].__getitem__))
        yield order, order[labels] == answers
    # The best fit flatters itself, so each half of a class's images is judged by the fit to the other half.
    is_right, by_class = np.zeros(len(labels), bool), np.argsort(labels, kind="stable")
    for half in (by_class[::2], by_class[1::2]):
        others = counts.copy()
        np.subtract.at(others, (labels[half], answers[half]), 1)
        is_right[half] = linear_sum_assignment(others, maximize=True)[1][labels[half]] == answers[half]
    yield linear_sum_assignment(counts, maximize=True)[1], is_right


def _by_name(found: NamedSet, model_names: Sequence[str]) -> Classes:
    names, position = found.class_names, {name: index for index, name in enumerate(model_names)}
    is_restricted = shift.is_restricted(names)
    needed = names if is_restricted else [names[label] for label in np.unique(found.images.labels)]
    if strangers := [name for name in needed if name not in position]:
        raise _stranger(strangers[0], model_names)
    if shared := [name for name, count in Counter(model_names).items() if count > 1 and name in needed]:
        raise InputError(f"several of the model's outputs are called {shared[0]}: {CURE}")
    outputs = [position.get(name, -1) for name in names]
    if is_restricted:
        return Classes(names, np.arange(len(names)), "name", keep=outputs)
    return Classes(model_names, np.array(outputs), "name")


def _for_all_outputs(names: Sequence[str], outputs: int) -> list[str]:
    return [*names, *(f"output {index}" for index in range(len(names), outputs))] if names else []


def _stranger(name: str, model_names: Sequence[str]) -> InputError:
    known = f"{len(model_names)} classes ({', '.join(model_names[:3])}, ...)"
    return InputError(f"the images' class {name} is not among the model's {known}: rename it, or {CURE}")


def _other_count(names: Sequence[str], outputs: int) -> InputError:
    return InputError(f"the model has {outputs} classes, but the images have {len(names)}, such as {names[0]}: {CURE}")
