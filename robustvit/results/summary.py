"""From an evaluation's rows to its figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from statistics import fmean, median
from typing import Any

from robustvit.results.chance import chance_warnings
from robustvit.results.distances import MINIMUM, add_distances
from robustvit.results.report import ClassFigures, ClassKey, Report, wilson_interval
from robustvit.results.rows import LabelRow, Part, Row
from robustvit.threats import Threat


def summarise(
    parts: Iterable[Part],
    suite: str,
    suite_version: int,
    threat: Threat | None,
    seed: int,
    class_names: Sequence[str] = (),
    **attacker: Any,
) -> Report:
    """Sum up the parts. With no `threat` nothing was attacked. Of millions of rows, only the first set's are held.

    Args:
        attacker: The report's fields on what the attacker had, and had to reach.
    """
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
        suite,
        suite_version,
        threat,
        seed,
        samples,
        clean,
        wilson_interval(clean, samples),
        passes,
        list(warnings),
        **attacker,
    )
    report.class_names = list(class_names)
    if rows[0].labels:
        _add_labels(report, rows)
    else:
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
    report.robust_accuracy = report.robust_interval = report.every_draw_accuracy = report.right_and_standing = None
    report.curve, report.query_curve, report.least_change, report.distances = {}, {}, None, None
    for figures in report.per_class.values():
        figures["robust_accuracy"] = figures["robust_interval"] = None


def _add_attacks(report: Report, rows: list[Row]) -> None:
    robust = [row.robust or 0.0 for row in rows]
    report.robust_accuracy = fmean(robust)
    report.robust_interval = wilson_interval(report.robust_accuracy, len(rows))
    report.every_draw_accuracy = fmean(share == 1 for share in robust)
    report.curve = {eps: fmean(row.curve[eps] for row in rows) for eps in rows[0].curve}
    if report.multi_label or report.target is not None:
        report.right_and_standing = fmean(row.right_and_standing for row in rows)
    if report.max_queries and report.access != "transfer":
        marks = (digit * 10**power for power in range(7) for digit in (1, 3))
        for spent in [*(mark for mark in marks if mark < report.max_queries), report.max_queries]:
            report.query_curve[spent] = fmean(row.queries is None or row.queries > spent for row in rows)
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


def class_key(names: Sequence[str], label: int) -> ClassKey:
    # ImageNet has two classes called crane.
    return label if not names else names[label] if names.count(names[label]) == 1 else f"{names[label]} ({label})"


def add_classes(report: Report, rows: Iterable[Row]) -> None:
    """The figures of each class among the clean set's rows, and the majority class's share."""
    key, by_label = cache(partial(class_key, report.class_names)), defaultdict[int, list[Row]](list)
    for row in rows:
        by_label[row.label].append(row)
    for label, own in sorted(by_label.items()):
        # Suite distance keeps examples that lie beyond eps too.
        lost = (row for row in own if row.clean > 0.5 and row.robust != 1)
        broken = Counter(key(row.prediction) for row in lost if row.prediction != label)
        report.per_class[key(label)] = _class_figures(own, broken)
    report.majority_accuracy = max(map(len, by_label.values())) / report.samples


def _add_labels(report: Report, rows: list[Row]) -> None:
    """The figures of each of many labels, and the share of the commonest set of them."""
    report.multi_label, each_image = True, [row.labels for row in rows]
    for label, own in enumerate(zip(*each_image, strict=True)):
        lost = (each for each in own if each.clean > 0.5 and each.robust not in (1, None))
        broken = Counter[ClassKey]("misses" if each.present else "false alarms" for each in lost)
        report.per_class[class_key(report.class_names, label)] = _class_figures(own, broken)
    label_sets = Counter(tuple(each.present for each in labels) for labels in each_image)
    report.majority_accuracy = max(label_sets.values()) / report.samples


def _class_figures(own: Sequence[Row] | Sequence[LabelRow], broken: Counter[ClassKey]) -> ClassFigures:
    clean = fmean(each.clean for each in own)
    robust = None if own[0].robust is None else fmean(each.robust or 0 for each in own)
    return {
        "samples": len(own),
        "clean_accuracy": clean,
        "clean_interval": wilson_interval(clean, len(own)),
        "robust_accuracy": robust,
        "robust_interval": None if robust is None else wilson_interval(robust, len(own)),
        "broken_into": dict(broken.most_common()),
    }
