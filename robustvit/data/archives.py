"""Downloading archives to the user's cache, and reading files out of them."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock
from tqdm import tqdm

from robustvit.specs.errors import InputError, first_line
from robustvit.specs.files import PARTIAL

PATIENCE_SECONDS = 60
LARGEST_MEMBER = 2**30


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "robustvit").expanduser()


def download(name: str, url: str, md5: str) -> Path:
    """The cache's folder `name`, holding the unpacked archive. It appears whole or not at all, and is fetched once."""
    target = cache_folder() / name
    if any(target.glob("*")):
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not any(target.glob("*")):
                _fetch_and_unpack(url, md5, target)
    except (OSError, HTTPException, tarfile.TarError) as error:
        raise InputError(
            f"could not download {url} to {target} ({first_line(error)}): fetch it yourself and give --data.root"
        ) from error
    return target


def _fetch_and_unpack(url: str, md5: str, target: Path) -> None:
    prefix = f"{PARTIAL}{target.name}-"
    for left_by_a_kill in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_kill)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as scratch:
        archive, unpacked = Path(scratch, url.rpartition("/")[2]), Path(scratch, "unpacked")
        digest = hashlib.md5(usedforsecurity=False)
        with (
            urlopen(url, timeout=PATIENCE_SECONDS) as response,
            archive.open("wb") as file,
            tqdm(total=response.length, desc=f"Downloading {archive.name}", unit="B", unit_scale=True) as bar,
        ):
            while chunk := response.read(2**18):
                digest.update(chunk)
                bar.update(file.write(chunk))
            if digest.hexdigest() != md5:
                raise OSError(f"it arrived cut short or altered, with md5 {digest.hexdigest()} in place of {md5}")
            bar.set_description(f"Unpacking {archive.name}")
            file.flush()
            if archive.suffix == ".zip":
                shutil.unpack_archive(archive, unpacked)
            else:
                _unpack_tar(archive, unpacked)
        unpacked.rename(target)


def _unpack_tar(archive: Path, folder: Path) -> None:
    """Plain files alone, and none outside `folder`. Python has tarfile's own filter for this only from 3.11.4."""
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
