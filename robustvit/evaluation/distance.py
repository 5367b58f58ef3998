"""Suite distance: each image's least change, as far as attacks can find it and a judge confirms it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong, leads
from robustvit.attacks.min_norm import clearance, linearised, pulled_in, shrink
from robustvit.attacks.pgd import Model
from robustvit.attacks.square import square_search
from robustvit.evaluation.cascade import SURROGATES
from robustvit.evaluation.checks import MASKING, challenge_survivors, inspect_gradients, inspect_outputs
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.suites import Distance, Shrinking
from robustvit.threats import Ball

# Other images that are tried as examples, where gradients lead to none.
STAND_INS = 8
# Random search works within one eps, so it is run at these quantiles of the distances.
SEARCHED_QUANTILES = (0.75, 0.5, 0.25)


class Nearest:
    """The judge of distances. It trusts no attack: it enforces the mask and [0, 1], asks the model, and measures.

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


def find_distances(judge: Judge, plan: Distance) -> Nearest:
    """Search, check for masked gradients, and search on if they are. The judge gets the findings."""
    nearest, victim = Nearest(judge), judge.victim
    judge.findings |= inspect_outputs(judge) | inspect_gradients(victim, judge)
    if not nearest.distances.any():
        return nearest
    search = _Search(nearest, judge.clean_logits, plan)
    search.run(victim)

    # The usual checks need an eps. At the median, half of the images are held to be robust, some only just.
    check = Judge(victim, judge.images, judge.labels, replace(judge.threat, eps=nearest.eps_at(0.5)), 1)
    everything = torch.arange(len(judge.images), device=judge.images.device)
    check.offer("nearest", nearest.examples, everything)
    check.open &= nearest.distances > check.threat.eps
    standing = check.open.clone()
    judge.findings |= challenge_survivors(check)
    search.pull_in("black-box", lambda index: check.worst[index], standing & ~check.open)

    if judge.findings & MASKING:
        judge.findings.add("escalated")
        repaired = False
        for name, call in SURROGATES.items():
            if victim.can_differentiate(call, judge.images):
                repaired |= not inspect_gradients(victim.through(call), judge)
                search.run(_with_gradients_of(victim.through(call), victim), name)
        if not repaired:
            judge.findings.add("unrepaired")
        search.at_random(max(1, plan.queries // len(SEARCHED_QUANTILES) // (10 if repaired else 1)))
    return nearest


def _with_gradients_of(surrogate: Model, model: Model) -> Model:
    def forward(images: Tensor) -> Tensor:
        logits = surrogate(images)
        return model(images.detach()) + (logits - logits.detach())

    return forward


class _Search:
    """The attacks. `reach` holds how far each class seems to be from each image."""

    def __init__(self, nearest: Nearest, clean_logits: Tensor, plan: Distance) -> None:
        self.nearest, self.plan = nearest, plan
        self.lead, self.clean = clearance(clean_logits, nearest.labels), leads(clean_logits, nearest.labels)
        self.reach = torch.full_like(self.clean, inf)
        self.attacked = nearest.distances > 0

    def run(self, model: Model, name: str | None = None) -> None:
        """`name` takes the place of the rounds' own."""
        meter = self.nearest.victim.meter
        meter.stage(name or "linear")
        self._linearise(model, name or "linear")
        for number, each in enumerate(self.plan.rounds):
            meter.stage(name or each.name)
            self._shrink(model, each, name or each.name)
            if number == 0:
                self._borrow_examples()

    def pull_in(self, name: str, make: Callable[[Tensor], Tensor], chosen: Tensor) -> None:
        """Offer what `make` gives for each batch of the chosen images, brought nearer by bisection."""
        nearest = self.nearest
        for index in nearest.batches(chosen):
            images, labels = nearest.images[index], nearest.labels[index]
            examples = images + nearest.ball.of(index).masked(make(index) - images)
            nearest.offer(name, pulled_in(nearest.victim, images, labels, examples, self.lead[index]), index)

    def at_random(self, queries: int) -> None:
        nearest = self.nearest
        nearest.victim.meter.stage("black-box")
        for quantile in SEARCHED_QUANTILES:
            ball = replace(nearest.ball, eps=nearest.eps_at(quantile))

            def searched(index: Tensor, ball: Ball = ball) -> Tensor:
                images, labels = nearest.images[index], nearest.labels[index]
                return square_search(nearest.victim, images, labels, ball.of(index), queries)

            self.pull_in("black-box", searched, nearest.distances >= ball.eps)

    def _linearise(self, model: Model, name: str) -> None:
        """One gradient for each rival ranks them, and solves a linear model."""
        nearest = self.nearest
        for index in nearest.batches(self.attacked):
            images, ball = nearest.images[index], nearest.ball.of(index)
            best, least = images, images.new_full((len(index),), inf)
            for rival in self.clean[index].topk(min(self.plan.rivals, self.clean.shape[1] - 1)).indices.T:
                pairs = torch.stack([nearest.labels[index], rival], 1)
                points, distances = linearised(model, images, pairs, ball, at=images, lead=self.lead[index])
                best, least = points.where((distances < least).view(-1, 1, 1, 1), best), least.minimum(distances)
                self.reach[index, rival] = distances
            nearest.offer(name, best, index)

    def _borrow_examples(self) -> None:
        """Needs no gradient: an image that gets another answer is an example, and so may be a plain or a noisy one."""
        nearest, images = self.nearest, self.nearest.images
        makers: list[Callable[[Tensor], Tensor]] = [
            *(lambda index, turn=turn: images[(index + turn) % len(images)] for turn in range(1, STAND_INS + 1)),
            lambda index: 1 - images[index],
            lambda index: torch.zeros_like(images[index]),
            lambda index: torch.ones_like(images[index]),
            lambda index: torch.rand_like(images[index]).round(),
        ]
        lacking = nearest.distances.isinf()
        for make in makers:
            for index in nearest.batches(nearest.distances.isinf()):
                nearest.offer("another image", make(index), index)
        self.pull_in("another image", lambda index: nearest.examples[index], lacking & nearest.distances.isfinite())

    def _shrink(self, model: Model, plan: Shrinking, name: str) -> None:
        nearest, widest = self.nearest, self.nearest.ball.widest(self.nearest.images).eps
        # Rivals that seem out of reach are taken in the order of their logits.
        by_logit = self.clean.argsort(dim=1, descending=True)[:, :-1]
        ranked = by_logit.gather(1, self.reach.gather(1, by_logit).argsort(dim=1, stable=True))
        for rank, rival in enumerate(ranked.T[: plan.rivals]):
            reach = self.reach.gather(1, rival[:, None]).squeeze(1)
            promising = (reach <= (plan.within or inf) * nearest.distances) | (rank == 0)
            for index in nearest.batches(self.attacked & promising):
                images, ball = nearest.images[index], nearest.ball.of(index)
                known = nearest.distances[index].to(images)
                radius = known.where(known.isfinite(), reach[index].clamp_max(widest))
                radius = (plan.first_radius * radius).minimum(radius.clamp_min(widest))
                starts = {"clean": images, "nearest": nearest.examples[index]}
                start = starts[plan.start] if plan.start in starts else _scattered(ball, images, radius)
                pairs = torch.stack([nearest.labels[index], rival[index]], 1)
                if plan.start == "nearest":
                    pairs[:, 1] = nearest.predictions[index].where(known.isfinite(), rival[index])
                pace = plan.model_dump(include={"steps", "first_step", "first_shrink"})
                found, seems = shrink(
                    model, images, pairs, ball, start=start, radius=radius, lead=self.lead[index], **pace
                )
                self.reach[index, pairs[:, 1]] = seems
                nearest.offer(name, found, index)


def _scattered(ball: Ball, images: Tensor, radius: Tensor) -> Tensor:
    return ball.project(torch.rand_like(images), images, radius.view(-1, 1, 1, 1))
