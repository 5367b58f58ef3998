"""`robustvit compare`: whether one model is better than another, on the same images."""

import logging
import sys
from collections.abc import Iterator
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustvit.config.flags import call_with_flags
from robustvit.errors import FAILED_GATE
from robustvit.text import printable

if TYPE_CHECKING:
    from robustvit.results.comparison import Difference, Result

log = logging.getLogger(__name__)
# Of what --json prints.
FORMAT = 1
SHOWN_IMAGES = 10


def run(argv: list[str]) -> None:
    call_with_flags(compare, argv, "compare")


def compare(first: str, second: str, /, all: bool = False, fail_if_worse: bool = False, json: bool = False) -> None:
    """Compare two evaluations of the same images and threat.

    Args:
        first: The --out of an evaluation, such as the old model's.
        second: That of another. Differences are this less the first.
        all: List every image that changed sides, and not ten each way.
        fail_if_worse: Exit with code 3 if an interval lies wholly below zero, or the second is inconclusive.
        json: Print the figures as JSON, in place of the tables.
    """
    # Slow to import, and --help does not need it.
    from robustvit.results.comparison import differences, losses, read_result

    old, new = (read_result(Path(folder).expanduser()) for folder in (first, second))
    found = differences(old, new)
    reasons = losses(old, new, found) if fail_if_worse else []
    if json:
        print(_as_json(old, new, found))
    else:
        _print_tables(old, new, found, None if all else SHOWN_IMAGES)
    if reasons:
        log.error("robustvit compare: %s", ", and ".join(reasons))
        sys.exit(FAILED_GATE)


def _as_json(old: "Result", new: "Result", found: dict[str, "Difference"]) -> str:
    from robustvit.results.comparison import remarks

    plain: dict[str, Any] = {"format": FORMAT, "first": str(old.folder), "second": str(new.folder)}
    plain |= {"samples": len(old.rows), "threat": old.report.threat.plain() if old.report.threat else None}
    plain |= {"attacker": old.report.attacker, "conclusive": old.report.conclusive and new.report.conclusive}
    for figure, each in found.items():
        plain[figure] = {
            "first": each.first,
            "second": each.second,
            "difference": each.value,
            "interval": each.interval,
        }
        plain[figure] |= {side: [old.rows[at].id for at in getattr(each, side)] for side in ("gained", "lost")}
        plain[figure]["worse"] = bool(each.interval[1] < 0)
    return dumps(plain | {"notes": remarks(old, new)}, indent=2)


def _print_tables(old: "Result", new: "Result", found: dict[str, "Difference"], most_images: int | None) -> None:
    from robustvit.reporting.terminal import print_rows
    from robustvit.results.comparison import remarks

    results = {"first": old, "second": new}
    for name, result in results.items():
        report = result.report
        print(printable(f"{name.title():8}{result.folder}: {report.source['model']}, suite {report.suite}"))
    header = ["Accuracy", "First", "Second", "Points", "95% interval", "Gained", "Lost", "Verdict"]
    caption = ", ".join(
        str(part) for part in (f"{len(old.rows):,} images", old.report.threat, old.report.attacker) if part
    )
    print_rows(caption, [header, *([figure.capitalize(), *_words(each)] for figure, each in found.items())])
    for figure, each in found.items():
        if rows := list(_changed_rows(old, new, each, most_images)):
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
            yield [row.id, "" if row.labels else names.get(row.label, str(row.label)), side]
