"""A report's figures, as the terminal, the page and the papers' tables all show them."""

from collections.abc import Iterator
from math import ceil
from statistics import stdev
from typing import NamedTuple, cast

from robustvit.reporting.conditions import canonical
from robustvit.reporting.tables import Measured
from robustvit.results.certificate import Certificate
from robustvit.results.report import ClassFigures, CorruptionSummary, Report, ShiftSummary
from robustvit.results.summary import class_key
from robustvit.threats.fraction import Fraction

CLEAN, ROBUST, EVERY_DRAW, MAJORITY = "clean", "robust", "every draw", "majority"
RIGHT_AND_STANDING = "right and standing"
SHOWN_CLASSES, SHOWN_ANSWERS, SHOWN_POINTS = 10, 3, 6
BELOW_MAJORITY = (
    "The robust accuracy does not clearly beat always predicting the majority class, which no attack can lower."
)
# The Lightweight paper's tables read the corruptions' mean under this name.
_ALL_CORRUPTIONS = "Tiny-ImageNet-C"


class Figure(NamedTuple):
    """A table reads it by `key`, and without a `label` nothing else shows it. A `detail` is of one attack or eps."""

    key: str
    label: str
    measured: Measured
    note: str = ""
    detail: bool = False


def figures(report: Report) -> Iterator[Figure]:
    """An inconclusive report has no robust accuracy and no curve among them."""
    clean = Measured.share(report.clean_accuracy, report.samples)
    yield Figure(CLEAN, "Clean accuracy", clean, "every label right" if report.multi_label else "")
    if not report.threat:
        yield from _errors(report)
        return
    threat = ", ".join(filter(None, [str(canonical(report.threat)), report.attacker]))
    yield from _attacks(report, threat)
    if report.robust_accuracy is not None:
        yield from _robust(report, report.robust_accuracy, threat)
    if report.majority_accuracy is not None:
        baseline = Measured(100 * report.majority_accuracy, samples=report.samples)
        yield Figure(MAJORITY, "Majority baseline", baseline, "what always predicting the majority class keeps")


def by_key(report: Report) -> dict[str, Measured]:
    return {figure.key: figure.measured for figure in figures(report)}


def _attacks(report: Report, attacked_under: str) -> Iterator[Figure]:
    """Each attack or stage. Those of an inconclusive result have no label, as they would pass for its figure."""
    for name, accuracy in report.attacks.items():
        details, threat = report.attack_details[name], None if name == CLEAN else attacked_under
        samples, repeats, distance = details["samples"], details["repeats"], details.get("median_distance")
        deviation, notes = 0.0, []
        if len(repeats) > 1:
            deviation = stdev(repeats)
            notes.append(f"deviation {deviation:.2%} over {len(repeats)} repeats")
        if samples != report.samples:
            notes.append(f"on {samples:,} correctly classified images")
        if distance is not None:
            notes.append(f"unbounded, median distance {distance:.4f}")
        if name == "black-box":
            notes.append("only a spot check on a few images, unless gradients are masked")
        label = name if report.conclusive else ""
        yield Figure(name, label, Measured.share(accuracy, samples, threat), ", ".join(notes), detail=True)
        yield Figure(f"{name} deviation", "", Measured(100 * deviation, None, samples, threat), detail=True)


def _robust(report: Report, accuracy: float, threat: str) -> Iterator[Figure]:
    measured = Measured.share(accuracy, report.samples, threat)
    if report.right_and_standing is None:
        note = report.attacker or _note_if_above_an_attack(report, accuracy)
        yield Figure(ROBUST, "Robust accuracy", measured, note)
    else:
        label = "No right label flips" if report.multi_label else f"Not taken for {report.target}"
        yield Figure(ROBUST, label, measured, report.attacker if report.access else "")
        both = Measured.share(report.right_and_standing, report.samples, threat)
        yield Figure(RIGHT_AND_STANDING, "That, and right when clean", both)
    yield from _sides(report, threat)
    for spent, share in report.query_curve.items():
        label = f"after {spent:,} {'query' if spent == 1 else 'queries'}"
        yield Figure(label, label, Measured.share(share, report.samples, threat), detail=True)
    if report.every_draw_accuracy is not None and report.every_draw_accuracy != accuracy:
        every_draw = Measured.share(report.every_draw_accuracy, report.samples, threat)
        yield Figure(EVERY_DRAW, "Right on every draw", every_draw)
    # Suite distance gives up to 50 points.
    stride = ceil(len(report.curve) / SHOWN_POINTS) if report.least_change else 1
    for place, (eps, share) in enumerate(report.curve.items(), 1):
        label = "" if place % stride else f"at eps {Fraction(eps)}"
        yield Figure(f"at {eps}", label, Measured.share(share, report.samples), detail=True)


def _sides(report: Report, threat: str) -> Iterator[Figure]:
    """The two errors of a decision by a threshold."""
    if not report.thresholds or report.multi_label or report.target is not None:
        return
    for label, name in enumerate(["False alarms", "Misses"]):
        if own := report.per_class.get(class_key(report.class_names, label)):
            attacked = Measured.share(1 - (own["robust_accuracy"] or 0), own["samples"], threat)
            yield Figure(name.lower(), name, attacked, f"under attack, and {1 - own['clean_accuracy']:.2%} when clean")


def _note_if_above_an_attack(report: Report, robust: float) -> str:
    """The worst case can stand above an attack within the threat only where the model is random."""
    for name, details in report.attack_details.items():
        has_left_threat = "median_distance" in details or any(f"attack {name} made" in each for each in report.warnings)
        if details["samples"] == report.samples and not has_left_threat and report.attacks[name] < robust - 1e-9:
            return f"above the figure of {name} by chance: the model is random, and each is scored on draws of its own"
    return ""


def _errors(report: Report) -> Iterator[Figure]:
    sets = {name: Measured.share(each["error"], each["samples"]) for name, each in report.sets.items()}
    if "corruptions" not in report.summary:
        for name, shifted in cast(dict[str, ShiftSummary], report.summary).items():
            clean = None if shifted["clean_error"] is None else sets.get(f"{name}/clean", sets["clean"])
            yield from _error_figures(name, f"Error: {name}", sets[name], clean)
        return
    summary = cast(CorruptionSummary, report.summary)
    if summary.get("generated"):
        # Under keys of their own, so that no paper's column can read them.
        mean = Measured.share(summary["mean_error"] or 0, report.samples)
        yield from _error_figures("generated", "Mean error, generated", mean, sets["clean"])
        posed = Measured.share(summary["rotation_and_shift"], report.samples)
        yield from _error_figures("rotation and shift", "Error: worst rotation and shift", posed, sets["clean"])
        return
    # Every corruption and severity shows the same pictures, so the interval counts each picture once.
    for name, error in summary["corruptions"].items():
        yield from _error_figures(name, f"Error: {name}", Measured.share(error, report.samples), sets["clean"])
    if summary["mean_error"] is not None and summary["mce"] is not None:
        mean = Measured.share(summary["mean_error"], report.samples)
        yield from _error_figures(_ALL_CORRUPTIONS, "Mean error", mean, sets["clean"])
        yield Figure("mce", "mCE", Measured(100 * summary["mce"], samples=report.samples))


def _error_figures(name: str, label: str, error: Measured, clean: Measured | None) -> Iterator[Figure]:
    note = f"{error.value - clean.value:+.2f} points on a clean error of {clean.value:.2f}%" if clean else ""
    yield Figure(f"{name} error", label, error, note)
    if clean:
        yield from (Figure(f"{name} clean", "", clean), Figure(f"{name} difference", "", error.minus(clean)))


def describe_sample(result: Report | Certificate) -> str:
    """Which images were scored."""
    if result.sampling == "first":
        return f"the first {result.samples:,} images"
    sample = "" if result.sampling == "all" else f", {result.sampling} sample"
    return f"{result.samples:,} images{sample}"


def median_distance(report: Report) -> str:
    """In words. Empty unless the suite looked for minimum distances."""
    if not report.least_change:
        return ""
    median, missed = report.least_change["median"], report.least_change["not_found"]
    words = "none" if median is None else f"{median:.4g}, of the images that are right when clean"
    return f"{words}. No example was found for {missed:,}" if missed else words


def notes(result: Report | Certificate) -> Iterator[str]:
    """What a reader must know beside the figures, the weightiest last."""
    if result.left_out:
        yield f"{result.left_out:,} of the images were left out, as the model was trained on them or on copies of them."
    yield from (f"Assumed: {assumption}" for assumption in result.assumptions)
    yield from (f"Warning: {warning}" for warning in result.warnings)
    if isinstance(result, Report) and result.robust_interval and result.majority_accuracy and not result.beats_majority:
        yield f"Warning: {BELOW_MAJORITY}"
    yield from (f"Inconclusive: {reason}" for reason in result.inconclusive)


def class_rows(report: Report) -> tuple[str, list[list[str]]]:
    """A caption, and a header and rows in words for the classes that keep least. No rows without a robust accuracy."""
    if report.robust_accuracy is None or not report.per_class:
        return "", []
    ranked = sorted(report.per_class.items(), key=lambda item: (item[1]["robust_accuracy"] or 0, -item[1]["samples"]))
    rows = [[str(name), *_class_cells(each)] for name, each in ranked[:SHOWN_CLASSES]]
    caption = "By class, weakest first"
    if len(rows) < len(ranked):
        caption = f"The {len(rows)} weakest of {len(ranked):,} classes"
    if report.multi_label:
        caption = caption.replace("classes", "labels").replace("class", "label")
    return caption, [
        [
            "Label" if report.multi_label else "Class",
            "Images",
            "Clean",
            "Robust",
            "95% interval",
            "Broken images turn into",
        ],
        *rows,
    ]


def _class_cells(each: ClassFigures) -> list[str]:
    answers = [f"{name} ({images:,})" for name, images in each["broken_into"].items()]
    if len(answers) > SHOWN_ANSWERS:
        answers[SHOWN_ANSWERS:] = ["..."]
    return [
        f"{each['samples']:,}",
        f"{each['clean_accuracy']:.1%}",
        f"{each['robust_accuracy']:.1%}",
        "{:.1%} to {:.1%}".format(*each["robust_interval"] or (0, 1)),
        ", ".join(answers),
    ]
