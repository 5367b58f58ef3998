"""Results that are worth keeping, as small data: a job's folder without its weights, pictures and paths."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from robustvit.bench import machine
from robustvit.errors import InputError
from robustvit.files import read_json, write_json, write_text
from robustvit.reporting.evaluations import SUITE
from robustvit.reproduction.jobs import FINISHED, Job, with_dependencies
from robustvit.results.command import with_flags
from robustvit.results.run import BEST, CONFIG, METRICS, RUN
from robustvit.results.store import REPORT, REQUEST, ROWS

FORMAT = 1
MACHINE = "machine.json"
# What marks a job as finished comes last.
_KEPT = (CONFIG, METRICS, RUN, MACHINE, SUITE, REQUEST, ROWS, REPORT, FINISHED)


def record_machine(job_folder: Path) -> None:
    write_json(job_folder / MACHINE, FORMAT, machine.describe(), indent=2)


def read_machine(job_folder: Path) -> str:
    """The hardware that finished the job, in words."""
    if not (path := job_folder / MACHINE).exists():
        return "a machine that was not recorded"
    hardware = read_json(path, FORMAT)["hardware"]
    threads = "1 thread" if hardware["threads"] == 1 else f"{hardware['threads']} threads"
    return hardware["gpu"] or f"{hardware['cpu']} ({threads})"


def copy_records(jobs: Iterable[Job], folder: Path, target: Path) -> None:
    """Copy finished jobs from under `folder` to the same places under `target`. No earlier record is replaced."""
    for job in with_dependencies(jobs):
        if job.figures() is None:
            continue
        place = job.folder.relative_to(folder)
        (target / place).mkdir(parents=True, exist_ok=True)
        texts = {name: _portable(job, name, place) for name in _KEPT if (job.folder / name).exists()}
        for name, text in texts.items():
            if (kept := target / place / name).exists() and kept.read_text(encoding="utf-8") != text:
                raise InputError(f"{kept} holds another result of the same job: give another --keep")
        for name, text in texts.items():
            write_text(target / place / name, text)


def _portable(job: Job, name: str, place: Path) -> str:
    """The file's text, with the paths of this machine left out, or made relative to the scale's folder."""
    text = (job.folder / name).read_text(encoding="utf-8")
    if name == CONFIG:
        config: dict[str, Any] = yaml.safe_load(text)
        config["data"]["root"] = None
        config["wandb"] |= {"entity": None, "mode": None}
        if job.after:
            config["model"]["pretrained"] = (place.parent / job.after.folder.name / BEST).as_posix()
        return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    if name == RUN:
        return json.dumps(json.loads(text) | {"root": None, "working_directory": None}, indent=2) + "\n"
    if name == REPORT:
        report = json.loads(text)
        checkpoint = (place.parent / BEST).as_posix() if report["source"]["checkpoint"] else None
        report["source"].pop("working_directory", None)
        report["source"] |= {"root": None, "checkpoint": checkpoint}
        if "command" in report:
            paths = dict.fromkeys(["data.root", "shifted_root", "model.pretrained"])
            paths |= {"checkpoint": checkpoint, "suite": (place / SUITE).as_posix()}
            report["command"] = with_flags(report["command"], paths)
        return json.dumps(report, indent=2) + "\n"
    return text
