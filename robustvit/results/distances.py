"""What follows from each image's minimum distance: the median, and accuracy at every eps."""

from bisect import bisect_right
from collections.abc import Iterable
from math import ceil, floor, inf, log10
from statistics import median_high

from robustvit.results.report import Report
from robustvit.results.rows import Row
from robustvit.threats.fraction import Fraction

# The stored key of the minimum distance among a row's `distances`.
MINIMUM = "least change"
MOST_POINTS = 50


def minimum_distances(rows: Iterable[Row]) -> list[float]:
    """0 for an image that is wrong when clean, and infinite for one with no example."""
    return [inf if (distance := row.distances[MINIMUM]) is None else distance for row in rows]


def add_distances(report: Report, rows: list[Row]) -> None:
    assert report.threat is not None
    report.distances = minimum_distances(rows)
    right = sorted(each for each in report.distances if each)
    found = [each for each in right if each < inf]
    median = median_high(right) if right else inf
    report.least_change = {"median": median if median < inf else None, "not_found": len(right) - len(found)}
    levels = 255 if "/" in str(Fraction(report.threat.eps)) else 1
    for eps in round_steps(found[-1] * levels) if found else ():
        report.curve[str(Fraction(eps / levels))] = (len(right) - bisect_right(right, eps / levels)) / len(rows)


def round_steps(largest: float) -> list[float]:
    """Evenly spaced round numbers, of which the last is no less than `largest`.

    >>> steps = round_steps(2.33)
    >>> steps[:3], steps[-1]
    ([0.05, 0.1, 0.15], 2.35)
    """
    power = 10.0 ** floor(log10(largest / MOST_POINTS))
    step = next(each * power for each in (1, 2, 5, 10) if largest <= each * power * MOST_POINTS * (1 + 1e-9))
    return [float(f"{step * place:.6g}") for place in range(1, ceil(largest / step) + 1)]
