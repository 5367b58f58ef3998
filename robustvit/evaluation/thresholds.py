"""Where a model's outputs decide: at a threshold that the user gives, or at each label's usual one."""

from dataclasses import replace

import torch
from torch import Tensor

from robustvit.errors import InputError
from robustvit.evaluation.outputs import OutputReader
from robustvit.models.outputs import threshold_values

_RANGES = {"probabilities": (0, 1), "sigmoid": (0, 1), "tanh": (-1, 1), "logsigmoid": (-torch.inf, 0)}
ON_A_LOGIT = (
    "The model returns a score that is no probability, and the threshold was applied to that score as it is. "
    "For a threshold p on its sigmoid, give log(p / (1 - p))."
)
IN_UNIT_RANGE = "The model's outputs always lay between 0 and 1, so a label was taken to be present above 0.5."


def with_thresholds(
    reader: OutputReader, values: Tensor, thresholds: tuple[float, ...], multi_label: bool
) -> tuple[OutputReader, str | None]:
    """The reader for a model that gave these `values`, (N, outputs), and a sentence on anything that is assumed."""
    assumption, width = None, values.shape[1]
    if multi_label and not thresholds:
        if reader.kind == "logits" and values.min() >= 0 and values.max() <= 1:
            thresholds, assumption = (0.5,), IN_UNIT_RANGE
        elif reader.kind == "probabilities":
            thresholds = (0.5,)
    if not thresholds:
        return reader, None
    if reader.kind == "labels":
        raise InputError("the model returns labels, so there is no score to apply a threshold to")
    low, high = _RANGES.get(reader.kind, (-torch.inf, torch.inf))
    if not all(low < each < high for each in thresholds):
        raise InputError(f"the model's output lies between {low} and {high}, and so must its threshold")
    at_threshold = threshold_values(thresholds, width, multi_label)
    if width == 2 and not multi_label:
        return replace(reader, shift=at_threshold.log()), None
    looks_like_a_probability = all(0 < each < 1 for each in thresholds)
    if reader.kind == "logits" and looks_like_a_probability and (values.min() < 0 or values.max() > 1):
        assumption = ON_A_LOGIT
    return replace(reader, shift=reader(at_threshold)), assumption
