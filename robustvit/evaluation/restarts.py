"""For rugged models: many short climbs, each from a jump off the best point so far (basin hopping)."""

from collections import deque

import torch
from torch import Tensor

from robustvit.attacks.margin import climb, leads, targeted_margin
from robustvit.attacks.pgd import Model
from robustvit.attacks.square import jumped
from robustvit.evaluation.judge import Judge

STEPS, FIRST_STEP, AREAS = 7, 1.0, (0.1, 0.25)
# Each hop takes this share of the standing images, and no fewer than fill a small batch.
SHARE, FEWEST = 0.1, 16
# It ends after this many hops that break nothing, or after the most.
PATIENCE, MOST_HOPS = 60, 150
# It has not converged if the last hops broke more than this share of the images, and more than one.
LATE_SHARE, LATE_HOPS = 0.005, 30


def hop(judge: Judge, model: Model, nearest: Tensor, name: str) -> bool:
    """Attack the pairs of image and rival that are nearest to breaking. Returns whether that converged.

    Args:
        model: The victim, or a surrogate of it.
        nearest: (N, classes), each rival's highest lead so far. It is kept up to date.
    """
    tries, broken = torch.ones_like(nearest), deque[int](maxlen=PATIENCE)
    for number in range(MOST_HOPS):
        standing = int(judge.open.sum())
        if not standing or (len(broken) == PATIENCE and not any(broken)):
            return True
        # A pair that has been tried often must be that much nearer to be tried again.
        promise, rivals = (nearest.clamp_max(0).sub(_typical(judge)) * tries.sqrt()).max(1)
        count = min(standing, max(FEWEST, int(SHARE * standing)))
        index = promise.masked_fill(~judge.open, -torch.inf).topk(count).indices
        images, labels, threat = judge.images[index], judge.labels[index], judge.threat.of(index)
        found, logits = climb(
            model,
            images,
            labels,
            threat,
            start=jumped(judge.worst_within(index), images, threat, AREAS[number % len(AREAS)]),
            steps=STEPS,
            batch_size=judge.victim.batch_size,
            loss=targeted_margin,
            target=torch.stack([labels, rivals[index]], 1),
            first_step=FIRST_STEP,
            stop_early=model is judge.victim,
        )
        judge.offer(name, found, index)
        nearest[index] = nearest[index].maximum(leads(logits, labels))
        tries[index, rivals[index]] += 1
        broken.append(standing - int(judge.open.sum()))
    return sum(list(broken)[-LATE_HOPS:]) <= max(1, LATE_SHARE * len(judge.images))


def _typical(judge: Judge) -> Tensor:
    """A small distance on the model's own scale, so that a pair at a hair's breadth does not take every hop."""
    return 0.05 * judge.margins[judge.open].abs().median()
