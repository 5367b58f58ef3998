"""Reading what a function or a server replies: class indices, class names, all scores, or the top few."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustvit.data.directories import listed
from robustvit.errors import InputError
from robustvit.evaluation.outputs import output_values
from robustvit.models.outputs import logits_in

# Of a service that gives its top logit alone, the other classes are put this far down.
UNSEEN_LOGIT = -1e4


def read_reply(reply: Any, count: int, names: Sequence[str]) -> Tensor:
    """(count, outputs) scores as floats, or (count, 1) class indices as integers."""
    if isinstance(reply, Mapping) or hasattr(reply, "logits") or _starts_with_batch(reply, count):
        reply = logits_in(reply)
    if not isinstance(reply, Tensor):
        reply = _as_tensor(reply, names)
    values = output_values(reply, count).cpu()
    if values.isnan().any():
        raise InputError("its reply holds NaN")
    return values


def gives_names(reply: Any) -> bool:
    if not isinstance(reply, list | tuple | np.ndarray) or isinstance(reply[0], Tensor):
        return False
    return isinstance(np.ravel(reply)[0], str | bytes | Mapping)


def _starts_with_batch(reply: Any, count: int) -> bool:
    """As a module's (logits, features) does."""
    return isinstance(reply, tuple) and isinstance(reply[0], Tensor) and reply[0].ndim == 2 and len(reply[0]) == count


def _as_tensor(reply: Any, names: Sequence[str]) -> Tensor:
    try:
        array = np.asarray(reply)
    except ValueError:
        raise InputError("the rows of its reply have different lengths") from None
    if array.dtype.kind in "biuf":
        return torch.tensor(array)
    items = array.ravel().tolist()
    if all(isinstance(each, str | bytes) for each in items):
        return torch.tensor([_position(each, names) for each in items]).view(array.shape)
    if all(isinstance(each, Mapping) and each for each in items):
        return torch.stack([_with_unseen_classes(each, names) for each in items])
    raise InputError(
        f"it returns a {type(items[0]).__name__} where a class index, a name, scores or a dict of top scores belongs"
    )


def _position(label: Any, names: Sequence[str]) -> int:
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if text in names:
        return names.index(text)
    if isinstance(label, int) and 0 <= label < len(names):
        return label
    known = f"none of {listed(names)}" if names else "a name, while nothing names the labels"
    raise InputError(
        f"it gives the label {text!r}, which is {known}: "
        "list all of its classes, with --model.classes or robustvit.wrap(predict, classes=)"
    )


def _with_unseen_classes(top: Mapping[Any, float], names: Sequence[str]) -> Tensor:
    """A class that is left out gets the most that it can have, short of the lowest that is shown."""
    shown = torch.tensor(list(top.values()), dtype=torch.float32)
    if shown.min() >= 0 and shown.sum() <= 1.001:
        unseen = min(0.99 * shown.min().item(), max(0.0, 1 - shown.sum().item()))
    else:
        unseen = UNSEEN_LOGIT
    scores = torch.full((len(names),), unseen)
    scores[[_position(label, names) for label in top]] = shown
    return scores
