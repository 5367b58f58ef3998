"""Reading the files in configs/tables and configs/scales, and a user's own tables."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from robustvit.config.bundle import BUNDLE, find_file
from robustvit.config.files import read_with_includes
from robustvit.errors import InputError, first_fault, require_format
from robustvit.reporting.tables import Unit, reading_order
from robustvit.reproduction.options import ScaleName

FORMAT = 1
CONFIGS = BUNDLE / "configs"
Names = Annotated[list[str], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class Labels(NamedTuple):
    """What names a row."""

    data: str
    model: str
    method: str

    def __str__(self) -> str:
        return " ".join(label for label in self if label)


class _Entry(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    pass


class Patterns(_Entry, frozen=True):
    """Shell patterns for a cell's labels."""

    data: Names = ["*"]
    model: Names = ["*"]
    method: Names = ["*"]
    column: Names = ["*"]

    def matches(self, labels: Labels, column: str = "") -> bool:
        pairs = zip((*labels, column), (self.data, self.model, self.method, self.column), strict=True)
        return all(any(fnmatchcase(label, pattern) for pattern in patterns) for label, patterns in pairs)


class Rule(Patterns, frozen=True):
    """What goes into each cell that matches. `config` and `set` add up, and otherwise the last rule wins.

    Attributes:
        config: Files beside a user's table or under configs/, whose .yaml may be left out.
            {model} stands for the row's model.
        set: Dotted overrides, as for `fit`.
        after: The method of another row, whose trained model this one starts from, seed by seed.
        job: What yields the cell's figure.
        compared: For on_device, the methods whose models take the test together.
        trained: False evaluates the model's published weights.
        suite, norm, eps, repeats, reit: As for `evaluate`. In the shipped tables, eps is 8/255 unless given.
        attacks: Only these of the suite's.
        most_samples: Fewer test images than the scale's, for slow attacks.
        read: The figure's name among the job's. {method} stands for the row's method.
    """

    config: Names = []
    set: dict[str, Any] = {}
    after: str = ""
    job: Literal["evaluation", "training", "parameters", "on_device", "loaders"] = "evaluation"
    compared: Names = []
    trained: bool = True
    suite: str = "adaptive"
    norm: str | None = None
    eps: str | None = None
    repeats: int = Field(default=1, ge=1, le=1000)
    reit: dict[str, Any] | None = {}
    attacks: Names = []
    most_samples: int | None = Field(default=None, ge=1)
    read: str = ""


class Column(Rule, frozen=True):
    """A rule that comes after all others. With `minus`, the cell of that method's row is subtracted."""

    name: str
    unit: Unit = "percent"
    minus: str | None = None


class Panel(Patterns, frozen=True):
    """A chart of the rows that match: a metric by epoch, or one column as bars."""

    title: str
    y_label: str
    curve: str | None = None
    bars: str | None = None


class RowGroup(_Entry, frozen=True):
    """A row for each combination of labels. `published` follows the order of the columns.

    The method "a - b" is the difference between those two.
    """

    data: Names = [""]
    model: Names
    method: Names = [""]
    published: list[float | None] = []


class Scale(_Entry, frozen=True):
    """How far the papers' recipes are cut down.

    Attributes:
        rules: Applied to each training after the table's.
        starts: A model that matches starts from a checkpoint that these rules train, in place of published weights.
        published_weights: False trains even the models that the paper takes as they are.
        most_steps: Caps every attack's steps, and an evaluation's draws, queries and repeats.
    """

    name: ScaleName
    note: str
    samples: int | None = None
    batch_size: int = 128
    most_steps: int | None = None
    published_weights: bool = True
    rules: list[Rule] = []
    starts: list[Rule] = []


class TableFile(_Entry, frozen=True):
    """One of the papers' tables or figures, a study of our own, or a user's table.

    Attributes:
        seeds: Train once with each. Cells are then means, and differences are paired by seed and by image.
        scales: By a scale's name, the fields of it that this table replaces.
        path, is_shipped, included_rules: No keys of the file. The last counts the rules that come from `include`.
    """

    title: str
    notes: list[str] = []
    seeds: list[int] = []
    scales: dict[ScaleName, dict[str, Any]] = {}
    rules: list[Rule] = []
    columns: list[Column]
    panels: list[Panel] = []
    rows: list[RowGroup]
    path: Path
    is_shipped: bool
    included_rules: int

    def each_row(self) -> Iterator[tuple[Labels, list[float | None]]]:
        """With a published value, or None, for each column."""
        for group in self.rows:
            published = group.published + [None] * (len(self.columns) - len(group.published))
            for labels in product(group.data, group.model, group.method):
                yield Labels(*labels), published

    def scale(self, name: ScaleName) -> Scale:
        plain = {"name": name} | _shipped_scale(name)
        if name == "paper" and not self.is_shipped:
            # That scale leaves a user's table as it is, and its note speaks of the papers.
            plain["note"] = ""
        try:
            return Scale.model_validate(plain | self.scales.get(name, {}))
        except ValidationError as error:
            raise InputError(first_fault(error, "scales", name)) from error

    def find(self, name: str, shipped: Path = CONFIGS) -> Path:
        """A config or a suite that a rule names: beside a user's table, or else in `shipped`."""
        file = Path(name if _is_file_name(name) else f"{name}.yaml").expanduser()
        for folder in [shipped] if self.is_shipped else [self.path.parent, shipped, BUNDLE]:
            if (folder / file).is_file():
                return folder / file
        raise InputError(f"there is no file {file} in {self.path.parent}, nor among the shipped ones")


def read_table_file(name: str) -> TableFile:
    """A shipped table by its name, or a user's by its file."""
    is_shipped = not _is_file_name(name)
    path = CONFIGS / "tables" / f"{name}.yaml" if is_shipped else find_file(name)
    plain, included = _with_included_rules(path)
    require_format(path, plain.pop("format", FORMAT), FORMAT)
    try:
        return TableFile.model_validate(plain | {"path": path, "is_shipped": is_shipped, "included_rules": included})
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from error


@cache
def _shipped_scale(name: ScaleName) -> dict[str, Any]:
    return _with_included_rules(CONFIGS / "scales" / f"{name}.yaml")[0]


def _is_file_name(name: str) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")


def _with_included_rules(path: Path) -> tuple[dict[str, Any], int]:
    """The file's keys, with the rules that it includes before its own. Also gives the count of those."""
    contents = read_with_includes([path])
    rules = []
    for file, content in contents:
        if not isinstance(own := content.get("rules") or [], list):
            raise InputError(f"{file}: rules must be a list, with a dash before each")
        rules += own
    return contents[-1][1] | {"rules": rules}, len(rules) - len(own)


def table_names(asked: list[str]) -> list[str]:
    """The tables and figures that these names stand for. A paper's name stands for all of its own.

    >>> table_names(["ReiT-Table4", "reit"])[:3]
    ['reit-table4', 'reit-table1', 'reit-table2']
    """
    known = sorted((path.stem for path in (CONFIGS / "tables").glob("*.yaml")), key=reading_order)
    names = []
    for word in asked:
        if _is_file_name(word):
            names.append(word)
        elif found := [name for name in known if word.lower().replace("_", "-") in (name, name.partition("-")[0])]:
            names += found
        else:
            choices = ", ".join(["reit", "lightweight", "study", *known])
            raise InputError(f"there is no table {word!r}: choose {choices}, or give a .yaml file")
    names = list(dict.fromkeys(names))
    if len({Path(name).stem.casefold() for name in names}) < len(names):
        raise InputError("two of these tables have one name, under which both would be written: rename a file")
    return names
