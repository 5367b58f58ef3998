"""A job that SLURM requeues runs the same commands again, and each must find the run that it had started."""

import hashlib
import os
import sys
from itertools import count
from pathlib import Path
from typing import Any

from robustvit.training.folder import holds_run


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0)


def is_requeued_into(out: Path | None) -> bool:
    return out is not None and restarts() > 0 and holds_run(out)


def job_folder(config: dict[str, Any]) -> Path | None:
    """For a run with no --out, named by the job and the settings. A job's later runs of the same get a number."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    digest = hashlib.sha256(ascii([sys.argv[1:], config]).encode()).hexdigest()[:8]
    name = f"{config['data']['name']}-slurm-{os.environ['SLURM_JOB_ID']}-{digest}"
    folders = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    if restarts():
        return next(folder for folder in folders if not _mark(folder).exists())
    return next(folder for folder in folders if not holds_run(folder))


def mark_visited(out: Path) -> None:
    """So that the next run of this start of the job takes the next folder."""
    if restarts():
        _mark(out).touch()


def _mark(folder: Path) -> Path:
    return folder / f".slurm-restart-{restarts()}"
