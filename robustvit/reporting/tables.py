"""A table or figure with its values filled in, and the file that holds it."""

import os
from dataclasses import dataclass, field, replace
from math import hypot, isfinite
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from robustvit.errors import InputError, decoding
from robustvit.files import read_json
from robustvit.results.report import Interval, wilson_interval

FORMAT = 1
SUFFIX = ".table.json"
ScaleName = Literal["paper", "pocket", "smoke"]
Unit = Literal["percent", "number", "count"]


@dataclass(frozen=True)
class Measured:
    """A value, its 95% interval, the images behind it, and its threat model if anything was attacked.

    A mean over several training `seeds` has the sample `deviation` between them.
    """

    value: float
    interval: Interval | None = None
    samples: int | None = None
    threat: str | None = None
    deviation: float | None = None
    seeds: int | None = None

    @classmethod
    def share(cls, fraction: float, samples: int, threat: str | None = None) -> "Measured":
        """An accuracy or an error rate, in per cent."""
        low, high = wilson_interval(fraction, samples)
        return cls(100 * fraction, (100 * low, 100 * high), samples, threat)

    def minus(self, other: "Measured") -> "Measured":
        """With Newcombe's interval. It takes the two as independent, and so errs on the wide side for shared images."""
        if self.threat != other.threat:
            raise InputError(f"a figure under {other.threat} cannot be subtracted from one under {self.threat}")
        value = self.value - other.value
        if self.interval is None or other.interval is None:
            return replace(self, value=value, interval=None)
        below = hypot(self.value - self.interval[0], other.interval[1] - other.value)
        above = hypot(self.interval[1] - self.value, other.value - other.interval[0])
        return replace(self, value=value, interval=(value - below, value + above))


@dataclass(frozen=True)
class Cell:
    """`sources` are the folders that `ours` was read from, relative to the table's file.

    An `inconclusive` cell was measured, but no sound attack could be made, so `ours` is None.
    """

    ours: Measured | None = None
    published: float | None = None
    sources: tuple[str, ...] = ()
    inconclusive: bool = False


@dataclass(frozen=True)
class TableRow:
    labels: tuple[str, ...]
    cells: dict[str, Cell]


@dataclass(frozen=True)
class Chart:
    """Each series is a list of (x, y). Bars have names for x. `intervals` go with a series' points."""

    title: str
    kind: Literal["lines", "bars", "points"]
    x_label: str
    y_label: str
    series: dict[str, list[tuple[float | str, float]]]
    intervals: dict[str, list[Interval]] = field(default_factory=dict)

    def add(self, name: str, x: float | str, y: Measured) -> None:
        self.series.setdefault(name, []).append((x if isinstance(x, str) else float(x), y.value))
        if y.interval:
            self.intervals.setdefault(name, []).append(y.interval)


@dataclass(frozen=True)
class Table:
    """`labels` head the columns that name a row. Rows with different first labels are never set side by side.

    `command` makes the table again, when it is run in `working_directory`. Tables of earlier releases have neither.
    """

    name: str
    title: str
    scale: str | None
    labels: tuple[str, ...]
    columns: dict[str, Unit]
    rows: list[TableRow]
    notes: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    command: str = ""
    working_directory: str | None = None
    format: Literal[1] = 1

    @property
    def heading(self) -> str:
        return self.title if self.scale is None else f"{self.title} ({self.scale} scale)"

    def difference(self, cell: Cell) -> float | None:
        """Ours less the published value. Only the printed recipe can be compared with it."""
        if self.scale != "paper" or cell.ours is None or cell.published is None:
            return None
        return cell.ours.value - cell.published

    def blocks(self) -> list[list[TableRow]]:
        """The rows in groups, within which each column has one threat model."""
        groups: list[tuple[dict[str | None, str | None], list[TableRow]]] = []
        for row in self.rows:
            traits: dict[str | None, str | None] = {None: row.labels[0]}
            traits |= {name: cell.ours.threat for name, cell in row.cells.items() if cell.ours}
            for known, rows in groups:
                if all(known.get(key, value) == value for key, value in traits.items()):
                    known |= traits
                    rows.append(row)
                    break
            else:
                groups.append((traits, [row]))
        return [rows for _, rows in groups]


def source_paths(table_file: Path, cell: Cell) -> list[Path]:
    """The cell's sources, relative to whatever `table_file` is relative to."""
    return [Path(os.path.normpath(table_file.parent / source)) for source in cell.sources]


def reading_order(name: str) -> tuple[bool, bool, bool, int, str]:
    """A sort key: ReiT before Lightweight, tables before figures, our own studies last, and 9 before 10."""
    return name.startswith("study"), "figure" in name, not name.startswith("reit"), len(name), name


_STORED = TypeAdapter(Table)


def table_json(table: Table) -> str:
    return _STORED.dump_json(table).decode() + "\n"


def read_table(path: Path) -> Table:
    plain = read_json(path, FORMAT)
    with decoding(path):
        table = _STORED.validate_python(plain)
    are_rows_valid = table.labels and all(_has_valid_shape(row, table) for row in table.rows)
    if not (are_rows_valid and all(map(_is_drawable, table.charts))):
        raise InputError(f"{path} is damaged: its rows or charts are not whole")
    return table


def _has_valid_shape(row: TableRow, table: Table) -> bool:
    finite = all(isfinite(cell.ours.value) for cell in row.cells.values() if cell.ours)
    return finite and len(row.labels) == len(table.labels) and row.cells.keys() <= table.columns.keys()


def _is_drawable(chart: Chart) -> bool:
    return bool(chart.series) and all(
        points
        and len(chart.intervals.get(name, points)) == len(points)
        and (chart.kind == "bars" or not any(isinstance(x, str) for x, _ in points))
        for name, points in chart.series.items()
    )
