"""`robustvit evaluate`: measure a model, and print the report."""

from collections.abc import Iterator
from statistics import stdev

from robustvit.config.parser import Special, call_with_flags
from robustvit.evaluation.cost import Estimated
from robustvit.evaluation.findings import ADVICE
from robustvit.evaluation.job import evaluate_into
from robustvit.results.report import Report


def run(argv: list[str]) -> None:
    special: Special = {
        "--dry-run": {"action": "store_true", "help": "Check the request and say how long it would take."}
    }
    try:
        report = call_with_flags(evaluate_into, argv, "evaluate", special)
    except Estimated as estimate:
        print(estimate)
        return
    figures = list(_figures(report))
    width = max(len(name) for name, _ in figures)
    for name, figure in figures:
        print(f"{name:<{width}}  {figure}")
    for warning in report.warnings:
        print(f"Warning: {warning}")


def _figures(report: Report) -> Iterator[tuple[str, str]]:
    if report.threat:
        yield "Threat model", str(report.threat)
    yield "Images", f"{report.samples:,}"
    yield "Clean accuracy", _with_interval(report.clean_accuracy, report.clean_interval)
    for name, accuracy in report.attacks.items():
        details, notes = report.attack_details[name], ""
        if len(details["repeats"]) > 1:
            notes += f"  deviation {stdev(details['repeats']):.2%} over {len(details['repeats'])} repeats"
        if details["samples"] != report.samples:
            notes += f"  on {details['samples']:,} correctly classified images"
        if details.get("median_distance") is not None:
            notes += f"  unbounded, median distance {details['median_distance']:.4f}"
        if name == "black-box" and ADVICE["escalated"] not in report.warnings:
            notes += "  only a spot check, on a few survivors"
        yield f"  {name}", f"{accuracy:7.2%}{notes}"
    if report.robust_accuracy is not None and report.robust_interval:
        yield "Robust accuracy", _with_interval(report.robust_accuracy, report.robust_interval)
        if report.every_draw_accuracy != report.robust_accuracy:
            yield "  on every draw", f"{report.every_draw_accuracy:7.2%}"
    for eps, accuracy in report.curve.items():
        yield f"  at eps {eps}", f"{accuracy:7.2%}"
    for name, value in report.summary.items():
        if isinstance(value, dict):
            yield _spelt(name), ""
            yield from ((f"  {_spelt(key)}", f"{each:7.2%}") for key, each in value.items() if each is not None)
        elif value is not None:
            yield _spelt(name), f"{value:7.2%}"
    yield "Passes", f"{report.passes:,}"


def _with_interval(accuracy: float, interval: tuple[float, float]) -> str:
    return f"{accuracy:7.2%}  (95% interval {interval[0]:.1%} to {interval[1]:.1%})"


def _spelt(key: str) -> str:
    return "mCE" if key == "mce" else key[0].upper() + key[1:].replace("_", " ")
