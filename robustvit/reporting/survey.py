"""Finding the runs, evaluations, certificates and tables in a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from robustvit.config.bundle import RECORDED, SHIPPED
from robustvit.errors import InputError
from robustvit.reporting.evaluations import StoredEvaluation, StoredResult, read_evaluation, read_stored_certificate
from robustvit.reporting.names import name_conditions, name_results, name_runs
from robustvit.reporting.runs import StoredRun, read_stored_run
from robustvit.reporting.tables import SUFFIX, Cell, Table, read_table, reading_order, source_paths
from robustvit.reporting.weights import Checkpoints
from robustvit.results.certificate import CERTIFICATE, CERTIFY_REQUEST, Certificate
from robustvit.results.run import BEST, CONFIG, LAST, METRICS, RUN
from robustvit.results.store import REPORT, REQUEST

_WITHDRAWN = (
    "Some cells, and any charts, are left out: the results behind them are now deleted, damaged, unfinished, "
    "inconclusive or of former weights. Run the command that made this table again."
)
_UNCHECKED = "None of the results behind this table is here, so its figures could not be checked."
_UNFINISHED = "{} is an unfinished {}: run its command again, with that as --out"


@dataclass
class Survey:
    """What was found, by relative path, and a line about each thing that had to be left out.

    `recorded` holds the results that ship with the package and can stand beside these.
    """

    runs: dict[Path, StoredRun] = field(default_factory=dict)
    evaluations: dict[Path, StoredEvaluation] = field(default_factory=dict)
    tables: dict[Path, Table] = field(default_factory=dict)
    certificates: dict[Path, StoredResult[Certificate]] = field(default_factory=dict)
    recorded: list[StoredEvaluation] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def survey(folder: Path) -> Survey:
    found = _read(folder)
    found.runs = name_runs(found.runs, found.evaluations, found.tables)
    own = name_results(folder, list(found.evaluations.values()), found.runs)
    named = name_conditions([*own, *_comparable_recorded(own)])
    found.evaluations, found.recorded = {each.path: each for each in named[: len(own)]}, named[len(own) :]
    found.certificates = {each.path: each for each in name_results(folder, [*found.certificates.values()], found.runs)}
    found.tables = {file: _without_stale_cells(folder, file, found) for file in found.tables}
    return found


def _read(folder: Path) -> Survey:
    found, places = Survey(), dict(_folders(folder))
    for path, names in places.items():
        if names & {RUN, METRICS} or (CONFIG in names and names & {BEST, LAST, ".run.lock"}):
            with _collecting_errors(folder / path, found.problems):
                found.runs[path] = read_stored_run(folder, path)
        for name in sorted((name for name in names if name.endswith(SUFFIX)), key=reading_order):
            with _collecting_errors(folder / path, found.problems):
                found.tables[path / name] = read_table(folder / path / name)

    with tqdm(desc="Checking", unit=" files", delay=2, leave=False) as progress:
        checkpoints = Checkpoints(folder, found.runs.values(), progress)
        for path, names in places.items():
            if REPORT in names:
                with _collecting_errors(folder / path, found.problems):
                    found.evaluations[path] = read_evaluation(folder, path, checkpoints)
            elif REQUEST in names:
                found.problems.append(_UNFINISHED.format(folder / path, "evaluation"))
            if CERTIFICATE in names:
                with _collecting_errors(folder / path, found.problems):
                    found.certificates[path] = read_stored_certificate(folder, path, checkpoints)
            elif CERTIFY_REQUEST in names:
                found.problems.append(_UNFINISHED.format(folder / path, "certification"))
    return found


def _folders(folder: Path) -> Iterator[tuple[Path, set[str]]]:
    """Each folder's relative path, and the names of its files, but for images."""
    for place, children, names in os.walk(folder):
        children[:] = sorted(child for child in children if not child.startswith(".") and child != "wandb")
        kinds = (".json", ".csv", ".yaml", ".ckpt", ".lock")
        yield Path(place).relative_to(folder), {name for name in names if name.endswith(kinds)}


@contextmanager
def _collecting_errors(place: Path, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        problems.append(str(error) if str(place) in str(error) else f"{place}: {error}")
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError):
        problems.append(f"{place} is damaged, or was not written by robustvit")


def _comparable_recorded(own: list[StoredEvaluation]) -> list[StoredEvaluation]:
    """The shipped results under a data set, threat and suite that the user has measured too.

    Those of barely trained models serve a study, and are no yardstick.
    """
    measured = {each.conditions.without("images") for each in own if not each.data.is_own}
    weights = {each.report.source["weights_sha256"] for each in own}
    shipped = _read(SHIPPED).evaluations.values() if measured else ()
    beside = [
        replace(each, path=RECORDED / each.path, is_recorded=True)
        for each in shipped
        if each.report.beats_majority
        and each.conditions.without("images") in measured
        and each.report.source["weights_sha256"] not in weights
    ]
    return [
        replace(each, name=f"{each.run.method}{each.variant}, {each.run.training} {RECORDED}")
        for each in beside
        if each.run
    ]


def _without_stale_cells(folder: Path, file: Path, found: Survey) -> Table:
    """A table's file holds copies of figures, which must not outlive what they were read from."""
    table = found.tables[file]
    sources = {path for row in table.rows for cell in row.cells.values() for path in source_paths(file, cell)}
    deleted = {path for path in sources if not (folder / path).is_dir()}
    if sources and deleted == sources:
        return replace(table, notes=[_UNCHECKED, *table.notes])
    lost = deleted | {path for path in sources if not _is_valid(folder, path, found)}
    # A table that has a command is of a release that kept inconclusive figures out by itself.
    doubtful = {path for path, each in found.evaluations.items() if not (each.report.conclusive or table.command)}

    def kept(cell: Cell) -> Cell:
        paths = source_paths(file, cell)
        if lost.intersection(paths):
            return replace(cell, ours=None, inconclusive=False)
        if cell.ours and cell.ours.threat and doubtful.intersection(paths):
            return replace(cell, ours=None, inconclusive=True)
        return cell

    rows = [replace(row, cells={name: kept(cell) for name, cell in row.cells.items()}) for row in table.rows]
    if rows == table.rows:
        return table
    causes = ", ".join(sorted(map(str, lost | (doubtful & sources))))
    found.problems.append(f"cells of {folder / file}, as these results no longer stand: {causes}")
    return replace(table, rows=rows, charts=[], notes=[_WITHDRAWN, *table.notes])


def _is_valid(folder: Path, path: Path, found: Survey) -> bool:
    if path in found.evaluations:
        return found.evaluations[path].command is not None
    # Other jobs, such as a timing, hold none of these files. What lies outside the folder was not read.
    is_result = any((folder / path / name).exists() for name in (CONFIG, METRICS, REQUEST, REPORT))
    return path in found.runs or not is_result or ".." in path.parts
