"""The adaptive attack: cheap rounds first, and longer ones only where they have a chance."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from robustvit.attacks.margin import class_margins, clearly_wrong, margin, targeted_margin
from robustvit.attacks.momentum_pgd import momentum_pgd, screened_start, widened_start
from robustvit.attacks.pgd import Model, cross_entropy
from robustvit.attacks.randomness import with_fixed_noise
from robustvit.attacks.square import square_search
from robustvit.evaluation.checks import diagnose
from robustvit.evaluation.escalation import BLACK_BOX, escalate
from robustvit.evaluation.judge import NOISE_DEVIATIONS, Judge
from robustvit.evaluation.outputs import LOWEST_LOGIT
from robustvit.evaluation.restarts import restart_near_best
from robustvit.evaluation.suites import Cascade, Round, own_rounds
from robustvit.evaluation.surrogates import without_noise
from robustvit.evaluation.targets import Targets
from robustvit.evaluation.victim import Victim
from robustvit.seeding import new_seed

LOSSES = {"margin": margin, "targeted": targeted_margin, "cross_entropy": cross_entropy}
# AutoAttack stops at nine target classes. More are tried if some target has gained this share of what they need.
SURE_TARGETS, SURE_REAL_TARGETS, FAR_TARGET_SHARE = 9, 3, 0.75
# On a smooth loss surface, a longer round adds less than this share to a shorter one's gain, nine times in ten.
SMOOTH_GROWTH, MOST_WIDENING = 0.03, 4.0
# Restarts follow at this widening, or if the last stage breaks more than this share of the images, and more than one.
RESTART_WIDENING, LATE_SHARE = 3.0, 0.002
# For each step of a round with a screened start.
SCREENED_TRIES = 3
# A round for what lacks no more than this share of its gain runs in fp32. After a search in bf16, one more follows.
FINISHED_WITHIN = 0.05
FINISH = {"loss": "margin", "steps": 8, "within": FINISHED_WITHIN, "start": "worst", "first_step": 0.25}


def run_cascade(judge: Judge, plan: Cascade) -> Iterator[str]:
    """Attack the judge's images, and yield the name of each stage as it ends."""
    rounds = [*(plan.random_rounds if judge.victim.random else plan.rounds), *own_rounds(judge.threat)]
    if True in judge.victim.twins:
        rounds.append(Round.model_validate(FINISH | {"name": rounds[-1].name, "draws": rounds[-1].draws}))
    cascade = _Cascade(judge, rounds)
    yield from cascade.stages(judge, lambda: judge.victim in diagnose(judge).sound)
    yield from escalate(judge, cascade, plan.queries)


class _Cascade:
    """The rounds, on the model itself and on whatever surrogates the escalation finds."""

    def __init__(self, judge: Judge, rounds: list[Round]) -> None:
        self.judge, self.rounds, self.converged = judge, rounds, True

    def stages(self, judge: Judge, may_restart: Callable[[], bool], title: str | None = None) -> Iterator[str]:
        """Restarts are dear, so only the soundest gradient gets them. `title` is shown in place of the stages."""
        attack, broken = RoundAttack(judge), 0
        for name, stage in groupby(self.rounds, lambda each: each.name):
            judge.victim.progress.stage(title or name, judge.open)
            open_before = int(judge.open.sum())
            for each in stage:
                attack.run(each)
            broken = open_before - int(judge.open.sum())
            yield name
        is_rough = broken > max(1, LATE_SHARE * len(judge.images)) or attack.widening >= RESTART_WIDENING
        if is_rough and not judge.victim.random and judge.standing.any() and may_restart():
            judge.victim.progress.stage(title or "hops", judge.open)
            self.converged = restart_near_best(judge, attack.best, "hops")
            yield "hops"

    def attack(self, surrogate: Victim, stage: str, may_restart: bool) -> None:
        inner, index = self.judge.for_surrogate(surrogate), self.judge.open.nonzero().squeeze(1)
        for _ in self.stages(inner, lambda: may_restart, stage):
            pass
        self.judge.offer(stage, inner.worst[index], index)

    def random_search(self, scores: Victim, queries: int) -> int:
        judge, index = self.judge, self.judge.open.nonzero().squeeze(1)
        if not len(index):
            return 0
        scores.progress.stage(BLACK_BOX, judge.open)
        model = with_fixed_noise(scores, new_seed()) if scores.random else scores
        images, labels, threat = judge.images[index], judge.labels[index], judge.threat.of(index)
        judge.offer(BLACK_BOX, square_search(model, images, labels, threat, queries, not scores.random), index)
        return int((~judge.open[index]).sum())


class RoundAttack:
    """Runs rounds against the judge's model.

    Attributes:
        clean, best: (N, classes), each class's margin on the clean image, and the highest that it has reached.
        widening: Multiplies each round's `within`. It grows where short rounds predict long ones badly.
    """

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.clean = class_margins(judge.clean_logits, judge.labels)
        self.best, self.widening = self.clean.clone(), 1.0

    def run(self, plan: Round) -> None:
        """Attack each promising image, and offer the judge the best that comes of it."""
        judge = self.judge
        twins, is_near = judge.victim.twins, plan.within is not None and plan.within <= FINISHED_WITHIN
        twin = twins.get(False) if is_near else twins.get(True, twins.get(False))
        # The switch for the noise reaches only the model itself.
        victim = judge.victim.on(None if plan.noise == "off" else twin)
        model = _with_noise(victim, plan.noise)
        if model is None:
            return
        examples, margins = judge.worst.clone(), torch.full_like(judge.margins, -torch.inf)
        remaining, before = judge.open.clone(), self.best.clone()
        attacked = torch.zeros_like(before, dtype=torch.bool)

        for turns, index, targets in self._pairs(plan, remaining):
            labels = judge.labels[index]
            found, logits = self._attack(model, victim.batch_size, plan, index, torch.stack([labels, targets], 1))
            if twin and twin.bf16 and not victim.random:
                # Which pairs go on is decided by hundredths of a margin, which bf16 does not hold.
                logits = judge.victim(found)
            reached = margin(logits, labels)
            # An image occurs once in a turn.
            for turn in turns.unique():
                better = (turns == turn) & (reached > margins[index])
                examples[index[better]], margins[index[better]] = found[better], reached[better]
            if not judge.victim.random:
                remaining[index[clearly_wrong(logits, labels)]] = False
            if plan.noise == "drawn":
                self.best.scatter_reduce_(0, index[:, None].expand_as(logits), class_margins(logits, labels), "amax")
                attacked[index, targets] = True

        index = margins.isfinite().nonzero().squeeze(1)
        judge.offer(plan.name, examples[index], index)
        if plan.within is not None and attacked.any() and not judge.victim.random:
            growth = ((self.best - before) / (before - self.clean))[attacked].nan_to_num(0).quantile(0.9).item()
            self.widening = min(max(self.widening, growth / SMOOTH_GROWTH), MOST_WIDENING)

    def _pairs(self, plan: Round, remaining: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The turns, images and targets to attack next, by all that the attacks before them have gained.

        Images take their targets in turn, and leave `remaining` once one works. A small batch costs nearly what a
        large one does, so turns go together, up to as many pairs as there are images. The batch size has no say in
        that, as it must not change a figure.
        """
        ranking = Targets(self.judge, self.best)
        sure = ranking.first(SURE_TARGETS, SURE_REAL_TARGETS)
        counts = (plan.rivals, min(plan.rivals, SURE_TARGETS)) if plan.loss == "targeted" else (1, 0)
        chosen = ranking.first(*counts)
        targets = ranking.in_turn(chosen, sure)
        # A class that the model masks out can never win.
        untried = (chosen & (self.clean > LOWEST_LOGIT / 2)).T.gather(0, targets)
        while (waiting := untried & remaining & self._is_near(plan, sure).T.gather(0, targets)).any():
            fits = waiting.sum(1, keepdim=True).cumsum(0) <= len(remaining)
            turns, index = (waiting & fits).nonzero().T
            untried[turns, index] = False
            yield turns, index, targets[turns, index]

    def _is_near(self, plan: Round, sure: Tensor) -> Tensor:
        """(N, classes), the pairs that this round has a chance to break."""
        gains = self.best - self.clean
        if plan.within is None:
            return sure | (gains.nan_to_num(0).amax(1, keepdim=True) >= FAR_TARGET_SHARE * -self.clean)
        return -self.best - NOISE_DEVIATIONS * self.judge.spread[:, None] <= plan.within * self.widening * gains

    def _attack(
        self, model: Model, batch_size: int, plan: Round, index: Tensor, pairs: Tensor
    ) -> tuple[Tensor, Tensor]:
        judge, threat = self.judge, self.judge.threat.of(index)
        images, labels, is_random = judge.images[index], judge.labels[index], judge.victim.random
        options: dict[str, Any] = {"loss": LOSSES[plan.loss], "target": pairs if plan.loss == "targeted" else labels}
        options["batch_size"] = batch_size
        starts = {
            "clean": lambda: images,
            "random": lambda: threat.random_start(images),
            "screened": lambda: screened_start(model, images, threat, tries=SCREENED_TRIES * plan.steps, **options),
            "widened": lambda: widened_start(model, images, labels, threat, steps=max(1, plan.steps // 2), **options),
            "worst": lambda: judge.worst_within(index),
        }
        start = starts[plan.start]()
        options |= {"first_step": plan.first_step, "draws": plan.draws if is_random else 1, "stop_early": not is_random}
        return momentum_pgd(model, images, labels, threat, start=start, steps=plan.steps, **options)


def _with_noise(victim: Victim, noise: str) -> Model | None:
    if noise == "off":
        return victim.through(without_noise(victim.forward))
    return with_fixed_noise(victim, new_seed()) if noise == "fixed" else victim
