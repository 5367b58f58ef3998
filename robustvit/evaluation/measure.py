"""Running a suite on one chunk of images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import ceil

import numpy as np
import torch
from torch import Tensor

from robustvit.errors import InputError, require_range
from robustvit.evaluation.cascade import run_cascade
from robustvit.evaluation.checks import (
    ADVICE,
    WITHOUT_ATTACKS,
    challenge_flat_outputs,
    inspect_gradients,
    inspect_outputs,
)
from robustvit.evaluation.distance import find_distances
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.single_attacks import Single
from robustvit.evaluation.suites import Cascade, Distance, Suite
from robustvit.evaluation.victim import Victim
from robustvit.results.distances import LEAST
from robustvit.results.rows import Part, Row
from robustvit.seeding import new_seed, seeded
from robustvit.threats import Threat
from robustvit.threats.fraction import Fraction

# A chunk is large, so that its survivors fill batches, and bounded, so that memory does not grow with the set.
CHUNK_IMAGES, CHUNK_VALUES = 1000, 2**25


@dataclass(frozen=True)
class Protocol:
    """A suite, and how it is run. `curve` holds further values of eps to run it at."""

    suite: Suite
    threat: Threat
    seed: int = 0
    repeats: int = 1
    batch_size: int = 128
    curve: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**32 - 1)
        require_range("repeats", self.repeats, 1, 1000)
        require_range("batch_size", self.batch_size, 1)
        self.suite.require_installed()
        for eps in self.curve:
            replace(self.threat, eps=eps)
        if self.suite.distance and not self.suite.distance.serves(self.threat):
            kind = self.threat.title.lower()
            raise InputError(f"suite {self.suite.name} measures in linf, l2 or l1: for a {kind}, use suite adaptive")
        for attack in self.suite.attacks:
            if not attack.serves(self.threat):
                kinds = " and ".join(kind.title for kind in attack.threats)
                raise InputError(
                    f"suite {self.suite.name} holds {kinds} attacks: for {self.threat.budget}, use adaptive or quick"
                )
        if not self.suite.attacks and (self.curve or self.repeats > 1):
            raise InputError(f"suite {self.suite.name} has no attacks, so it takes neither a curve nor repeats")
        if self.suite.distance and (self.curve or self.repeats > 1):
            raise InputError(
                f"suite {self.suite.name} gives the whole curve in one run: leave out --curve and --repeats"
            )

    def require_measurable(self, victim: Victim) -> None:
        """A least change lies on the very boundary, which only a model with one answer for each image has."""
        if self.suite.distance and (victim.random or victim.batch_dependent):
            fault = "is random" if victim.random else "answers by the rest of its batch"
            raise InputError(f"the model {fault}, so an image has no one least change: use suite adaptive with --curve")


def chunks(count: int, image_values: int) -> list[range]:
    """Split `count` images of `image_values` numbers each into chunks of nearly equal size.

    >>> chunks(1001, 3 * 32 * 32)
    [range(0, 500), range(500, 1001)]
    """
    pieces = ceil(count / max(1, min(CHUNK_IMAGES, CHUNK_VALUES // image_values)))
    return [range(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


@dataclass
class _Columns:
    """For each attack and repeat, one value for each image. NaN marks an image that the attack leaves out."""

    correct: dict[str, list[Tensor]] = field(default_factory=dict)
    distances: dict[str, Tensor] = field(default_factory=dict)
    prefix: str = ""

    def add(self, name: str, values: Tensor) -> None:
        self.correct.setdefault(self.prefix + name, []).append(values)


def measure(
    victim: Victim, protocol: Protocol, images: Tensor, labels: Tensor, ids: Sequence[str], number: int
) -> tuple[Part, Tensor]:
    """The rows of chunk `number`, and its worst examples. Its random numbers depend on no other chunk."""
    images, labels, passes = images.to(victim.device), labels.to(victim.device), victim.passes
    eps = protocol.threat.eps
    curve: dict[str, Tensor] = {}
    findings: set[str] = set()
    smaller: Judge | None = None
    with seeded(int(np.random.SeedSequence([protocol.seed, number]).generate_state(1)[0])):
        # The main eps goes first and starts from nothing, so that its attacks are the same with a curve as without.
        main = Judge(victim, images, labels, protocol.threat, protocol.suite.draws)
        if protocol.suite.distance:
            rows, examples = _least_changes(main, protocol.suite.distance, ids)
            return Part(rows, victim.passes - passes, *_verdict(main.findings)), examples
        columns = _run_attacks(main, protocol)
        for each in sorted({*protocol.curve, eps}):
            threat = replace(protocol.threat, eps=each)
            judge = main if each == eps else Judge(victim, images, labels, threat, protocol.suite.draws)
            if smaller is not None:
                # Only where the image still stands: one that is broken keeps the example made for its own eps.
                index = judge.open.nonzero().squeeze(1)
                judge.offer("smaller eps", smaller.worst[index], index)
            if judge is not main:
                _run_attacks(judge, protocol)
            curve[str(Fraction(each))], smaller = judge.robust(), judge
            findings |= judge.findings
        rows = _rows(main, columns, ids)

    if not protocol.suite.attacks:
        for row in rows:
            row.robust = None
    if protocol.curve:
        for row, values in zip(rows, torch.stack(list(curve.values()), 1).tolist(), strict=True):
            row.curve = dict(zip(curve, values, strict=True))
    return Part(rows, victim.passes - passes, *_verdict(findings)), main.worst


def _verdict(findings: set[str]) -> tuple[list[str], list[str]]:
    """The warnings, and the reasons why there is no headline."""
    warnings = [text for key, text in ADVICE.items() if key in findings]
    return warnings, [ADVICE[key] for key in ("unrepaired", "lucky") if key in findings]


def _least_changes(judge: Judge, plan: Distance, ids: Sequence[str]) -> tuple[list[Row], Tensor]:
    """Each row's example is the nearest one, within eps or not."""
    nearest = find_distances(judge, plan)
    robust, sizes = (nearest.distances > judge.threat.eps).double(), nearest.distances.nan_to_num(posinf=0)
    figures = (each.tolist() for each in (judge.labels, judge.clean, robust, nearest.predictions, sizes))
    rows = [Row(*values) for values in zip(ids, *figures, nearest.found_by, strict=True)]
    for row, prediction, least in zip(rows, judge.clean_predictions.tolist(), nearest.distances.tolist(), strict=True):
        row.clean_prediction, row.distances[LEAST] = prediction, None if np.isinf(least) else least
    return rows, nearest.examples


def _run_attacks(judge: Judge, protocol: Protocol) -> _Columns:
    columns, suite = _Columns(), protocol.suite
    if not suite.attacks:
        judge.findings |= inspect_outputs(judge) & WITHOUT_ATTACKS
        return columns
    judge.findings |= inspect_outputs(judge) | inspect_gradients(judge.victim, judge)
    # The papers judge by a single draw, here too.
    covered = judge.predictions()[0] == judge.labels if suite.correct_only else torch.ones_like(judge.open)

    for part in (parts := judge.threat.parts()):
        columns.prefix = f"{part.budget}: " if len(parts) > 1 else ""
        with judge.within(part):
            for attack, _ in product(suite.attacks, range(protocol.repeats)):
                if isinstance(attack, Cascade):
                    for stage in run_cascade(judge, attack):
                        columns.add(stage, judge.robust().where(covered, torch.nan))
                elif isinstance(attack, Single):
                    _run_alone(judge, attack, covered, columns)
            if suite.rests_on_cross_entropy:
                judge.findings |= challenge_flat_outputs(judge)
    return columns


def _run_alone(judge: Judge, attack: Single, covered: Tensor, columns: _Columns) -> None:
    """Score an attack by itself, and then let its examples compete for the worst case."""
    victim, threat = judge.victim, judge.threat
    name, unbounded = attack.title(victim), attack.unbounded
    victim.meter.stage(name, judge.open)
    if victim.random and not attack.averages_draws:
        judge.findings.add("lucky")

    index = covered.nonzero().squeeze(1)
    correct = torch.full_like(judge.clean, torch.nan)
    distance = correct.clone()
    if len(index):
        images, labels = judge.images[index], judge.labels[index]
        with seeded(new_seed()):
            examples = attack.examples(victim, images, labels, threat.of(index)) if threat.eps or unbounded else images
        examples = torch.where(examples.isnan(), images, examples) if unbounded else judge.admit(examples, index)
        draws = 1 if attack.scored_once else judge.draws
        correct[index] = (victim.draw(examples, draws).argmax(2) == labels).double().mean(0)
        distance[index] = threat.measure(examples - images).flatten().double()
        inside = (distance[index] <= threat.eps) | (not unbounded)
        judge.offer(name, examples[inside], index[inside])

    columns.add(name, correct)
    if unbounded:
        columns.add(f"{name} within eps", judge.clean.where(distance > threat.eps, correct))
        columns.distances[columns.prefix + name] = distance.where(
            (correct == 0) & (distance > 0) & (judge.clean > 0), torch.nan
        )


def _rows(judge: Judge, columns: _Columns, ids: Sequence[str]) -> list[Row]:
    distances = judge.threat.measure(judge.worst - judge.images).flatten()
    figures = (judge.labels, judge.clean, judge.robust(), judge.predictions().cpu().mode(0).values, distances)
    rows = [Row(*values) for values in zip(ids, *(each.tolist() for each in figures), judge.found_by, strict=True)]
    for row, prediction in zip(rows, judge.clean_predictions.tolist(), strict=True):
        row.clean_prediction = prediction
    for name, repeats in columns.correct.items():
        for row, values in zip(rows, torch.stack(repeats, 1).tolist(), strict=True):
            row.attacks[name] = None if np.isnan(values[0]) else values
    for name, column in columns.distances.items():
        for row, value in zip(rows, column.tolist(), strict=True):
            row.distances[name] = None if np.isnan(value) else value
    return rows
