"""Checking a table before any job starts. A slip in a pattern would otherwise train the wrong model."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import get_args

from robustvit.data.known import known_set
from robustvit.errors import InputError, require_range
from robustvit.reproduction.options import ScaleName
from robustvit.reproduction.table_files import Rule, TableFile
from robustvit.threats import named_threat
from robustvit.threats.fraction import Fraction

MOST_CELLS = 5000


def check_table(table: TableFile) -> None:
    count = sum(len(group.data) * len(group.model) * len(group.method) for group in table.rows)
    if not 0 < count * len(table.columns) * max(len(table.seeds), 1) <= MOST_CELLS:
        raise InputError(f"rows times columns times seeds must be between 1 and {MOST_CELLS:,}")
    if any(len(group.published) > len(table.columns) for group in table.rows):
        raise InputError("a row has more published values than there are columns")
    rows, columns = [labels for labels, _ in table.each_row()], [column.name for column in table.columns]
    lists: dict[str, Sequence[object]] = {"seed": table.seeds, "column": columns, "row": rows}
    for kind, items in lists.items():
        if repeated := [item for item, uses in Counter(map(str, items)).items() if uses > 1]:
            raise InputError(f"the {kind} {repeated[0]} appears twice")
    for row in rows:
        if row.data:
            known_set(row.data)
        if row.method.count(" - ") > 1:
            raise InputError(f"the row {row.method} can be the difference of two methods, and no more")
    for name in get_args(ScaleName):
        scale = table.scale(name)
        if any(rule.after for rule in (*scale.rules, *scale.starts)):
            raise InputError("after belongs in the table's rules, and not in a scale's")

    subtracted = [column.minus for column in table.columns if column.minus]
    measured = {row._replace(method=method) for row in rows for method in (*row.method.split(" - "), *subtracted)}
    for rule, labels in product((each for each in (*table.rules, *table.columns) if each.after), sorted(measured)):
        earlier = labels._replace(method=rule.after)
        if earlier not in measured and any(rule.matches(labels, column) for column in columns):
            raise InputError(f"the row {labels} comes after {earlier}, and there is no such row")
    for number, rule in enumerate(table.rules[table.included_rules :], 1):
        if not any(rule.matches(labels, column) for labels in measured for column in columns):
            raise InputError(f"rule {number} matches no row: its patterns must match whole labels, with their case")
    for column in table.columns:
        if not any(column.matches(row) for row in rows):
            raise InputError(f"the column {column.name} matches no row")
    for panel in table.panels:
        if panel.bars and panel.bars not in columns:
            raise InputError(f"there is no column {panel.bars}")


def check_cell(rule: Rule, place: str) -> None:
    """`rule` is what all of a cell's rules add up to."""
    if rule.norm:
        named_threat(rule.norm, None if rule.eps is None else Fraction(rule.eps))
    elif rule.eps is not None:
        require_range("eps", Fraction(rule.eps), 0)
    if not rule.read:
        raise InputError(f"in {place}, read is missing: give one such as clean or robust")
    if rule.job == "training" and not rule.trained:
        raise InputError(f"in {place}, a training has no figures with trained: false")
    if rule.job == "on_device" and not rule.compared:
        raise InputError(f"in {place}, on_device needs the methods that are compared")
