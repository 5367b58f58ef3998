"""A run's folder: claiming it, and finding the checkpoint to go on from."""

import logging
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from robustvit.config.settings import CLASS_KEY, COMMAND_LINE, Settings
from robustvit.data.spec import LATER_KEYS
from robustvit.errors import InputError
from robustvit.files import PARTIAL, exclusive, write_text
from robustvit.models.checkpoint import Checkpoint, Header, find_checkpoint
from robustvit.results.run import BEST, CONFIG, LAST, METRICS, metric_rows
from robustvit.training.config import FROM_PYTHON, OBJECTIVES

log = logging.getLogger(__name__)

# What may change on a resume: where and how fast a run goes, and for how long, but not what it computes.
_FREE_ON_RESUME = (
    "format",
    FROM_PYTHON,
    "trainer.",
    "speed.",
    "wandb.",
    "budget",
    "data.root",
    "data.backend",
    "data.workers",
    "model.pretrained",
)
# These decide which images a step holds.
_FIXED_ON_RESUME = ("trainer.accumulate_grad_batches", "trainer.limit_train_batches")
# That release stored a key that was left empty as null, and ran with these values.
_EMPTY_IN_0_1_0 = {("data", "augment"): False, ("trainer", "max_epochs"): 1000}


def holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (CONFIG, METRICS, LAST, BEST))


def resume_point(out: Path | None, ckpt_path: str | None) -> Path | None:
    """The checkpoint that `--ckpt_path` means. It need not exist: a run can be killed before its first."""
    # A job that SLURM requeues runs the same command again.
    if ckpt_path is None and out is not None and os.environ.get("SLURM_RESTART_COUNT") and holds_run(out):
        ckpt_path = "last"
    if ckpt_path != "last":
        return None if ckpt_path is None else find_checkpoint(_last_if_folder(Path(ckpt_path).expanduser()))
    if out is None:
        raise InputError("--ckpt_path=last needs --out, the folder of the run to go on with")
    if not holds_run(out):
        raise InputError(f"{out} holds no run to go on with: leave out --ckpt_path to start one")
    require_resumable(out)
    return out / LAST


def require_resumable(out: Path) -> None:
    """Refuse a run that has lost its checkpoints, as starting over would overwrite its metrics."""
    rows = metric_rows(out / METRICS) if (out / METRICS).exists() else []
    if any(float(row.get("epoch") or 0) for row in rows) and not ((out / LAST).exists() or (out / BEST).exists()):
        raise InputError(f"{out} has lost its {LAST} and {BEST}, so it cannot go on: start anew with another --out")


def stored_state(resume: Path | None) -> Path | None:
    """The file to go on from. best.ckpt is a whole state too, and the run repeats exactly what followed it."""
    if resume is None or resume.exists():
        return resume
    if (best := resume.with_name(BEST)).exists():
        log.warning("%s is missing, so the run goes on from %s", resume, BEST)
        return best
    if holds_run(resume.parent):
        log.warning("%s has no checkpoint yet, so the run starts over", resume.parent)
    return None


def keys_that_name_code(values: dict[str, Any]) -> list[str]:
    """The settings that would have `fit` import something."""
    sections = {name: section for name, section in values.items() if isinstance(section, dict)}
    named = {
        f"objective.{CLASS_KEY}": str(sections.get("objective", {}).get(CLASS_KEY, "pgd")) not in OBJECTIVES,
        "model.factory": bool(sections.get("model", {}).get("factory")),
        "trainer.callbacks": bool(sections.get("trainer", {}).get("callbacks")),
    }
    return [key for key, is_named in named.items() if is_named]


def stored_settings(config: Path, flags: list[tuple[str, str]]) -> Settings:
    """From a config that was only found beside a checkpoint. It may be anyone's, so it must not choose code to run."""
    stored = Settings([config]).values
    meant = [(key, now) for key, _, now in _differences(stored, _as_meant(stored))]
    settings = Settings([config], [*meant, *flags])
    for key in keys_that_name_code(settings.values):
        if settings.origin(key) != COMMAND_LINE:
            raise InputError(f"{config} names code to run, in {key}: if you trust it, add --config {_quoted(config)}")
    return settings


def _as_meant(config: dict[str, Any]) -> dict[str, Any]:
    config = deepcopy(config)
    if isinstance(config.get("data"), dict):
        config["data"] = LATER_KEYS | config["data"]
    for (section, key), meaning in _EMPTY_IN_0_1_0.items():
        if isinstance(config.get(section), dict) and config[section].get(key, meaning) is None:
            config[section][key] = meaning
    return config


def resume_command(out: Path, resolved_config: dict[str, Any]) -> str:
    if FROM_PYTHON in resolved_config:
        return f"the same call of robustvit.fit, with out={str(out)!r} and ckpt_path='last'"
    trusted = f" --config {_quoted(out / CONFIG)}" if keys_that_name_code(resolved_config) else ""
    return f"robustvit fit{trusted} --out {_quoted(out)} --ckpt_path=last"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def _last_if_folder(path: Path) -> Path:
    return path / LAST if path.is_dir() else path


def require_free(out: Path, resume: Path | None) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, and {out} is a file")
    if holds_run(out) and (resume is None or resume.resolve() != (out / LAST).resolve()):
        raise InputError(f"{out} already holds a run: go on with it with --ckpt_path=last, or choose another --out")


@contextmanager
def claim(out: Path, resume: Path | None, resolved_config: dict[str, Any]) -> Iterator[None]:
    """Keep other runs out of the folder, and give it a config if it has none."""
    with exclusive(out, "run"):
        require_free(out, resume)
        for leftover in out.glob(f"{PARTIAL}*"):
            shutil.rmtree(leftover)
        if not (out / CONFIG).exists():
            write_config(out, resolved_config)
        yield


def write_config(out: Path, resolved_config: dict[str, Any]) -> None:
    write_text(out / CONFIG, yaml.safe_dump(resolved_config, sort_keys=False, allow_unicode=True))


def resumed_step(stored: Checkpoint, header: Header, last_step: int) -> int:
    """The checkpoint's step, if it is of this very run. Lightning would silently prefer its settings to the flags."""
    path = stored.path
    for key, before, now in _differences(_as_meant(stored.config), header.config):
        if key in _FIXED_ON_RESUME or not key.startswith(_FREE_ON_RESUME):
            raise InputError(f"{path} is from another run: its {key} is {before}, and this run's is {now}")
    if stored.spec != header.spec:
        raise InputError(f"{path} is from another model: its classes or its input differ from this run's")
    if stored.split != header.split:
        raise InputError(f"the images in {header.data.root} have changed since {path}, and so would their test split")
    if stored.images not in (None, header.images):
        raise InputError(
            f"the training images have changed since {path}, so some that it trained on would now validate it: "
            f"put them back, or start a new run with --model.pretrained={_quoted(path)}"
        )
    if stored.step > last_step:
        raise InputError(
            f"{path} is at step {stored.step}, and this run would end at {last_step}: raise trainer.max_epochs or "
            "trainer.max_steps"
        )
    return stored.step


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    for key in sorted(before.keys() & now.keys(), key=lambda key: (key not in ("model", "name", "class_path"), key)):
        if isinstance(before[key], dict) and isinstance(now[key], dict) and not prefix:
            yield from _differences(before[key], now[key], f"{key}.")
        elif before[key] != now[key]:
            yield prefix + key, before[key], now[key]
