"""From an evaluation's rows to its figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import sqrt
from statistics import NormalDist, fmean, median

from robustvit.results.chance import chance_warnings
from robustvit.results.distances import MINIMUM, add_distances
from robustvit.results.report import ClassKey, Interval, Report
from robustvit.results.rows import Part, Row
from robustvit.threats import Threat


def wilson_interval(accuracy: float, samples: int) -> Interval:
    """The 95% interval. It errs on the wide side for a random model, whose images score between 0 and 1.

    >>> [round(end, 4) for end in wilson_interval(0.5, 100)]
    [0.4038, 0.5962]
    """
    weight = NormalDist().inv_cdf(0.975) ** 2 / samples
    centre = (accuracy + weight / 2) / (1 + weight)
    half = sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(accuracy, centre - half)), min(1.0, max(accuracy, centre + half))


def summarise(
    parts: Iterable[Part],
    suite: str,
    suite_version: int,
    threat: Threat | None,
    seed: int,
    class_names: Sequence[str] = (),
) -> Report:
    """Sum up the parts. With no `threat` nothing was attacked. Of millions of rows, only the first set's are held."""
    passes, warnings, inconclusive = 0, dict[str, None](), dict[str, None]()
    counts, correct = defaultdict[str, int](int), defaultdict[str, float](float)
    rows: list[Row] = []
    for part in parts:
        passes += part.passes
        warnings |= dict.fromkeys(part.warnings)
        inconclusive |= dict.fromkeys(part.inconclusive)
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
    report.class_names = list(class_names)
    add_classes(report, rows)
    if threat:
        _add_attacks(report, rows)
        report.inconclusive = list(inconclusive)
        if inconclusive:
            withhold(report)
    else:
        for name, count in counts.items():
            error = 1 - correct[name] / count
            report.sets[name] = {"samples": count, "error": error, "interval": list(wilson_interval(error, count))}
    return report


def withhold(report: Report) -> None:
    """Take out every figure that would be read as the model's robustness. `attacks` keeps what was tried."""
    report.upper_bound = report.robust_accuracy
    report.robust_accuracy = report.robust_interval = report.every_draw_accuracy = None
    report.curve, report.least_change, report.distances = {}, None, None
    for figures in report.per_class.values():
        figures["robust_accuracy"] = figures["robust_interval"] = None


def _add_attacks(report: Report, rows: list[Row]) -> None:
    robust = [row.robust or 0.0 for row in rows]
    report.robust_accuracy = fmean(robust)
    report.robust_interval = wilson_interval(report.robust_accuracy, len(rows))
    report.every_draw_accuracy = fmean(share == 1 for share in robust)
    report.curve = {eps: fmean(row.curve[eps] for row in rows) for eps in rows[0].curve}
    if MINIMUM in rows[0].distances and not rows[0].attacks:
        add_distances(report, rows)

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


def add_classes(report: Report, rows: Iterable[Row]) -> None:
    """The figures of each class among the clean set's rows, and the majority class's share."""
    names, uses, by_label = report.class_names, Counter(report.class_names), defaultdict[int, list[Row]](list)

    def key(label: int) -> ClassKey:
        # ImageNet has two classes called crane.
        return label if not names else names[label] if uses[names[label]] == 1 else f"{names[label]} ({label})"

    for row in rows:
        by_label[row.label].append(row)
    for label, own in sorted(by_label.items()):
        clean, robust = fmean(row.clean for row in own), fmean(row.robust or 0 for row in own)
        # Suite distance keeps examples that lie beyond eps too.
        lost = (row for row in own if row.clean > 0.5 and row.robust != 1)
        broken = Counter(key(row.prediction) for row in lost if row.prediction != label)
        report.per_class[key(label)] = {
            "samples": len(own),
            "clean_accuracy": clean,
            "clean_interval": wilson_interval(clean, len(own)),
            "robust_accuracy": robust if report.threat else None,
            "robust_interval": wilson_interval(robust, len(own)) if report.threat else None,
            "broken_into": dict(broken.most_common()),
        }
    report.majority_accuracy = max(map(len, by_label.values())) / report.samples
