"""`robustvit compare`: whether one model is better than another, on the same images."""

from collections.abc import Iterator
from pathlib import Path

from robustvit.config.parser import Parser
from robustvit.reporting.formats import print_rows
from robustvit.results.comparison import Difference, Result, differences, read_result, remarks
from robustvit.text import printable

SHOWN_IMAGES = 10


def run(argv: list[str]) -> None:
    parser = Parser(prog="robustvit compare", description="Compare two evaluations of the same images and threat.")
    parser.add_argument("first", metavar="RESULT_DIR", help="The --out of an evaluation, such as the old model's.")
    parser.add_argument("second", metavar="RESULT_DIR", help="That of another. Differences are this less the first.")
    parser.add_argument(
        "--all", action="store_true", help=f"List every image that changed sides, not {SHOWN_IMAGES} each way."
    )
    flags = parser.parse_args(argv)
    first, second = (read_result(Path(folder).expanduser()) for folder in (flags.first, flags.second))
    found = differences(first, second)

    for name, result in {"First": first, "Second": second}.items():
        print(printable(f"{name:8}{result.folder}: {result.report.source['model']}, suite {result.report.suite}"))
    header = ["Accuracy", "First", "Second", "Points", "95% interval", "Gained", "Lost", "Verdict"]
    caption = ", ".join(str(part) for part in (f"{len(first.rows):,} images", first.report.threat) if part)
    print_rows(caption, [header, *([figure.capitalize(), *_words(each)] for figure, each in found.items())])
    for figure, each in found.items():
        rows = list(_changed_rows(first, second, each, None if flags.all else SHOWN_IMAGES))
        more = f", {len(rows)} shown (--all lists the rest)" * (len(rows) < len(each.gained + each.lost))
        print_rows(f"Changed sides, {figure}{more}", rows and [["Image", "Class", "Right only in the"], *rows])
    for remark in remarks(first, second):
        print(printable(f"Note: {remark}"))
    for name, result in {"first": first, "second": second}.items():
        for warning in result.report.warnings:
            print(printable(f"Warning from the {name}: {warning}"))


def _words(each: Difference) -> list[str]:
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


def _changed_rows(first: Result, second: Result, change: Difference, most: int | None) -> Iterator[list[str]]:
    named = first if first.report.class_names else second
    names = dict(enumerate(named.report.class_names))
    for side, positions in {"first": change.lost, "second": change.gained}.items():
        for row in (named.rows[position] for position in positions[:most]):
            yield [printable(row.id), printable(names.get(row.label, str(row.label))), side]
