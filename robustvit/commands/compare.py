"""`robustvit compare`: whether one model is better than another, on the same images."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from robustvit.config.flags import call_with_flags
from robustvit.text import printable

if TYPE_CHECKING:
    from robustvit.results.comparison import Difference, Result

SHOWN_IMAGES = 10


def run(argv: list[str]) -> None:
    call_with_flags(compare, argv, "compare")


def compare(first: str, second: str, /, all: bool = False) -> None:
    """Compare two evaluations of the same images and threat.

    Args:
        first: The --out of an evaluation, such as the old model's.
        second: That of another. Differences are this less the first.
        all: List every image that changed sides, and not ten each way.
    """
    # Slow to import, and --help needs neither.
    from robustvit.reporting.terminal import print_rows
    from robustvit.results.comparison import differences, read_result, remarks

    old, new = (read_result(Path(folder).expanduser()) for folder in (first, second))
    found, results = differences(old, new), {"first": old, "second": new}
    for name, result in results.items():
        report = result.report
        print(printable(f"{name.title():8}{result.folder}: {report.source['model']}, suite {report.suite}"))
    header = ["Accuracy", "First", "Second", "Points", "95% interval", "Gained", "Lost", "Verdict"]
    caption = ", ".join(str(part) for part in (f"{len(old.rows):,} images", old.report.threat) if part)
    print_rows(caption, [header, *([figure.capitalize(), *_words(each)] for figure, each in found.items())])
    for figure, each in found.items():
        if rows := list(_changed_rows(old, new, each, None if all else SHOWN_IMAGES)):
            more = f", {len(rows)} shown (--all lists the rest)" if len(rows) < len(each.gained + each.lost) else ""
            print_rows(f"Changed sides, {figure}{more}", [["Image", "Class", "Right only in the"], *rows])
    for remark in remarks(old, new):
        print(printable(f"Note: {remark}"))
    for name, result in results.items():
        for warning in result.report.warnings:
            print(printable(f"Warning from the {name}: {warning}"))


def _words(each: "Difference") -> list[str]:
    low, high = each.interval
    return [
        f"{each.first:.2%}",
        f"{each.second:.2%}",
        f"{100 * each.value:+.2f}",
        f"{100 * low:+.2f} to {100 * high:+.2f}",
        f"{len(each.gained):,}",
        f"{len(each.lost):,}",
        "second is better" if low > 0 else "first is better" if high < 0 else "not clear",
    ]


def _changed_rows(first: "Result", second: "Result", change: "Difference", most: int | None) -> Iterator[list[str]]:
    named = first if first.report.class_names else second
    names = dict(enumerate(named.report.class_names))
    for side, positions in {"first": change.lost, "second": change.gained}.items():
        for row in (named.rows[position] for position in positions[:most]):
            yield [row.id, names.get(row.label, str(row.label)), side]
