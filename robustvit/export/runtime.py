"""ONNX Runtime Web, from its makers' npm package at one version and checksum."""

import base64
import hashlib
import logging
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from robustvit.data.archives import PATIENCE_SECONDS, cache_folder, read_members
from robustvit.specs.errors import InputError, first_line
from robustvit.specs.files import atomic_path

log = logging.getLogger(__name__)

VERSION = "1.31.1"
URL = f"https://registry.npmjs.org/onnxruntime-web/-/onnxruntime-web-{VERSION}.tgz"
# As `npm view onnxruntime-web@VERSION dist.integrity` prints it.
INTEGRITY = "sha512-5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
SIZE = 34_586_352
# The script is renamed because some hosts serve .mjs with a type that browsers refuse.
FILES = {"ort.wasm.bundle.min.mjs": "ort.js", "ort-wasm-simd-threaded.wasm": "ort-wasm-simd-threaded.wasm"}
_REMEDY = f"run `npm pack onnxruntime-web@{VERSION}` and give its file as --runtime"


def runtime_files(package: Path | None = None) -> dict[str, bytes]:
    """The app's `runtime` folder, from a local copy of the package, or else from one download into the user's cache."""
    package = package or _downloaded()
    with package.open("rb") as file:
        if not _is_genuine(file.read(SIZE + 1)):
            raise InputError(f"{package} is not the npm package onnxruntime-web {VERSION}: {_REMEDY}")
    return {f"runtime/{FILES[name]}": content for name, content in read_members(package, FILES.get).items()}


def _downloaded() -> Path:
    target = cache_folder() / URL.rpartition("/")[2]
    if not target.exists():
        log.info("Downloading %s (%d MB)", URL, round(SIZE / 1e6))
        try:
            with urlopen(URL, timeout=PATIENCE_SECONDS) as response:
                content = response.read(SIZE + 1)
            if not _is_genuine(content):
                raise OSError("it arrived cut short or altered")
        except (OSError, HTTPException) as error:
            raise InputError(f"could not download {URL} ({first_line(error)}): {_REMEDY}") from error
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(target) as scratch:
            scratch.write_bytes(content)
    return target


def _is_genuine(package: bytes) -> bool:
    return f"sha512-{base64.b64encode(hashlib.sha512(package).digest()).decode()}" == INTEGRITY
