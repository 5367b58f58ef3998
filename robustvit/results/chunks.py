"""The folder of a long job, which keeps its request and each finished chunk, so that it can go on after a break."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import count, takewhile
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import TypeAdapter

from robustvit.errors import InputError, decoding
from robustvit.files import exclusive, read_json, write_json
from robustvit.migrations import evaluation as migrate

# Of the request and the chunks.
FORMAT = 2
PartT = TypeVar("PartT")


class ChunkStore(ABC, Generic[PartT]):
    """Each kind of job has file names of its own, so that they can share a folder."""

    job: ClassVar[str]
    request_file: ClassVar[str]
    result_file: ClassVar[str]
    parts_folder: ClassVar[str]
    part_type: TypeAdapter[PartT]

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def finished(self) -> bool:
        return (self.folder / self.result_file).exists()

    @property
    def started(self) -> bool:
        return self.finished or self.has_part(0)

    @property
    def request_as_stored(self) -> dict[str, Any]:
        path = self.folder / self.request_file
        return read_json(path, FORMAT, 1) if path.exists() else {}

    @property
    def request(self) -> dict[str, Any]:
        """What was asked for. Empty if nothing was."""
        plain = self.request_as_stored
        with decoding(self.folder / self.request_file):
            request = migrate.request(plain) if plain.get("format") == 1 else plain
        # Earlier releases knew only the usual attacker.
        return {"attacker": {}} | request if "suite" in request else request

    @classmethod
    def begun_with(cls, folder: Path | None) -> dict[str, Any]:
        """The request behind the results in `folder`. Empty if it has none."""
        return cls(folder).request if folder and cls(folder).started else {}

    def require_same(self, request: dict[str, Any]) -> None:
        """Refuse a folder with results of another request. An earlier release's is known by the keys that it has."""
        if not self.started:
            return
        if not (earlier := self.request):
            raise InputError(f"{self.folder} holds results without their {self.request_file}: give another --out")
        for key, value in json.loads(json.dumps(request)).items():
            if earlier.get(key, value) != value:
                raise InputError(f"{self.folder} holds another {self.job}, which differs in {key}: give another --out")

    @contextmanager
    def claimed(self, request: dict[str, Any]) -> Iterator[Self]:
        """Hold the folder for the job that `request` describes."""
        with exclusive(self.folder, self.job):
            self.require_same(request)
            if not self.started:
                write_json(self.folder / self.request_file, FORMAT, request, indent=2)
            yield self

    def has_part(self, number: int) -> bool:
        return self._part_path(number).exists()

    def save_part(self, number: int, part: Any) -> None:
        self._part_path(number).parent.mkdir(exist_ok=True)
        write_json(self._part_path(number), FORMAT, asdict(part))

    def part(self, number: int) -> PartT:
        plain = read_json(self._part_path(number), FORMAT, 1)
        with decoding(self._part_path(number)):
            return self.part_type.validate_python(migrate.part(plain) if plain["format"] == 1 else plain)

    def parts(self) -> Iterator[PartT]:
        return map(self.part, takewhile(self.has_part, count()))

    @abstractmethod
    def finish(self, result: Any) -> None:
        """Write the rows of all the parts, and `close`."""

    def close(self, version: int, result: dict[str, Any]) -> None:
        """The result comes last, so that its presence means that all else is there."""
        write_json(self.folder / self.result_file, version, result, indent=2)
        shutil.rmtree(self.folder / self.parts_folder)

    def _part_path(self, number: int) -> Path:
        return self.folder / self.parts_folder / f"{number:08}.json"
