"""Accuracy under each corruption and severity, and where a model fails first."""

from collections import defaultdict
from statistics import fmean

from robustvit.results.report import Report


def corruption_rows(report: Report) -> tuple[str, list[list[str]]]:
    """A caption, and a header and rows in words. No rows for another suite."""
    accuracies = defaultdict[str, list[float]](list)
    for name, figures in report.sets.items():
        if "corruptions" in report.summary and "/" in name:
            accuracies[name.partition("/")[0]].append(1 - figures["error"])
    if not accuracies:
        return "", []

    def first_failure(own: list[float]) -> int:
        return next((severity for severity, share in enumerate(own, 1) if report.has_lost(share)), 6)

    rows = [["Corruption", *(f"Severity {severity}" for severity in range(1, 6)), "Loses 10 points"]]
    for name, own in sorted(accuracies.items(), key=lambda item: (first_failure(item[1]), fmean(item[1]))):
        verdict = f"at {first_failure(own)}" if first_failure(own) < 6 else "never"
        rows.append([name.replace("_", " "), *(f"{share:.1%}" for share in own), verdict])
    kind = "generated" if report.summary.get("generated") else "published"
    return f"Accuracy under {kind} corruptions, the most harmful first ({report.clean_accuracy:.1%} when clean)", rows
