"""The gradient attack of suite adaptive: PGD with momentum, and a step size that falls to zero by a cosine."""

import math
from typing import Any

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong, margin
from robustvit.attacks.pgd import Loss, Model
from robustvit.threats import Threat
from robustvit.threats.l2 import unit_length

MOMENTUM = 0.5
# The multiples of eps that a widened start goes through, and its first step in each.
WIDENINGS, WIDE_STEP = (3, 2), 0.5


def momentum_pgd(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    *,
    start: Tensor,
    steps: int,
    batch_size: int,
    loss: Loss = margin,
    target: Tensor | None = None,
    first_step: float = 2.0,
    draws: int = 1,
    stop_early: bool = False,
) -> tuple[Tensor, Tensor]:
    """Maximise `loss`, and return the point of highest loss for each image with its logits.

    Args:
        target: What `loss` takes beside the logits. Default: the labels.
        first_step: In units of eps. 2 reaches a linear model's L-inf optimum at once, from any start.
        draws: Draws of a random model behind each gradient (EOT). With more than one, the last point is returned,
            with its mean logits, since the highest loss would only mark the luckiest draw.
        stop_early: Leave an image once it is misclassified, and pack the others into full batches.
    """
    target = labels if target is None else target
    current, best, direction = start.clone(), start.clone(), torch.zeros_like(start)
    best_loss = torch.full_like(labels, -math.inf, dtype=images.dtype)
    best_logits = images.new_empty(0)
    active = torch.ones_like(labels, dtype=torch.bool)

    for step in range(steps + 1):
        size = first_step * threat.eps * (1 + math.cos(math.pi * step / steps)) / 2
        for batch in active.nonzero().squeeze(1).split(batch_size):
            # Whole rows are copied several times as fast by index_select and index_copy_ as by indexing.
            point = current.index_select(0, batch)
            logits, losses, gradient = _average(model, point, target[batch], loss, draws, step < steps)
            if not len(best_logits):
                best_logits = logits.new_zeros(len(images), logits.shape[1])
            finished = clearly_wrong(logits, labels[batch]) if stop_early else torch.zeros_like(active[batch])
            better = (losses > best_loss[batch]) | finished if draws == 1 else torch.ones_like(finished)
            rows = better.nonzero().squeeze(1)
            for kept, found in ((best, point), (best_loss, losses), (best_logits, logits)):
                kept.index_copy_(0, batch[rows], found.index_select(0, rows))
            active[batch] = ~finished
            if step == steps:
                continue
            heading = unit_length(gradient).add_(direction.index_select(0, batch), alpha=MOMENTUM)
            moved = threat.of(batch).step(point, threat.usable(heading, point), images.index_select(0, batch), size)
            direction.index_copy_(0, batch, heading)
            current.index_copy_(0, batch, moved)
        if not active.any():
            break
    return best, best_logits


@torch.no_grad()
def screened_start(
    model: Model, images: Tensor, threat: Threat, *, tries: int, batch_size: int, loss: Loss, target: Tensor
) -> Tensor:
    """Of many random points, each moved along the clean image's gradient, the one of highest loss."""
    best, best_loss = images.clone(), images.new_full((len(images),), -math.inf)
    for batch in torch.arange(len(images), device=images.device).split(batch_size):
        clean, ball = images[batch], threat.of(batch)
        _, _, gradient = _average(model, clean, target[batch], loss, 1, True)
        for _ in range(tries):
            point = ball.step(ball.random_start(clean), gradient, clean, ball.eps)
            losses = loss(model(point), target[batch])
            better = losses > best_loss[batch]
            best[batch[better]], best_loss[batch[better]] = point[better], losses[better]
    return best


def widened_start(
    model: Model, images: Tensor, labels: Tensor, threat: Threat, *, steps: int, **options: Any
) -> Tensor:
    """Attack in balls that shrink to the threat's, to find slopes that are flat within it (Croce and Hein 2021)."""
    point = threat.random_start(images)
    for factor in WIDENINGS:
        wider = min(threat.scaled(factor), threat.widest(images), key=lambda each: each.eps)
        start = wider.project(point, images)
        point, _ = momentum_pgd(model, images, labels, wider, start=start, steps=steps, first_step=WIDE_STEP, **options)
    return threat.project(point, images)


def _average(
    model: Model, images: Tensor, target: Tensor, loss: Loss, draws: int, differentiate: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Logits, losses and their gradient, over `draws`. Elements of the gradient that are not finite count as zero."""
    images = images.detach().requires_grad_(differentiate)
    all_logits, all_losses, gradient = [], [], torch.zeros_like(images)
    for _ in range(draws):
        with torch.set_grad_enabled(differentiate):
            logits = model(images)
            losses = loss(logits, target)
            if differentiate:
                gradient += torch.autograd.grad(losses.sum(), images)[0].nan_to_num(0, 0, 0)
        all_logits.append(logits.detach())
        all_losses.append(losses.detach())
    return torch.stack(all_logits).mean(0), torch.stack(all_losses).mean(0), gradient
