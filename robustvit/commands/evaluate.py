"""`robustvit evaluate`: measure a model, and print the report."""

import logging
import sys

from robustvit.config.flags import call_with_flags
from robustvit.errors import FAILED_GATE
from robustvit.evaluation.choices import EvaluationRequest
from robustvit.results.report import SavedExamples
from robustvit.text import printable

log = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    request = call_with_flags(EvaluationRequest, argv, "evaluate")
    # Slow to import, and --help needs none of them.
    from robustvit.evaluation.gate import read_minimum, shortfall
    from robustvit.evaluation.request import dry_run, run_evaluation
    from robustvit.reporting.terminal import print_report

    minimum = read_minimum(request.min_robust_accuracy, request.suite)
    if request.dry_run:
        print(dry_run(request))
        return
    report = run_evaluation(request)
    print_report(report)
    if report.saved_adversarial:
        print(printable(_saved(report.saved_adversarial)))
    if minimum is not None:
        if reason := shortfall(report, minimum):
            log.error("robustvit evaluate: %s", reason)
            sys.exit(FAILED_GATE)
        log.info("The robust accuracy meets the minimum of %g%%.", 100 * minimum)


def _saved(counts: SavedExamples) -> str:
    folder, saved, lost, rounded = counts["folder"], counts["saved"], counts["lost"], counts["from_rounded"]
    if not saved + lost:
        return f"The attacks broke no image, so {folder} has no PNGs."
    words = f"{saved:,} of {saved + lost:,} broken images have a PNG in {folder} that fools the model when read back."
    if lost:
        words += f" For the other {lost:,}, no 8-bit example was found within the threat."
    if rounded:
        words += f" {rounded:,} are measured from the rounded image, as no PNG is near enough to the unrounded."
    return words
