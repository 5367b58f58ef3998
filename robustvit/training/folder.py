"""A run's folder: claiming it, and finding the checkpoint to go on from."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from robustvit.models.checkpoint import Header, find_checkpoint, read_checkpoint
from robustvit.specs.errors import InputError
from robustvit.specs.files import PARTIAL, exclusive, write_text
from robustvit.specs.run_files import BEST, CONFIG, LAST, METRICS

# What may change on a resume: where and how fast a run goes, and for how long, but not what it computes.
_FREE_ON_RESUME = (
    "format",
    "trainer.",
    "speed.",
    "wandb.",
    "data.root",
    "data.backend",
    "data.workers",
    "model.pretrained",
)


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
    return out / LAST


def _last_if_folder(path: Path) -> Path:
    return path / LAST if path.is_dir() else path


def require_free(out: Path, resume: Path | None) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, and {out} is a file")
    if holds_run(out) and (resume is None or resume.resolve() != (out / LAST).resolve()):
        raise InputError(f"{out} already holds a run: go on with it with --ckpt_path=last, or choose another --out")


@contextmanager
def claim(out: Path, resume: Path | None, resolved_config: dict[str, Any]) -> Iterator[None]:
    """Keep other runs out of the folder, and write the config into it."""
    with exclusive(out, "run"):
        require_free(out, resume)
        for leftover in out.glob(f"{PARTIAL}*"):
            shutil.rmtree(leftover)
        write_text(out / CONFIG, yaml.safe_dump(resolved_config, sort_keys=False, allow_unicode=True))
        yield


def resumed_step(path: Path, header: Header) -> int:
    """The checkpoint's step, if it is of this very run. Lightning would silently prefer its settings to the flags."""
    stored = read_checkpoint(path)
    for key, before, now in _differences(stored.config, header.config):
        if not key.startswith(_FREE_ON_RESUME):
            raise InputError(f"{path} is from another run: its {key} is {before}, and this run's is {now}")
    if stored.spec != header.spec:
        raise InputError(f"{path} is from another model: its classes or its input differ from this run's")
    if stored.split != header.split:
        raise InputError(f"the images in {header.data.root} have changed since {path}, and so would their test split")
    return stored.step


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    for key in sorted(before.keys() & now.keys(), key=lambda key: (key not in ("model", "name", "class_path"), key)):
        if isinstance(before[key], dict) and isinstance(now[key], dict) and not prefix:
            yield from _differences(before[key], now[key], f"{key}.")
        elif before[key] != now[key]:
            yield prefix + key, before[key], now[key]
