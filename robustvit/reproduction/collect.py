"""Filling a table with what its jobs have measured."""

import os
import shlex
from collections import Counter
from pathlib import Path

import numpy as np

from robustvit.config.bundle import RECORDED, SHIPPED
from robustvit.data.spec import STAND_INS
from robustvit.errors import InputError
from robustvit.reporting.seeds import difference_of, mean_of
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow
from robustvit.reproduction.evaluation_job import Evaluation
from robustvit.reproduction.jobs import Job
from robustvit.reproduction.plan import PlannedCell, Planner, Rows, jobs_of
from robustvit.reproduction.records import read_machine
from robustvit.reproduction.table_files import Labels, Panel
from robustvit.results.run import read_curves

_KEY = "Accuracies and errors are in per cent, with a 95% interval in brackets."
_SAMPLES = {
    "stratified": "a stratified sample of the test images, in which each class keeps its share",
    "balanced": "a balanced sample of the test images, with equally many of each class",
}


def tables_folder(planner: Planner) -> Path:
    return planner.folder / "tables"


def collect(planner: Planner, rows: Rows) -> Table:
    """Each row is followed by the recorded one that ships with the package, if there is one."""
    table = planner.table
    results = _Results(rows, len(table.seeds) or 1, tables_folder(planner))
    recorded, recorded_notes = _recorded(planner, rows)
    notes = [planner.scale.note]
    if any(dataset.generated for job in jobs_of(rows) for dataset in job.datasets):
        notes.append(STAND_INS)
    notes += table.notes
    if any(column.unit == "percent" for column in table.columns):
        notes.append(_KEY)
    notes += [*job_notes(results.finished), _empty_cells_note(results, planner), *recorded_notes]
    charts = [_chart(panel, results) for panel in table.panels]
    return Table(
        table.path.stem,
        table.title,
        planner.scale.name,
        Labels._fields,
        {column.name: column.unit for column in table.columns},
        [row for labels in rows for row in (results.rows[labels], recorded.get(labels)) if row],
        [note for note in notes if note],
        [chart for chart in charts if chart.series],
        command=_command(planner),
        working_directory=str(Path.cwd()),
    )


def job_notes(finished: list[Job]) -> list[str]:
    """On which samples they were measured, why any is inconclusive, and their warnings."""
    evaluations = [job for job in finished if isinstance(job, Evaluation)]
    samples = Counter(_SAMPLES.get(job.report().sampling) for job in evaluations)
    notes = [f"{count} of {len(evaluations)} evaluations scored {words}." for words, count in samples.items() if words]
    remarks = Counter(text for job in finished for text in job.notes() if STAND_INS not in text)
    return notes + [f"{text} ({count} of {len(finished)} jobs)" for text, count in remarks.items()]


class _Results:
    """The planned rows as far as they are measured. Each cell names its sources relative to `home`, if given."""

    def __init__(self, planned: Rows, seeds: int, home: Path | None) -> None:
        self.planned, self._seeds, self._home = planned, seeds, home
        self.figures = {job.folder: found for job in jobs_of(planned) if (found := job.figures()) is not None}
        self.finished = [job for job in jobs_of(planned) if job.folder in self.figures]
        self.rows = {labels: self._row(labels, cells) for labels, cells in planned.items()}

    def _row(self, labels: Labels, cells: dict[str, PlannedCell]) -> TableRow:
        # A row that leaves its data to its config says which that is, so that two sets are never side by side.
        names = (dataset.name for cell in cells.values() for job in cell.jobs for dataset in job.datasets)
        shown = labels.data or next(names, ""), labels.model, labels.method
        return TableRow(shown, {column: self._cell(cell) for column, cell in cells.items()})

    def _cell(self, cell: PlannedCell) -> Cell:
        if any(job.folder not in self.figures for job in cell.jobs):
            return Cell(published=cell.published)
        sources: tuple[str, ...] = ()
        if self._home:
            sources = tuple(Path(os.path.relpath(job.folder, self._home)).as_posix() for job in cell.jobs)
        terms = []
        for job, read in zip(cell.jobs, cell.read, strict=True):
            if read not in self.figures[job.folder]:
                is_inconclusive = any(each.inconclusive() for each in cell.jobs)
                return Cell(None, cell.published, sources, inconclusive=is_inconclusive)
            terms.append(self.figures[job.folder][read])
        first, second = terms[: self._seeds], terms[self._seeds :]
        ours = difference_of(first, second, self._paired(cell)) if second else mean_of(first)
        return Cell(ours, cell.published, sources)

    def _paired(self, cell: PlannedCell) -> np.ndarray | None:
        """The first term's scores less the second's, by seed and image. None if the figure has no such scores."""
        scores = []
        for job, read in zip(cell.jobs, cell.read, strict=True):
            # With `correct_only`, an attack meets other images for each model.
            if not isinstance(job, Evaluation) or job.suite.get("correct_only") or not (found := job.by_image(read)):
                return None
            scores.append(found)
            if found.keys() != scores[0].keys():
                folders = f"{cell.jobs[0].folder} and {job.folder}"
                raise InputError(f"{folders} scored different images: delete the older, or give another --out")
        grid = np.array([[each[image] for image in scores[0]] for each in scores], dtype=float)
        return grid[: self._seeds] - grid[self._seeds :]


def _command(planner: Planner) -> str:
    """What goes on with these very jobs."""
    name = planner.table.path.stem if planner.table.is_shipped else str(planner.table.path)
    words = ["robustvit", "reproduce", name, "--scale", planner.scale.name, "--out", str(planner.folder.parent)]
    return shlex.join([*words, "--data.root", planner.root] if planner.root else words)


def _empty_cells_note(results: _Results, planner: Planner) -> str:
    if len(results.finished) < len(jobs_of(results.planned)):
        return f"Empty cells were not measured: {_command(planner)}"
    empty = [
        (column, results.planned[labels][column])
        for labels, row in results.rows.items()
        for column, cell in row.cells.items()
        if not (cell.ours or cell.inconclusive)
    ]
    if empty and planner.table.is_shipped:
        return "An empty cell had no image to count, as when a model gets none right."
    # Which figures a job gives is known only once it has run.
    for column, cell in empty:
        for job, read in zip(cell.jobs, cell.read, strict=True):
            if read not in (given := results.figures[job.folder]):
                choices = ", ".join(key for key in given if not key.endswith(" deviation"))
                return f"The column {column} reads {read!r}, and its job gives only: {choices}."
    return ""


def _recorded(planner: Planner, rows: Rows) -> tuple[dict[Labels, TableRow], list[str]]:
    """The shipped results of these rows, and a note on where they come from."""
    if not (planner.table.is_shipped and (SHIPPED / planner.scale.name).is_dir()):
        return {}, []
    shipped = Planner(planner.table, planner.scale.name, SHIPPED, planner.root).rows()
    results = _Results({labels: shipped[labels] for labels in rows}, len(planner.table.seeds) or 1, home=None)
    if not results.finished:
        return {}, []
    marked = {
        labels: TableRow((*row.labels[:2], f"{labels.method} {RECORDED}".strip()), row.cells)
        for labels, row in results.rows.items()
        if any(cell.ours or cell.inconclusive for cell in row.cells.values())
    }
    machines = " and ".join(sorted({read_machine(job.folder) for job in results.finished}))
    notes = [f"Rows marked {RECORDED} ship with robustvit. They were measured on {machines}."]
    return marked, notes + [f"{RECORDED} {note}" for note in job_notes(results.finished)]


def _chart(panel: Panel, results: _Results) -> Chart:
    chart = Chart(panel.title, "bars" if panel.bars else "lines", "" if panel.bars else "Epoch", panel.y_label, {})
    for labels, row in results.rows.items():
        if not panel.matches(labels):
            continue
        if panel.bars and (ours := row.cells.get(panel.bars, Cell()).ours):
            chart.add(labels.model, labels.method, ours)
        if panel.curve and any(cell.ours for cell in row.cells.values()):
            job = next(iter(results.planned[labels].values())).jobs[0]
            run = job.after if isinstance(job, Evaluation) and job.after else job
            for epoch, value in read_curves(run.folder).get(panel.curve, []):
                chart.add(labels.method, epoch, Measured(100 * value if panel.curve.endswith("accuracy") else value))
    return chart
