"""From whatever a model returns to logits."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from robustvit.errors import InputError
from robustvit.models.outputs import logits_in

# Stands for the -inf of a masked class, which would turn margins and their gradients into NaN.
LOWEST_LOGIT = -1e30
# Outputs are a sigmoid's or a tanh's if they stay in its range, and this share of them lie this near to its ends.
PILED_SHARE, NEAR_END = 0.1, 0.02

Squash = Literal["softmax", "sigmoid", "tanh"]
_FLOORS: dict[Squash, float] = {"softmax": 0, "sigmoid": 0, "tanh": -1}


def as_logits(output: Any, count: int) -> Tensor:
    """The output for `count` images, as fp32 (count, classes). A single output z becomes two, (0, z)."""
    output = logits_in(output)
    # `squeeze()` in a model drops the class axis of a single logit, and the batch axis of a single image.
    if output.ndim < 2 and (count == 1 or output.numel() == count):
        output = output.reshape(count, -1)
    if output.ndim < 2 or len(output) != count or output.numel() != count * output.shape[1]:
        raise InputError(f"the model returns shape {tuple(output.shape)} for {count} images, not (images, classes)")
    logits = output.flatten(1).float().clamp_min(LOWEST_LOGIT)
    return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def require_finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise InputError("the model returns NaN or infinite logits for images in [0, 1]")
    return logits


def find_squash(outputs: Tensor) -> Squash | None:
    """The function that a model seems to end in, from outputs shaped (N, classes).

    >>> logits = torch.tensor([[6.0, -5.0, -4.0, 1.0]])
    >>> [find_squash(each) for each in (logits, logits.softmax(1), logits.sigmoid(), logits.tanh())]
    [None, 'softmax', 'sigmoid', 'tanh']
    """
    low, high = (end.item() for end in outputs.aminmax())
    if low >= 0 and (outputs.sum(-1) - 1).abs().max() <= 1e-3:
        return "softmax"
    # The zero that stands beside a single output is no bound.
    if high > 1 or low < -1 or (outputs.shape[-1] == 2 and not outputs[..., 0].any()):
        return None
    squash: Squash = "sigmoid" if low >= 0 else "tanh"
    piled = int((torch.minimum(outputs - _FLOORS[squash], 1 - outputs) < NEAR_END).sum())
    return squash if high > 0.5 and piled >= max(3, PILED_SHARE * outputs.numel()) else None


def unsquashed(outputs: Tensor, squash: Squash | None) -> Tensor:
    """The logits behind `outputs`, in the same order. Outputs beyond the function's range are logits already."""
    if squash is None or outputs.min() < _FLOORS[squash] or outputs.max() > 1:
        return outputs
    above, below = (
        gap.clamp_min(torch.finfo(outputs.dtype).tiny).log() for gap in (outputs - _FLOORS[squash], 1 - outputs)
    )
    return above if squash == "softmax" else (above - below) / (1 - _FLOORS[squash])
