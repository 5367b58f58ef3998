"""Reading a run's folder: what was trained, and how far it got."""

import json
import re
import shlex
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, get_args

from robustvit.config.files import read_yaml
from robustvit.data.known import known_set
from robustvit.data.spec import GIVEN, DataSpec
from robustvit.errors import InputError
from robustvit.models.spec import OWN, short_name
from robustvit.reporting.curves import Curves, read_curves
from robustvit.reporting.tables import ScaleName
from robustvit.results.run import CONFIG, METRICS
from robustvit.threats import Threat, named_threat

GIVEN_TITLE = "images given from Python"
_HASH = "[0-9a-f]{10}"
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
class StoredRun:
    """A training. Its `path` is relative to the surveyed folder, from where its `command` is run.

    Attributes:
        model: The name that its checkpoints have for it. For a factory, they have that of the class.
        training: Its length and its start, in words.
        from_python: What `robustvit.fit` was given as objects. No command can then repeat it.
        job: The hash in its folder's name, if `reproduce` or `sweep` made it.
        unfinished: How far it got, if that is short of its plan.
        settings: Its config but for the seed. None if it is unfinished, or was given objects that no config shows.
    """

    path: Path
    name: str
    scale: str | None
    data: str
    threat: str
    recipe: str
    reit: dict[str, Any] | None
    curves: Curves
    model: str
    job: str | None
    unfinished: str | None
    training: str
    from_python: list[str]
    seed: int
    settings: str | None

    @property
    def command(self) -> str:
        return shlex.join(["robustvit", "fit", f"--config={self.path / CONFIG}"])


def read_run(folder: Path, path: Path) -> StoredRun:
    place = folder / path
    config, curves = read_yaml(place / CONFIG), read_curves(place)
    accuracies = (value for name in curves if re.fullmatch("val/.*_accuracy", name) for _, value in curves[name])
    if not all(0 <= value <= 1 for value in accuracies):
        raise InputError(f"{place / METRICS} is damaged: it has an accuracy outside 0 to 1")
    settings = {key: value for key, value in config.items() if key not in ("seed_everything", "wandb")}
    unfinished = _shortfall(config["trainer"], curves)
    if (own := config["model"].get("factory")) or config["model"]["name"].startswith(OWN):
        # The section's other keys are defaults, which were not used.
        config["model"] = {"name": OWN + own.rpartition(".")[2] if own else config["model"]["name"]}
    data, job = config["data"], _job_hash(place.resolve().name, config)
    generated = DataSpec(data["name"], data["root"], stand_ins=data["stand_ins"]).is_generated
    return StoredRun(
        path,
        # A hash tells a reader nothing.
        name=_method(config) if job else path.as_posix() if path.name else folder.resolve().name,
        scale=scale_of(place),
        data=data_title(data["name"], data["root"], generated),
        threat=str(validation_threat(config)),
        recipe=_recipe(config),
        reit=config["reit"] and dict(config["reit"]),
        curves=curves,
        model=config["model"]["name"],
        job=job,
        unfinished=unfinished,
        training=_training(config["model"], curves),
        from_python=list(config.get("from_python") or []),
        seed=config["seed_everything"],
        settings=None if unfinished or config.get("from_python") else json.dumps(settings, sort_keys=True, default=str),
    )


def scale_of(place: Path) -> str | None:
    """`reproduce` keeps its jobs in SCALE/runs. So may anyone whose project is called paper, but with no hashes."""
    scales = "|".join(get_args(ScaleName))
    found = re.search(rf"/({scales})/runs/(?:[^/]+/)?[^/]+-{_HASH}(?:/|$)", place.resolve().as_posix())
    return found[1] if found else None


def data_title(name: str, root: str | None, generated: bool) -> str:
    name = known_set(name).name
    if name == GIVEN:
        return GIVEN_TITLE
    return f"generated stand-ins for {name}" if generated else f"folder {root}" if name == "folder" else name


def validation_threat(config: dict[str, Any]) -> Threat:
    """That of the robust figures in a run's metrics, from its resolved config."""
    section = {key: config["objective"][key] for key in ("norm", "eps")} | (config.get("threat") or {})
    return named_threat(**section | {"resolution": config["data"]["size"]})


def _job_hash(name: str, config: dict[str, Any]) -> str | None:
    words = config["data"]["name"], short_name(config["model"]["name"]), config["objective"]["class_path"]
    # Digits alone after "trial" are more likely a date.
    found = re.fullmatch(rf"(?:{re.escape('-'.join(words))}(?:-reit)?(?:-ard_prm)?|trial(?!-\d+$))-({_HASH})", name)
    return found[1] if found else None


def _method(config: dict[str, Any]) -> str:
    objective, reit = config["objective"], config["reit"]
    words = [short_name(config["model"]["name"]), objective["class_path"]]
    words += [f"{objective['steps']}-step"] if "steps" in objective else []
    words += ["sign"] if objective.get("step") == "sign" else []
    words += [f"ReiT s={reit['intensity']:g}"] if reit else []
    return " ".join(words)


def _recipe(config: dict[str, Any]) -> str:
    model, data, optimizer = config["model"], config["data"], config["optimizer"]
    parts = [
        _method(config),
        "beta" in config["objective"] and f"beta {config['objective']['beta']}",
        model.get("pretrained") and "pretrained",
        model.get("conv_stem") and "convolutional stem",
        data["train_images"] and f"at most {data['train_images']:,} training images",
        data.get("whole") and "whole photos",
        data.get("balance") and f"class balance {data['balance']:g}",
        data["extra"] and "extra images",
        *(title.format(**config[key]) for key, title in _SWITCHES.items() if config.get(key) is not None),
        f"{optimizer['name']} at {optimizer['lr']:g}",
        f"{config['schedule']['name']} rate",
    ]
    return ", ".join(part for part in parts if part)


def _training(model: dict[str, Any], curves: Curves) -> str:
    steps, weights = int(curves["step"][-1][1]) + 1 if curves else 0, model.get("pretrained")
    start = "an earlier run" if str(weights).endswith(".ckpt") else "pretrained weights" if weights else "scratch"
    return f"{steps:,} steps from {start}" + ", in a changed architecture" * bool(model.get("arguments"))


def _shortfall(trainer: dict[str, Any], curves: Curves) -> str | None:
    if not curves:
        return "it has logged no step"
    epoch, steps = curves["step"][-1][0], int(curves["step"][-1][1]) + 1
    most_epochs, most_steps = (
        inf if trainer[key] in (-1, None) else trainer[key] for key in ("max_epochs", "max_steps")
    )
    if trainer["limit_val_batches"] == 0:
        # Only every so many steps are logged, so the end need not be.
        finished = min(most_steps, most_epochs * steps / epoch) - steps < trainer["log_every_n_steps"]
    else:
        # The final weights are always validated.
        validated = epoch in dict(curves.get("val/clean_accuracy", []))
        finished = validated and (epoch >= most_epochs or steps >= most_steps)
    reached = f"step {steps:,} of {most_steps:,}" if most_steps < inf else f"epoch {epoch} of {most_epochs}"
    return None if finished else f"it was last seen in {reached}"
