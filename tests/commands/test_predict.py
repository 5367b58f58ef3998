"""`predict` shows a model the pixels that `evaluate` showed it."""

import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from robustvit.commands import main
from robustvit.data.catalogue import open_dataset, open_test_set
from robustvit.data.spec import DataSpec
from robustvit.export.framing import Framing
from robustvit.models.build import ModelConfig, build
from robustvit.models.checkpoint import Header, read_checkpoint, write_checkpoint
from robustvit.models.loading import load
from robustvit.threats import named_threat


def save_photos(root, shape):
    generator = np.random.default_rng(0)
    for name in ("cat", "dog"):
        (root / name).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(generator.integers(256, size=(*shape, 3), dtype=np.uint8)).save(
                root / name / f"{number}.png"
            )


def save_run(path, data):
    """An untrained ViT whose answer moves with every pixel."""
    dataset = open_dataset(data)
    shape = {"embed_dim": 16, "depth": 1, "num_heads": 2}
    model = build(ModelConfig(patch_size=8, arguments=shape).spec(dataset.class_names, dataset.size))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    header = Header(model.spec, named_threat(resolution=dataset.size), data, dataset.split, {})
    write_checkpoint(path, header, {"state_dict": model.state_dict(prefix="classifier.")})
    return path


@pytest.mark.parametrize(
    ("train", "test", "size", "framing"),
    [
        ((40, 60), (50, 30), 16, Framing(16, True, 16)),
        ((40, 60), (24, 24), 16, Framing(16, True, 16)),
        ((40, 60), (50, 30), 16, Framing(16, True, 16, whole=True)),
        ((24, 24), (24, 24), None, Framing(24, False, 24)),
        ((24, 24), (24, 24), 136, Framing(24, False, 136)),
    ],
)
def test_a_folder_with_its_own_split_is_framed_as_it_was_evaluated(tmp_path, capsys, train, test, size, framing):
    save_photos(tmp_path / "pets/train", train)
    save_photos(tmp_path / "pets/test", test)
    data = DataSpec("folder", str(tmp_path / "pets"), size=size, whole=framing.whole)
    checkpoint, images = save_run(tmp_path / "best.ckpt", data), open_test_set(data).images
    main(["predict", "--checkpoint", str(checkpoint), *(str(images.path(row)) for row in range(6))])
    printed = [float(line.split("cat ")[1].split("%")[0]) for line in capsys.readouterr().out.splitlines()]
    evaluated = load(checkpoint)(images.read(range(6), framing.resolution)).softmax(1)[:, 0] * 100
    assert printed == pytest.approx(evaluated.tolist(), abs=0.06)
    assert Framing.of(read_checkpoint(checkpoint)) == framing


def test_a_guess_at_the_framing_is_announced(tmp_path, caplog):
    for part in ("train", "test"):
        save_photos(tmp_path / "pets" / part, (40, 60))
    checkpoint = save_run(tmp_path / "best.ckpt", DataSpec("folder", str(tmp_path / "pets"), size=16))
    (tmp_path / "pets").rename(tmp_path / "moved")
    caplog.clear()
    assert Framing.of(read_checkpoint(checkpoint)) == Framing(16, True, 16)
    assert "taken to have been photos" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf_8_is_printed(tmp_path, capsys):
    save_photos(tmp_path / "pets", (16, 16))
    checkpoint = save_run(tmp_path / "best.ckpt", DataSpec("folder", str(tmp_path / "pets")))
    path = (tmp_path / "pets/cat/0.png").rename(tmp_path / os.fsdecode(b"caf\xe9.png"))
    main(["predict", "--checkpoint", str(checkpoint), str(path)])
    assert capsys.readouterr().out.startswith(f"{tmp_path}/caf\\xe9.png\t")
