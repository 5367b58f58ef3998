"""Attacking a model that is smoothed by Gaussian noise, after Salman et al. (2019)."""

import math

import torch
from torch import Tensor

from robustvit.attacks.momentum_pgd import momentum_pgd
from robustvit.attacks.pgd import Model
from robustvit.threats import L2

# Each gradient is the mean over GROUPS estimates of the smoothed model, of GROUP_DRAWS each.
STEPS, GROUPS, GROUP_DRAWS = 6, 2, 8
PASSES = (2 * STEPS + 1) * GROUPS * GROUP_DRAWS


def smoothed(model: Model, sigma: float) -> Model:
    """The logarithm of the model's mean probabilities under noise: a vote that has a gradient."""

    def forward(images: Tensor) -> Tensor:
        copies = images.repeat(GROUP_DRAWS, 1, 1, 1)
        scores = model(copies + sigma * torch.randn_like(copies)).log_softmax(1)
        return scores.unflatten(0, (GROUP_DRAWS, -1)).logsumexp(0) - math.log(GROUP_DRAWS)

    return forward


def smooth_attack(
    model: Model, images: Tensor, labels: Tensor, ball: L2, *, start: Tensor, sigma: float, batch_size: int
) -> Tensor:
    """Points within the ball and [0, 1] at which another class is likely to win the vote."""
    vote, at_once = smoothed(model, sigma), max(1, batch_size // GROUP_DRAWS)
    found, _ = momentum_pgd(
        vote, images, labels, ball, start=start, steps=STEPS, batch_size=at_once, first_step=1, draws=GROUPS
    )
    return found
