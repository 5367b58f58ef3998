"""Downloading archives to the user's cache, and reading files out of them."""

import logging
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path

import pooch
from filelock import FileLock

from robustvit.errors import InputError, first_line
from robustvit.files import scratch_folder

log = logging.getLogger(__name__)
LARGEST_MEMBER = 2**30


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "robustvit").expanduser()


def cached(target: Path, fill: Callable[[Path], object]) -> Path:
    """A folder in the cache that `fill` writes once, however many jobs ask. It appears whole or not at all."""
    if not any(target.glob("*")):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not any(target.glob("*")):
                with scratch_folder(target.parent) as folder:
                    fill(whole := folder / "whole")
                    whole.rename(target)
    return target


def download(name: str, url: str, md5: str) -> Path:
    """The cache's folder `name`, holding the unpacked archive."""

    def fetch(folder: Path) -> None:
        archive = Path(pooch.retrieve(url, f"md5:{md5}", url.rpartition("/")[2], folder.parent, progressbar=True))
        log.info("Unpacking %s", archive.name)
        (shutil.unpack_archive if archive.suffix == ".zip" else _unpack_tar)(archive, folder)

    try:
        return cached(cache_folder() / name, fetch)
    except (OSError, ValueError, tarfile.TarError) as error:
        # pooch raises ValueError for a wrong checksum.
        cause = "it arrived cut short or altered" if type(error) is ValueError else first_line(error)
        raise InputError(f"could not download {url} ({cause}): fetch it yourself and give --data.root") from error


def _unpack_tar(archive: Path, folder: Path) -> None:
    """Plain files alone, and none outside `folder`. pooch's Untar sees to that only from Python 3.12."""
    with tarfile.open(archive) as members:
        for member in members:
            path = (folder / member.name).resolve()
            if not path.is_relative_to(folder.resolve()) or not (member.isfile() or member.isdir()):
                raise tarfile.TarError(f"{member.name} is no plain file inside the archive")
            if content := members.extractfile(member):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)


def read_members(archive: Path, wanted: Callable[[str], object]) -> dict[str, bytes]:
    """The files of a tar archive whose base names are `wanted`, read into memory. Nothing is written to disk."""
    contents = {}
    try:
        with tarfile.open(archive) as members:
            for member in members:
                name = member.name.rpartition("/")[2]
                if member.isfile() and wanted(name) and (file := members.extractfile(member)):
                    if member.size > LARGEST_MEMBER:
                        raise tarfile.TarError(f"{name} is over 1 GiB")
                    contents[name] = file.read()
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{archive} is truncated or damaged ({first_line(error)}): download it again") from error
    return contents
