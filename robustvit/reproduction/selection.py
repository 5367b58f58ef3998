"""Choosing the rows of some tables, and listing or running the jobs behind them."""

import logging
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from robustvit.data.known import squash
from robustvit.durations import seconds_left, spell_cost, spell_span
from robustvit.errors import InputError, require_range
from robustvit.reporting.formats import write_table
from robustvit.reporting.tables import Table
from robustvit.reporting.terminal import print_table
from robustvit.reproduction import estimate
from robustvit.reproduction.collect import collect, tables_folder
from robustvit.reproduction.datasets import require_datasets
from robustvit.reproduction.downloads import Downloads
from robustvit.reproduction.jobs import Job, Training, trainings_first, unfinished, with_dependencies
from robustvit.reproduction.options import ScaleName
from robustvit.reproduction.plan import Planner, Rows, jobs_of
from robustvit.reproduction.table_checks import check_table
from robustvit.reproduction.table_files import read_table_file, table_names

log = logging.getLogger(__name__)
# For the labels data, model and method.
FILTER_FLAGS = ("--data.name", "--model", "--method")


class Selection:
    """The rows of the named tables that pass the `filters`, which list the wanted labels between commas."""

    def __init__(
        self,
        names: list[str],
        scale: ScaleName,
        out: Path,
        root: str | None,
        filters: tuple[str | None, str | None, str | None],
        local: dict[str, Any] | None = None,
    ) -> None:
        self.scale, self.folder, self.root = scale, out / scale, root
        self._words = [*names, f"--scale={scale}"]
        self._all_rows: dict[Planner, Rows] = {}
        for table in map(read_table_file, table_names(names)):
            try:
                check_table(table)
                planner = Planner(table, scale, out, root, local)
                self._all_rows[planner] = planner.rows()
            except InputError as error:
                raise InputError(f"{table.path}: {error}") from error
        self._rows = self._all_rows
        for position, (flag, wanted) in enumerate(zip(FILTER_FLAGS, filters, strict=True)):
            if wanted is not None:
                self._rows = _filtered(self._rows, position, wanted)
                self._words.append(f"{flag}={wanted}")

    def jobs(self, index: int | None = None, by_row: bool = False) -> list[Job]:
        """With the trainings that they need. An `index` picks one, from the list in which the trainings come first."""
        jobs = jobs_of(*self._rows.values())
        if index is None:
            return with_dependencies(jobs) if by_row else trainings_first(jobs)
        jobs = trainings_first(jobs)
        require_range("--index", index, 0, len(jobs) - 1)
        return [jobs[index]]

    def print_jobs(self, index: int | None) -> None:
        jobs = self.jobs(index)
        to_do, width = {job.folder: job for job in unfinished(jobs)}, max(len(job.title) for job in jobs)
        for number, job in enumerate(jobs, index or 0):
            print(f"{number:4}  {'to do' if job.folder in to_do else 'done ':5}  {job.title:{width}}  {job.folder}")
        print(f"\n{len(jobs)} jobs at {self.scale} scale, {len(to_do)} to do")
        for dataset, count in Counter(each for job in to_do.values() for each in job.datasets).items():
            print(f"{count} read {dataset}: {dataset.origin()}")
        print(self._cost(estimate.job_seconds(_work_left(jobs))))

    def check_start(self, jobs: list[Job], budget: float | None) -> None:
        """Refuse what would fail later, and say how long the work will take. `budget` is the time limit in force."""
        pending = _work_left(jobs)
        for job in pending:
            job.require_packages()
        # Nothing is downloaded until the rest has been found.
        datasets = [dataset for job in pending for dataset in job.datasets]
        require_datasets(each for each in datasets if not each.url)
        Downloads.of_jobs(pending).require(self.root, shlex.join(self._words))
        require_datasets(each for each in datasets if each.url)
        # At smoke scale the timings would outlast the jobs.
        if not pending or (self.scale == "smoke" and budget is None):
            return
        seconds, first = estimate.job_seconds(pending), pending[0]
        log.info(self._cost(seconds))
        if budget is not None and seconds[first.folder] > seconds_left():
            need = f"the first, {first.title}, needs about {spell_span(seconds[first.folder])}"
            need = f"--budget {spell_span(budget)} fits no job: {need}"
            if seconds_left() <= 0:
                raise InputError(need)
            kept = "every step" if isinstance(first, Training) else "each chunk of images"
            log.warning("%s. It starts all the same, and keeps %s that it finishes.", need, kept)

    def write_tables(self) -> list[Table]:
        """Print the chosen rows. The files hold every row, so that a filter never takes results out of them."""
        tables = []
        for planner, rows in self._rows.items():
            tables.append(whole := collect(planner, self._all_rows[planner]))
            write_table(tables_folder(planner), whole)
            print_table(whole if len(rows) == len(self._all_rows[planner]) else collect(planner, rows))
        return tables

    def _cost(self, seconds: dict[Path, float]) -> str:
        shorter = "pick rows with --model and --method"
        if self.scale == "paper" and all(planner.table.is_shipped for planner in self._rows):
            shorter += ", or try --scale pocket"
        return spell_cost(sum(seconds.values()), shorter)


def _work_left(jobs: list[Job]) -> list[Job]:
    return unfinished(with_dependencies(unfinished(jobs)))


def _filtered(tables: dict[Planner, Rows], position: int, words: str) -> dict[Planner, Rows]:
    known = {_plain(labels[position]): labels[position] for rows in tables.values() for labels in rows}
    wanted = {_plain(word): word for word in words.split(",")}
    if unknown := wanted.keys() - known.keys():
        choices = ", ".join(filter(None, known.values()))
        raise InputError(f"no row has {FILTER_FLAGS[position]} {wanted[min(unknown)]!r}: choose from {choices}")
    kept = {
        planner: {labels: row for labels, row in rows.items() if _plain(labels[position]) in wanted}
        for planner, rows in tables.items()
    }
    return {planner: rows for planner, rows in kept.items() if rows}


def _plain(label: str) -> str:
    """
    >>> _plain("SMART+ T=3") == _plain("smart_plus T=3")
    True
    """
    return squash(label.replace("+", "plus"))
