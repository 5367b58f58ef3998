"""For a rough loss surface: many short attacks, each from the best example so far with one square repainted."""

from collections import deque

import torch
from torch import Tensor

from robustvit.attacks.margin import class_margins, margin, targeted_margin
from robustvit.attacks.momentum_pgd import momentum_pgd
from robustvit.attacks.square import with_random_square
from robustvit.evaluation.judge import Judge

STEPS, FIRST_STEP, AREAS = 7, 1.0, (0.1, 0.25)
# Each restart takes this share of the open images, and no fewer than fill a small batch.
SHARE, FEWEST = 0.1, 16
# They end once this many have broken nothing. From the usual number on, they also end once they have converged.
PATIENCE, USUAL_RESTARTS, MOST_RESTARTS = 60, 150, 600
# They have converged if the last ones broke at most this share of the images, or one.
LATE_SHARE, LATE_RESTARTS = 0.005, 30
# After the first few, only what lacks at most this multiple of the most that a restart has gained is tried.
FIRST_RESTARTS, REACH = 6, 4


def restart_near_best(judge: Judge, best: Tensor, name: str) -> bool:
    """Attack the pairs of image and target class that are nearest to breaking. Returns whether that converged.

    Args:
        best: (N, classes), each class's highest margin so far. It is kept up to date.
    """
    model = judge.victim.on(judge.victim.twins.get(False))
    tries, broken = torch.ones_like(best), deque[int](maxlen=PATIENCE)
    largest_gain = -torch.inf
    for number in range(MOST_RESTARTS):
        still_open = int(judge.open.sum())
        has_slowed = sum(list(broken)[-LATE_RESTARTS:]) <= max(1, LATE_SHARE * len(judge.images))
        if not still_open or (number >= PATIENCE and not any(broken)) or (number >= USUAL_RESTARTS and has_slowed):
            return True
        # A small distance on the model's own scale is added, so that a pair at a hair's breadth does not take every
        # restart. A pair that has been tried often must be that much nearer to be tried again.
        distances = 0.05 * judge.margins[judge.open].abs().median() - best.clamp_max(0)
        distances, targets = (distances * tries.sqrt()).min(1)
        reach = REACH * largest_gain if number >= FIRST_RESTARTS else torch.inf
        is_near = judge.open & (-best.amax(1) <= reach)
        if not (count := min(int(is_near.sum()), max(FEWEST, int(SHARE * still_open)))):
            return True
        index = (-distances).masked_fill(~is_near, -torch.inf).topk(count).indices
        images, labels, threat = judge.images[index], judge.labels[index], judge.threat.of(index)
        found, logits = momentum_pgd(
            model,
            images,
            labels,
            threat,
            start=with_random_square(judge.worst_within(index), images, threat, AREAS[number % len(AREAS)]),
            steps=STEPS,
            batch_size=model.batch_size,
            loss=targeted_margin,
            target=torch.stack([labels, targets[index]], 1),
            first_step=FIRST_STEP,
            stop_early=True,
        )
        judge.offer(name, found, index)
        largest_gain = max(largest_gain, (margin(logits, labels) - best[index].amax(1)).max().item())
        best[index] = best[index].maximum(class_margins(logits, labels))
        tries[index, targets[index]] += 1
        broken.append(still_open - int(judge.open.sum()))
    return False
