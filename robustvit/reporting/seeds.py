"""A figure over several training seeds."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np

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
