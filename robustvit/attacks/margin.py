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


def with_answers(logits: Tensor, answers: Tensor) -> Tensor:
    """Logits whose highest is clearly each image's answer, even in a tie. The gradient stays as it is.

    >>> import torch
    >>> with_answers(torch.tensor([[1.0, 2.0], [2.0, 2.0], [1.0, 2.0]]), torch.tensor([1, 0, 0]))
    tensor([[1.0000, 2.0000],
            [2.0030, 2.0000],
            [2.0030, 2.0000]])
    """
    is_behind = margin(logits.detach(), answers) >= 0
    if not is_behind.any():
        return logits
    top, own = logits.detach().amax(1, keepdim=True), logits.gather(1, answers[:, None])
    raised = top + 10 * CLEAR_MARGIN * (1 + top.abs()) + (own - own.detach())
    return logits.scatter(1, answers[:, None], raised.where(is_behind[:, None], own))
