"""Reading a model's outputs as logits, whether they are logits, probabilities or labels."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models.outputs import as_logits, output_tensor

# Stands for the -inf of a masked class, which would turn margins and their gradients into NaN.
LOWEST_LOGIT = -1e30
# Outputs are a sigmoid's or a tanh's if they stay in its range, and this share of them lie this near to its ends.
PILED_SHARE, NEAR_END = 0.1, 0.02
# What rounding may add to a probability, or to their sum.
SLACK = 1e-3

Kind = Literal["logits", "probabilities", "sigmoid", "logsigmoid", "tanh", "labels"]
_KIND_OF_ACTIVATION: dict[str, Kind] = {
    "softmax": "probabilities",
    "sigmoid": "sigmoid",
    "logsigmoid": "logsigmoid",
    "tanh": "tanh",
}


def output_values(output: Any, count: int) -> Tensor:
    """What a model returned for `count` images, as (count, outputs). Floats become fp32."""
    values = output_tensor(output, count)
    return values.float().clamp_min(LOWEST_LOGIT) if values.is_floating_point() else values.long()


def require_finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise InputError("the model returns NaN or infinite logits for images in [0, 1]")
    return logits


def find_kind(values: Tensor, unusual: Tensor, declared: str | None, activation: str | None) -> Kind:
    """By what the model's card declares, or else by its final activation, or else by its outputs.

    Args:
        values, unusual: Its outputs, (N, outputs), for some images of the set and for some that are far from them.

    >>> logits = torch.tensor([[6.0, -5.0, -4.0, 1.0]])
    >>> [find_kind(each, each, None, None) for each in (logits, logits.softmax(1), logits.sigmoid(), logits.tanh())]
    ['logits', 'probabilities', 'sigmoid', 'tanh']
    """
    is_single = values.shape[1] == 1
    if not values.is_floating_point():
        return "labels" if is_single else "logits"
    if declared == "logits":
        return "logits"
    if declared == "probabilities":
        return "sigmoid" if activation == "sigmoid" else "probabilities"
    if activation is not None:
        return _KIND_OF_ACTIVATION.get(activation, "logits")
    if is_single:
        return _kind_of_single(torch.cat([values, unusual[unusual.isfinite().all(1)]]))

    low, high, sums = values.min(), values.max(), values.sum(1)
    # A model may give only its highest probabilities, and zero for the other classes.
    adds_up = (sums <= 1 + SLACK) & ((sums >= 1 - SLACK) | (values == 0).any(1))
    if low >= 0 and high > 0 and adds_up.all():
        return "probabilities"
    piled = int((torch.minimum(values - (0 if low >= 0 else -1), 1 - values) < NEAR_END).sum())
    if low < -1 or not 0.5 < high <= 1 or piled < max(3, PILED_SHARE * values.numel()):
        return "logits"
    return "sigmoid" if low >= 0 else "tanh"


def _kind_of_single(values: Tensor) -> Kind:
    """Read as a logit, an output that stays in [0, 1] would give every image the same class."""
    if values.min() >= 0 and values.max() <= 1:
        return "probabilities"
    are_labels = values.min() >= 0 and torch.equal(values, values.round()) and len(values.unique()) > 1
    return "labels" if are_labels else "logits"


@dataclass(frozen=True)
class OutputReader:
    """From outputs of one kind to `count` logits, in order. A single output scores the second of two classes.

    Attributes:
        shift: The logits at the model's threshold, which are subtracted so that the decision lies at equal logits.
    """

    kind: Kind
    count: int
    shift: Tensor | None = None

    def __call__(self, values: Tensor) -> Tensor:
        return self.shifted(self._logits(values))

    def shifted(self, logits: Tensor) -> Tensor:
        return logits if self.shift is None else logits - self.shift.to(logits.device)

    def _logits(self, values: Tensor) -> Tensor:
        if self.kind == "labels":
            return self._one_hot(values[:, 0].long())
        values, floor = values.float(), -1 if self.kind == "tanh" else 0
        if self.kind == "logsigmoid":
            values = values.exp()
        if self.kind == "logits" or self._are_beyond(values, floor):
            return as_logits(values)
        if self.kind == "probabilities":
            return as_logits(values, "probabilities")
        above, below = (gap.clamp_min(torch.finfo(values.dtype).tiny).log() for gap in (values - floor, 1 - values))
        return as_logits((above - below) / (1 - floor))

    def _are_beyond(self, values: Tensor, floor: int) -> bool:
        """Several outputs beyond the function's range are logits after all. A single one changes its meaning."""
        are_beyond = bool(values.min() < floor - SLACK or values.max() > 1 + SLACK)
        if are_beyond and values.shape[1] == 1:
            raise InputError(
                "the model's single output was read as a probability, but does not stay between 0 and 1: "
                "if it is a logit, give the model as robustvit.wrap(model, outputs='logits')"
            )
        return are_beyond

    def _one_hot(self, labels: Tensor) -> Tensor:
        if labels.min() < 0 or labels.max() >= self.count:
            raise InputError(
                f"the model returns labels from {int(labels.min())} to {int(labels.max())}, and was taken to have "
                f"classes 0 to {self.count - 1}: name them all with robustvit.wrap(model, classes=...)"
            )
        return F.one_hot(labels, self.count).float()
