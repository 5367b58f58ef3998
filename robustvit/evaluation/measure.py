"""Running a suite on one chunk of images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import ceil

import numpy as np
import torch
from torch import Tensor

from robustvit.attacks.pgd import Model
from robustvit.attacks.transfer import transfer_examples
from robustvit.evaluation.cascade import run_cascade
from robustvit.evaluation.distance import find_distances
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.protocol import Protocol
from robustvit.evaluation.querying import run_queries
from robustvit.evaluation.scoring import Scores, attack_alone, check_single_attacks
from robustvit.evaluation.single_attacks import SingleAttack
from robustvit.evaluation.suites import Cascade, Distance
from robustvit.evaluation.verdict import INCONCLUSIVE, WARNINGS, model_signs, told
from robustvit.evaluation.victim import Victim
from robustvit.results.distances import MINIMUM
from robustvit.results.rows import Part, Row
from robustvit.seeding import new_seed, seeded
from robustvit.threats.fraction import Fraction

# A chunk is large, so that its survivors fill batches, and bounded, so that memory does not grow with the set.
CHUNK_IMAGES, CHUNK_VALUES = 1000, 2**25
# Queries can cost money, so less is lost when such a job is killed.
QUERIED_IMAGES = 50


def chunks(count: int, image_values: int, most: int | None = None) -> list[range]:
    """Split `count` images of `image_values` numbers each into chunks of nearly equal size.

    >>> chunks(1001, 3 * 32 * 32)
    [range(0, 500), range(500, 1001)]
    """
    pieces = ceil(count / max(1, min(most or CHUNK_IMAGES, CHUNK_VALUES // image_values)))
    return [range(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def measure(
    victim: Victim, protocol: Protocol, images: Tensor, labels: Tensor, ids: Sequence[str], number: int
) -> tuple[Part, Tensor]:
    """The rows of chunk `number`, and its worst examples. The caller counts the passes."""
    images, labels = images.to(victim.device), labels.to(victim.device)
    with seeded(protocol.seed_of(number)):
        judge = Judge(victim, images, labels, protocol.threat, protocol.suite.draws)
        if protocol.suite.distance:
            part, examples = _measure_distances(judge, protocol.suite.distance, ids)
        elif protocol.suite.has_queries:
            part, examples = _measure_queries(judge, protocol, ids), judge.worst
        else:
            part, examples = _measure_accuracy(judge, protocol, ids), judge.worst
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
            if protocol.surrogate:
                _transfer(judge, protocol.surrogate)
                scores.add("surrogate", judge.robust())
            if not any(isinstance(attack, Cascade) for attack in suite.attacks):
                with seeded(checks_seed):
                    check_single_attacks(judge, suite, scores)
    return scores


def _transfer(judge: Judge, surrogate: Model) -> None:
    judge.victim.progress.stage("surrogate", judge.open)
    if len(index := judge.open.nonzero().squeeze(1)):
        images, labels, threat = judge.images[index], judge.labels[index], judge.threat.of(index)
        for examples in transfer_examples(surrogate, images, labels, threat, judge.victim.batch_size):
            judge.offer("surrogate", examples, index)


def _measure_queries(judge: Judge, protocol: Protocol, ids: Sequence[str]) -> Part:
    judge.signs |= model_signs(judge.victim, is_attacked=True)
    spent = run_queries(judge, protocol)
    rows = _rows(judge, judge.robust(), judge.predictions()[0], judge.worst, judge.found_by, ids)
    for row, queries in zip(rows, spent, strict=True):
        row.queries = queries
    return Part(rows, 0, told(WARNINGS, judge.signs), told(INCONCLUSIVE, judge.signs) if judge.standing.any() else [])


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
