"""The figures of an evaluation, summed up from its rows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import sqrt
from statistics import NormalDist, fmean, median
from typing import Any

from robustvit.results.chance import chance_warnings
from robustvit.results.rows import Part, Row
from robustvit.threats import Threat

Interval = tuple[float, float]


@dataclass
class Report:
    """Accuracies are fractions in [0, 1], and intervals are Wilson's at 95%.

    Attributes:
        robust_accuracy: On each image's worst example within eps. None for corruptions and shift.
        every_draw_accuracy: The share of those examples that a random model gets right on every draw.
        attacks: Accuracy under each attack. For the adaptive suite, after each of its stages.
        attack_details: For each attack: samples, interval, accuracy of each repeat and, if unbounded, median_distance.
        curve: Robust accuracy at each eps, on request.
        sets: Samples, error and interval on each corrupted or shifted set, and on the clean sets that go with them.
        summary: What suites corruptions and shift derive from those errors.
        passes: Forward plus backward passes, counting each image once in each.
        source: Where the model and the images came from, with the checkpoint's hash.
        adversarial: The worst example of each image. Only `robustvit.evaluate` fills it, and it is never stored.
    """

    suite: str
    suite_version: int
    threat: Threat | None
    seed: int
    samples: int
    clean_accuracy: float
    clean_interval: Interval
    passes: int
    warnings: list[str]
    robust_accuracy: float | None = None
    robust_interval: Interval | None = None
    every_draw_accuracy: float | None = None
    attacks: dict[str, float] = field(default_factory=dict)
    attack_details: dict[str, dict[str, Any]] = field(default_factory=dict)
    curve: dict[str, float] = field(default_factory=dict)
    sets: dict[str, dict[str, Any]] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    adversarial: Any = field(default=None, repr=False, compare=False)


def wilson_interval(accuracy: float, samples: int) -> Interval:
    """The 95% interval. It errs on the wide side for a random model, whose images score between 0 and 1.

    >>> [round(end, 4) for end in wilson_interval(0.5, 100)]
    [0.4038, 0.5962]
    """
    weight = NormalDist().inv_cdf(0.975) ** 2 / samples
    centre = (accuracy + weight / 2) / (1 + weight)
    half = sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(accuracy, centre - half)), min(1.0, max(accuracy, centre + half))


def summarise(parts: Iterable[Part], suite: str, suite_version: int, threat: Threat | None, seed: int) -> Report:
    """Sum up the parts. With no `threat` nothing was attacked. Of millions of rows, only the first set's are held."""
    passes, warnings = 0, dict[str, None]()
    counts, correct = defaultdict[str, int](int), defaultdict[str, float](float)
    rows: list[Row] = []
    for part in parts:
        passes += part.passes
        warnings |= dict.fromkeys(part.warnings)
        for row in part.rows:
            counts[row.set] += 1
            correct[row.set] += row.clean
            if len(counts) == 1:
                rows.append(row)
    warnings |= dict.fromkeys(chance_warnings(rows))

    first = next(iter(counts))
    samples, clean = counts[first], correct[first] / counts[first]
    report = Report(
        suite, suite_version, threat, seed, samples, clean, wilson_interval(clean, samples), passes, list(warnings)
    )
    if threat:
        _add_attacks(report, rows)
    else:
        for name, count in counts.items():
            error = 1 - correct[name] / count
            report.sets[name] = {"samples": count, "error": error, "interval": list(wilson_interval(error, count))}
    return report


def _add_attacks(report: Report, rows: list[Row]) -> None:
    robust = [row.robust or 0.0 for row in rows]
    report.robust_accuracy = fmean(robust)
    report.robust_interval = wilson_interval(report.robust_accuracy, len(rows))
    report.every_draw_accuracy = fmean(share == 1 for share in robust)
    report.curve = {eps: fmean(row.curve[eps] for row in rows) for eps in rows[0].curve}

    for name in max((row.attacks for row in rows), key=len):
        # A chunk that had no need of an escalation stage stands at its final accuracy.
        scored = [row.attacks.get(name, [share]) for row, share in zip(rows, robust, strict=True)]
        covered = [values for values in scored if values is not None]
        if not covered:
            continue
        repeats = [fmean(repeat) for repeat in zip(*covered, strict=False)]
        report.attacks[name] = fmean(repeats)
        interval = list(wilson_interval(report.attacks[name], len(covered)))
        report.attack_details[name] = {"samples": len(covered), "interval": interval, "repeats": repeats}
        if name in rows[0].distances:
            distances = [distance for row in rows if (distance := row.distances[name]) is not None]
            report.attack_details[name]["median_distance"] = median(distances) if distances else None
