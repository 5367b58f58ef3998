"""Attacks that look for the nearest adversarial example. Each takes one batch, and ignores the ball's eps."""

import math

import torch
from torch import Tensor

from robustvit.attacks.margin import CLEAR_MARGIN, margin, targeted_margin
from robustvit.attacks.momentum_pgd import MOMENTUM
from robustvit.attacks.pgd import Model
from robustvit.threats.ball import Ball, room_toward
from robustvit.threats.l2 import unit_length

# The share by which the radius changes in a step falls by a cosine to this, and the step's length to that.
LAST_SHRINK, LAST_STEP = 0.001, 0.005
BISECTIONS = 12


def linear_min_norm(ball: Ball, gradient: Tensor, gain: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest points in [0, 1] where a linear function has risen by `gain`, and their distances.

    Where the box does not allow that, the point is the highest in it, and the distance is infinite.

    >>> from robustvit.threats import Linf
    >>> images, gradient = torch.tensor([[[[0.9, 0.5]]]]), torch.tensor([[[[1.0, -1.0]]]])
    >>> linear_min_norm(Linf(0), gradient, torch.tensor([0.4]), images)
    (tensor([[[[1.0000, 0.2000]]]]), tensor([0.3000]))
    """
    gradient = ball.masked(gradient)
    room = room_toward(images, gradient)
    slopes, room, gain = gradient.abs().flatten(1).double(), room.flatten(1).double(), gain.clamp_min(0).double()
    moves = ball.least_moves(slopes, room, gain[:, None])
    change = moves.to(images).view(images.shape) * gradient.sign()
    distances = ball.measure(change).flatten().where((slopes * room).sum(1) >= gain, math.inf)
    return (images + change).clamp(0, 1), distances


def least_margin(clean_logits: Tensor, labels: Tensor) -> Tensor:
    """The margin that an example must have, so that no rounding can take it away."""
    return 2 * CLEAR_MARGIN * clean_logits.amax(1).abs().maximum(margin(clean_logits, labels).abs())


def linearised(model: Model, images: Tensor, pairs: Tensor, ball: Ball, *, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where the target of each (label, target) would win if the model were as linear as it is at the images."""
    logits, gradient = _logits_and_gradient(model, images, pairs)
    return linear_min_norm(ball, gradient, _short_of(wanted, logits, pairs, 1.25), images)


def shrink(
    model: Model,
    images: Tensor,
    pairs: Tensor,
    ball: Ball,
    *,
    start: Tensor,
    radius: Tensor,
    wanted: Tensor,
    steps: int,
    first_step: float,
    first_shrink: float,
) -> tuple[Tensor, Tensor]:
    """Maximise the target's margin in a ball that shrinks while the target wins, and grows while it does not.

    The radius follows Rony et al. (2019), and the steps scale with it, so that no setting depends on the model.

    Args:
        radius: (N,), to begin with.
        first_step: As a share of the length of the change.
        first_shrink: The share by which the radius changes at first.

    Returns:
        The nearest misclassified points, or the images where there was none, and how far each target seems to be.
    """
    point, best, direction = start, images, torch.zeros_like(images)
    least, target_at = (torch.full_like(radius, math.inf) for _ in range(2))
    widest = ball.measure(torch.ones_like(images)).flatten()

    for step in range(steps):
        logits, gradient = _logits_and_gradient(model, point, pairs)
        distance, short = ball.measure(point - images).flatten(), _short_of(wanted, logits, pairs)
        nearer = (margin(logits, pairs[:, 0]) > _needed(wanted, logits)) & (distance < least)
        best, least = point.where(_each(nearer), best), distance.where(nearer, least)
        target_at = target_at.minimum(distance).where(short < 0, target_at)
        if step == steps - 1:
            break

        left = (1 + math.cos(math.pi * step / (steps - 1))) / 2
        rate = LAST_SHRINK + first_shrink * left
        grown = radius * (1 + torch.where(target_at.isinf(), max(rate, first_shrink), rate))
        radius = (radius.minimum(distance) * (1 - rate)).where(short < 0, grown).minimum(widest)
        direction = MOMENTUM * direction + unit_length(ball.masked(gradient))
        # A value pressed against 0 or 1 cannot move, and would take its share of the step's length.
        free = direction.masked_fill((point >= 1).where(direction > 0, point <= 0), 0)
        along = unit_length(ball.steepest(free))
        length = (point - images).flatten(1).norm(dim=1).maximum(radius / ball.measure(along).flatten().clamp_min(1e-6))
        moved = point + along * _each(length) * (LAST_STEP + first_step * left)
        point = ball.project(moved.clamp(0, 1), images, _each(radius))
    _, linear = linear_min_norm(ball, gradient, short + (gradient * (point - images)).flatten(1).sum(1), images)
    return best, target_at.where(target_at.isfinite(), linear.maximum(radius))


@torch.no_grad()
def bisected(model: Model, images: Tensor, labels: Tensor, examples: Tensor, wanted: Tensor) -> Tensor:
    """Misclassified examples, brought as far back along the line to their images as bisection finds them to stay so."""
    near, far = images, examples
    for _ in range(BISECTIONS):
        logits = model(middle := (near + far) / 2)
        wrong = _each(margin(logits, labels) > _needed(wanted, logits))
        near, far = near.where(wrong, middle), middle.where(wrong, far)
    return far


def _logits_and_gradient(model: Model, points: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        logits = model(points := points.detach().requires_grad_())
        (gradient,) = torch.autograd.grad(targeted_margin(logits, pairs).sum(), points)
    return logits.detach(), gradient.nan_to_num(0, 0, 0)


def _needed(wanted: Tensor, logits: Tensor) -> Tensor:
    return wanted.maximum(2 * CLEAR_MARGIN * logits.amax(1).abs())


def _short_of(wanted: Tensor, logits: Tensor, pairs: Tensor, spare: float = 1) -> Tensor:
    return spare * _needed(wanted, logits) - targeted_margin(logits, pairs)


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)
