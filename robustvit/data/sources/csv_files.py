"""One CSV of labels: its rows, and which of its columns hold the images, their classes, groups and parts."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from robustvit.data.directories import IMAGE_SUFFIX, listed
from robustvit.data.known import squash
from robustvit.data.sources.layouts import role_of
from robustvit.data.sources.listings import LABEL_COLUMNS, label_columns, named_column
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError, first_line
from robustvit.text import as_text

LARGEST_TABLE = 2**28
# The start of a table tells its delimiter and its column of images.
SAMPLE_CHARACTERS, SAMPLE_ROWS = 2**16, 200
SPLIT_COLUMNS = ("split", "set", "subset", "dataset", "partition", "part", "phase", "usage")
_IMAGE_COLUMN = re.compile("file|image|img|path|photo|picture|^(id|idcode|name)$")
_MISSING = re.compile(r"|#?n/a|nan|null|#(div/0!|value!|ref!|num!|name\?)", re.IGNORECASE)
_WHOLE = re.compile(r"(-?\d+)([.,]0{1,2})?")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
# pandas writes its index under an empty name, and reads that back as "Unnamed: 0".
_ROW_NUMBER = re.compile(r"(unnamed\d+|index)?")

Row = tuple[int, list[str]]  # Its line, and its cells.


@dataclass(frozen=True)
class LabelTable:
    """`header` is blank if the file has none, and `image` is the column that names the images."""

    path: Path
    header: list[str]
    rows: list[Row]
    image: int
    spec: DataSpec

    @classmethod
    def read(cls, path: Path, find: Callable[[str], list[str]], spec: DataSpec) -> Self | None:
        """None if no column names images that `find` knows."""
        rows = read_rows(path)
        width = max((len(cells) for _, cells in rows), default=0)
        rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
        columns = [{cells[column] for _, cells in rows[:SAMPLE_ROWS]} for column in range(width)]
        found = [{cell for cell in cells if cell and find(cell)} for cells in columns]
        if not any(found):
            return None
        # Numbers in other columns may name a few files by chance.
        likely = [column for column in range(width) if 2 * len(found[column]) >= max(map(len, found))]
        start = next(at for at, (_, cells) in enumerate(rows) if any(cells[c] in found[c] for c in likely))
        top = _header_row(rows[: start + 1], start)
        header = [""] * width if top is None else rows[top][1]

        def likelihood(column: int) -> tuple[bool, bool, bool, int]:
            name, suffixed = squash(header[column]), any(map(IMAGE_SUFFIX.search, found[column]))
            is_other = name in LABEL_COLUMNS or "mask" in name
            return suffixed, not is_other, bool(_IMAGE_COLUMN.search(name)), len(found[column])

        body = rows[0 if top is None else top + 1 :]
        # Tables that were joined repeat their header.
        return cls(path, header, [row for row in body if row[1] != header], max(likely, key=likelihood), spec)

    @cached_property
    def split(self) -> int | None:
        """The column that gives each row's part."""
        for column, name in enumerate(map(squash, self.header)):
            if name not in SPLIT_COLUMNS:
                continue
            unknown = next((row for row in self.rows if not role_of(row[1][column]).name), None)
            if unknown is None:
                return column
            if name == "split":
                line, cells = unknown
                raise InputError(f"{self.at(line)} has the split {cells[column]!r}: use train, val or test")
        return None

    @cached_property
    def label(self) -> int | None:
        """The column that is named as that of the classes."""
        columns = map(self.header.index, label_columns(self.header, self.spec))
        return next((column for column in columns if column in self._others), None)

    @cached_property
    def groups(self) -> list[str]:
        """Each row's, or a blank."""
        if (name := named_column(self.header, self.spec.group)) is None:
            return [""] * len(self.rows)
        column = self.header.index(name)
        return [_value(cells[column]) or "" for _, cells in self.rows]

    @cached_property
    def _others(self) -> list[int]:
        """The columns that could hold the classes."""
        return [
            column
            for column, name in enumerate(self.header)
            if column not in (self.image, self.split)
            and name != named_column(self.header, self.spec.group)
            and not (any(self.header) and name.isascii() and _ROW_NUMBER.fullmatch(squash(name)))
            and any(cells[column] for _, cells in self.rows)
        ]

    def labels(self, like: "LabelTable | None" = None) -> list[str | None]:
        """Each row's class, or None. A column that is not named as classes counts only if it does in `like`."""
        if self.label is not None:
            return self._column(self.label)
        others = self._others if self.spec.label is None else []
        if like is not None:
            # Kaggle's test.csv has all of train.csv's columns but the classes.
            theirs = {like.header[column] for column in like._others} if like.label is None else set()
            others = [column for column in others if self.header[column] in theirs]
        if not others:
            return [None] * len(self.rows)
        if len(others) > 1 and all(_value(cells[c]) in ("0", "1", None) for _, cells in self.rows for c in others):
            return [self._hot(line, cells, others) for line, cells in self.rows]
        labels = self._column(others[0])
        # Captions and measurements are all different.
        if len(others) > 1 or (like is None and len(set(labels)) > max(10, len(labels) // 2)):
            names = listed([self.header[column] or f"column {column + 1}" for column in others])
            cure = "name that one label, or give it as --data.label"
            if len(others) > 1:
                cure += ". If they are one-hot, keep only 0 and 1"
            raise InputError(f"{self.path} does not say which column holds the classes ({names}): {cure}")
        return labels

    def at(self, line: int) -> str:
        return f"line {line} of {self.path}"

    def _column(self, column: int) -> list[str | None]:
        is_last = self.header[column] and not any(self.header[column + 1 :])
        for line, cells in self.rows:
            if is_last and any(cells[column + 1 :]):
                raise InputError(f"{self.at(line)} has more cells than the header: put a label with commas in quotes")
        return [_value(cells[column]) for _, cells in self.rows]

    def _hot(self, line: int, cells: list[str], columns: list[int]) -> str | None:
        names = [self.header[column] or str(at) for at, column in enumerate(columns) if _value(cells[column]) == "1"]
        if len(names) > 1:
            raise InputError(f"{self.at(line)} has the classes {listed(names)}, and an image can have only one")
        return names[0] if names else None


def read_rows(path: Path) -> list[Row]:
    """Those that are not blank, with their cells trimmed.

    pyarrow.csv refuses rows of unequal length, as under a title, and misreads a quoted cell after a comma and a space.
    """
    if path.stat().st_size > LARGEST_TABLE:
        raise InputError(f"{path} is over 256 MiB, too large for a table of labels: move it, or keep fewer columns")
    content = path.read_bytes()
    try:
        # JSON's rule reads the byte order marks that Excel and PowerShell write.
        text = as_text(content.decode(json.detect_encoding(content), "surrogateescape")).replace("\0", "")
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=_delimiter(text), skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a CSV ({first_line(error)}): save it again as UTF-8") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _delimiter(text: str) -> str:
    """The mark that splits the most lines. Spaces also stand inside cells, so they count only if nothing else does."""
    lines = text[:SAMPLE_CHARACTERS].splitlines()
    counts = {mark: sum(len(row) > 1 for row in csv.reader(lines, delimiter=mark)) for mark in "\t;,|"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else " "


def _header_row(rows: list[Row], first_image: int) -> int | None:
    """Among the rows up to the first image's, past any title. Its names may themselves be numbers that name files."""
    wide = [at for at, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1] or range(first_image)[-1:]
    for at in wide:
        names = [squash(cell) for cell in rows[at][1] if not IMAGE_SUFFIX.search(cell)]
        if any(name in LABEL_COLUMNS or (at < first_image and _IMAGE_COLUMN.search(name)) for name in names):
            return at
    return next((at for at in wide if at < first_image), None)


def _value(cell: str) -> str | None:
    """None if it is missing. A whole number is as it was before NumPy, pandas or a spreadsheet gave it decimals.

    >>> [_value(cell) for cell in ("3.0", "3,00", "1.20e+01", "3.5", "007", "N/A", "#REF!")]
    ['3', '3', '12', '3.5', '007', None, None]
    """
    if _MISSING.fullmatch(cell):
        return None
    if _EXPONENT.fullmatch(cell) and (number := float(cell)).is_integer():
        return str(int(number))
    whole = _WHOLE.fullmatch(cell)
    # Full-width digits are digits too.
    return unicodedata.normalize("NFKC", whole[1]) if whole else cell
