"""ONNX Runtime Web, from its makers' npm package at one version and checksum."""

import base64
import hashlib
import logging
import shutil
import subprocess
from pathlib import Path

from robustvit.data.archives import cache_folder, read_members
from robustvit.errors import InputError
from robustvit.files import atomic_path

log = logging.getLogger(__name__)

VERSION = "1.31.1"
PACKAGE = f"onnxruntime-web@{VERSION}"
# As `npm view PACKAGE dist.integrity` prints it.
INTEGRITY = "sha512-5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
SIZE = 34_586_352
# The script is renamed because some hosts serve .mjs with a type that browsers refuse.
FILES = {"ort.wasm.bundle.min.mjs": "ort.js", "ort-wasm-simd-threaded.wasm": "ort-wasm-simd-threaded.wasm"}
_REMEDY = f"run `npm pack {PACKAGE}` on any machine, and give its file as --runtime"


def runtime_files(package: Path | None = None) -> dict[str, bytes]:
    """The app's `runtime` folder, from a local copy of the package, or else from one download into the user's cache."""
    package = package or _downloaded()
    if not _is_genuine(package):
        raise InputError(f"{package} is not the npm package {PACKAGE}: {_REMEDY}")
    return {f"runtime/{FILES[name]}": content for name, content in read_members(package, FILES.get).items()}


def _downloaded() -> Path:
    """Through npm itself, which knows the user's registry, proxy and certificates."""
    target = cache_folder() / f"onnxruntime-web-{VERSION}.tgz"
    if target.exists():
        return target
    if (npm := shutil.which("npm")) is None:
        raise InputError(f"the app's runtime is fetched with npm, which is not installed: install it, or {_REMEDY}")
    log.info("Downloading %s (%d MB) with npm", PACKAGE, round(SIZE / 1e6))
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(target) as scratch:
        command = [npm, "pack", PACKAGE, "--ignore-scripts"]
        packing = subprocess.run(command, cwd=scratch.parent, capture_output=True, text=True)
        if packing.returncode or not _is_genuine(scratch):
            cause = packing.stderr.strip().partition("\n")[0] if packing.returncode else "it arrived altered"
            raise InputError(f"could not download {PACKAGE} ({cause}): {_REMEDY}")
    return target


def _is_genuine(package: Path) -> bool:
    with package.open("rb") as file:
        digest = hashlib.sha512(file.read(SIZE + 1)).digest()
    return f"sha512-{base64.b64encode(digest).decode()}" == INTEGRITY
