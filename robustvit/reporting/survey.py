"""Finding the runs, evaluations and tables in a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from robustvit.errors import InputError
from robustvit.reporting.certificates import StoredCertificate, read_stored_certificate
from robustvit.reporting.evaluations import StoredEvaluation, read_evaluation
from robustvit.reporting.names import name_evaluations, name_runs, source_paths
from robustvit.reporting.runs import StoredRun, read_run
from robustvit.reporting.tables import SUFFIX, Cell, Table, read_table, reading_order
from robustvit.reporting.weights import Checkpoints
from robustvit.results.certificate import CERTIFICATE, CERTIFY_REQUEST
from robustvit.results.run import METRICS
from robustvit.results.store import REPORT, REQUEST, read_request

_WITHDRAWN = (
    "Some cells, and any charts, are left out: the results behind them are now damaged, unfinished or of former "
    "weights. Run the command that made this table again."
)


@dataclass
class Survey:
    """What was found, by relative path, and a line about each thing that had to be left out."""

    runs: dict[Path, StoredRun] = field(default_factory=dict)
    evaluations: dict[Path, StoredEvaluation] = field(default_factory=dict)
    tables: dict[Path, Table] = field(default_factory=dict)
    certificates: dict[Path, StoredCertificate] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def survey(folder: Path) -> Survey:
    found, places = Survey(), dict(_places(folder))
    for path, names in places.items():
        if METRICS in names:
            with _noting_faults(folder / path, found.faults):
                found.runs[path] = read_run(folder, path)
        for name in sorted((name for name in names if name.endswith(SUFFIX)), key=reading_order):
            with _noting_faults(folder / path, found.faults):
                found.tables[path / name] = read_table(folder / path / name)

    with tqdm(desc="Checking", unit=" files", delay=2, leave=False) as progress:
        checkpoints = Checkpoints(folder, found.runs.values(), progress)
        for path, names in places.items():
            with _noting_faults(folder / path, found.faults):
                if REPORT in names:
                    found.evaluations[path] = read_evaluation(folder, path, checkpoints)
                elif REQUEST in names:
                    found.faults.append(
                        f"{folder / path} is an unfinished evaluation with suite "
                        f"{read_request(folder / path)['suite']['name']}: run its command again, with that as --out"
                    )
            with _noting_faults(folder / path, found.faults):
                if CERTIFICATE in names:
                    found.certificates[path] = read_stored_certificate(folder, path, checkpoints)
                elif CERTIFY_REQUEST in names:
                    cure = "run its command again, with that as --out"
                    found.faults.append(f"{folder / path} is an unfinished certification: {cure}")

    sound = {*found.runs, *(path for path, each in found.evaluations.items() if each.command)}
    unsound = {path for path, names in places.items() if names & {METRICS, REPORT, REQUEST}} - sound
    found.runs = name_runs(found.runs, found.evaluations, found.tables)
    found.evaluations = name_evaluations(list(found.evaluations.values()), found.runs)
    found.tables = {file: _without(unsound, file, table) for file, table in found.tables.items()}
    return found


def _places(folder: Path) -> Iterator[tuple[Path, set[str]]]:
    """Each folder's relative path, and the names of its files."""
    for place, children, names in os.walk(folder):
        children[:] = sorted(child for child in children if not child.startswith(".") and child != "wandb")
        yield Path(place).relative_to(folder), {name for name in names if name.endswith((".json", ".csv"))}


@contextmanager
def _noting_faults(place: Path, faults: list[str]) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        faults.append(str(error) if str(place) in str(error) else f"{place}: {error}")
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError):
        faults.append(f"{place} is damaged, or was not written by robustvit")


def _without(unsound: set[Path], file: Path, table: Table) -> Table:
    """A table's file holds copies of figures, which must not outlive what they were read from."""

    def kept(cell: Cell) -> Cell:
        return cell if unsound.isdisjoint(source_paths(file, cell.sources)) else replace(cell, ours=None)

    rows = [replace(row, cells={name: kept(cell) for name, cell in row.cells.items()}) for row in table.rows]
    return table if rows == table.rows else replace(table, rows=rows, charts=[], notes=[_WITHDRAWN, *table.notes])
