"""A run, as the page shows it."""

from dataclasses import dataclass
from pathlib import Path

from robustvit.errors import InputError
from robustvit.models.spec import short_name
from robustvit.reporting.commands import Command, command_for
from robustvit.reporting.data_sets import DataSet, data_set
from robustvit.results.run import CONFIG, METRICS, Curves, RunRecord, read_curves, read_run


@dataclass(frozen=True)
class StoredRun:
    """Its `path` is relative to the page's folder. It has no `command` if it was given objects in Python."""

    path: Path
    name: str
    data: DataSet
    record: RunRecord
    curves: Curves
    command: Command | None

    @property
    def method(self) -> str:
        return f"{short_name(self.record.model)} {self.record.method}"

    @property
    def training(self) -> str:
        return f"{self.record.steps:,} steps from {self.record.start}"

    @property
    def progress(self) -> str:
        planned = f" of {self.record.planned_steps:,}" if self.record.planned_steps else ""
        return f"it was last seen at step {self.record.steps:,}{planned}"


def read_stored_run(folder: Path, path: Path) -> StoredRun:
    place = folder / path
    curves, record = read_curves(place), read_run(place)
    accuracies = (value for name in curves if name.endswith("_accuracy") for _, value in curves[name])
    if not all(0 <= value <= 1 for value in accuracies):
        raise InputError(f"{place / METRICS} is damaged: it has an accuracy outside 0 to 1")
    command = command_for(folder, "robustvit fit", record.working_directory, {"config": path / CONFIG})
    return StoredRun(
        path,
        name=path.as_posix() if path.name else folder.resolve().name,
        data=data_set(record.data, record.root, record.generated),
        record=record,
        curves=curves,
        command=None if record.from_python else command,
    )
