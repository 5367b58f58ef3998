"""A run's folder: the names of its files, and run.json, which says what was trained and how far it got."""

import csv
import hashlib
import io
import json
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import InstanceOf, TypeAdapter

from robustvit.config.files import read_yaml
from robustvit.errors import InputError, decoding, first_line
from robustvit.files import read_json, write_json
from robustvit.migrations.run import run_facts
from robustvit.threats import Threat, named_threat

FORMAT = 1
RUN, CONFIG, METRICS, BEST, LAST = "run.json", "config.yaml", "metrics.csv", "best.ckpt", "last.ckpt"
Curves = dict[str, list[tuple[int, float]]]
# Any other section of a config switches something on, and the recipe names it.
_BASIC = ("threat", "objective", "model", "data", "optimizer", "schedule", "trainer", "speed", "wandb", "budget")
# Words for the settings that are worth a mention where they are on. A switch with none goes by its key.
_PHRASES = {
    "objective.beta": "beta {}",
    "model.factory": "built by {}",
    "model.conv_stem": "convolutional stem",
    "model.arguments": "changed architecture",
    "data.train_images": "at most {:,} training images",
    "data.whole": "whole photos",
    "data.balance": "class balance {:g}",
    "data.extra": "extra images",
}
_SWITCHES = {
    "ard_prm": "ARD and PRM",
    "clip": "gradient clipping",
    "unfreeze": "gradual unfreezing",
    "ema": "EMA {decay:g}",
    "awp": "AWP {gamma:g}",
    "eps_warmup": "eps warm-up",
    "label_smoothing": "label smoothing {amount:g}",
    "head_first": "head fitted first",
    "batch_statistics": "attack on batch statistics",
    "recovery": "recovery from collapse",
}


@dataclass(frozen=True)
class RunRecord:
    """What run.json holds.

    Attributes:
        model: The name that the run's checkpoints have for it.
        generated: Whether stand-ins took the place of the data set's images.
        threat: That of the robust accuracy in metrics.csv.
        steps: Done at the last save.
        planned_steps: None for some runs from before there was a run.json.
        working_directory: Where the run was started, which its config's relative paths start from. None if unknown.
        method: The objective, in words.
        start: The weights that it started from, in words.
        recipe: The other settings that matter, in words.
        from_python: What `robustvit.fit` was given as objects. No command can then repeat the run.
        settings_sha256: Of the config without its seed.
    """

    model: str
    data: str
    root: str | None
    generated: bool
    threat: InstanceOf[Threat]
    steps: int
    planned_steps: int | None
    finished: bool
    working_directory: str | None
    method: str
    start: str
    recipe: list[str]
    reit: dict[str, Any] | None
    from_python: list[str]
    seed: int
    settings_sha256: str


_RECORD = TypeAdapter(RunRecord)


def write_run(
    folder: Path, config: dict[str, Any], *, model: str, threat: Threat, generated: bool, steps: int, planned_steps: int
) -> None:
    """Write run.json, as a run starts and each time that it saves. `config` is what config.yaml holds."""
    try:
        # A run can be resumed from anywhere, and its config keeps the paths as they were first typed.
        started_in = read_json(folder / RUN, FORMAT).get("working_directory")
    except InputError:
        started_in = str(Path.cwd())
    record = RunRecord(
        model=model,
        generated=generated,
        threat=threat,
        steps=steps,
        planned_steps=planned_steps,
        finished=steps >= planned_steps,
        working_directory=started_in,
        **_settings(config),
    )
    write_json(folder / RUN, FORMAT, vars(record) | {"threat": threat.plain()}, indent=2)


def read_run(folder: Path) -> RunRecord:
    """The record of the run in `folder`. That of an earlier release is worked out, and the folder is left as it is."""
    if (folder / RUN).exists():
        plain = read_json(folder / RUN, FORMAT)
        with decoding(folder / RUN):
            return _record(plain)
    config, rows = read_yaml(folder / CONFIG), metric_rows(folder / METRICS)
    with decoding(f"{folder / CONFIG} or its {METRICS}"):
        return _record(run_facts(config, rows) | _settings(config))


def _record(plain: dict[str, Any]) -> RunRecord:
    return _RECORD.validate_python(plain | {"threat": named_threat(**plain["threat"])})


def metric_rows(path: Path) -> list[dict[str, str]]:
    """Without the half of a last line that a killed or running writer can leave."""
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig").rpartition("\n")[0])))


def read_curves(folder: Path) -> Curves:
    """For each metric, its last finite value in each epoch. Epochs count from 1."""
    path = folder / METRICS
    values: dict[str, dict[int, float]] = {}
    try:
        for row in metric_rows(path):
            epoch = int(float(row.pop("epoch"))) + 1
            for name, text in row.items():
                if text and isfinite(float(text)):
                    values.setdefault(name, {})[epoch] = float(text)
    except (OSError, ValueError, KeyError, TypeError, OverflowError, csv.Error) as error:
        raise InputError(f"{path} is missing or damaged: {first_line(error)}") from error
    return {name: list(by_epoch.items()) for name, by_epoch in values.items()}


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """The record's fields that the config settles."""
    unseeded = {key: value for key, value in config.items() if key not in ("seed_everything", "wandb")}
    return {
        "data": config["data"]["name"],
        "root": config["data"].get("root"),
        "method": _method(config),
        "start": _start(config["model"]),
        "recipe": _recipe(config),
        "reit": config.get("reit"),
        "from_python": list(config.get("from_python") or []),
        "seed": config["seed_everything"],
        "settings_sha256": hashlib.sha256(json.dumps(unseeded, sort_keys=True, default=str).encode()).hexdigest(),
    }


def _method(config: dict[str, Any]) -> str:
    objective = config["objective"]
    words = [objective["class_path"]]
    if "steps" in objective:
        words.append(f"{objective['steps']}-step")
    if objective.get("step") == "sign":
        words.append("sign")
    if config.get("reit"):
        words.append(f"ReiT s={config['reit']['intensity']:g}")
    return " ".join(words)


def _start(model: dict[str, Any]) -> str:
    if str(model.get("pretrained")).endswith(".ckpt"):
        return "an earlier run"
    if model.get("factory") or "pretrained" not in model:
        return "the model as it was given"
    return "pretrained weights" if model["pretrained"] else "scratch"


def _recipe(config: dict[str, Any]) -> list[str]:
    phrases = []
    for setting, phrase in _PHRASES.items():
        section, key = setting.split(".")
        if value := config[section].get(key):
            phrases.append(phrase.format(value))
    for name, section in config.items():
        if isinstance(section, dict) and name not in (*_BASIC, "reit"):
            phrases.append(_SWITCHES[name].format(**section) if name in _SWITCHES else name)
    optimizer = config["optimizer"]
    return [*phrases, f"{optimizer['name']} at {optimizer['lr']:g}", f"{config['schedule']['name']} rate"]
