"""Scoring the attacks that have a figure of their own, and checking a suite that has only those."""

from dataclasses import dataclass, field
from math import isnan

import torch
from torch import Tensor

from robustvit.attacks.momentum_pgd import momentum_pgd
from robustvit.evaluation.checks import ATTACK_STEPS, diagnose
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.single_attacks import SingleAttack, UserFunction
from robustvit.evaluation.suites import Suite
from robustvit.results.rows import Row
from robustvit.seeding import new_seed, seeded

# With logits this near to each other, cross-entropy pushes towards all classes alike, and not towards the nearest.
FLAT_RANGE = 1.0
# exp(-margin) is zero in fp32 from about here.
SATURATING_MARGIN = 100
# An example has left the threat if projecting it moves a value this far. An attack whose median example lies this many
# times eps away is no test of the threat, even when projected.
STRAY, FAR_OUTSIDE = 1e-3, 2


@dataclass
class Scores:
    """For each attack and repeat, one value for each image. NaN marks an image that is not `covered`.

    Attributes:
        strayed: The user's attacks whose examples left the threat, and whether most lay far outside it.
    """

    covered: Tensor
    correct: dict[str, list[Tensor]] = field(default_factory=dict)
    distances: dict[str, Tensor] = field(default_factory=dict)
    strayed: dict[str, bool] = field(default_factory=dict)
    prefix: str = ""

    def add(self, name: str, values: Tensor) -> None:
        self.correct.setdefault(self.prefix + name, []).append(values.where(self.covered, torch.nan))

    def add_to(self, rows: list[Row]) -> None:
        for name, repeats in self.correct.items():
            for row, values in zip(rows, torch.stack(repeats, 1).tolist(), strict=True):
                row.attacks[name] = None if isnan(values[0]) else values
        for name, column in self.distances.items():
            for row, value in zip(rows, column.tolist(), strict=True):
                row.distances[name] = None if isnan(value) else value

    def warnings(self) -> list[str]:
        return [
            f"The attack {name} made images outside the threat. Its own figure is for those images as it made them. "
            "They count in the robust accuracy only after they are projected into the threat."
            for name in self.strayed
        ]


def attack_alone(judge: Judge, attack: SingleAttack, scores: Scores) -> None:
    """Score an attack by itself, and then let its examples compete for the worst case."""
    victim, threat, name = judge.victim, judge.threat, attack.title(judge.victim)
    victim.progress.stage(name, judge.open)
    index = scores.covered.nonzero().squeeze(1)
    correct = torch.full_like(judge.clean, torch.nan)
    distance = correct.clone()
    if len(index):
        images, labels = judge.images[index], judge.labels[index]
        made = images
        with seeded(new_seed()):
            if threat.eps or attack.unbounded:
                made = attack.examples(victim, images, labels, threat.of(index))
        made, admitted = made.where(~made.isnan(), images).clamp(0, 1), judge.admit(made, index)
        distance[index] = threat.measure(made - images).flatten().double()
        # A rotation or a blur is no longer one when it is shrunk to eps.
        has_strayed = isinstance(attack, UserFunction) and bool((made - admitted).abs().max() > STRAY)
        if has_strayed:
            scores.strayed[name] = bool(distance[index].median() > FAR_OUTSIDE * threat.eps)
        scored = made if attack.unbounded or has_strayed else admitted
        draws = 1 if attack.scored_once else judge.draws
        correct[index] = (victim.draw(scored, draws).argmax(2) == labels).double().mean(0)
        counts = distance[index] <= threat.eps if attack.unbounded else torch.ones_like(index, dtype=torch.bool)
        judge.offer(name, admitted[counts], index[counts])

    scores.add(name, correct)
    if attack.unbounded:
        scores.add(f"{name} within eps", judge.clean.where(distance > threat.eps, correct))
        is_broken = (correct == 0) & (distance > 0) & (judge.clean > 0)
        scores.distances[scores.prefix + name] = distance.where(is_broken, torch.nan)


def check_single_attacks(judge: Judge, suite: Suite, scores: Scores) -> None:
    """With no cascade to escalate, whatever hinders these attacks leaves the result inconclusive."""
    if suite.rests_on_cross_entropy:
        _attack_margins(judge)
    if sum(scores.strayed.values()) == len(suite.attacks):
        judge.signs.add("outside")
    has_eot = any(isinstance(each, SingleAttack) and each.averages_draws for each in suite.attacks)
    if judge.victim.random and not has_eot:
        judge.signs.add("no eot")
    elif judge.standing.any() and not judge.victim.batch_dependent:
        judge.victim.progress.stage("checks", judge.open)
        if signs := diagnose(judge).signs:
            judge.signs |= signs | {"masked"}


def _attack_margins(judge: Judge) -> None:
    """Where the logits are too flat or too large for cross-entropy, attack the margins, which have no scale."""
    low, high = judge.clean_logits.aminmax(dim=1)
    is_flat = bool((high - low).max() <= FLAT_RANGE)
    hindered = judge.open if is_flat else judge.open & (judge.margins < -SATURATING_MARGIN)
    if not len(index := hindered.nonzero().squeeze(1)):
        return
    victim, images, labels, threat = judge.victim, judge.images[index], judge.labels[index], judge.threat.of(index)
    found, _ = momentum_pgd(
        victim, images, labels, threat, start=images, steps=ATTACK_STEPS, batch_size=victim.batch_size
    )
    judge.offer("margin", found, index)
    if not judge.open[index].all():
        judge.signs.add("flat" if is_flat else "saturated")
