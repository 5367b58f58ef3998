"""The phone app: a folder of static files."""

import base64
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from PIL import Image, ImageDraw
from torch import Tensor

from robustvit.errors import InputError
from robustvit.export.display import as_picture, readable
from robustvit.export.formats import Exported
from robustvit.export.on_device import ATTACKS, Example
from robustvit.files import atomic_folder
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.checkpoint import Header
from robustvit.models.spec import short_name
from robustvit.text import as_text
from robustvit.threats import Threat

# Of app.json. Every version's code reads its `code` and `files`, by which a phone finds its way to another version.
FORMAT = 2
STATIC = Path(__file__).with_name("static")
CODE = "code"


@dataclass(frozen=True)
class AppModel:
    """One of the models that the app shows. Its `objective` is the name that its run's config gives."""

    name: str
    exported: Exported
    objective: str | None = None

    @classmethod
    def of(cls, name: str, exported: Exported, run: Header) -> Self:
        return cls(as_text(name), exported, run.config.get("objective", {}).get("class_path"))


def require_app_input(preprocess: Preprocess) -> None:
    """Refuse what pixels.js cannot make."""
    channels, height, width = preprocess.shape
    if channels != 3 or height != width:
        raise InputError(f"the app gives RGB squares, and this model takes {preprocess.shape}: use --format onnx")
    is_padded = preprocess.crop_mode == "border" or preprocess.crop_fraction > 1
    if is_padded or preprocess.interpolation not in ("bilinear", "bicubic"):
        raise InputError("the app pads no photo, and its filters are bilinear and bicubic: use --format onnx")


def write_app(
    folder: Path, models: Sequence[AppModel], runtime: dict[str, bytes], examples: Sequence[Example], threat: Threat
) -> None:
    """Write the folder whole, or not at all."""
    code, files = _code(runtime)
    app = {
        "format": FORMAT,
        "class_names": readable(models[0].exported.graph.classifier.spec.class_names),
        "models": [_add_model(files, model, f"model-{number}.onnx") for number, model in enumerate(models, 1)],
        "gallery": _add_gallery(files, examples, threat) if examples else None,
        "code": code,
        "files": {name: base64.b64encode(hashlib.sha256(content).digest()).decode() for name, content in files.items()},
        "sizes": {name: len(content) for name, content in files.items()},
    }
    files["app.json"] = json.dumps(app, indent=1).encode()
    files["index.html"] = _text(STATIC / "index.html").replace(f'="{CODE}/'.encode(), f'="{code}/'.encode())
    files["offline.js"] = _text(STATIC / "offline.js")

    with atomic_folder(folder) as scratch:
        for name, content in files.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(content)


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


def _add_model(files: dict[str, bytes], model: AppModel, file: str) -> dict[str, Any]:
    graph, files[file] = model.exported.graph, model.exported.content
    network, preprocess = short_name(graph.classifier.spec.name), graph.classifier.card.preprocess
    return {
        "name": model.name,
        "training": _training(model.objective),
        "about": f"{network}{' + ReiT' if graph.noise_size else ''}, {len(files[file]) / 1e6:.1f} MB",
        "file": file,
        "preprocess": preprocess.to_plain() | {"side": preprocess.frame_size[0]},
        "attention": graph.attention,
        "noise_size": graph.noise_size,
    }


def _training(objective: str | None) -> str:
    """Nothing is said of a user's own `module.Class`, which may or may not attack."""
    if objective is None or "." in objective:
        return ""
    return "Trained without attacks" if objective == "nat" else "Trained to resist attacks"


def _add_gallery(files: dict[str, bytes], examples: Sequence[Example], threat: Threat) -> dict[str, Any]:
    def add(image: Tensor) -> str:
        # PNG at the attack's own size: compressing or resampling would change what the model is shown.
        content = _png(as_picture(image))
        name = f"gallery/{hashlib.sha256(content).hexdigest()[:12]}.png"
        files[name] = content
        return name

    listed = []
    for example in examples:
        clean, *attacked = ([add(image) for image in images] for images in example.versions.values())
        listed.append({"label": example.label, "clean": clean, "attacked": attacked})
    caption = f"Each model is attacked directly, within {threat.budget}. Stronger attacks exist."
    return {"examples": listed, "attacks": list(ATTACKS), "caption": caption}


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
