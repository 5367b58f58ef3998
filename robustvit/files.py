"""Writing files so that a kill at any moment loses nothing."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustvit.errors import InputError, require_format

# How the name of a scratch folder starts.
PARTIAL = ".partial-"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent`. If a kill leaves it behind, the next write to `parent` removes it."""
    _remove_abandoned(parent)
    folder = parent / f"{PARTIAL}{secrets.token_hex(8)}"
    # The lock would otherwise create a missing parent.
    parent.stat()
    with _held(folder):
        folder.mkdir(mode=0o700)
        yield folder


@contextmanager
def _held(scratch: Path) -> Iterator[None]:
    """Lock a scratch folder, which shows that its writer lives, and remove it afterwards."""
    lock = scratch.with_name(f"{scratch.name}.lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):
                lock.unlink()


def _remove_abandoned(parent: Path) -> None:
    for scratch in parent.glob(f"{PARTIAL}*/"):
        # It may be another writer's, or another user's.
        with suppress(Timeout, OSError), _held(scratch):
            pass


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path. What is written there replaces `target` in one step, or not at all."""
    with scratch_folder(target.parent) as folder:
        scratch = folder / target.name
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        except (OSError, RuntimeError) as error:
            # A failed write names no file, and torch buries it under an error of its own.
            cause = error if isinstance(error, OSError) else error.__context__
            if isinstance(cause, OSError) and cause.errno and cause.filename is None:
                raise OSError(cause.errno, cause.strerror, str(target)) from error
            raise
        _share_as_usual([scratch], folder)
        scratch.replace(target)


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `target` once it is complete."""
    with scratch_folder(target.parent) as folder:
        (scratch := folder / target.name).mkdir()
        yield scratch
        _share_as_usual(filter(Path.is_file, scratch.rglob("*")), folder)
        scratch.rename(target)


def _share_as_usual(files: Iterable[Path], folder: Path) -> None:
    """Give `files` the mode of any new file in `folder`. safetensors writes ones that only their owner can read."""
    (probe := folder / PARTIAL).touch()
    usual = probe.stat().st_mode
    for file in files:
        # Some network drives refuse chmod, and give all files one mode.
        if file.stat().st_mode != usual:
            file.chmod(usual)


def write_text(target: Path, text: str) -> None:
    with atomic_path(target) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(target: Path, version: int, plain: dict[str, Any], indent: int | None = None) -> None:
    write_text(target, json.dumps({"format": version, **plain}, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path, version: int, *earlier: int) -> dict[str, Any]:
    """What `write_json` wrote, with its `format`, which is `version` or one of the `earlier` ones."""
    try:
        plain = json.loads(path.read_bytes())
        found = plain["format"]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not written by robustvit") from error
    require_format(path, found, version, *earlier)
    return plain


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def exclusive(folder: Path, job: str) -> AbstractContextManager[object]:
    """Create `folder`, and keep other jobs of this kind out of it. The lock dies with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder)
    try:
        return FileLock(folder / f".{job}.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another {job} is writing to {folder}") from None


def fresh_folder(label: str) -> Path:
    """Create `runs/<label>-<time>`, which no other process can also be given."""
    stem = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    attempts = count(1)
    while True:
        attempt = next(attempts)
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        return folder
