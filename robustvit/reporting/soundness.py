"""Reading an evaluation's files, and refusing values that no evaluation can have given."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from robustvit.results.report import Report
from robustvit.results.store import FORMAT, REPORT, REQUEST, read_report
from robustvit.specs.errors import InputError, first_fault, require_format

_Share = Annotated[float, Field(ge=0, le=1, strict=True)]
_Count = Annotated[int, Field(ge=1, strict=True)]


class _Source(BaseModel):
    model: str
    checkpoint: str | None
    checkpoint_sha256: str | None
    weights_sha256: str
    images_sha256: str
    sample_sha256: str | None = None
    reit: dict[str, Any] | Literal["off"] | None
    data: str
    root: str | None
    resolution: _Count
    batch_size: _Count
    device: str


class _Attack(BaseModel):
    samples: _Count
    repeats: list[_Share]


class _Set(BaseModel):
    samples: _Count
    error: _Share


class _Summary(BaseModel):
    corruptions: dict[str, _Share] = {}
    mce: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | None = None


class _Figures(BaseModel):
    suite: str
    suite_version: _Count
    seed: int
    samples: _Count
    clean_accuracy: _Share
    warnings: list[str]
    attacks: dict[str, _Share]
    attack_details: dict[str, _Attack]
    curve: dict[str, _Share]
    sets: dict[str, _Set]
    summary: _Summary
    source: _Source


class _Attacked(_Figures):
    robust_accuracy: _Share
    every_draw_accuracy: _Share


class _Unattacked(_Figures):
    robust_accuracy: None
    every_draw_accuracy: None


def sound_report(place: Path) -> Report:
    report = read_report(place)
    try:
        (_Attacked if report.threat else _Unattacked).model_validate(vars(report))
    except ValidationError as error:
        raise InputError(f"{place / REPORT} is damaged: {first_fault(error)}") from error
    return report


def requested_suite(place: Path) -> dict[str, Any]:
    path = place / REQUEST
    try:
        request = json.loads(path.read_bytes())
        version, suite = request["format"], dict(request["suite"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not written by robustvit") from error
    require_format(path, version, FORMAT)
    return suite
