"""Filling a table with what its jobs have measured."""

import os
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustvit.config.bundle import RECORDED, SHIPPED
from robustvit.data.spec import STAND_INS
from robustvit.errors import InputError
from robustvit.reporting.curves import read_curves
from robustvit.reporting.seeds import mean_of
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow
from robustvit.reproduction.jobs import EvaluationJob, Figures
from robustvit.reproduction.layouts import Labels, Layout, Panel
from robustvit.reproduction.plan import PlannedCell, PlannedRows, Planner, jobs_of
from robustvit.reproduction.records import read_machine
from robustvit.reproduction.work import sound_figures
from robustvit.results.seeds import mean_and_interval, paired_difference
from robustvit.results.summary import wilson_interval

_KEY = "Accuracies and errors are in per cent, with a 95% interval in brackets."


def collect(name: str, layout: Layout, planned: PlannedRows, planner: Planner, home: Path) -> Table:
    """`home` is the folder that the table will be written to. Each row is followed by its recorded one, if any."""
    jobs = {job.folder: job for job in jobs_of(planned)}
    figures = _figures(planned)
    rows = _rows(planned, len(layout.seeds), figures, home)
    recorded, machines = _recorded(layout, planned, planner)
    is_generated = planner.stand_ins and not all(
        each.root or each.name == "digits" for job in jobs.values() for each in job.images
    )
    notes = [*filter(None, [layout.adapted(planner.scale).note]), *[STAND_INS] * is_generated, *layout.notes]
    notes += [_KEY] if any(column.unit == "percent" for column in layout.columns) else []
    warnings = Counter(warning for folder in figures for warning in jobs[folder].warnings() if warning != STAND_INS)
    notes += [f"Warning from {count} of {len(figures)} evaluations: {warning}" for warning, count in warnings.items()]
    if len(figures) < len(jobs):
        notes.append(f"Empty cells were not measured: {_command(name, planner)}")
    elif layout.file and (unread := _unread(planned, figures)):
        notes.append(unread)
    elif not all(cell.ours for row in rows for cell in row.cells.values()):
        notes.append("An empty cell had no image to count, as when a model gets none right.")
    if recorded:
        notes.append(f"Rows marked {RECORDED} ship with robustvit. They were measured on {' and '.join(machines)}.")
    charts = [_chart(panel, rows, planned) for panel in layout.panels]
    return Table(
        Path(name).stem,
        layout.title,
        planner.scale.name,
        ("data", "model", "method"),
        {column.name: column.unit for column in layout.columns},
        [each for row in rows for each in (row, recorded.get(row.labels)) if each],
        notes,
        [chart for chart in charts if chart.series],
    )


def _command(name: str, planner: Planner) -> str:
    """What goes on with these very jobs."""
    words = ["robustvit", "reproduce", name, "--scale", planner.scale.name, "--out", str(planner.folder.parent)]
    return shlex.join(words + (["--data.root", planner.root] if planner.root else []))


def _unread(planned: PlannedRows, figures: dict[Path, Figures]) -> str | None:
    """What a job will give is known only once it has run."""
    for name, cell in (item for cells in planned.values() for item in cells.items()):
        for job, read in zip(cell.jobs, cell.read, strict=True):
            if read not in (given := figures[job.folder]):
                choices = ", ".join(key for key in given if not key.endswith(" deviation"))
                return f"The column {name} reads {read!r}, and its job gives only: {choices}."
    return None


def _figures(planned: PlannedRows) -> dict[Path, Figures]:
    jobs = {job.folder: job for job in jobs_of(planned)}
    return {folder: found for folder, job in jobs.items() if (found := sound_figures(job))}


def _rows(planned: PlannedRows, seeds: int, figures: dict[Path, Figures], home: Path | None) -> list[TableRow]:
    return [
        TableRow(_shown(labels, cells), {column: _cell(cell, seeds, figures, home) for column, cell in cells.items()})
        for labels, cells in planned.items()
    ]


def _shown(labels: Labels, cells: dict[str, PlannedCell]) -> Labels:
    """A row that leaves its data to its config says which that is, so that two sets are never side by side."""
    names = (each.name for cell in cells.values() for job in cell.jobs for each in job.images)
    return labels[0] or next(names, ""), *labels[1:]


def _recorded(
    layout: Layout, planned: PlannedRows, planner: Planner
) -> tuple[dict[tuple[str, ...], TableRow], list[str]]:
    """The shipped results of these rows, by the labels of the row that each goes under, and their machines."""
    if not (folder := SHIPPED / planner.scale.name).is_dir():
        return {}, []
    shipped = {labels: row for labels, row in replace(planner, folder=folder).plan(layout).items() if labels in planned}
    figures = _figures(shipped)
    rows = {
        row.labels: TableRow((*row.labels[:2], f"{row.labels[2]} {RECORDED}".strip()), row.cells)
        for row in _rows(shipped, len(layout.seeds), figures, home=None)
        if any(cell.ours for cell in row.cells.values())
    }
    return rows, sorted({read_machine(folder) for folder in figures})


def _cell(planned: PlannedCell, seeds: int, figures: dict[Path, Figures], home: Path | None) -> Cell:
    found = [figures.get(job.folder, {}).get(read) for job, read in zip(planned.jobs, planned.read, strict=True)]
    terms = [term for term in found if term is not None]
    if len(terms) < len(found):
        return Cell(published=planned.published)
    sources = tuple(Path(os.path.relpath(job.folder, home)).as_posix() for job in planned.jobs) if home else ()
    if seeds:
        return Cell(_over_seeds(planned, seeds, terms), planned.published, sources)
    return Cell(terms[0].minus(terms[1]) if terms[1:] else terms[0], planned.published, sources)


def _over_seeds(planned: PlannedCell, seeds: int, terms: list[Measured]) -> Measured:
    is_difference = len(terms) > seeds
    by_seed = list(map(Measured.minus, terms[:seeds], terms[seeds:])) if is_difference else terms
    mean = mean_of(by_seed, lowest=-100 * is_difference)
    pairs = zip(planned.jobs, planned.read, strict=True)
    runs = [run for job, read in pairs if isinstance(job, EvaluationJob) and (run := job.by_image(read))]
    if len(runs) < len(terms) or len(runs[0]) < 2:
        return mean
    if any(run.keys() != runs[0].keys() for run in runs):
        # Such an attack meets only the images that each model gets right, so there is nothing to pair.
        if any(isinstance(job, EvaluationJob) and job.suite.get("correct_only") for job in planned.jobs):
            return mean
        raise InputError(f"{planned.jobs[0].folder} and its rivals scored different images: use a fresh --out")
    scores = np.array([[run[image] for image in runs[0]] for run in runs])
    if is_difference:
        value, (low, high) = paired_difference(scores[:seeds] - scores[seeds:])
    else:
        value, (low, high) = mean_and_interval(scores)
        # Student's margin vanishes at 0% and 100%, and Wilson's does not.
        least, most = wilson_interval(value, len(runs[0]))
        low, high = max(min(low, least), 0), min(max(high, most), 1)
    return replace(mean, value=100 * value, interval=(100 * low, 100 * high))


def _chart(panel: Panel, rows: list[TableRow], planned: PlannedRows) -> Chart:
    chart = Chart(panel.title, "bars" if panel.bars else "lines", "" if panel.bars else "Epoch", panel.y_label, {})
    for row, (labels, cells) in zip(rows, planned.items(), strict=True):
        _, model, method = labels
        if not panel.matches(labels):
            continue
        if panel.bars and (ours := row.cells[panel.bars].ours):
            chart.add(model, method, ours)
        if panel.curve and any(cell.ours for cell in row.cells.values()):
            for epoch, value in read_curves(next(iter(cells.values())).jobs[0].folder).get(panel.curve, []):
                chart.add(method, epoch, Measured(100 * value if panel.curve.endswith("accuracy") else value))
    return chart
