"""Which wrong classes a targeted attack aims at."""

import torch
from torch import Tensor

from robustvit.evaluation.judge import Judge


class Targets:
    """Ranks each image's wrong classes by `scores`, (N, classes), where the label has the lowest.

    Dummy classes, which always come second and never win, can fill the first places. So the real classes, which are
    some image's label or answer, are also ranked among themselves.
    """

    def __init__(self, judge: Judge, scores: Tensor) -> None:
        is_real = torch.zeros_like(scores[0], dtype=torch.bool)
        is_real[judge.labels] = is_real[judge.clean_predictions] = True
        self._is_wrong = torch.ones_like(scores, dtype=torch.bool).scatter(1, judge.labels[:, None], False)
        self._rank, self._is_real = _ranks(scores), is_real
        self._real_rank = _ranks(scores.masked_fill(~is_real, -torch.inf))

    def first(self, count: int, real: int) -> Tensor:
        """(N, classes), true for the first `count` of all wrong classes, and for the first `real` of the real ones."""
        return ((self._rank < count) | ((self._real_rank < real) & self._is_real)) & self._is_wrong

    def in_turn(self, chosen: Tensor, ahead: Tensor) -> Tensor:
        """(turns, N), each image's targets by rank, but with those marked `ahead` first. Not all may be `chosen`."""
        classes = chosen.shape[1]
        order = (self._rank + torch.where(chosen, torch.where(ahead, 0, classes), 2 * classes)).argsort(1)
        return order.T[: int(chosen.sum(1).max())]


def at(table: Tensor, targets: Tensor) -> Tensor:
    """Each image's entry of `table`, (N, classes), for its target."""
    return table.gather(1, targets[:, None]).squeeze(1)


def _ranks(scores: Tensor) -> Tensor:
    return scores.argsort(dim=1, descending=True, stable=True).argsort(1)
