"""Finding the runs, evaluations and tables in a folder, and the commands that made them."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from robustvit.config.bundle import BUNDLE
from robustvit.config.files import read_yaml
from robustvit.reporting.curves import Curves, read_curves
from robustvit.reporting.tables import SUFFIX, Measured, ScaleName, Table, read_table, reading_order
from robustvit.results.report import Report
from robustvit.results.store import REPORT, read_report
from robustvit.specs.errors import InputError
from robustvit.specs.fraction import Fraction
from robustvit.specs.model import short_name
from robustvit.specs.run_files import BEST, CONFIG, METRICS
from robustvit.specs.threat import ThreatModel

SUITE = "suite.yaml"
_SWITCHES = {"ard_prm": "ARD and PRM", "clip": "GC", "unfreeze": "GU"}


@dataclass(frozen=True)
class Run:
    """A training. Its `path` is relative to the surveyed folder, from where its `command` is run."""

    path: Path
    name: str
    scale: str | None
    data: str
    threat: str
    recipe: str
    reit: dict[str, Any] | None
    curves: Curves

    @property
    def command(self) -> str:
        return shlex.join(["robustvit", "fit", f"--config={self.path / CONFIG}"])


@dataclass(frozen=True)
class Evaluation:
    """`name` is that of its model, with whatever was changed for this evaluation."""

    path: Path
    name: str
    scale: str | None
    data: str
    run: Run | None
    report: Report
    figures: dict[str, Measured]
    command: str


@dataclass
class Survey:
    """What was found, by relative path, and a line about each file that could not be read."""

    runs: dict[Path, Run] = field(default_factory=dict)
    evaluations: dict[Path, Evaluation] = field(default_factory=dict)
    tables: dict[Path, Table] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def survey(folder: Path) -> Survey:
    files = []
    for place, children, names in os.walk(folder):
        children[:] = sorted(child for child in children if not child.startswith(".") and child != "wandb")
        wanted = [name for name in names if name in (METRICS, REPORT) or name.endswith(SUFFIX)]
        files += [Path(place, name) for name in sorted(wanted, key=reading_order)]
    found = Survey()
    # Evaluations last, as they look for their runs.
    for file in sorted(files, key=lambda file: file.name == REPORT):
        path = file.parent.relative_to(folder)
        try:
            if file.name == METRICS:
                found.runs[path] = _read_run(folder, path)
            elif file.name == REPORT:
                found.evaluations[path] = _read_evaluation(folder, path, found.runs)
            else:
                found.tables[path / file.name] = read_table(file)
        except (InputError, OSError) as error:
            found.faults.append(str(error))
        except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError):
            found.faults.append(f"{file.parent} is damaged, or was not written by robustvit")
    return found


def _scale(place: Path) -> str | None:
    """`reproduce` keeps its jobs in SCALE/runs."""
    homes = (parent.parent.name for parent in place.resolve().parents if parent.name == "runs")
    return next((name for name in homes if name in get_args(ScaleName)), None)


def validation_threat(config: dict[str, Any]) -> ThreatModel:
    """That of the robust figures in a run's metrics, from its resolved config."""
    return ThreatModel(config["objective"]["norm"], config["objective"]["eps"], config["data"]["size"])


def _read_run(folder: Path, path: Path) -> Run:
    config = read_yaml(folder / path / CONFIG)
    objective, reit = config["objective"], config["reit"]
    method = [short_name(config["model"]["name"]), objective["class_path"]]
    method += [f"{objective['steps']}-step"] if "steps" in objective else []
    method += ["sign"] if objective.get("step") == "sign" else []
    method += [f"ReiT s={reit['intensity']:g}"] if reit else []
    switches = [title for key, title in _SWITCHES.items() if config[key]]
    recipe = ", ".join([" ".join(method), *switches, config["optimizer"]["name"], f"{config['schedule']['name']} rate"])
    name = path.as_posix() if path.name else folder.resolve().name
    # A job's folder is named by a hash, which tells a reader nothing.
    if hashed := re.search(r"-([0-9a-f]{4})[0-9a-f]{6}$", name):
        name = f"{' '.join(method)} ({hashed[1]})"
    place, threat = folder / path, str(validation_threat(config))
    return Run(path, name, _scale(place), config["data"]["name"], threat, recipe, reit, read_curves(place))


def _read_evaluation(folder: Path, path: Path, runs: dict[Path, Run]) -> Evaluation:
    report = read_report(folder / path)
    source = report.source
    run, model, name = None, {"model.name": source["model"]}, source["model"]
    if source["checkpoint"]:
        checkpoint = Path(source["checkpoint"])
        # The folder may have been moved since, so the evaluation's own place counts too.
        around = [place for place in (path, *path.parents) if (folder / place).resolve().name == checkpoint.parent.name]
        places = [Path(os.path.relpath(checkpoint.parent, folder)), *around]
        run = next((runs[place] for place in places if place in runs), None)
        model = {"checkpoint": run.path / checkpoint.name if run else checkpoint}
        name = (run.name if run else str(checkpoint.parent)) + f" {checkpoint.name}" * (checkpoint.name != BEST)

    changes = _changes(report, run)
    own_suite, shipped = folder / path / SUITE, BUNDLE / "configs" / "suites" / f"{report.suite}.yaml"
    suite = path / SUITE if own_suite.exists() else report.suite if shipped.exists() else f"{report.suite}.yaml"
    flags = model | {"data.name": source["data"], "data.root": source["root"], "suite": suite}
    if report.threat:
        flags |= {"norm": report.threat.norm, "eps": Fraction(report.threat.eps)}
        further = [eps for eps in report.curve if Fraction(eps) != report.threat.eps]
        flags["curve"] = f"[{','.join(further)}]" if further else None
    flags |= {"attack_resolution": source["resolution"], "samples": report.samples, "batch_size": source["batch_size"]}
    words = [f"--{key}={value}" for key, value in (flags | changes).items() if value is not None]
    name = ", ".join([name, *(f"{key}={value}" for key, value in changes.items())])
    command = shlex.join(["robustvit", "evaluate", *words])
    return Evaluation(path, name, _scale(folder / path), source["data"], run, report, _figures(report), command)


def _figures(report: Report) -> dict[str, Measured]:
    figures = {"Clean accuracy": Measured.share(report.clean_accuracy, report.samples)}
    for name, accuracy in report.attacks.items():
        figures[f"Accuracy: {name}"] = Measured.share(accuracy, report.attack_details[name]["samples"])
    if report.robust_accuracy is not None:
        figures["Robust accuracy"] = Measured.share(report.robust_accuracy, report.samples, str(report.threat))
    for eps, accuracy in report.curve.items():
        figures[f"Robust accuracy at {eps}"] = Measured.share(accuracy, report.samples)
    for name, error in report.summary.get("corruptions", {}).items():
        figures[f"Error: {name}"] = Measured.share(error, report.samples)
    for name, found in report.sets.items():
        if name != "clean" and "corruptions" not in report.summary:
            figures[f"Error: {name}"] = Measured.share(found["error"], found["samples"])
    if report.summary.get("mce") is not None:
        figures["mCE"] = Measured(100 * report.summary["mce"], samples=report.samples)
    return figures


def _changes(report: Report, run: Run | None) -> dict[str, Any]:
    """The flags that make this another measurement than the plain one of its model."""
    reit, trained = report.source["reit"], (run and run.reit) or {}
    changes: dict[str, Any] = {"reit": "null"} if reit == "off" else {}
    if isinstance(reit, dict):
        changes = {f"reit.{key}": str(value).lower() for key, value in reit.items() if value != trained.get(key)}
    repeats = max((len(details["repeats"]) for details in report.attack_details.values()), default=1)
    return changes | ({"repeats": repeats} if repeats > 1 else {}) | ({"seed": report.seed} if report.seed else {})
