"""Margin losses (Carlini and Wagner 2017), which are positive where the model is wrong, and do not saturate."""

import math

from torch import Tensor

# A margin under this share of the logits could be rounding, and vanish at another batch size.
CLEAR_MARGIN = 1e-4


def class_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Each class's logit less the label's, and -inf for the label itself. Logits are (..., N, classes)."""
    index = labels.expand(logits.shape[:-1]).unsqueeze(-1)
    return (logits - logits.gather(-1, index)).scatter(-1, index, -math.inf)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """The margin of the likeliest wrong class.

    >>> import torch
    >>> margin(torch.tensor([[3.0, 1.0, 2.0], [3.0, 1.0, 2.0]]), torch.tensor([0, 1]))
    tensor([-1.,  2.])
    """
    return class_margins(logits, labels).amax(-1)


def targeted_margin(logits: Tensor, pairs: Tensor) -> Tensor:
    """The margin of a chosen class, for (N, 2) pairs of label and target."""
    return logits.gather(1, pairs).diff().squeeze(1)


def clearly_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    return margin(logits, labels) > CLEAR_MARGIN * logits.amax(-1).abs()
