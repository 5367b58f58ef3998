"""Reading an evaluation's folder: its figures, and the command that gives them again."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from robustvit.data.spec import STAND_INS
from robustvit.models.spec import ReitSpec
from robustvit.reporting.figures import EVERY_DRAW, figures
from robustvit.reporting.runs import StoredRun, data_title, scale_of
from robustvit.reporting.suites import StoredSuite, suite_of
from robustvit.reporting.tables import Measured
from robustvit.reporting.weights import Checkpoints, Weights
from robustvit.results.command import spelt, with_flags
from robustvit.results.report import Report
from robustvit.results.run import BEST
from robustvit.results.store import read_report, read_request

SUITE = "suite.yaml"
# What need not be said of a ReiT that no run accounts for.
_USUAL_REIT = asdict(ReitSpec()) | {"intensity": None}


@dataclass(frozen=True)
class StoredEvaluation:
    """`name` is that of its model, followed by `variant`: whatever makes this another measurement than the plain one.

    `run` is None unless the weights are that run's. `command` is empty if they have been replaced.
    """

    path: Path
    name: str
    scale: str | None
    data: str
    run: StoredRun | None
    report: Report
    figures: dict[str, Measured]
    command: str
    variant: str
    weights: Weights | None
    suite: StoredSuite


def read_evaluation(folder: Path, path: Path, checkpoints: Checkpoints) -> StoredEvaluation:
    place = folder / path
    report = read_report(place)
    source, suite = report.source, suite_of(report.suite, report.suite_version, read_request(place).get("suite"))
    weights = checkpoints.behind(path, source) if source["checkpoint"] else None
    run, replaced = weights.run if weights else None, weights is not None and weights.state == "replaced"

    name, variant = source["model"], ""
    # The command is for the surveyed folder, where the checkpoint and the suite may have other paths.
    moved: dict[str, Any] = {}
    if weights:
        name = run.name if run else str(weights.file.parent)
        variant = f" {weights.file.name}" * (weights.file.name != BEST) + ", former weights" * replaced
        moved = {"checkpoint": weights.file, "model.name": None, "model.pretrained": None}
    moved["suite"] = path / SUITE if (place / SUITE).exists() else suite.file if suite.text else report.suite
    if crop := source.get("crop"):
        variant += f", crop {crop['fraction']:g} {crop['interpolation']}"
    changes = _changes(report, (run and run.reit) or _USUAL_REIT)
    variant += "".join(f", {key}={spelt(value)}" for key, value in changes.items())
    return StoredEvaluation(
        path,
        name=name + variant,
        scale=scale_of(place),
        data=data_title(source["data"], source["root"], STAND_INS in report.warnings),
        run=None if replaced else run,
        report=report,
        # An attack can be called clean too, and has another figure.
        figures={each.key: each.measured for each in figures(report) if not each.detail or each.key == EVERY_DRAW},
        command="" if replaced else with_flags(report.command, moved),
        variant=variant,
        weights=weights,
        suite=suite,
    )


def _changes(report: Report, usual_reit: dict[str, Any]) -> dict[str, Any]:
    """The settings that make this another measurement than the plain one of its model."""
    reit = report.source["reit"]
    changes: dict[str, Any] = {"reit": None} if reit == "off" else {}
    if isinstance(reit, dict):
        changes = {f"reit.{key}": value for key, value in reit.items() if value != usual_reit.get(key)}
    changes |= {"repeats": report.repeats} if report.repeats > 1 else {}
    return changes | ({"seed": report.seed} if report.seed else {})
