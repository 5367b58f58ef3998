"""The phone app: a folder of static files, and a server to preview it."""

import base64
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from PIL import Image, ImageDraw
from torch import Tensor

from robustvit.export.formats import Exported
from robustvit.export.framing import Framing, as_picture
from robustvit.export.labels import readable
from robustvit.export.on_device import OnDevice
from robustvit.files import atomic_folder
from robustvit.models.checkpoint import Header
from robustvit.models.onnx_model import FORMAT
from robustvit.models.spec import short_name
from robustvit.threats import Threat

STATIC = Path(__file__).with_name("static")
CODE = "code"


@dataclass(frozen=True)
class Entry:
    """One of the models that the app shows. Its `objective` is the name that its run's config gives."""

    name: str
    exported: Exported
    framing: Framing
    objective: str | None = None

    @classmethod
    def of(cls, name: str, exported: Exported, run: Header) -> Self:
        return cls(name, exported, Framing.of(run), run.config.get("objective", {}).get("class_path"))


def write_app(
    folder: Path, entries: Sequence[Entry], runtime: dict[str, bytes], test: OnDevice, threat: Threat
) -> None:
    """Write the folder whole, or not at all."""
    code, files = _code(runtime)
    app = {
        "format": FORMAT,
        "class_names": readable(entries[0].exported.graph.classifier.spec.class_names),
        "models": [_add_model(files, entry, f"model-{number}.onnx") for number, entry in enumerate(entries, 1)],
        "gallery": _add_gallery(files, test, threat),
        "code": code,
        "files": {name: base64.b64encode(hashlib.sha256(content).digest()).decode() for name, content in files.items()},
    }
    files["app.json"] = json.dumps(app, indent=1).encode()
    files["index.html"] = _text(STATIC / "index.html").replace(f'="{CODE}/'.encode(), f'="{code}/'.encode())
    files["offline.js"] = _text(STATIC / "offline.js")

    with atomic_folder(folder) as scratch:
        for name, content in files.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(content)


def preview_server(folder: Path) -> ThreadingHTTPServer:
    """On a free port that only this machine can reach."""
    return ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=str(folder)))


def _code(runtime: dict[str, bytes]) -> tuple[str, dict[str, bytes]]:
    """A folder that is named after its content, so that no cache can mix the scripts of two versions, and its files."""
    files = {path.name: _text(path) for path in sorted((STATIC / CODE).iterdir())} | runtime
    files |= {f"icon-{side}.png": _png(_icon(side)) for side in (192, 512)}
    version = hashlib.sha256(b"".join([_text(STATIC / "index.html"), *files.values()])).hexdigest()
    folder = f"{CODE}-{version[:12]}"
    return folder, {f"{folder}/{name}": content for name, content in files.items()}


def _text(path: Path) -> bytes:
    """With Unix line ends, to which git would change it on the way to a host, spoiling its hash."""
    return path.read_text("utf-8").encode()


def _add_model(files: dict[str, bytes], entry: Entry, file: str) -> dict[str, Any]:
    graph, files[file] = entry.exported.graph, entry.exported.content
    network = short_name(graph.classifier.spec.name)
    return {
        "name": entry.name,
        "training": _training(entry.objective),
        "about": f"{network}{' + ReiT' if graph.noise_size else ''}, {len(files[file]) / 1e6:.1f} MB",
        "file": file,
        "framing": asdict(entry.framing),
        "attention": graph.attention,
        "noise_size": graph.noise_size,
    }


def _training(objective: str | None) -> str:
    """Nothing is said of a user's own `module.Class`, which may or may not attack."""
    if objective is None or "." in objective:
        return ""
    return "Trained without attacks" if objective == "nat" else "Trained to resist attacks"


def _add_gallery(files: dict[str, bytes], test: OnDevice, threat: Threat) -> dict[str, Any] | None:
    def add(image: Tensor) -> str:
        # PNG at the attack's own size: compressing or resampling would change what the model is shown.
        name = f"gallery/{len(files)}.png"
        files[name] = _png(as_picture(image))
        return name

    examples = [
        {
            "label": example.label,
            "clean": add(example.clean),
            "attacked": [[add(image) for image in images] for images in example.attacked.values()],
        }
        for example in test.examples
    ]
    attacks = [{"name": name, "accuracies": accuracies} for name, accuracies in test.accuracy.items()]
    caption = (
        f"Each model is attacked directly, within {threat}, on {test.kept:,} test images that were correct before."
    )
    return {"examples": examples, "attacks": attacks, "caption": caption} if examples else None


def _icon(side: int) -> Image.Image:
    """Nine patches, some of them attended to."""
    icon = Image.new("RGB", (1024, 1024), "#191e27")
    for patch, lit in enumerate("010111010"):
        left, top = (232 + 196 * position for position in divmod(patch, 3))
        colour = "#ffb454" if lit == "1" else "#3a4456"
        ImageDraw.Draw(icon).rounded_rectangle((left, top, left + 168, top + 168), 36, colour)
    return icon.resize((side, side))


def _png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
