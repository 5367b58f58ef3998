"""An evaluation or a certificate, as the page shows it: whose it is, and the command that gives it again."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from robustvit.data.spec import STAND_INS
from robustvit.models.spec import ReitSpec
from robustvit.reporting.commands import Command, command_for
from robustvit.reporting.conditions import Conditions, canonical
from robustvit.reporting.data_sets import DataSet, data_set
from robustvit.reporting.figures import describe_sample, figures
from robustvit.reporting.runs import StoredRun
from robustvit.reporting.suites import StoredSuite, suite_of
from robustvit.reporting.tables import Measured
from robustvit.reporting.weights import Checkpoints, Weights
from robustvit.results.certificate import Certificate, read_certificate
from robustvit.results.command import spelt
from robustvit.results.report import Report
from robustvit.results.run import BEST
from robustvit.results.store import read_report, read_request

SUITE = "suite.yaml"
# What need not be said of a ReiT that no run accounts for.
_USUAL_REIT = asdict(ReitSpec()) | {"intensity": None}
# Some warnings end in a list of files, whose names can be private.
_LISTED_FILES = re.compile(r"(?:(?<=that is not read)|(?<=and are left out)): .*", re.DOTALL)
Record = TypeVar("Record", Report, Certificate)


@dataclass(frozen=True)
class StoredResult(Generic[Record]):
    """Its `path` is relative to the page's folder.

    Attributes:
        variant: Whatever makes this another measurement than the plain one of its model. It ends the `name`.
        weights: None unless the model came from a checkpoint.
        command: None if that checkpoint has been replaced since.
    """

    path: Path
    report: Record
    name: str
    variant: str
    data: DataSet
    weights: Weights | None
    command: Command | None

    @property
    def run(self) -> StoredRun | None:
        """The run whose weights these still are."""
        return self.weights.run if self.weights and self.command else None


@dataclass(frozen=True)
class StoredEvaluation(StoredResult[Report]):
    """`folder` is where it lies. One that `is_recorded` ships with the package."""

    folder: Path
    suite: StoredSuite
    conditions: Conditions
    figures: dict[str, Measured]
    is_recorded: bool = False


def read_evaluation(folder: Path, path: Path, checkpoints: Checkpoints) -> StoredEvaluation:
    place = folder / path
    report = read_report(place)
    moved = {"suite": path / SUITE} if (place / SUITE).exists() else {}
    result = _result(folder, path, report, checkpoints, moved)
    suite = suite_of(report, read_request(place).get("suite"))
    threat = canonical(report.threat) if report.threat else None
    return StoredEvaluation(
        **vars(result),
        folder=place,
        suite=suite,
        conditions=Conditions(threat, result.data.title, describe_sample(report), suite.title, report.attacker),
        # An attack can be called clean too, and has another figure.
        figures={each.key: each.measured for each in figures(report) if not each.detail},
    )


def read_stored_certificate(folder: Path, path: Path, checkpoints: Checkpoints) -> StoredResult[Certificate]:
    return _result(folder, path, read_certificate(folder / path), checkpoints, {})


def _result(
    folder: Path, path: Path, report: Record, checkpoints: Checkpoints, moved: dict[str, Any]
) -> StoredResult[Record]:
    source = report.source
    report.warnings = [_LISTED_FILES.sub(".", warning) for warning in report.warnings]
    weights = checkpoints.find(path, source) if source["checkpoint"] else None
    # One that is nowhere to be found stays as it was typed.
    if weights and (weights.run or weights.state == "checked"):
        moved = moved | {"checkpoint": weights.file, "model.name": None, "model.pretrained": None}
    command = command_for(folder, report.command, source.get("working_directory"), moved)
    variant = _variant(report, weights)
    return StoredResult(
        path,
        report,
        name=source["model"] + variant,
        variant=variant,
        data=data_set(source["data"], source["root"], STAND_INS in report.warnings),
        weights=weights,
        command=None if weights and weights.state == "replaced" else command,
    )


def _variant(report: Report | Certificate, weights: Weights | None) -> str:
    changes = []
    if weights and weights.file.suffix == ".ckpt" and weights.file.name != BEST:
        changes.append(weights.file.name)
    if weights and weights.state == "replaced":
        changes.append("former weights")
    # A run's crop is its own, and cannot differ between its evaluations.
    if (crop := report.source.get("crop")) and not (weights and weights.run):
        changes.append(f"crop {crop['fraction']:g} {crop['interpolation']}")
    if (reit := report.source["reit"]) == "off":
        changes.append("reit=null")
    elif isinstance(reit, dict):
        usual = weights.run.record.reit if weights and weights.run and weights.run.record.reit else _USUAL_REIT
        changes += [f"reit.{key}={spelt(value)}" for key, value in reit.items() if value != usual.get(key)]
    if isinstance(report, Report) and report.repeats > 1:
        changes.append(f"repeats={report.repeats}")
    if report.thresholds:
        changes.append(f"threshold {', '.join(f'{each:g}' for each in report.thresholds)}")
    if report.seed:
        changes.append(f"seed={report.seed}")
    return "".join(f", {change}" for change in changes)
