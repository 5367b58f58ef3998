"""Runs that differ only by their seed, as one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np

from robustvit.config.bundle import RECORDED
from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.figures import CLEAN, EVERY_DRAW, ROBUST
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


def merged_seeds(evaluations: Iterable[StoredEvaluation]) -> list[StoredEvaluation]:
    """Of evaluations on the same images and threat. The first of each family stands for it, with the mean figures."""
    families = defaultdict[object, dict[int, StoredEvaluation]](dict)
    for each in evaluations:
        run = each.run
        key = run and run.settings and (run.settings, each.variant, each.suite, each.name.endswith(RECORDED))
        if run and key and run.seed not in families[key]:
            families[key][run.seed] = each
        else:
            families[each.path][0] = each
    return [_as_one([family[seed] for seed in sorted(family)]) for family in families.values()]


def _as_one(family: list[StoredEvaluation]) -> StoredEvaluation:
    first, *others = family
    if not others:
        return first
    # Named after one run, whose name no other row has.
    name, mark, _ = first.name.partition(f" {RECORDED}")
    name += f" and {len(others)} other seed{'s' * (len(others) > 1)}{mark}"
    figures = {key: mean_of([each.figures[key] for each in family]) for key in (CLEAN, ROBUST)}
    if any(EVERY_DRAW in each.figures for each in family):
        # A report leaves it out where it is the robust accuracy.
        figures[EVERY_DRAW] = mean_of([each.figures.get(EVERY_DRAW, each.figures[ROBUST]) for each in family])
    return replace(first, name=name, figures=first.figures | figures)
