"""A table in words, and as Markdown, CSV and LaTeX. Whatever a name holds, it stays text in each."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from robustvit.files import atomic_path, write_text
from robustvit.reporting.charts import chart_png
from robustvit.reporting.tables import SUFFIX, Cell, Table, TableRow, Unit, table_json
from robustvit.text import printable

INCONCLUSIVE = "inconclusive"
_NUMBER: dict[Unit, str] = {"percent": ".2f", "number": ".4f", "count": ",.0f"}
_LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After the line break that ends a row, these two would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
}


class CellText(NamedTuple):
    """A cell in words. Each part is empty where there is nothing to say."""

    value: str
    interval: str
    published: str
    sources: tuple[str, ...]

    @property
    def parts(self) -> list[str]:
        return [part for part in (self.value, self.interval, self.published) if part]


@dataclass(frozen=True)
class Block:
    """Rows in words, under a caption that gives their images and threat model."""

    caption: str
    labels: list[str]
    columns: list[str]
    rows: list[tuple[tuple[str, ...], list[CellText]]]


def text_blocks(table: Table) -> list[Block]:
    return [_block(table, rows) for rows in table.blocks()]


def _block(table: Table, rows: list[TableRow]) -> Block:
    names = [name for name in table.columns if any(name in row.cells for row in rows)]
    measured = [(name, cell.ours) for row in rows for name, cell in row.cells.items() if cell.ours]
    threats = {name: ours.threat for name, ours in measured if ours.threat}
    caption = [rows[0].labels[0]]
    if counts := {ours.samples for _, ours in measured if ours.samples}:
        caption.append(" to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)})) + " images")
    if len(set(threats.values())) == 1:
        caption, threats = [*caption, threats.popitem()[1]], {}
    if seeds := sorted({ours.seeds for _, ours in measured if ours.seeds}):
        caption.append(f"mean ± deviation over {' or '.join(map(str, seeds))} seeds")
    shown = [at for at in range(1, len(table.labels)) if any(row.labels[at] for row in rows)]
    return Block(
        ", ".join(filter(None, caption)),
        [table.labels[at] for at in shown],
        [_with_threat(name, threats.get(name)) for name in names],
        [(tuple(row.labels[at] for at in shown), [_cell_text(table, row, name) for name in names]) for row in rows],
    )


def _with_threat(column: str, threat: str | None) -> str:
    # A column's name may already give the eps that tells it from its neighbour.
    return f"{re.sub(r' at [0-9/]+$', '', column)} ({threat})" if threat else column


def _cell_text(table: Table, row: TableRow, column: str) -> CellText:
    cell, number = row.cells.get(column, Cell()), _NUMBER[table.columns[column]]
    published = "" if cell.published is None else f"published {cell.published:{number}}"
    if (difference := table.difference(cell)) is not None:
        published += f" ({difference:+{number}})"
    if cell.inconclusive:
        return CellText(INCONCLUSIVE, "", published, cell.sources)
    if cell.ours is None:
        return CellText("", "", published, ())
    interval = "[{:.1f}, {:.1f}]".format(*cell.ours.interval) if cell.ours.interval else ""
    deviation = "" if cell.ours.deviation is None else f" ± {cell.ours.deviation:{number}}"
    return CellText(f"{cell.ours.value:{number}}{deviation}", interval, published, cell.sources)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def markdown(table: Table) -> str:
    def text(plain: str) -> str:
        return re.sub(r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", _one_line(plain))

    lines = [f"# {text(table.heading)}"]
    for block in text_blocks(table):
        grid = [[*map(text, block.labels), *map(text, block.columns)]]
        grid.append(["---"] * len(block.labels) + ["--:"] * len(block.columns))
        grid += [[*map(text, labels), *(" ".join(cell.parts) for cell in cells)] for labels, cells in block.rows]
        lines += ["", text(block.caption), "", *(f"| {' | '.join(line)} |" for line in grid)]
    return "\n".join([*lines, "", *(f"- {text(note)}" for note in table.notes), ""])


def latex(table: Table) -> str:
    """Floats to include in a document that loads booktabs and graphicx."""

    def text(plain: str) -> str:
        return "".join(_LATEX.get(character, character) for character in _one_line(plain))

    def stacked(top: str, bottom: str) -> str:
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{top}\\\scriptsize {bottom}\end{{tabular}}" if bottom else top

    def heading(column: str) -> str:
        name, bracket, rest = text(column).partition(" (")
        return stacked(name, bracket.strip() + rest)

    lines = [r"% Needs \usepackage{booktabs,graphicx}.", *(f"% {_one_line(note)}" for note in table.notes)]
    for block in text_blocks(table):
        grid = [
            [*map(text, labels), *(stacked(text(f"{cell.value} {cell.interval}"), cell.published) for cell in cells)]
            for labels, cells in block.rows
        ]
        # A float cannot break across pages.
        for first in range(0, len(grid), 16):
            lines += [
                r"\begin{table}[htbp]\centering\small",
                rf"\caption{{{text(table.heading)}. {text(block.caption)}}}\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{'l' * len(block.labels)}{'r' * len(block.columns)}}}\toprule",
                " & ".join([*map(text, block.labels), *map(heading, block.columns)]) + r" \\\midrule",
                *(" & ".join(line) + r" \\\addlinespace[3pt]" for line in grid[first : first + 16]),
                r"\bottomrule\end{tabular}}",
                r"\end{table}",
            ]
    return "\n".join(lines) + "\n"


def records(table: Table) -> tuple[list[str], list[list[Any]]]:
    """A header, and rows of plain values with None for none. A column is repeated for each of its threat models."""
    entries: list[dict[str, Any]] = []
    for rows in table.blocks():
        threats = {name: cell.ours.threat for row in rows for name, cell in row.cells.items() if cell.ours}
        for row in rows:
            entry: dict[str, Any] = {"scale": table.scale} if table.scale else {}
            entry |= zip(table.labels, row.labels, strict=True)
            for name, cell in row.cells.items():
                title = _with_threat(name, threats.get(name))
                entry[title] = cell.ours.value if cell.ours else None
                entry |= {f"{title} {part}": value for part, value in _extra_columns(table, cell).items()}
            entries.append(entry)
    header = list(dict.fromkeys(key for entry in entries for key in entry))
    return header, [[entry.get(key) for key in header] for entry in entries]


def _extra_columns(table: Table, cell: Cell) -> dict[str, Any]:
    parts: dict[str, Any] = {INCONCLUSIVE: True} if cell.inconclusive else {}
    if ours := cell.ours:
        low, high = ours.interval or (None, None)
        parts |= {"deviation": ours.deviation, "seeds": ours.seeds, "low": low, "high": high, "images": ours.samples}
    parts |= {"published": cell.published, "difference": table.difference(cell)}
    return {part: value for part, value in parts.items() if value is not None}


def spreadsheet(table: Table) -> str:
    def inert(value: Any) -> Any:
        if isinstance(value, float):
            return round(value, 6)
        # A spreadsheet would run these as formulas.
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    header, rows = records(table)
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in (header, *rows))
    return text.getvalue()


def write_table(folder: Path, table: Table) -> None:
    """Write NAME.md, .csv and .tex, NAME.png if it has charts, and the file that the page reads."""
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, render in {".md": markdown, ".csv": spreadsheet, ".tex": latex, SUFFIX: table_json}.items():
        write_text(folder / f"{table.name}{suffix}", render(table))
    if table.charts:
        with atomic_path(folder / f"{table.name}.png") as scratch:
            scratch.write_bytes(chart_png(table.charts, table.heading))
