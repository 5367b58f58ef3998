"""Checking a user's table before any job starts. A slip in a pattern would otherwise train the wrong model."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from robustvit.config.settings import Settings
from robustvit.data.known import known_set
from robustvit.errors import InputError
from robustvit.reporting.tables import ScaleName
from robustvit.reproduction.jobs import Training
from robustvit.reproduction.layouts import Layout, Scale
from robustvit.reproduction.plan import PlannedRows, Planner, in_order, jobs_of
from robustvit.training.config import read_config

MOST_CELLS = 5000


def checked_plan(planner: Planner, layout: Layout) -> PlannedRows:
    """The shipped tables are checked by their tests."""
    if layout.file is None:
        return planner.plan(layout)
    try:
        if fault := next(_faults(layout), None):
            raise InputError(fault)
        for name in get_args(ScaleName):
            layout.adapted(Scale(name=name, note=""))
        rows = planner.plan(layout)
        for job in in_order(jobs_of(rows)):
            if isinstance(job, Training):
                read_config(Settings(flags=job.flags(), origin=f"the settings to {job.title}"))
    except InputError as error:
        raise InputError(f"{layout.file}: {error}") from error
    return rows


def _faults(layout: Layout) -> Iterator[str]:
    count = sum(len(group.data) * len(group.model) * len(group.method) for group in layout.rows)
    if not 0 < count * len(layout.columns) * max(len(layout.seeds), 1) <= MOST_CELLS:
        yield f"rows times columns times seeds must be between 1 and {MOST_CELLS:,}"
    if any(len(group.published) > len(layout.columns) for group in layout.rows):
        yield "a row has more published values than there are columns"
    rows, columns = [labels for labels, _ in layout.each_row()], [column.name for column in layout.columns]
    listed = {"seed": map(str, layout.seeds), "column": columns, "row": (" ".join(each).strip() for each in rows)}
    for kind, items in listed.items():
        yield from (f"the {kind} {item} appears twice" for item, uses in Counter(items).items() if uses > 1)
    for data, _, method in rows:
        if data:
            known_set(data)
        if method.count(" - ") > 1:
            yield f"the row {method} can be the difference of two methods, and no more"

    minus = [column.minus for column in layout.columns if column.minus]
    terms = {(data, model, each) for data, model, method in rows for each in (*method.split(" - "), *minus)}
    for number, rule in enumerate(layout.rules[layout.included_rules :], 1):
        if not any(rule.matches(labels, column) for labels in terms for column in columns):
            yield f"rule {number} matches no row: its patterns must match whole labels, with their case"
    for column in layout.columns:
        if not any(column.matches(labels) for labels in rows):
            yield f"the column {column.name} matches no row"
    yield from (f"there is no column {each.bars}" for each in layout.panels if each.bars and each.bars not in columns)
