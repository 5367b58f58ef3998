"""A report's figures, as the terminal, the page and the papers' tables all show them."""

from collections.abc import Iterator
from statistics import stdev
from typing import NamedTuple, cast

from robustvit.reporting.tables import Measured
from robustvit.results.report import ClassFigures, CorruptionSummary, Report, ShiftSummary
from robustvit.threats.fraction import Fraction

CLEAN, ROBUST, EVERY_DRAW, MAJORITY = "clean", "robust", "every draw", "majority"
SHOWN_CLASSES, SHOWN_ANSWERS = 10, 3
# The Lightweight paper's tables read the corruptions' mean under this name.
_ALL_CORRUPTIONS = "Tiny-ImageNet-C"


class Figure(NamedTuple):
    """A table's file reads it by `key`, and without a `label` nothing else shows it. A `detail` is indented."""

    key: str
    label: str
    measured: Measured
    note: str = ""
    detail: bool = False


def figures(report: Report) -> Iterator[Figure]:
    yield Figure(CLEAN, "Clean accuracy", Measured.share(report.clean_accuracy, report.samples))
    yield from _under_attack(report) if report.threat else _errors(report)


def by_key(report: Report) -> dict[str, Measured]:
    return {figure.key: figure.measured for figure in figures(report)}


def _under_attack(report: Report) -> Iterator[Figure]:
    def attacked(accuracy: float | None) -> Measured:
        return Measured.share(accuracy or 0.0, report.samples, str(report.threat))

    for name, accuracy in report.attacks.items():
        details, threat = report.attack_details[name], None if name == CLEAN else str(report.threat)
        samples, repeats, distance = details["samples"], details["repeats"], details.get("median_distance")
        deviation = stdev(repeats) if len(repeats) > 1 else 0.0
        notes = [
            len(repeats) > 1 and f"deviation {deviation:.2%} over {len(repeats)} repeats",
            samples != report.samples and f"on {samples:,} correctly classified images",
            distance is not None and f"unbounded, median distance {distance:.4f}",
        ]
        note = ", ".join(each for each in notes if each)
        yield Figure(name, name, Measured.share(accuracy, samples, threat), note, detail=True)
        yield Figure(f"{name} deviation", "", Measured(100 * deviation, None, samples, threat))
    yield Figure(ROBUST, "Robust accuracy", attacked(report.robust_accuracy))
    if report.every_draw_accuracy != report.robust_accuracy:
        yield Figure(EVERY_DRAW, "on every draw", attacked(report.every_draw_accuracy), detail=True)
    # Suite distance gives up to 50 points.
    stride = (10 if len(report.curve) > 30 else 5) if report.least_change else 1
    for place, (eps, accuracy) in enumerate(report.curve.items(), 1):
        label = "" if place % stride else f"at eps {Fraction(eps)}"
        yield Figure(f"at {eps}", label, Measured.share(accuracy, report.samples), detail=True)
    if report.majority_accuracy is not None:
        baseline = Measured(100 * report.majority_accuracy, samples=report.samples)
        yield Figure(MAJORITY, "Majority baseline", baseline, "what always giving the commonest answer keeps")


def _errors(report: Report) -> Iterator[Figure]:
    sets = {name: Measured.share(each["error"], each["samples"]) for name, each in report.sets.items()}
    if "corruptions" not in report.summary:
        for name, shifted in cast(dict[str, ShiftSummary], report.summary).items():
            clean = None if shifted["clean_error"] is None else sets.get(f"{name}/clean", sets["clean"])
            yield from _beside_clean(name, f"Error: {name}", sets[name], clean)
        return
    summary = cast(CorruptionSummary, report.summary)
    # Every corruption and severity shows the same pictures, so the interval counts each picture once.
    for name, error in summary["corruptions"].items():
        yield from _beside_clean(name, f"Error: {name}", Measured.share(error, report.samples), sets["clean"])
    if summary["mean_error"] is not None and summary["mce"] is not None:
        mean = Measured.share(summary["mean_error"], report.samples)
        yield from _beside_clean(_ALL_CORRUPTIONS, "Mean error", mean, sets["clean"])
        yield Figure("mce", "mCE", Measured(100 * summary["mce"], samples=report.samples))


def _beside_clean(name: str, label: str, error: Measured, clean: Measured | None) -> Iterator[Figure]:
    note = f"{error.value - clean.value:+.2f} points on a clean error of {clean.value:.2f}%" if clean else ""
    yield Figure(f"{name} error", label, error, note)
    if clean:
        yield from (Figure(f"{name} clean", "", clean), Figure(f"{name} difference", "", error.minus(clean)))


def median_distance(report: Report) -> str:
    """In words. Empty unless the suite looked for the least change."""
    if not report.least_change:
        return ""
    median, missed = report.least_change["median"], report.least_change["not_found"]
    words = "none" if median is None else f"{median:.4g}, of the images that are right when clean"
    return words + f". No example was found for {missed:,}" * bool(missed)


def cautions(report: Report) -> list[str]:
    """The evaluator's warnings, and one if a model that ignores the image might do as well."""
    if not report.threat or report.majority_accuracy is None or report.beats_majority:
        return report.warnings
    unbeaten = (
        "The robust accuracy does not clearly beat always giving the commonest answer, which no attack can lower."
    )
    return [*report.warnings, unbeaten]


def class_rows(report: Report) -> tuple[str, list[list[str]]]:
    """A caption, and a header and rows in words for the classes that keep least. No rows if nothing was attacked."""
    ranked = sorted(report.per_class.items(), key=lambda item: (item[1]["robust_accuracy"] or 0, -item[1]["samples"]))
    rows = [[str(name), *_class_words(each)] for name, each in ranked[:SHOWN_CLASSES]] if report.threat else []
    caption = (
        f"The {len(rows)} weakest of {len(ranked):,} classes" if len(rows) < len(ranked) else "By class, weakest first"
    )
    return caption, rows and [["Class", "Images", "Clean", "Robust", "95% interval", "Broken images turn into"], *rows]


def _class_words(each: ClassFigures) -> list[str]:
    answers = [f"{name} ({images:,})" for name, images in each["broken_into"].items()]
    return [
        f"{each['samples']:,}",
        f"{each['clean_accuracy']:.1%}",
        f"{each['robust_accuracy']:.1%}",
        "{:.1%} to {:.1%}".format(*each["robust_interval"] or (0, 1)),
        ", ".join(answers[:SHOWN_ANSWERS] + ["..."] * (len(answers) > SHOWN_ANSWERS)),
    ]
