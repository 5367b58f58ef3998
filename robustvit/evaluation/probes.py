"""Tests of whether a model's gradient and scores can guide an attack, at a few points."""

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.boundary import boundary_pairs, unusual_images
from robustvit.attacks.margin import class_margins, margin, targeted_margin
from robustvit.attacks.pgd import Model, input_gradient
from robustvit.attacks.randomness import with_fixed_noise
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.victim import Victim
from robustvit.seeding import new_seed

IMAGES = 16
# Noise that no seed can fix is averaged over this many draws.
DRAWS = 16
# Of the finite differences, in the order in which they are tried. A very fragile model is linear only within the last,
# and one that rounds shows its slope only over the larger ones.
STEPS = (1 / 255, 8 / 255, 32 / 255, 1 / 2040)
# This one carries every pixel over any threshold.
WIDEST_STEP = 0.6
# The least cosine between the changes that a gradient predicts and those that are measured: if all of the model's
# operators were traced, and if this is the only evidence. The gradient of a similar network can reach the first.
TRACED_AGREEMENT, BLIND_AGREEMENT = 0.8, 0.97
# Scores jump at the decision boundary if the top two stay apart there by this share of their usual gap.
JUMP = 0.5
# A trace holds every tensor of a pass, which is about this many times what autograd holds.
TRACE_MEMORY = 4


def spread_over(judge: Judge, count: int) -> Tensor:
    """Standing images, from the nearest to breaking to the furthest, since masking hides how near an image is."""
    standing = judge.standing.nonzero().squeeze(1)
    ranked = standing[judge.margins[standing].argsort(descending=True)]
    return ranked[torch.linspace(0, len(ranked) - 1, min(count, len(ranked))).round().long()]


def top_gap(logits: Tensor) -> Tensor:
    return margin(logits, logits.argmax(1)).abs()


class Probes:
    """Points at which to compare a model and its surrogates, with a random model's noise held still.

    Attributes:
        points: Some of the judge's standing images and then their worst examples, repeated if they are few.
        near, far: Pairs of points on either side of the decision boundary. There are none if no second answer is known.
    """

    def __init__(self, judge: Judge) -> None:
        self.victim, self._seed = judge.victim, new_seed()
        index = spread_over(judge, IMAGES)
        index = index[torch.arange(IMAGES) % len(index)]
        # A defence may mask its gradient round a few images alone. Attacks then gain least on one of those.
        gains = judge.margins - margin(judge.clean_logits, judge.labels)
        index[IMAGES // 2] = gains.masked_fill(~judge.standing, torch.inf).argmin()
        self.images = judge.images[index]
        self.points, self.labels = torch.cat([self.images, judge.worst[index]]), judge.labels[index].repeat(2)
        some = judge.images[:: max(1, len(judge.images) // IMAGES)]
        self.others = torch.cat([some, unusual_images(self.images)])
        self.near, self.far = boundary_pairs(self.steady(self.victim), self.images, self.others)

    def fixed(self, model: Model) -> Model:
        return with_fixed_noise(model, self._seed) if self.victim.random else model

    def steady(self, model: Model) -> Model:
        if self.victim.batched.repeatable:
            return self.fixed(model)
        return lambda images: torch.stack([model(images) for _ in range(DRAWS)]).mean(0)

    def jumps_at_boundary(self, model: Model) -> bool:
        """Whether its scores give no warning that the answer is about to change, as with labels alone."""
        if not len(self.near):
            return False
        near, far, usual = (self.steady(model)(each) for each in (self.near, self.far, self.images))
        # Fixed noise goes with a place in the batch, so an image that got another answer elsewhere may not get it here.
        straddles = near.argmax(1) != far.argmax(1)
        gaps = torch.maximum(top_gap(near), top_gap(far))[straddles]
        return bool(len(gaps) and gaps.median() > JUMP * top_gap(usual).mean())


class Slope:
    """A model's margins at the probes' points, and the gradient that it gives for the highest of them."""

    def __init__(self, probes: Probes, model: Victim) -> None:
        self.points, self._model = probes.points, probes.steady(model)
        # Fixed noise goes with a place in the batch, so a random model gets the batches that its traces get.
        batch_size = probes.victim.batch_size // TRACE_MEMORY if model.random else model.batch_size
        self._batch_size = max(1, batch_size if model.batched.repeatable else model.batch_size // DRAWS)
        logits = []

        def recorded(points: Tensor) -> Tensor:
            logits.append(self._model(points))
            return logits[-1]

        batches = zip(self.points.split(self._batch_size), probes.labels.split(self._batch_size), strict=True)
        self.gradient = torch.cat([input_gradient(recorded, *batch, margin) for batch in batches])
        self.margins, targets = class_margins(torch.cat(logits).detach(), probes.labels).max(1)
        self._pairs = torch.stack([probes.labels, targets], 1)

    @property
    def is_missing(self) -> bool:
        """Whether it is zero or not finite at over a tenth of the points."""
        rows = self.gradient.flatten(1)
        return bool((~rows.isfinite().all(1) | ~rows.any(1)).float().mean() > 0.1)

    def is_like(self, other: "Slope") -> bool:
        """Whether the two would lead an attack the same way: their gradients and margins differ only by a scale."""
        ours, theirs = (_unit(each.gradient.flatten(1)) for each in (self, other))
        gaps = (ours - theirs).norm(dim=1).max(), (_unit(self.margins[None]) - _unit(other.margins[None])).norm()
        return bool(gaps[0] < 0.15 and gaps[1] < 0.02)

    def exact_at(self, is_traced: bool) -> float | None:
        """The first step over which the gradient predicts the margin's change in random directions, if there is one."""
        least = TRACED_AGREEMENT if is_traced else BLIND_AGREEMENT
        for step in STEPS:
            measured, predicted = self._changes(step * torch.randn_like(self.points).sign())
            if (_unit(measured[None]) * _unit(predicted[None])).sum() >= least:
                return step
        return None

    def points_uphill(self, share: float) -> bool:
        """Whether a step of some size along it gains this share of what it predicts, at three points in four."""
        for step in (*STEPS, WIDEST_STEP):
            measured, predicted = self._changes(step * self.gradient.nan_to_num(0, 0, 0).sign())
            if (measured > share * predicted).float().mean() >= 0.75:
                return True
        return False

    def _changes(self, move: Tensor) -> tuple[Tensor, Tensor]:
        """Measured and predicted, from one side of the points to the other, so that curvature cancels."""
        up, down = (self.points + move).clamp(0, 1), (self.points - move).clamp(0, 1)
        high, low = (torch.cat([self._model(batch) for batch in each.split(self._batch_size)]) for each in (up, down))
        measured = targeted_margin(high, self._pairs) - targeted_margin(low, self._pairs)
        return measured, (self.gradient * (up - down)).flatten(1).sum(1)


def _unit(rows: Tensor) -> Tensor:
    return F.normalize(rows.double().nan_to_num(0, 0, 0), dim=1, eps=1e-100)
