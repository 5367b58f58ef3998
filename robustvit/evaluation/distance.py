"""Suite distance: each image's minimum adversarial distance, as far as attacks can find it and a judge confirms it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf

import torch
from torch import Tensor

from robustvit.attacks.margin import class_margins, clearly_wrong
from robustvit.attacks.min_norm import bisected, least_margin, linearised, shrink
from robustvit.attacks.square import square_search
from robustvit.evaluation.escalation import BLACK_BOX, escalate
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.suites import Distance, DistanceRound
from robustvit.evaluation.targets import Targets, at
from robustvit.evaluation.victim import Victim
from robustvit.seeding import new_seed, seeded
from robustvit.threats import Ball

# Other images that are tried as examples, where gradients lead to none.
OTHER_IMAGES = 8
# Random search works within one eps, so it is run at these quantiles of the distances.
SEARCHED_QUANTILES = (0.75, 0.5, 0.25)
# The checks run at this share of the median distance. Random search wins where it cuts a distance to the second.
CHECKED_SHARE, CLEARLY_NEARER = 0.98, 0.9


class DistanceJudge:
    """It trusts no attack: it enforces the mask and [0, 1], asks the model, and measures.

    Attributes:
        examples: Each image's nearest misclassified example, or the image itself if there is none.
        distances: 0 for an image that is wrong when clean, and infinite for one with no example.
    """

    def __init__(self, judge: Judge) -> None:
        assert isinstance(judge.threat, Ball)
        self.victim, self.images, self.labels, self.ball = judge.victim, judge.images, judge.labels, judge.threat
        self.examples, self.predictions = judge.images.clone(), judge.clean_predictions.to(judge.labels, copy=True)
        self.distances = torch.zeros_like(judge.clean).masked_fill(judge.clean > 0, inf)
        self.found_by: list[str | None] = [None] * len(judge.images)

    def offer(self, attack: str, candidates: Tensor, index: Tensor) -> None:
        """Keep those of the candidates, for the images at `index`, that are misclassified and nearer than any yet."""
        images, ball = self.images[index], self.ball.of(index)
        candidates = (images + ball.masked((candidates - images).nan_to_num(0))).clamp(0, 1)
        distances = ball.measure(candidates.double() - images.double()).flatten()
        if not (nearer := (distances > 0) & (distances < self.distances[index])).any():
            return
        index, candidates, distances = index[nearer], candidates[nearer], distances[nearer]
        logits = self.victim.draw(candidates)[0]
        wrong = clearly_wrong(logits, self.labels[index])
        won = index[wrong]
        self.examples[won], self.distances[won] = candidates[wrong], distances[wrong]
        self.predictions[won] = logits[wrong].argmax(1)
        for position in won.tolist():
            self.found_by[position] = attack

    def batches(self, chosen: Tensor) -> Iterator[Tensor]:
        return filter(len, chosen.nonzero().squeeze(1).split(self.victim.batch_size))

    def eps_at(self, quantile: float) -> float:
        """A quantile of the distances of the images that are right when clean, or at most an eps that repaints them."""
        widest = self.ball.widest(self.images).eps
        return self.distances[self.distances > 0].clamp_max(widest).quantile(quantile).item()


def find_distances(judge: Judge, plan: Distance) -> DistanceJudge:
    """Search, check for masked gradients, and search on if they are. `judge` gets the signs."""
    search, checks_seed = _DistanceSearch(judge, plan), new_seed()
    found = search.found
    if not found.distances.any():
        return found
    search.run()

    # The checks need an eps. Just below the median, half of the images are held to be robust, some only just.
    eps = CHECKED_SHARE * found.eps_at(0.5)
    check = Judge(judge.victim, judge.images, judge.labels, replace(judge.threat, eps=eps), 1)
    check.offer("nearest", found.examples, torch.arange(len(judge.images), device=judge.images.device))
    check.open &= found.distances > eps
    were_open = check.open.clone()
    with seeded(checks_seed):
        for _ in escalate(check, search, plan.queries):
            pass
    search.bisect("checks", lambda index: check.worst[index], were_open & ~check.open)
    judge.signs |= check.signs
    return found


class _DistanceSearch:
    """The attacks, on the model itself and on whatever surrogates the escalation finds."""

    converged = True

    def __init__(self, judge: Judge, plan: Distance) -> None:
        self.judge, self.plan, self.found = judge, plan, DistanceJudge(judge)
        self.wanted = least_margin(judge.clean_logits, judge.labels)

    def run(self, name: str | None = None) -> None:
        """`name` takes the place of the rounds' own."""
        attack, progress = _MinimumNorm(self.found, self.judge), self.judge.victim.progress
        progress.stage(name or "linear")
        attack.linearise(self.plan.rivals, name or "linear")
        for number, each in enumerate(self.plan.rounds):
            progress.stage(name or each.name)
            attack.shrink(each, name or each.name)
            if number == 0:
                self._try_other_images()

    def attack(self, surrogate: Victim, stage: str, may_restart: bool) -> None:
        # It starts afresh, as the far examples that a masked gradient found would mislead its first rounds.
        inner = _DistanceSearch(self.judge.for_surrogate(surrogate), self.plan)
        inner.run(stage)
        for index in self.found.batches(inner.found.distances.isfinite()):
            self.found.offer(stage, inner.found.examples[index], index)

    def random_search(self, scores: Victim, queries: int) -> int:
        found, before = self.found, self.found.distances.clone()
        scores.progress.stage(BLACK_BOX)
        for quantile in SEARCHED_QUANTILES:
            ball = replace(found.ball, eps=found.eps_at(quantile))

            def searched(index: Tensor, ball: Ball = ball) -> Tensor:
                each = max(1, queries // len(SEARCHED_QUANTILES))
                return square_search(scores, found.images[index], found.labels[index], ball.of(index), each)

            self.bisect(BLACK_BOX, searched, found.distances >= ball.eps)
        return int((found.distances < CLEARLY_NEARER * before).sum())

    def bisect(self, name: str, make: Callable[[Tensor], Tensor], chosen: Tensor) -> None:
        """Offer what `make` gives for each batch of the chosen images, brought nearer by bisection."""
        found = self.found
        for index in found.batches(chosen):
            images, labels = found.images[index], found.labels[index]
            examples = images + found.ball.of(index).masked(make(index) - images)
            found.offer(name, bisected(found.victim, images, labels, examples, self.wanted[index]), index)

    def _try_other_images(self) -> None:
        """Needs no gradient: an image that gets another answer is an example, and so may be a plain or a noisy one."""
        found, images = self.found, self.found.images
        makers: list[Callable[[Tensor], Tensor]] = [
            *(lambda index, turn=turn: images[(index + turn) % len(images)] for turn in range(1, OTHER_IMAGES + 1)),
            lambda index: 1 - images[index],
            lambda index: torch.zeros_like(images[index]),
            lambda index: torch.ones_like(images[index]),
            lambda index: torch.rand_like(images[index]).round(),
        ]
        lacking = found.distances.isinf()
        for make in makers:
            for index in found.batches(found.distances.isinf()):
                found.offer("another image", make(index), index)
        self.bisect("another image", lambda index: found.examples[index], lacking & found.distances.isfinite())


class _MinimumNorm:
    """The gradient attacks on one judge's model. `estimates` holds how far each class seems to be from each image."""

    def __init__(self, found: DistanceJudge, judge: Judge) -> None:
        self.found, self.judge, self.attacked = found, judge, found.distances > 0
        self.wanted = least_margin(judge.clean_logits, judge.labels)
        self.clean = class_margins(judge.clean_logits, judge.labels)
        self.estimates = torch.full_like(self.clean, inf)

    def linearise(self, count: int, name: str) -> None:
        """One gradient for each target class ranks them, and solves a linear model."""
        found, ranking = self.found, Targets(self.judge, self.clean)
        chosen = ranking.first(count, min(count, 9))
        turns = ranking.in_turn(chosen, chosen)
        for index in found.batches(self.attacked):
            images, ball = found.images[index], found.ball.of(index)
            best, least = images, images.new_full((len(index),), inf)
            for targets in turns:
                pairs = torch.stack([found.labels[index], targets[index]], 1)
                points, distances = linearised(self.judge.victim, images, pairs, ball, wanted=self.wanted[index])
                best, least = points.where((distances < least).view(-1, 1, 1, 1), best), least.minimum(distances)
                self.estimates[index, targets[index]] = distances
            found.offer(name, best, index)

    def shrink(self, plan: DistanceRound, name: str) -> None:
        found, widest = self.found, self.found.ball.widest(self.found.images).eps
        # Classes that seem out of reach are taken in the order of their logits, and the label comes last.
        by_logit = self.clean.argsort(dim=1, descending=True)
        order = by_logit.gather(1, self.estimates.gather(1, by_logit).argsort(dim=1, stable=True))
        ranking = Targets(self.judge, -order.argsort(1).float())
        chosen, sure = ranking.first(plan.rivals, plan.rivals), ranking.first(1, 1)
        for targets in ranking.in_turn(chosen, sure):
            estimates = at(self.estimates, targets)
            is_near = at(sure, targets) | (estimates <= (plan.within or inf) * found.distances)
            for index in found.batches(self.attacked & at(chosen, targets) & is_near):
                images, ball = found.images[index], found.ball.of(index)
                known = found.distances[index].to(images)
                radius = known.where(known.isfinite(), estimates[index].clamp_max(widest))
                radius = (plan.first_radius * radius).minimum(radius.clamp_min(widest))
                start, pairs = images, torch.stack([found.labels[index], targets[index]], 1)
                if plan.start == "random":
                    start = ball.project(torch.rand_like(images), images, radius.view(-1, 1, 1, 1))
                elif plan.start == "nearest":
                    start = found.examples[index]
                    pairs[:, 1] = found.predictions[index].where(known.isfinite(), targets[index])
                pace = plan.model_dump(include={"steps", "first_step", "first_shrink"})
                examples, self.estimates[index, pairs[:, 1]] = shrink(
                    self.judge.victim,
                    images,
                    pairs,
                    ball,
                    start=start,
                    radius=radius,
                    wanted=self.wanted[index],
                    **pace,
                )
                found.offer(name, examples, index)
