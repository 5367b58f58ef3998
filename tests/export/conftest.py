import base64
import copy
import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageDraw, ImageOps
from torch.nn import functional as F

from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError
from robustvit.export import job, runtime
from robustvit.export.app import write_app
from robustvit.models.build import new_classifier
from robustvit.models.config import ModelConfig
from robustvit.models.spec import ReitSpec
from tests.export.runs import command, model_of, save, save_photos

STAND_IN_RUNTIME = b"""
export const env = { wasm: {} };
export class Tensor {}
export const InferenceSession = {
  async create(bytes) {
    const [digit] = JSON.parse(new TextDecoder().decode(bytes));
    return { run: async () => ({ logits: { data: new Float32Array(10).fill(9, digit, digit + 1) } }) };
  },
};
"""


@pytest.fixture(scope="session")
def digit_model():
    """A one-block ViT that gets most digits right."""
    torch.manual_seed(0)
    digits = open_dataset(DataSpec("digits"))
    shape = {"embed_dim": 32, "depth": 1, "num_heads": 2, "mlp_ratio": 1}
    model = new_classifier(ModelConfig(patch_size=4, arguments=shape), digits.class_names, 8)
    model.record_training(digits.preprocess, digits.seen)
    images, labels = digits.train.read(range(len(digits.train)), 8), torch.from_numpy(digits.train.labels)
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for rows in torch.randint(len(labels), (150, 64)):
        optimiser.zero_grad()
        F.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="session")
def runs(digit_model, tmp_path_factory):
    """Two run folders: the digit model, and the same with ReiT."""
    folder, with_reit = tmp_path_factory.mktemp("runs"), copy.copy(digit_model)
    with_reit.spec = replace(digit_model.spec, reit=ReitSpec(intensity=0.3, search_steps=1))
    return save(folder / "plain/best.ckpt", digit_model).parent, save(folder / "<b>reit/best.ckpt", with_reit).parent


@pytest.fixture(scope="session")
def photo_runs(tmp_path_factory):
    """Two models of a user's own photos, each with its checkpoint: one crops to 224 px, and one squeezes to 32."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("own")
    for part in ("train", "test"):
        save_photos(folder / "photos" / part, (150, 200), ("cat", "dog", "hen", "owl"), count=2)
    made = []
    for name, settings in {"large": {"size": 224}, "small": {"size": 32, "whole": True}}.items():
        data = DataSpec("folder", str(folder / "photos"), **settings)
        model = model_of(data)
        # So that the cats are classified correctly.
        model.backbone.head.bias[0] = 3
        made.append((model, save(folder / f"{name}.ckpt", model, data)))
    return made


@pytest.fixture(scope="session")
def web_runtime():
    try:
        return runtime.runtime_files()
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def exported_app(runs, web_runtime, tmp_path_factory):
    """What the command gave `write_app` for the two runs. Other apps are made from that, as converting is slow."""
    folder = tmp_path_factory.mktemp("site") / "app"
    with mock.patch.object(job, "write_app", wraps=write_app) as writing:
        command("export", "--checkpoint", *runs, "--format=app", "--samples=8", "--gallery=3", "--out", folder)
    return writing.call_args.args


@pytest.fixture(scope="session")
def photo_app(photo_runs, web_runtime, tmp_path_factory):
    """Of the user's photos, with a gallery on request."""
    folder, checkpoints = tmp_path_factory.mktemp("site") / "app", [checkpoint for _, checkpoint in photo_runs]
    command("export", "--checkpoint", *checkpoints, "--format=app", "--eps=4/255", "--gallery=2", "--out", folder)
    return folder


@pytest.fixture(scope="session")
def app(exported_app):
    """The app's folder, with markup for class names."""
    from tests.export.phone import NAMES

    path = exported_app[0] / "app.json"
    listing = json.loads(path.read_bytes())
    assert listing["class_names"] == list("0123456789")
    path.write_text(json.dumps(listing | {"class_names": NAMES}))
    return path.parent


@pytest.fixture(scope="session")
def light_app(exported_app, tmp_path_factory):
    """Writes an app that starts fast, with the real page and a stand-in for the runtime. Each model gives one digit."""
    _, real_models, real_runtime, *rest = exported_app
    stand_in = dict.fromkeys(real_runtime, b"binary") | {"runtime/ort.js": STAND_IN_RUNTIME}

    def light_app(digits, models=real_models):
        folder = tmp_path_factory.mktemp("light") / "app"
        models = [
            replace(model, exported=replace(model.exported, content=b"[%d]" % digit))
            for model, digit in zip(models, digits, strict=True)
        ]
        write_app(folder, models, stand_in, *rest)
        return folder

    return light_app


@pytest.fixture(scope="session")
def released_app(tmp_path_factory):
    """As 0.2.0 exported it, but with the stand-in for the runtime, and a model that gives 7."""
    frozen = Path(__file__).parents[1] / "releases/7a0e333/app"
    folder = shutil.copytree(frozen, tmp_path_factory.mktemp("released") / "app")
    listing = json.loads((folder / "app.json").read_bytes())
    (folder / listing["code"] / "runtime").mkdir()
    stand_ins = {name: STAND_IN_RUNTIME for name in listing["files"] if "/runtime/" in name} | {"model-1.onnx": b"[7]"}
    for name, content in stand_ins.items():
        (folder / name).write_bytes(content)
        listing["files"][name] = base64.b64encode(hashlib.sha256(content).digest()).decode()
    (folder / "app.json").write_text(json.dumps(listing))
    return folder


@pytest.fixture(scope="module")
def window(browser):
    """Tests can share it, as each host has a port of its own, and so its own storage."""
    from tests.export.phone import PHONE

    with browser.new_context(**PHONE) as context:
        context.new_page()  # Or the window would close with each tab, and it is slow to open.
        yield context


@pytest.fixture
def light_phone(window, light_app, tmp_path):
    """On an app whose models answer 1 and 2."""
    from tests.export.phone import visiting

    with visiting(window, light_app([1, 2]), tmp_path) as phone:
        yield phone


@pytest.fixture(scope="session")
def awkward_images(tmp_path_factory):
    """Files that each browser reads in its own way, and how each should look at 8 px."""
    folder = tmp_path_factory.mktemp("awkward")
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8))
    looks = {}
    for suffix, orientations in {"webp": range(1, 9), "png": [5], "jpg": [6]}.items():
        for orientation in orientations:
            exif, path = Image.Exif(), folder / f"turned-{orientation}.{suffix}"
            exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = "camera", orientation
            picture.save(path, exif=exif, lossless=True, subsampling=0)
            looks[path] = ImageOps.fit(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), (8, 8))
    for ink, ground in ("black", "white"), ("white", "black"):
        stroke, drawing = Image.new("L", (8, 8)), Image.new("RGBA", (8, 8), ink)
        ImageDraw.Draw(stroke).line([(1, 1), (6, 1), (3, 7)], 255)
        stroke.putpixel((0, 7), 128)
        drawing.putalpha(stroke)
        drawing.save(path := folder / f"{ink} ink.png")
        looks[path] = Image.alpha_composite(Image.new("RGBA", (8, 8), ground), drawing).convert("RGB")
    return looks
