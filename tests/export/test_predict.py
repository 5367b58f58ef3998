"""`predict` shows a model the pixels that `evaluate` showed it."""

import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from robustvit.data.eval_sets import open_test_set
from robustvit.data.spec import DataSpec
from robustvit.export.display import as_picture
from robustvit.imaging.decoding import set_up_pillow
from robustvit.models.own import prepare_for_training
from tests.export.runs import command, model_of, refusal, save, save_photos


def digit(path, index=0):
    path.parent.mkdir(exist_ok=True)
    open_test_set(DataSpec("digits")).images.image(index).save(path)
    return path


def shares_of(name, capsys, checkpoint, *words):
    capsys.readouterr()
    command("predict", "--checkpoint", checkpoint, *words)
    return [float(line.split(f"\t{name} ")[1].split("%")[0]) for line in capsys.readouterr().out.splitlines()]


def percents(logits):
    return pytest.approx((100 * logits.softmax(1)[:, 0]).tolist(), abs=0.06)


def test_it_prints_the_top_three_and_saves_a_map_for_each_image(runs, digit_model, tmp_path, capsys):
    paths = [digit(tmp_path / folder / "digit 1.png", index) for index, folder in enumerate("ab")]
    words = "predict", "--checkpoint", runs[0], *paths, "--attention", tmp_path / "maps"
    command(*words)
    lines = capsys.readouterr().out.splitlines()
    shares = digit_model(open_test_set(DataSpec("digits")).images.read([0, 1], 8)).softmax(1)
    for line, path, row in zip(lines, paths, shares, strict=True):
        assert line.split("\t") == [str(path), *(f"{at} {row[at]:.1%}" for at in row.argsort(descending=True)[:3])]
    for number, path in enumerate(paths, 1):
        seen, glowing = np.split(np.asarray(Image.open(tmp_path / f"maps/{number}-digit 1-attention.png")), 2, axis=1)
        assert np.array_equal(seen[::48, ::48], Image.open(path))
        assert np.ptp(glowing[..., 0] - 0.55 * seen[..., 0]) > 100
    assert "already exists" in refusal(capsys, *words)


def test_an_image_is_read_alike_however_it_was_saved(runs, tmp_path, capsys):
    plain = Image.open(digit(tmp_path / "plain.png"))
    turned = Image.Exif()
    turned[0x0112] = 6
    plain.rotate(90).save(tmp_path / "turned.png", exif=turned)
    plain.convert("L").save(tmp_path / "grey.bmp")
    plain.convert("RGBA").save(tmp_path / "alpha.PNG")
    set_up_pillow()
    plain.convert("L").save(tmp_path / "IMG_0001.HEIC", quality=-1)
    command("predict", "--checkpoint", runs[0], *tmp_path.iterdir())
    answers = [line.partition("\t")[2] for line in capsys.readouterr().out.splitlines()]
    assert answers == answers[:1] * 5


@pytest.mark.parametrize("name", ["absent.png", "notes.png", "."])
def test_a_file_that_is_no_image_is_named(runs, name, tmp_path, capsys):
    (tmp_path / "notes.png").write_text("words")
    words = "predict", "--checkpoint", runs[0], digit(tmp_path / "good.png"), tmp_path / name
    assert str(tmp_path / name) in refusal(capsys, *words, "--attention", tmp_path / "maps")
    assert not (tmp_path / "maps").exists()


@pytest.mark.parametrize(
    ("train", "test", "suffix", "settings"),
    [
        ((40, 60), (50, 30), "png", {"size": 16}),
        ((40, 60), (24, 24), "png", {"size": 16}),
        ((40, 60), (16, 16), "jpg", {"size": 16}),
        ((40, 60), (50, 30), "png", {"size": 16, "whole": True}),
        ((24, 24), (24, 24), "png", {}),
        ((24, 24), (24, 24), "png", {"size": 136}),
    ],
)
def test_a_photo_is_framed_as_it_was_evaluated_even_once_the_folder_is_gone(
    tmp_path, capsys, train, test, suffix, settings
):
    save_photos(tmp_path / "pets/train", train)
    save_photos(tmp_path / "pets/test", test, suffix=suffix)
    data = DataSpec("folder", str(tmp_path / "pets"), **settings)
    model = model_of(data)
    images = open_test_set(data, model.card.seen, model.card.preprocess).images
    expected = percents(model(images.read(range(6), model.card.preprocess)))
    moved = (tmp_path / "pets").rename(tmp_path / "moved")
    files = [moved / images.path(row).relative_to(tmp_path / "pets") for row in range(6)]
    assert shares_of("cat", capsys, save(tmp_path / "best.ckpt", model, data), *files) == expected


def test_a_saved_attack_is_not_cropped_again(tmp_path, capsys):
    data = DataSpec("folder", str(save_photos(tmp_path / "pets")), size=16)
    model, attacked = model_of(data), torch.randint(256, (1, 3, 16, 16)) / 255
    as_picture(attacked[0]).save(tmp_path / "attacked.png")
    checkpoint = save(tmp_path / "best.ckpt", model, data)
    assert shares_of("cat", capsys, checkpoint, tmp_path / "attacked.png") == percents(model(attacked))


def test_a_16_bit_file_is_scaled_by_the_depth_of_the_run_and_not_by_its_own(tmp_path, capsys):
    generator = np.random.default_rng(0)
    for name in ("cat", "dog"):
        (tmp_path / "scans" / name).mkdir(parents=True)
        for number in range(3):
            scan = generator.integers(4096, size=(16, 16), dtype=np.uint16)
            Image.fromarray(scan).save(tmp_path / "scans" / name / f"{number}.png")
    data = DataSpec("folder", str(tmp_path / "scans"))
    model, dark = model_of(data), generator.integers(1000, size=(16, 16), dtype=np.uint16)
    Image.fromarray(dark).save(tmp_path / "dark.png")
    expected = model(torch.tensor((dark >> 4) / 255).float().expand(1, 3, 16, 16))
    checkpoint = save(tmp_path / "best.ckpt", model, data)
    assert shares_of("cat", capsys, checkpoint, tmp_path / "dark.png") == percents(expected)


def sigmoid_net():
    return nn.Sequential(nn.Flatten(), nn.Linear(24, 1), nn.Sigmoid())


@pytest.mark.slow
def test_a_grey_oblong_model_that_ends_in_a_sigmoid_gives_its_own_probability_in_every_form(tmp_path, capsys):
    net, own = sigmoid_net().requires_grad_(False), f"--model.factory={__name__}.sigmoid_net"
    model, pixels = (
        prepare_for_training(net, ("benign", "tumour"), (1, 4, 6)),
        torch.randint(256, (4, 6), dtype=torch.uint8),
    )
    model.record_training(model.card.preprocess, model.card.seen)
    checkpoint = save(tmp_path / "own.ckpt", model, DataSpec("given"))
    Image.fromarray(pixels.numpy()).save(scan := tmp_path / "scan.png")
    expected = pytest.approx([100 * float(net(pixels[None, None] / 255))], abs=0.06)
    assert shares_of("tumour", capsys, checkpoint, own, scan) == expected

    command("export", "--checkpoint", checkpoint, own, "--out", tmp_path / "own.onnx")
    assert shares_of("tumour", capsys, tmp_path / "own.onnx", scan) == expected
    command("export", "--checkpoint", checkpoint, own, "--format=library", "--out", tmp_path / "own.pth")
    torch.testing.assert_close(torch.load(tmp_path / "own.pth"), net.state_dict(), rtol=0, atol=0)
    app = "export", "--checkpoint", checkpoint, own, "--format=app", "--out", tmp_path / "app"
    assert "the app gives RGB squares" in refusal(capsys, *app)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_no_name_breaks_the_line_of_a_file_or_reaches_the_terminal_raw(tmp_path, capsys):
    data = DataSpec("folder", str(save_photos(tmp_path / "pets", (16, 16), ["a\tb\x1b[2J", "c\nd"])))
    checkpoint = save(tmp_path / "best.ckpt", model_of(data), data)
    path = digit(tmp_path / "x.png").rename(tmp_path / os.fsdecode(b"caf\xe9\n\t\x1b[31m.png"))
    command("predict", "--checkpoint", checkpoint, path)
    (line,) = capsys.readouterr().out.splitlines()
    name, *guesses = line.split("\t")
    assert name == rf"{tmp_path}/caf\xe9\n\t\x1b[31m.png"
    assert sorted(guess.split()[0] for guess in guesses) == [r"a\tb\x1b[2J", r"c\nd"]
