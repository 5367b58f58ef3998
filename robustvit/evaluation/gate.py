"""A minimum robust accuracy, for CI."""

from contextlib import suppress

from robustvit.errors import InputError
from robustvit.evaluation.suites import read_suite
from robustvit.results.report import Report

# 45.1% is not the float that 451 of 1,000 is.
ROUNDING = 1e-12


def read_minimum(given: float | str | None, suite: str) -> float | None:
    """A fraction, from 0.45 or 45%. A bare 45 is refused, as a bare 1 could then mean either."""
    if given is None:
        return None
    if not read_suite(suite).attacks:
        raise InputError(f"suite {suite} has no attacks, so --min_robust_accuracy has nothing to judge")
    text, share = str(given).strip(), -1.0
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= share <= 1:
        cure = f"{share / 100:g} or {share:g}%" if 1 < share <= 100 and "%" not in text else "one such as 0.45 or 45%"
        raise InputError(f"--min_robust_accuracy {text!r} is no share of the images: write {cure}")
    return share


def shortfall(report: Report, minimum: float) -> str | None:
    """Why the model does not pass, or None if it does."""
    if report.robust_accuracy is None:
        return "the result is inconclusive, so it meets no minimum"
    found, majority = f"the robust accuracy, {100 * report.robust_accuracy:g}%,", report.majority_accuracy or 0
    if report.robust_accuracy < minimum - ROUNDING:
        return f"{found} is below the minimum of {100 * minimum:g}%"
    if (correct := report.correct_under_attack or 0) <= majority + ROUNDING:
        found = (
            found if correct == report.robust_accuracy else f"the share that is right and stands, {100 * correct:g}%,"
        )
        return f"{found} does not beat the {100 * majority:g}% that always predicting the majority class keeps"
    return None
