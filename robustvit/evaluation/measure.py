"""Running a suite on one chunk of images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil

import numpy as np
import torch
from torch import Tensor

from robustvit.errors import InputError, require_range
from robustvit.evaluation.cascade import run_cascade
from robustvit.evaluation.distance import find_distances
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.scoring import Scores, attack_alone, check_single_attacks
from robustvit.evaluation.single_attacks import SingleAttack
from robustvit.evaluation.suites import Cascade, Distance, Suite
from robustvit.evaluation.verdict import INCONCLUSIVE, WARNINGS, model_signs, told
from robustvit.evaluation.victim import Victim
from robustvit.results.distances import MINIMUM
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
        """The nearest example lies on the very boundary, which only a model with one answer for each image has."""
        if self.suite.distance and (victim.random or victim.batch_dependent):
            fault = "is random" if victim.random else "answers by the rest of its batch"
            raise InputError(
                f"the model {fault}, so an image has no one minimum distance: use suite adaptive with --curve"
            )


def chunks(count: int, image_values: int) -> list[range]:
    """Split `count` images of `image_values` numbers each into chunks of nearly equal size.

    >>> chunks(1001, 3 * 32 * 32)
    [range(0, 500), range(500, 1001)]
    """
    pieces = ceil(count / max(1, min(CHUNK_IMAGES, CHUNK_VALUES // image_values)))
    return [range(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def measure(
    victim: Victim, protocol: Protocol, images: Tensor, labels: Tensor, ids: Sequence[str], number: int
) -> tuple[Part, Tensor]:
    """The rows of chunk `number`, and its worst examples. Its random numbers depend on no other chunk."""
    images, labels, passes = images.to(victim.device), labels.to(victim.device), victim.passes
    with seeded(int(np.random.SeedSequence([protocol.seed, number]).generate_state(1)[0])):
        judge = Judge(victim, images, labels, protocol.threat, protocol.suite.draws)
        if protocol.suite.distance:
            part, examples = _measure_distances(judge, protocol.suite.distance, ids)
        else:
            part, examples = _measure_accuracy(judge, protocol, ids), judge.worst
    part.passes = victim.passes - passes
    return part, examples


def _measure_accuracy(main: Judge, protocol: Protocol, ids: Sequence[str]) -> Part:
    # The main eps goes first and starts from nothing, so that its attacks are the same with a curve as without.
    scores = _run_attacks(main, protocol)
    curve: dict[str, Tensor] = {}
    signs: set[str] = set()
    reasons: set[str] = set()
    smaller: Judge | None = None
    for eps in sorted({*protocol.curve, main.threat.eps}):
        judge = main
        if eps != main.threat.eps:
            judge = Judge(main.victim, main.images, main.labels, replace(main.threat, eps=eps), main.draws)
        if smaller is not None:
            # Only where the image still stands: one that is broken keeps the example made for its own eps.
            index = judge.open.nonzero().squeeze(1)
            judge.offer("smaller eps", smaller.worst[index], index)
        if judge is not main:
            _run_attacks(judge, protocol)
        curve[str(Fraction(eps))], smaller = judge.robust(), judge
        signs |= judge.signs
        # Where nothing stands, no stronger attack could lower the figure.
        if judge.standing.any():
            reasons |= judge.signs

    rows = _rows(main, main.robust(), main.predictions().cpu().mode(0).values, main.worst, main.found_by, ids)
    scores.add_to(rows)
    if not protocol.suite.attacks:
        for row in rows:
            row.robust = None
    if protocol.curve:
        for row, values in zip(rows, torch.stack(list(curve.values()), 1).tolist(), strict=True):
            row.curve = dict(zip(curve, values, strict=True))
    return Part(rows, 0, told(WARNINGS, signs) + scores.warnings(), told(INCONCLUSIVE, reasons))


def _run_attacks(judge: Judge, protocol: Protocol) -> Scores:
    suite = protocol.suite
    judge.signs |= model_signs(judge.victim, bool(suite.attacks))
    if not suite.attacks:
        return Scores(torch.ones_like(judge.open))
    checks_seed = new_seed()
    # The papers judge by a single draw, here too.
    scores = Scores(judge.predictions()[0] == judge.labels if suite.correct_only else torch.ones_like(judge.open))

    for part in (parts := judge.threat.parts()):
        scores.prefix = f"{part.budget}: " if len(parts) > 1 else ""
        with judge.within(part):
            for attack, _ in product(suite.attacks, range(protocol.repeats)):
                if isinstance(attack, Cascade):
                    for stage in run_cascade(judge, attack):
                        scores.add(stage, judge.robust())
                elif isinstance(attack, SingleAttack):
                    attack_alone(judge, attack, scores)
            if not any(isinstance(attack, Cascade) for attack in suite.attacks):
                with seeded(checks_seed):
                    check_single_attacks(judge, suite, scores)
    return scores


def _measure_distances(judge: Judge, plan: Distance, ids: Sequence[str]) -> tuple[Part, Tensor]:
    """Each row's example is the nearest one, within eps or not."""
    judge.signs |= model_signs(judge.victim, is_attacked=True)
    found = find_distances(judge, plan)
    robust = (found.distances > judge.threat.eps).double()
    rows = _rows(judge, robust, found.predictions, found.examples, found.found_by, ids)
    for row, distance in zip(rows, found.distances.tolist(), strict=True):
        row.distances[MINIMUM] = None if np.isinf(distance) else distance
    return Part(rows, 0, told(WARNINGS, judge.signs), told(INCONCLUSIVE, judge.signs)), found.examples


def _rows(
    judge: Judge, robust: Tensor, predictions: Tensor, examples: Tensor, found_by: list[str | None], ids: Sequence[str]
) -> list[Row]:
    distances = judge.threat.measure(examples - judge.images).flatten()
    figures = (each.tolist() for each in (judge.labels, judge.clean, robust, predictions, distances))
    rows = [Row(*values) for values in zip(ids, *figures, found_by, strict=True)]
    for row, prediction in zip(rows, judge.clean_predictions.tolist(), strict=True):
        row.clean_prediction = prediction
    return rows
