"""The adaptive attack: cheap rounds first, and longer ones only where they have a chance."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from robustvit.attacks import surrogates
from robustvit.attacks.margin import clearly_wrong, climb, leads, margin, screened_start, targeted_margin, widened_start
from robustvit.attacks.pgd import Model, cross_entropy
from robustvit.attacks.randomness import with_fixed_noise
from robustvit.attacks.square import square_search
from robustvit.evaluation.checks import MASKING, UNSOUND_GRADIENTS, challenge_survivors, inspect_gradients
from robustvit.evaluation.judge import NOISE_DEVIATIONS, Judge
from robustvit.evaluation.restarts import hop
from robustvit.evaluation.suites import Cascade, Round, own_rounds
from robustvit.models.reit import reit_mode

LOSSES = {"margin": margin, "targeted": targeted_margin, "cross_entropy": cross_entropy}
SURROGATES = {"pass-through": surrogates.passing_through, "transfer": surrogates.inner_network}
# AutoAttack stops at nine rivals. Further ones are tried if some rival has gained this share of what they need.
SURE_RIVALS, FAR_RIVAL_SHARE = 9, 0.75
# A model is rugged if the last stage breaks more than this share of the images, and more than one, or at this reach.
LATE_SHARE, RUGGED_REACH = 0.002, 3.0
# On a smooth model, a longer round adds less than this share to a shorter one's gain, nine times in ten.
SMOOTH_GROWTH, WIDEST_REACH = 0.03, 4.0
# For each step of a round with a screened start.
SCREENED_TRIES = 3


def run_cascade(judge: Judge, plan: Cascade) -> Iterator[str]:
    """Attack the judge's images, and yield the name of each stage as it ends."""
    victim = judge.victim
    rounds = [*(plan.random_rounds if victim.random else plan.rounds), *own_rounds(judge.threat)]
    search = RivalSearch(judge, victim)
    for name, stage in groupby(rounds, lambda each: each.name):
        search.run_all(list(stage), name)
        yield name
    if search.calls_for_hops():
        search.hop("hops")
        yield "hops"
    victim.meter.stage("checks", judge.open)
    judge.findings |= challenge_survivors(judge)

    if judge.findings & MASKING and judge.open.any():
        judge.findings.add("escalated")
        repaired = False
        for name, call in SURROGATES.items():
            if victim.can_differentiate(call, judge.images):
                search = RivalSearch(judge, victim.through(call))
                sound = not inspect_gradients(search.model, judge)
                search.run_all([each for each in rounds if each.noise == "drawn"], name)
                # Hops are dear, so only the first sound gradients get them.
                if sound and not repaired and judge.findings & UNSOUND_GRADIENTS and search.calls_for_hops():
                    search.hop(name)
                repaired |= sound
            yield name
        if not repaired:
            judge.findings.add("unrepaired")
        # With sound gradients back in hand, random search is only a second opinion.
        _search(judge, max(1, plan.queries // 10) if repaired else plan.queries)
    yield "black-box"


class RivalSearch:
    """Rounds against one model, with a record of how near each rival class has come to each label."""

    def __init__(self, judge: Judge, model: Model) -> None:
        self.judge, self.model = judge, model
        self.exact = model is judge.victim and not judge.victim.random
        logits = judge.clean_logits
        if model is not judge.victim:
            logits = model(judge.images)
        self.clean = leads(logits, judge.labels)
        self.nearest = self.clean.clone()
        # Multiplies each round's `within`. It grows on a rugged model, where short rounds predict long ones badly.
        self.reach = 1.0
        self.broken_by_last_stage = 0

    def run_all(self, rounds: list[Round], name: str) -> None:
        """Run the rounds in turn, and credit what they break to `name`."""
        self.judge.victim.meter.stage(name, self.judge.open)
        for _, stage in groupby(rounds, lambda each: each.name):
            open_before = self.judge.open.sum()
            for each in stage:
                self.run(each, name)
            self.broken_by_last_stage = int(open_before - self.judge.open.sum())

    def calls_for_hops(self) -> bool:
        judge = self.judge
        is_rugged = self.broken_by_last_stage > max(1, LATE_SHARE * len(judge.images)) or self.reach >= RUGGED_REACH
        return is_rugged and not judge.victim.random and bool(judge.open.any())

    def hop(self, name: str) -> None:
        self.judge.victim.meter.stage(name, self.judge.open)
        if not hop(self.judge, self.model, self.nearest, name):
            self.judge.findings.add("not converged")

    def run(self, plan: Round, name: str) -> None:
        """Attack each promising image, and offer the judge the best that comes of it."""
        judge = self.judge
        model = self._with_noise(plan.noise)
        if model is None:
            return
        examples, margins = judge.worst.clone(), torch.full_like(judge.margins, -torch.inf)
        remaining, before = judge.open.clone(), self.nearest.clone()
        attacked = torch.zeros_like(before, dtype=torch.bool)

        rivals = min(plan.rivals, before.shape[1] - 1) if plan.loss == "targeted" else 1
        for rank, rival in enumerate(before.topk(rivals).indices.T):
            index = (remaining & self._promising(plan, rank, rival)).nonzero().squeeze(1)
            if not len(index):
                continue
            labels = judge.labels[index]
            found, logits = self._climb(model, plan, index, torch.stack([labels, rival[index]], 1))
            better = margin(logits, labels) > margins[index]
            examples[index[better]], margins[index[better]] = found[better], margin(logits, labels)[better]
            if self.exact:
                remaining[index] = ~clearly_wrong(logits, labels)
            if plan.noise == "drawn":
                self.nearest[index] = torch.maximum(self.nearest[index], leads(logits, labels))
                attacked[index, rival[index]] = True

        index = margins.isfinite().nonzero().squeeze(1)
        judge.offer(name, examples[index], index)
        if plan.within is not None and attacked.any() and not judge.victim.random:
            growth = ((self.nearest - before) / (before - self.clean))[attacked]
            self.reach = min(max(self.reach, growth.nan_to_num(0).quantile(0.9).item() / SMOOTH_GROWTH), WIDEST_REACH)

    def _promising(self, plan: Round, rank: int, rival: Tensor) -> Tensor:
        clean, nearest = (each.gather(1, rival[:, None]).squeeze(1) for each in (self.clean, self.nearest))
        if plan.within is None:
            largest_gain = (self.nearest - self.clean).nan_to_num(0).amax(1)
            return (largest_gain >= FAR_RIVAL_SHARE * -clean) | (rank < SURE_RIVALS)
        return -nearest - NOISE_DEVIATIONS * self.judge.spread <= plan.within * self.reach * (nearest - clean)

    def _climb(self, model: Model, plan: Round, index: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        judge, threat = self.judge, self.judge.threat.of(index)
        images, labels = judge.images[index], judge.labels[index]
        aim: dict[str, Any] = {"loss": LOSSES[plan.loss], "target": pairs if plan.loss == "targeted" else labels}
        aim["batch_size"] = judge.victim.batch_size
        starts = {
            "clean": lambda: images,
            "random": lambda: threat.random_start(images),
            "screened": lambda: screened_start(model, images, threat, tries=SCREENED_TRIES * plan.steps, **aim),
            "widened": lambda: widened_start(model, images, labels, threat, steps=max(1, plan.steps // 2), **aim),
            "worst": lambda: judge.worst_within(index),
        }
        return climb(
            model,
            images,
            labels,
            threat,
            start=starts[plan.start](),
            steps=plan.steps,
            **aim,
            first_step=plan.first_step,
            draws=plan.draws if judge.victim.random else 1,
            stop_early=self.exact,
        )

    def _with_noise(self, noise: str) -> Model | None:
        victim = self.judge.victim
        if noise == "off":
            return victim.through(_quietly) if victim.can_differentiate(_quietly, self.judge.images) else None
        return with_fixed_noise(self.model) if noise == "fixed" else self.model


def _quietly(model: nn.Module, images: Tensor) -> Any:
    with reit_mode(model, "off"):
        return surrogates.without_noise(model, images)


def _search(judge: Judge, queries: int) -> None:
    victim, index = judge.victim, judge.open.nonzero().squeeze(1)
    if not len(index):
        return

    victim.meter.stage("black-box", judge.open)

    def drawn(images: Tensor) -> Tensor:
        return victim.draw(images)[0]

    model = with_fixed_noise(drawn) if victim.random else drawn
    found = square_search(
        model, judge.images[index], judge.labels[index], judge.threat.of(index), queries, not victim.random
    )
    judge.offer("black-box", found, index)
