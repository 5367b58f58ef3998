"""Filling a table with what its jobs have measured."""

import os
from collections import Counter
from pathlib import Path

from robustvit.reporting.curves import read_curves
from robustvit.reporting.tables import Cell, Chart, Row, Table
from robustvit.reproduction.jobs import Figures
from robustvit.reproduction.layouts import Layout, Panel
from robustvit.reproduction.plan import PlannedCell, PlannedRows, Planner
from robustvit.reproduction.work import sound_figures

_KEY = "Accuracies and errors are in per cent, with a 95% interval in brackets."
_STAND_INS = "The images are generated stand-ins."


def collect(name: str, layout: Layout, planned: PlannedRows, planner: Planner, home: Path) -> Table:
    """`home` is the folder that the table will be written to."""
    jobs = {job.folder: job for cells in planned.values() for cell in cells.values() for job in cell.jobs}
    figures = {folder: found for folder, job in jobs.items() if (found := sound_figures(job))}
    rows = [
        Row(labels, {column: _cell(cell, figures, home) for column, cell in cells.items()})
        for labels, cells in planned.items()
    ]
    notes = [planner.scale.note, *([_STAND_INS] if planner.stand_ins else []), *layout.notes]
    notes += [_KEY] if any(column.unit == "percent" for column in layout.columns) else []
    warnings = Counter(warning for folder in figures for warning in jobs[folder].warnings())
    notes += [f"Warning from {count} of {len(figures)} evaluations: {warning}" for warning, count in warnings.items()]
    if len(figures) < len(jobs):
        notes.append(f"Empty cells were not measured: robustvit reproduce {name} --scale {planner.scale.name}")
    charts = [_chart(panel, rows, planned) for panel in layout.panels]
    return Table(
        name,
        layout.title,
        planner.scale.name,
        ("data", "model", "method"),
        {column.name: column.unit for column in layout.columns},
        rows,
        notes,
        [chart for chart in charts if chart.series],
    )


def _cell(planned: PlannedCell, figures: dict[Path, Figures], home: Path) -> Cell:
    found = [figures.get(job.folder, {}).get(read) for job, read in zip(planned.jobs, planned.read, strict=True)]
    terms = [term for term in found if term is not None]
    if len(terms) < len(found):
        return Cell(published=planned.published)
    sources = tuple(Path(os.path.relpath(job.folder, home)).as_posix() for job in planned.jobs)
    return Cell(terms[0].minus(terms[1]) if terms[1:] else terms[0], planned.published, sources)


def _chart(panel: Panel, rows: list[Row], planned: PlannedRows) -> Chart:
    series: dict[str, list[tuple[float | str, float]]] = {}
    for row, (labels, cells) in zip(rows, planned.items(), strict=True):
        _, model, method = labels
        if not panel.matches(labels):
            continue
        if panel.bars and (ours := row.cells[panel.bars].ours):
            series.setdefault(model, []).append((method, ours.value))
        if panel.curve and any(cell.ours for cell in row.cells.values()):
            points = read_curves(next(iter(cells.values())).jobs[0].folder).get(panel.curve, [])
            factor = 100 if panel.curve.endswith("accuracy") else 1
            series |= {method: [(epoch, factor * value) for epoch, value in points]} if points else {}
    return Chart(panel.title, "bars" if panel.bars else "lines", "" if panel.bars else "Epoch", panel.y_label, series)
