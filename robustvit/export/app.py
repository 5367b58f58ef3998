"""The phone app: a folder of static files, and a server to preview it."""

import hashlib
import io
import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw
from torch import Tensor

from robustvit.export.formats import FORMAT, Exported
from robustvit.export.framing import Framing, as_picture
from robustvit.export.labels import readable
from robustvit.export.on_device import OnDevice
from robustvit.specs.files import PARTIAL
from robustvit.specs.model import short_name
from robustvit.specs.threat import ThreatModel

STATIC = Path(__file__).with_name("static")
WORKER = "offline.js"


@dataclass(frozen=True)
class Entry:
    """One of the models that the app shows."""

    name: str
    exported: Exported
    framing: Framing


def write_app(
    folder: Path, entries: Sequence[Entry], runtime: dict[str, bytes], test: OnDevice, threat: ThreatModel
) -> None:
    """Write the folder whole, or not at all."""
    files = {path.name: path.read_bytes() for path in sorted(STATIC.iterdir())} | runtime
    files |= {f"icon-{side}.png": _png(_icon(side)) for side in (192, 512)}
    app = {
        "format": FORMAT,
        "class_names": readable(entries[0].exported.graph.classifier.spec.class_names),
        "models": [_add_model(files, entry, f"model-{number}.onnx") for number, entry in enumerate(entries, 1)],
    }
    files["app.json"] = json.dumps(app | {"gallery": _add_gallery(files, test, threat)}, indent=1).encode()

    # A browser takes up a new export when the worker's text changes.
    version = hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in files.values())).hexdigest()
    stored = json.dumps(["./", *(name for name in files if name != WORKER)])
    files[WORKER] = f'const VERSION = "{version}", FILES = {stored};\n'.encode() + files[WORKER]

    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder.parent) as scratch:
        for name, content in files.items():
            path = Path(scratch, "app", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        Path(scratch, "app").rename(folder)


def preview_server(folder: Path) -> ThreadingHTTPServer:
    """On a free port that only this machine can reach."""
    return ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=str(folder)))


def _add_model(files: dict[str, bytes], entry: Entry, file: str) -> dict[str, Any]:
    graph, files[file] = entry.exported.graph, entry.exported.content
    network = short_name(graph.classifier.spec.name)
    return {
        "name": entry.name,
        "about": f"{network}{' + ReiT' if graph.noise_size else ''}, {len(files[file]) / 1e6:.1f} MB",
        "file": file,
        "framing": asdict(entry.framing),
        "attention": graph.attention,
        "noise_size": graph.noise_size,
    }


def _add_gallery(files: dict[str, bytes], test: OnDevice, threat: ThreatModel) -> dict[str, Any] | None:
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
