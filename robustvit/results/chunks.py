"""The folder of a long job, which keeps its request and each finished chunk, so that it can go on after a break."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count, takewhile
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import TypeAdapter

from robustvit.errors import InputError, decoding
from robustvit.files import read_json, write_json

FORMAT = 1
PartT = TypeVar("PartT")


class ChunkStore(Generic[PartT]):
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
    def request(self) -> dict[str, Any]:
        """Empty until some work is done."""
        path = self.folder / self.request_file
        return read_json(path, FORMAT) if self.started and path.exists() else {}

    def require_same(self, request: dict[str, Any]) -> None:
        earlier, request = self.request, json.loads(json.dumps(request))
        changed = [key for key in request if key not in earlier or earlier[key] != request[key]]
        if self.started and changed:
            raise InputError(f"{self.folder} holds {self.job} that differs in {changed[0]}: give another --out")

    def begin(self, request: dict[str, Any]) -> None:
        """A folder that holds another request's results is refused."""
        self.require_same(request)
        if not self.started:
            write_json(self.folder / self.request_file, FORMAT, request, indent=2)

    def has_part(self, number: int) -> bool:
        return self._part_path(number).exists()

    def save_part(self, number: int, part: Any) -> None:
        self._part_path(number).parent.mkdir(exist_ok=True)
        write_json(self._part_path(number), FORMAT, asdict(part))

    def part(self, number: int) -> PartT:
        plain = read_json(self._part_path(number), FORMAT)
        with decoding(self._part_path(number)):
            return self.part_type.validate_python(plain)

    def parts(self) -> Iterator[PartT]:
        return map(self.part, takewhile(self.has_part, count()))

    def close(self, version: int, result: dict[str, Any]) -> None:
        """The result comes last, so that its presence means that all else is there."""
        write_json(self.folder / self.result_file, version, result, indent=2)
        shutil.rmtree(self.folder / self.parts_folder)

    def _part_path(self, number: int) -> Path:
        return self.folder / self.parts_folder / f"{number:08}.json"
