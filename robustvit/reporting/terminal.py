"""Results in the terminal. Whatever a name holds, it is printed as text, on one line."""

from collections.abc import Iterable, Iterator

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from robustvit.reporting.certificates import facts, radius_rows
from robustvit.reporting.corruptions import corruption_rows
from robustvit.reporting.figures import class_rows, describe_sample, figures, median_distance, notes
from robustvit.reporting.formats import INCONCLUSIVE, text_blocks
from robustvit.reporting.tables import Table
from robustvit.results.certificate import Certificate
from robustvit.results.report import Report
from robustvit.text import printable


def print_report(report: Report) -> None:
    _print_facts(_report_facts(report))
    print_rows(*class_rows(report))
    print_rows(*corruption_rows(report))
    _print_notes(report)


def print_certificate(certificate: Certificate) -> None:
    _print_facts(facts(certificate).items())
    print_rows(*radius_rows(certificate))
    _print_notes(certificate)


def print_rows(caption: str, rows: list[list[str]]) -> None:
    """Under the header that comes first, with figures between a first and a last column of words."""
    if rows:
        grid = rich.table.Table(title=_text(caption), title_justify="left", box=None, pad_edge=False)
        for name in rows[0]:
            grid.add_column(_text(name), justify="right" if name in rows[0][1:-1] else "left", overflow="fold")
        for row in rows[1:]:
            grid.add_row(*map(_text, row))
        _console().print("", grid, "")


def print_table(table: Table) -> None:
    console = _console()
    console.print("", _text(table.heading), sep="\n", style="bold")
    for block in text_blocks(table):
        widest = max([12, *(len(part) for _, cells in block.rows for cell in cells for part in cell.parts)])
        room = console.width - max(sum(len(label) + 3 for label in labels) for labels, _ in block.rows)
        across = max(1, room // (widest + 3))
        # Columns that do not fit go into a further table, so that no number is ever folded.
        for shown in (slice(first, first + across) for first in range(0, len(block.columns), across)):
            grid = rich.table.Table(title=_text(block.caption), box=box.HORIZONTALS, show_edge=False, show_lines=True)
            for name in (*block.labels, *block.columns[shown]):
                grid.add_column(_text(name), justify="right" if name in block.columns else "left", overflow="fold")
            for labels, cells in block.rows:
                grid.add_row(*map(_text, labels), *(Text("\n".join(cell.parts)) for cell in cells[shown]))
            console.print(grid, "")
    for note in table.notes:
        console.print(_text(note), soft_wrap=True)


def _report_facts(report: Report) -> Iterator[tuple[str, str]]:
    if report.threat:
        yield "Threat model", str(report.threat)
    if report.attacker and report.threat:
        yield "Attacker", report.attacker
    yield "Scored", describe_sample(report)
    if not report.conclusive:
        yield "Robust accuracy", f"{INCONCLUSIVE}: no sound attack could be made"
        if report.attacks:
            yield "Tried", ", ".join(report.attacks)
    for _, label, measured, note, detail in figures(report):
        if measured.interval and not detail:
            note = "(95% interval {:.1f}% to {:.1f}%)  ".format(*measured.interval) + note
        if label:
            yield f"  {label}" if detail else label, f"{measured.value:6.2f}%  {note}"
    if report.least_change:
        yield "Median distance", median_distance(report)
    yield "Queries" if report.access else "Passes", f"{report.passes:,}"


def _print_facts(lines: Iterable[tuple[str, str]]) -> None:
    escaped = [(printable(name), printable(words)) for name, words in lines]
    width = max(len(name) for name, _ in escaped)
    for name, words in escaped:
        print(f"{name:<{width}}  {words}".rstrip())


def _print_notes(result: Report | Certificate) -> None:
    for note in notes(result):
        print(printable(note))


def _text(plain: str) -> Text:
    return Text(printable(plain))


def _console() -> Console:
    # A log file has no edge to fold at.
    return Console() if Console().is_terminal else Console(width=1000)
