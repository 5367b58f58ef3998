"""Reading an evaluation's folder: its figures, and the command that gives them again."""

import json
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from robustvit.reporting.protocols import Protocol, protocol_of
from robustvit.reporting.runs import Run, data_title, scale_of
from robustvit.reporting.soundness import requested_suite, sound_report
from robustvit.reporting.tables import Measured
from robustvit.reporting.weights import Checkpoints, Weights
from robustvit.results.report import Report
from robustvit.results.store import REQUEST
from robustvit.specs.data import STAND_INS
from robustvit.specs.fraction import Fraction
from robustvit.specs.model import ReitSpec
from robustvit.specs.run_files import BEST

SUITE = "suite.yaml"
CLEAN, ROBUST, EVERY_DRAW = "Clean accuracy", "Robust accuracy", "Robust accuracy on every draw"
# What need not be said of a ReiT that no run accounts for.
_USUAL_REIT = asdict(ReitSpec()) | {"intensity": None}


@dataclass(frozen=True)
class Evaluation:
    """`name` is that of its model, followed by `variant`: whatever makes this another measurement than the plain one.

    `run` is None unless the weights are that run's. `command` is empty if they have been replaced.
    """

    path: Path
    name: str
    scale: str | None
    data: str
    run: Run | None
    report: Report
    figures: dict[str, Measured]
    command: str
    variant: str
    weights: Weights | None
    protocol: Protocol


def read_evaluation(folder: Path, path: Path, checkpoints: Checkpoints) -> Evaluation:
    place = folder / path
    report = sound_report(place)
    source, suite = report.source, requested_suite(place) if (place / REQUEST).exists() else None
    protocol = protocol_of(report.suite, report.suite_version, suite)
    weights = checkpoints.behind(path, source) if source["checkpoint"] else None
    run, replaced = weights.run if weights else None, weights is not None and weights.state == "replaced"
    trained = run and run.reit

    name, variant = source["model"], ""
    if weights:
        name = run.name if run else str(weights.file.parent)
        variant = f" {weights.file.name}" * (weights.file.name != BEST) + ", former weights" * replaced
    if crop := source.get("crop"):
        variant += f", crop {crop['fraction']:g} {crop['interpolation']}"
    variant += "".join(f", {key}={value}" for key, value in _changes(report, trained or _USUAL_REIT).items())

    flags: dict[str, Any] = {"checkpoint": weights.file} if weights else {"model.name": source["model"]}
    flags["suite"] = path / SUITE if (place / SUITE).exists() else protocol.file if protocol.text else report.suite
    flags |= _settings(report) | _changes(report, trained or {})
    words = [f"--{key}={value}" for key, value in flags.items() if value is not None]
    return Evaluation(
        path,
        name=name + variant,
        scale=scale_of(place),
        data=data_title(source["data"], source["root"], STAND_INS in report.warnings),
        run=None if replaced else run,
        report=report,
        figures=_figures(report),
        command="" if replaced else shlex.join(["robustvit", "evaluate", *words]),
        variant=variant,
        weights=weights,
        protocol=protocol,
    )


def _settings(report: Report) -> dict[str, Any]:
    source = report.source
    flags = {"data.name": source["data"], "data.root": source["root"]}
    if report.threat:
        flags |= {"norm": report.threat.norm, "eps": Fraction(report.threat.eps)}
        further = [eps for eps in report.curve if Fraction(eps) != report.threat.eps]
        flags["curve"] = f"[{','.join(further)}]" if further else None
    flags |= {"attack_resolution": source["resolution"], "samples": report.samples}
    return flags | {"batch_size": source["batch_size"]}


def _changes(report: Report, usual_reit: dict[str, Any]) -> dict[str, Any]:
    """The flags that make this another measurement than the plain one of its model."""
    reit = report.source["reit"]
    changes: dict[str, Any] = {"reit": "null"} if reit == "off" else {}
    if isinstance(reit, dict):
        differing = {key: value for key, value in reit.items() if value != usual_reit.get(key)}
        changes = {f"reit.{key}": json.dumps(value).strip('"') for key, value in differing.items()}
    repeats = max((len(details["repeats"]) for details in report.attack_details.values()), default=1)
    return changes | ({"repeats": repeats} if repeats > 1 else {}) | ({"seed": report.seed} if report.seed else {})


def _figures(report: Report) -> dict[str, Measured]:
    figures = {CLEAN: Measured.share(report.clean_accuracy, report.samples)}
    for name, accuracy in report.attacks.items():
        samples = report.attack_details[name]["samples"]
        covered = "" if samples == report.samples else f", on {samples:,} correctly classified images"
        figures[f"Accuracy: {name}{covered}"] = Measured.share(accuracy, samples)
    if report.robust_accuracy is not None:
        figures[ROBUST] = Measured.share(report.robust_accuracy, report.samples, str(report.threat))
    if report.every_draw_accuracy is not None and report.every_draw_accuracy != report.robust_accuracy:
        figures[EVERY_DRAW] = Measured.share(report.every_draw_accuracy, report.samples, str(report.threat))
    for eps, accuracy in report.curve.items():
        figures[f"{ROBUST} at {Fraction(eps)}"] = Measured.share(accuracy, report.samples)
    for name, error in report.summary.get("corruptions", {}).items():
        figures[f"Error: {name}"] = Measured.share(error, report.samples)
    for name, found in report.sets.items():
        if name != "clean" and "corruptions" not in report.summary:
            figures[f"Error: {name}"] = Measured.share(found["error"], found["samples"])
    if report.summary.get("mce") is not None:
        figures["mCE"] = Measured(100 * report.summary["mce"], samples=report.samples)
    return figures
