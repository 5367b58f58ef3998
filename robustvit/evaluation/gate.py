"""A least robust accuracy, for CI."""

import logging
from contextlib import suppress

from robustvit.errors import InputError
from robustvit.evaluation.suites import Suite
from robustvit.results.report import Report

log = logging.getLogger(__name__)


class BelowMinimum(Exception):
    """Ends an evaluation that is finished and stored, but whose model falls short."""

    def __init__(self, verdict: str, report: Report) -> None:
        super().__init__(verdict)
        self.report = report


def read_minimum(given: float | str | None, suite: Suite) -> float | None:
    """A fraction, from 0.45 or 45%. A bare 45 is refused, as a bare 1 could then mean either."""
    if given is None:
        return None
    if not suite.attacks:
        raise InputError(f"suite {suite.name} has no attacks, so --min_robust_accuracy has nothing to judge")
    text, share = str(given).strip(), -1.0
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= share <= 1:
        cure = f"{share / 100:g} or {share:g}%" if 1 < share <= 100 and "%" not in text else "one such as 0.45 or 45%"
        raise InputError(f"--min_robust_accuracy {text!r} is no share of the images: write {cure}")
    return share


def require_minimum(report: Report, least: float) -> None:
    found = report.robust_accuracy or 0.0
    # 45.1% is not the float that 451 of 1,000 is.
    if found < least - 1e-12:
        raise BelowMinimum(f"the robust accuracy, {100 * found:g}%, is below the minimum of {100 * least:g}%", report)
    log.info("The robust accuracy, %g%%, meets the minimum of %g%%.", 100 * found, 100 * least)
