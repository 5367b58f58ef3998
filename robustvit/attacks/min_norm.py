"""Looking for the least change that alters an answer. Each function takes one batch, and ignores the ball's eps."""

import math

import torch
from torch import Tensor

from robustvit.attacks.margin import CLEAR_LEAD, MOMENTUM, margin, targeted_margin
from robustvit.attacks.pgd import Model
from robustvit.threats.ball import Ball, room_toward
from robustvit.threats.l2 import unit_length

# The share by which the radius changes in a step falls by a cosine to this, and the step's length to that.
LAST_SHRINK, LAST_STEP = 0.001, 0.005
BISECTIONS = 12


def least_linear_change(ball: Ball, gradient: Tensor, gain: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest points in [0, 1] where a linear function has risen by `gain`, and their distances.

    Where the box does not allow that, the point is the highest in it, and the distance is infinite.

    >>> from robustvit.threats import Linf
    >>> images, gradient = torch.tensor([[[[0.9, 0.5]]]]), torch.tensor([[[[1.0, -1.0]]]])
    >>> least_linear_change(Linf(0), gradient, torch.tensor([0.4]), images)
    (tensor([[[[1.0000, 0.2000]]]]), tensor([0.3000]))
    """
    gradient = ball.masked(gradient)
    room = room_toward(images, gradient)
    slopes, room, gain = gradient.abs().flatten(1).double(), room.flatten(1).double(), gain.clamp_min(0).double()
    moves = ball.least_moves(slopes, room, gain[:, None])
    change = moves.to(images).view(images.shape) * gradient.sign()
    distances = ball.measure(change).flatten().where((slopes * room).sum(1) >= gain, math.inf)
    return (images + change).clamp(0, 1), distances


def clearance(clean_logits: Tensor, labels: Tensor) -> Tensor:
    """The lead that an example must have, so that no rounding can take it away."""
    return 2 * CLEAR_LEAD * clean_logits.amax(1).abs().maximum(margin(clean_logits, labels).abs())


def linearised(
    model: Model, images: Tensor, pairs: Tensor, ball: Ball, *, at: Tensor, lead: Tensor
) -> tuple[Tensor, Tensor]:
    """Where the rival of each (label, rival) would lead if the model were as linear as it is `at` these points."""
    logits, gradient = _slope(model, at, pairs)
    return _crossing(ball, images, at, gradient, _short_of(lead, logits, pairs, 1.25))


def shrink(
    model: Model,
    images: Tensor,
    pairs: Tensor,
    ball: Ball,
    *,
    start: Tensor,
    radius: Tensor,
    lead: Tensor,
    steps: int,
    first_step: float,
    first_shrink: float,
) -> tuple[Tensor, Tensor]:
    """Climb the rival's lead in a ball that shrinks while the rival leads, and grows while it does not.

    The radius follows Rony et al. (2019), and the steps scale with it, so that no setting depends on the model.

    Args:
        radius: (N,), to begin with.
        first_step: As a share of the length of the change.
        first_shrink: The share by which the radius changes at first.

    Returns:
        The nearest misclassified points, or the images where there was none, and how far each rival seems to be.
    """
    point, best, direction = start, images, torch.zeros_like(images)
    least, rival_at = (torch.full_like(radius, math.inf) for _ in range(2))
    widest = ball.measure(torch.ones_like(images)).flatten()

    for step in range(steps):
        logits, gradient = _slope(model, point, pairs)
        distance, short = ball.measure(point - images).flatten(), _short_of(lead, logits, pairs)
        nearer = (margin(logits, pairs[:, 0]) > _needed(lead, logits)) & (distance < least)
        best, least = point.where(_each(nearer), best), distance.where(nearer, least)
        rival_at = rival_at.minimum(distance).where(short < 0, rival_at)
        if step == steps - 1:
            break

        left = (1 + math.cos(math.pi * step / (steps - 1))) / 2
        rate = LAST_SHRINK + first_shrink * left
        grown = radius * (1 + torch.where(rival_at.isinf(), max(rate, first_shrink), rate))
        radius = (radius.minimum(distance) * (1 - rate)).where(short < 0, grown).minimum(widest)
        direction = MOMENTUM * direction + unit_length(ball.masked(gradient))
        # A value pressed against 0 or 1 cannot move, and would take its share of the step's length.
        free = direction.masked_fill((point >= 1).where(direction > 0, point <= 0), 0)
        along = unit_length(ball.heading(free))
        length = (point - images).flatten(1).norm(dim=1).maximum(radius / ball.measure(along).flatten().clamp_min(1e-6))
        moved = point + along * _each(length) * (LAST_STEP + first_step * left)
        point = ball.project(moved.clamp(0, 1), images, _each(radius))
    return best, rival_at.where(rival_at.isfinite(), _crossing(ball, images, point, gradient, short)[1].maximum(radius))


@torch.no_grad()
def pulled_in(model: Model, images: Tensor, labels: Tensor, examples: Tensor, lead: Tensor) -> Tensor:
    """Misclassified examples, brought as far back along the line to their images as bisection finds them to stay so."""
    near, far = images, examples
    for _ in range(BISECTIONS):
        logits = model(middle := (near + far) / 2)
        wrong = _each(margin(logits, labels) > _needed(lead, logits))
        near, far = near.where(wrong, middle), middle.where(wrong, far)
    return far


def _slope(model: Model, points: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        logits = model(points := points.detach().requires_grad_())
        (gradient,) = torch.autograd.grad(targeted_margin(logits, pairs).sum(), points)
    return logits.detach(), gradient.nan_to_num(0, 0, 0)


def _crossing(ball: Ball, images: Tensor, at: Tensor, gradient: Tensor, short: Tensor) -> tuple[Tensor, Tensor]:
    return least_linear_change(ball, gradient, short + (gradient * (at - images)).flatten(1).sum(1), images)


def _needed(lead: Tensor, logits: Tensor) -> Tensor:
    return lead.maximum(2 * CLEAR_LEAD * logits.amax(1).abs())


def _short_of(lead: Tensor, logits: Tensor, pairs: Tensor, spare: float = 1) -> Tensor:
    return spare * _needed(lead, logits) - targeted_margin(logits, pairs)


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)
