"""An evaluation's folder: report.json, images.jsonl, and the finished chunks of one that is still under way."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from robustvit.results.report import Report
from robustvit.results.rows import Part, Row
from robustvit.specs.errors import InputError, first_line, require_format
from robustvit.specs.files import atomic_path, exclusive, write_text
from robustvit.threats import named_threat

FORMAT = 1
REPORT, ROWS, REQUEST, PARTS = "report.json", "images.jsonl", "request.json", "unfinished"


def read_report(folder: Path) -> Report:
    """The report of a finished evaluation."""
    path = folder / REPORT
    plain = _read(path)
    try:
        intervals = {key: tuple(plain[key]) for key in ("clean_interval", "robust_interval") if plain[key]}
        plain |= intervals | {"threat": plain["threat"] and named_threat(**plain["threat"])}
        return Report(**plain)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error


def read_rows(folder: Path) -> Iterator[Row]:
    """One row for each image, in the format that the report beside them declares."""
    read_report(folder)
    with (folder / ROWS).open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield Row(**json.loads(line))
            except (ValueError, TypeError) as error:
                raise InputError(f"{folder / ROWS}, line {number} is damaged: {first_line(error)}") from error


def read_request(folder: Path) -> dict[str, Any]:
    """What was asked of the evaluation whose results `folder` holds. Empty if it holds none."""
    return _read(folder / REQUEST) if Store(folder).started and (folder / REQUEST).exists() else {}


class Store:
    """The folder of one evaluation, as `claimed` hands it out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def finished(self) -> bool:
        return (self.folder / REPORT).exists()

    @property
    def started(self) -> bool:
        return self.finished or self.has_part(0)

    def images_done(self, total: int) -> int:
        return total if self.finished else sum(len(part.rows) for part in self.parts())

    def has_part(self, number: int) -> bool:
        return self._part_path(number).exists()

    def save_part(self, number: int, part: Part) -> None:
        self._part_path(number).parent.mkdir(exist_ok=True)
        _write(self._part_path(number), asdict(part))

    def parts(self) -> Iterator[Part]:
        for path in sorted((self.folder / PARTS).glob("[0-9]*.json")):
            plain = _read(path)
            yield Part([Row(**row) for row in plain["rows"]], plain["passes"], plain["warnings"])

    def finish(self, report: Report) -> None:
        """The report comes last, so that its presence means that all else is there."""
        with atomic_path(self.folder / ROWS) as scratch, scratch.open("w", encoding="utf-8") as lines:
            lines.writelines(json.dumps(vars(row)) + "\n" for part in self.parts() for row in part.rows)
        plain = asdict(replace(report, adversarial=None))
        del plain["adversarial"]
        _write(self.folder / REPORT, plain, indent=2)
        shutil.rmtree(self.folder / PARTS)

    def _part_path(self, number: int) -> Path:
        return self.folder / PARTS / f"{number:08}.json"


@contextmanager
def claimed(folder: Path, request: dict[str, Any]) -> Iterator[Store]:
    """Hold `folder` for the evaluation that `request` describes. One that holds another's results is refused."""
    with exclusive(folder, "evaluation"):
        store, request = Store(folder), json.loads(json.dumps(request))
        if store.started:
            earlier = read_request(folder)
            if changed := [key for key in request if key not in earlier or earlier[key] != request[key]]:
                raise InputError(f"{folder} holds an evaluation that differs in {changed[0]}: give another --out")
        else:
            _write(folder / REQUEST, request, indent=2)
        yield store


def _write(path: Path, plain: dict[str, Any], indent: int | None = None) -> None:
    write_text(path, json.dumps({"format": FORMAT, **plain}, indent=indent, allow_nan=False) + "\n")


def _read(path: Path) -> dict[str, Any]:
    try:
        plain = json.loads(path.read_bytes())
        version = plain.pop("format")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not written by robustvit") from error
    require_format(path, version, FORMAT)
    return plain
