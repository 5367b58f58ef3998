"""Runs that differ only by their training seed, and their mean figures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from robustvit.config.bundle import RECORDED
from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.figures import CLEAN, EVERY_DRAW, RIGHT_AND_STANDING, ROBUST
from robustvit.reporting.tables import Measured
from robustvit.results.seeds import over_seeds, paired_difference


def mean_of(seeds: Sequence[Measured], lowest: float = 0) -> Measured:
    """One figure of several seeds. Its interval stays between `lowest` and 100."""
    if len(seeds) == 1:
        return seeds[0]
    values, intervals = [each.value for each in seeds], [each.interval for each in seeds if each.interval]
    interval = None
    if len(intervals) == len(seeds):
        lows, highs = zip(*intervals, strict=True)
        low, high = over_seeds(values, (fmean(lows), fmean(highs)))
        interval = max(low, lowest), min(high, 100)
    return replace(seeds[0], value=fmean(values), interval=interval, deviation=stdev(values), seeds=len(seeds))


def difference_of(first: Sequence[Measured], second: Sequence[Measured], paired: np.ndarray | None = None) -> Measured:
    """The first model's seeds less the second's.

    Args:
        paired: (seeds, images), the first's scores less the second's on the same images. It narrows the interval.
    """
    if len(first) != len(second):
        return mean_of(first).minus(mean_of(second))
    difference = mean_of(list(map(Measured.minus, first, second)), lowest=-100)
    if paired is None:
        return difference
    value, (low, high) = paired_difference(paired)
    return replace(difference, value=100 * value, interval=(100 * low, 100 * high))


class SeedGroup(NamedTuple):
    """Evaluations under the same conditions, in the order of their runs' seeds, and their mean figures."""

    name: str
    members: list[StoredEvaluation]
    figures: dict[str, Measured]


def seed_groups(evaluations: Iterable[StoredEvaluation]) -> list[SeedGroup]:
    """Whatever has no other seeds, or no figure to average, is a group of one."""
    found = defaultdict[object, dict[int, StoredEvaluation]](dict)
    for each in evaluations:
        record = each.run.record if each.run else None
        # Objects that were given in Python can differ in ways that no config shows.
        if record and record.finished and not record.from_python and each.report.conclusive:
            seeds = found[record.settings_sha256, each.variant, each.conditions, each.is_recorded]
            if seeds.setdefault(record.seed, each) is each:
                continue
        found[each.path][0] = each
    return [_seed_group([seeds[seed] for seed in sorted(seeds)]) for seeds in found.values()]


def _seed_group(members: list[StoredEvaluation]) -> SeedGroup:
    first, *others = members
    if not others:
        return SeedGroup(first.name, members, first.figures)
    # Named after one run, whose name no other row has.
    name, mark, _ = first.name.partition(f" {RECORDED}")
    name += f" and {len(others)} other {'seed' if len(others) == 1 else 'seeds'}{mark}"
    keys = {CLEAN, ROBUST, RIGHT_AND_STANDING} & first.figures.keys()
    figures = {key: mean_of([each.figures[key] for each in members]) for key in keys}
    if any(EVERY_DRAW in each.figures for each in members):
        # A report leaves it out where it is the robust accuracy.
        figures[EVERY_DRAW] = mean_of([each.figures.get(EVERY_DRAW, each.figures[ROBUST]) for each in members])
    return SeedGroup(name, members, first.figures | figures)
