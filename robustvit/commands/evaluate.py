"""`robustvit evaluate`: measure a model, and print the report."""

import sys
from collections.abc import Iterator

from robustvit.config.parser import Special, call_with_flags
from robustvit.evaluation.cost import Estimated
from robustvit.evaluation.gate import BelowMinimum
from robustvit.evaluation.request import evaluate_into
from robustvit.evaluation.verdict import WARNINGS
from robustvit.reporting.figures import cautions, class_rows, figures, median_distance
from robustvit.reporting.formats import print_rows
from robustvit.results.report import Report, SavedExamples
from robustvit.text import valid_text

# A crash is 1, and bad input 2.
BELOW_MINIMUM = 3


def run(argv: list[str]) -> None:
    special: Special = {
        "--dry-run": {"action": "store_true", "help": "Check the request and say how long it would take."}
    }
    try:
        _show(call_with_flags(evaluate_into, argv, "evaluate", special))
    except Estimated as estimate:
        print(estimate)
    except BelowMinimum as failure:
        _show(failure.report)
        print(f"robustvit evaluate: {failure}", file=sys.stderr)
        sys.exit(BELOW_MINIMUM)


def _show(report: Report) -> None:
    lines = list(_lines(report))
    width = max(len(name) for name, _ in lines)
    for name, figure in lines:
        print(f"{name:<{width}}  {figure}".rstrip())
    print_rows(*class_rows(report))
    if report.saved_adversarial:
        print(valid_text(_saved(report.saved_adversarial)))
    for warning in cautions(report):
        print(f"Warning: {warning}")


def _saved(counts: SavedExamples) -> str:
    folder, saved, lost, rounded = counts["folder"], counts["saved"], counts["lost"], counts["from_rounded"]
    if not saved + lost:
        return f"The attacks broke no image, so {folder} has no PNGs."
    sentences = [
        f"{saved:,} of {saved + lost:,} broken images have a PNG in {folder} that fools the model when read back.",
        f"For the other {lost:,}, no 8-bit example was found within the threat." * bool(lost),
        f"{rounded:,} are measured from the rounded image, as no PNG is near enough to the unrounded." * bool(rounded),
    ]
    return " ".join(filter(None, sentences))


def _lines(report: Report) -> Iterator[tuple[str, str]]:
    if report.threat:
        yield "Threat model", str(report.threat)
    yield "Images", f"{report.samples:,}"
    for key, label, measured, note, detail in figures(report):
        if key == "black-box" and WARNINGS["escalated"] not in report.warnings:
            note = f"{note}  only a spot check, on a few survivors".strip()
        if measured.interval and not detail:
            note = "(95% interval {:.1f}% to {:.1f}%)  ".format(*measured.interval) + note
        if label:
            yield "  " * detail + label, f"{measured.value:6.2f}%  {note}"
    if report.least_change:
        yield "Median distance", median_distance(report)
    yield "Passes", f"{report.passes:,}"
