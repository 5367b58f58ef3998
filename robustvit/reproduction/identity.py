"""Telling whether a folder holds a given job, where its name cannot say.

The name is a hash of the settings as they are spelt. So the same training is also looked for by its resolved config,
and a job records digests of what its settings only point to: the user's code, files and images.
"""

import ast
import logging
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar

from robustvit.config.files import read_yaml
from robustvit.config.settings import CLASS_KEY, Settings
from robustvit.config.user_code import require_users
from robustvit.errors import InputError
from robustvit.files import file_hash, read_json, write_json
from robustvit.reproduction.jobs import J, Job, Training, fingerprint
from robustvit.results.run import CONFIG, RUN
from robustvit.training.config import read_config

log = logging.getLogger(__name__)
FORMAT = 1
INPUTS = "inputs.json"
T = TypeVar("T", bound=Training)
_FILE_KEYS = (("model", "pretrained"), ("data", "extra"), ("threat", "mask"), ("objective", "teacher"))
_CHOSEN_BY_A_BUDGET = ("trainer.max_epochs", "trainer.check_val_every_n_epoch")


class TrainingIndex:
    """The trainings that are planned or stored in one folder, by their resolved configs."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._planned: dict[str, Path] = {}
        self._stored: dict[tuple[Any, ...], dict[str, list[Path]]] = {}

    def placed(self, job: T) -> T:
        """The job in the folder that it shares with every other spelling of it. Bad settings are refused."""
        config = job.config()
        code = _code_names(config.resolved)
        ignored: tuple[str, ...] = ()
        if config.awaits_sizing:
            ignored = _CHOSEN_BY_A_BUDGET if config.data.size else (*_CHOSEN_BY_A_BUDGET, "data.size")
        key = fingerprint(_key(config.resolved), config.may_validate_less)
        job = replace(job, config_digest=key, file_digests=code_digests(code) | _file_digests(job.settings))
        if key not in self._planned:
            if (code, ignored) not in self._stored:
                self._stored[code, ignored] = self._read_stored(code, ignored)
            stored = self._stored[code, ignored]
            alike = stored[_key(config.resolved, ignored)]
            if config.may_validate_less:
                # A run that was told to validate every epoch has the same config, but this one may choose not to.
                alike = [folder for folder in alike if not _recorded(folder).get("config")]
            self._planned[key] = in_matching_folder(job, [*stored[key], *alike, *stored[_spelling(job)]]).folder
        return replace(job, folder=self._planned[key])

    def _read_stored(self, code: tuple[str, ...], ignored: tuple[str, ...]) -> dict[str, list[Path]]:
        stored: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(self._parent.glob(f"[!.]*/{CONFIG}")):
            # By what was asked for, as a run's config also holds its own choices, and its release's defaults.
            recorded = _recorded(path.parent)
            for name in ("settings", "config"):
                stored[recorded.get(name, "")].append(path.parent)
            # A config does not say what a budget chose, so only the runs of earlier releases are matched without it.
            if ignored and path.with_name(RUN).exists():
                continue
            with suppress(InputError, KeyError, TypeError, AttributeError):
                # Reading a config imports the code that it names.
                if _code_names(read_yaml(path)) == code:
                    stored[_key(read_config(Settings([path])).resolved, ignored)].append(path.parent)
        return stored


def _key(resolved: dict[str, Any], ignored: tuple[str, ...] = ()) -> str:
    sections = {name: section for name, section in resolved.items() if name != "wandb"}
    for name, key in (dotted.split(".") for dotted in ignored):
        sections[name] = sections[name] | {key: None}
    return fingerprint(sections)


def _spelling(job: Training) -> str:
    return fingerprint(job.settings, job.after.folder.name if job.after else None)


def in_matching_folder(job: J, others: Iterable[Path] = ()) -> J:
    """In the first existing folder, of its own and the `others`, that was made from the same files, or a new one."""
    for folder in (job.folder, *others):
        if folder.exists() and not _changed(folder, job.file_digests):
            return replace(job, folder=folder)
    if not job.folder.exists():
        return job
    folder = job.folder.with_name(f"{job.folder.name}-{fingerprint(job.file_digests)}")
    if not folder.exists():
        log.info("%s has changed, so this is a new job: %s", _changed(job.folder, job.file_digests)[0], job.title)
    return replace(job, folder=folder)


class Inputs:
    """Checks and records what jobs read. The data's place is no part of a job's name, so that data can be moved."""

    def __init__(self, jobs: list[Job]) -> None:
        identities = {each: each.identity() for each in {dataset for job in jobs for dataset in job.datasets}}
        self._images = {dataset: fingerprint(found) for dataset, found in identities.items() if found}

    def require_same(self, job: Job) -> None:
        for dataset in self._images.keys() & job.datasets:
            if _changed(job.folder, {str(dataset): self._images[dataset]}):
                place = dataset.root or "the download"
                raise InputError(f"{job.folder} was run on other images than those in {place}: give another --out")

    def record(self, job: Job) -> None:
        """Once. A job of an earlier release recorded nothing, and is taken to have read what is there now."""
        digests = job.file_digests | {str(each): self._images[each] for each in job.datasets if each in self._images}
        asked = {"settings": _spelling(job), "config": job.config_digest} if isinstance(job, Training) else {}
        if not (job.folder / INPUTS).exists():
            write_json(job.folder / INPUTS, FORMAT, {"digests": digests, **asked}, indent=2)


def _recorded(folder: Path) -> dict[str, Any]:
    return read_json(folder / INPUTS, FORMAT) if (folder / INPUTS).exists() else {}


def _changed(folder: Path, digests: dict[str, str]) -> list[str]:
    """What the folder has no record of counts as the same."""
    recorded = _recorded(folder).get("digests", {})
    return [name for name, digest in digests.items() if recorded.get(name, digest) != digest]


def named_files(settings: dict[str, Any]) -> list[Path]:
    """The files, apart from code and the data set, that a training reads."""
    values = ((settings.get(section) or {}).get(key) for section, key in _FILE_KEYS)
    paths = (Path(value).expanduser() for value in values if isinstance(value, str))
    return [path for path in paths if path.exists()]


def _file_digests(settings: dict[str, Any]) -> dict[str, str]:
    # A run's folder stands for its checkpoints.
    files = (file for path in named_files(settings) for file in (path, *sorted(path.glob("*.ckpt"))) if file.is_file())
    return {file.name: _file_hash(file.absolute(), file.stat().st_mtime_ns) for file in files}


@lru_cache
def _file_hash(path: Path, _modified: int) -> str:
    return file_hash(path)


def _code_names(config: dict[str, Any]) -> tuple[str, ...]:
    callbacks = [each[CLASS_KEY] if isinstance(each, dict) else each for each in config["trainer"]["callbacks"] or ()]
    names = [config["objective"][CLASS_KEY], config["model"].get("factory"), *callbacks]
    return tuple(name for name in names if name and "." in name)


def code_digests(dotted_names: Iterable[str]) -> dict[str, str]:
    """Of the user's modules that define these, and of those that they import. Comments and layout do not count."""
    digests: dict[str, str] = {}
    names = [require_users("code", name).__module__ for name in dotted_names]
    while names:
        module = sys.modules.get(name := names.pop())
        path = Path(getattr(module, "__file__", None) or "")
        if module is None or f"{name}.py" in digests or not _is_users_source(path):
            continue
        tree = ast.parse(path.read_bytes())
        digests[f"{name}.py"] = fingerprint(ast.unparse(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = resolve_name("." * node.level + (node.module or ""), module.__package__)
                names += [package, *(f"{package}.{alias.name}" for alias in node.names)]
    return digests


def _is_users_source(path: Path) -> bool:
    libraries = (Path(__file__).parents[1], sysconfig.get_path("stdlib"))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path.suffix == ".py" and not is_installed and not any(path.is_relative_to(each) for each in libraries)
