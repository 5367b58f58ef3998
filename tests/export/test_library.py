"""`export --format library`, read back by the libraries themselves."""

import errno
import os
import re

import pytest
import timm
import torch
import torchvision
from safetensors import SafetensorError

import robustvit
from robustvit.data.spec import DataSpec
from robustvit.imaging.decoding import open_image
from robustvit.models.spec import ReitSpec
from tests import tiny
from tests.export.runs import command, model_of, refusal, save, save_photos
from tests.models.conftest import hf_folder  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture(params=[False, True], ids=["cropped", "whole"])
def photos(request, tmp_path):
    root = save_photos(tmp_path / "drinks", classes=("café", "tea"))
    return DataSpec("folder", str(root), size=16, whole=request.param)


def exported(model, data, folder, *flags):
    checkpoint = save(folder / "x.ckpt", model, data)
    command("export", "--checkpoint", checkpoint, "--format=library", "--out", folder / "out", *flags)
    return folder / "out"


def photo_and_logits(model, data):
    """The photo's margins are even, as transformers rounds odd ones another way."""
    photo = open_image(f"{data.root}/tea/Jane_Roe_0.png").resize((80, 40))
    return photo, model(torch.from_numpy(model.card.preprocess.pixels(photo))[None])


def assert_means_the_same(theirs, ours):
    assert (theirs.card.classes, theirs.card.seen) == (ours.card.classes, ours.card.seen)
    assert theirs.card.preprocess == ours.card.preprocess
    assert ours.card.seen


def test_transformers_reads_the_folder_with_its_classes_and_preprocessing(hf_folder, photos, tmp_path):  # noqa: F811
    import transformers

    ours = model_of(photos, name=f"hf:{hf_folder}")
    folder, (photo, expected) = exported(ours, photos, tmp_path), photo_and_logits(ours, photos)
    theirs = transformers.AutoModelForImageClassification.from_pretrained(folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(photo, return_tensors="pt")
    pixels = torch.from_numpy(ours.card.preprocess.pixels(photo))[None]
    torch.testing.assert_close(inputs.pixel_values * ours.std + ours.mean, pixels, rtol=0, atol=1.1 / 255)
    torch.testing.assert_close(theirs((pixels - ours.mean) / ours.std).logits, expected, rtol=0, atol=1e-4)
    assert theirs.config.id2label == {0: "café", 1: "tea"}
    assert_means_the_same(robustvit.load(f"hf:{folder}"), ours)
    assert not any(str(hf_folder).encode() in file.read_bytes() for file in folder.iterdir())


def test_timm_reads_the_folder_with_its_classes_and_preprocessing(photos, tmp_path):
    ours = model_of(photos)
    name, (photo, expected) = f"local-dir:{exported(ours, photos, tmp_path)}", photo_and_logits(ours, photos)
    theirs = timm.create_model(name, pretrained=True).eval()
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(photo)[None]
    torch.testing.assert_close(theirs(image), expected)
    assert theirs.pretrained_cfg["label_names"] == ["café", "tea"]
    assert_means_the_same(robustvit.load(name), ours)


def test_the_printed_instructions_rebuild_a_googlenet_that_gives_the_checkpoint_s_logits(tmp_path, capsys):
    data = DataSpec("folder", str(save_photos(tmp_path / "pets")), size=32)
    ours, images = model_of(data, name="torchvision:googlenet", image_size=32), torch.rand(2, 3, 32, 32)
    file, printed = exported(ours, data, tmp_path), capsys.readouterr().out
    network = eval(re.search(r"torchvision\.models\..*", printed)[0], {"torchvision": torchvision}).eval()
    network.load_state_dict(torch.load(file))
    mean, std = (torch.tensor(eval(re.search(rf"{word} (\(.*?\))", printed)[1])) for word in ("mean", "std"))
    normalised = (images - mean.view(3, 1, 1)) / std.view(3, 1, 1)
    torch.testing.assert_close(network(normalised), ours(images))
    network.transform_input = False
    assert not torch.allclose(network(normalised), ours(images), rtol=1e-3)
    assert "central 87.5% of a photo's short side, as RGB (3, 32, 32)" in printed
    reopened = robustvit.load("torchvision:googlenet", weights=file)
    assert_means_the_same(reopened, ours)
    torch.testing.assert_close(reopened(images), ours(images))


def test_what_the_library_cannot_build_is_refused(tmp_path, capsys):
    checkpoint = save(tmp_path / "x.ckpt", tiny.classifier("vit", ReitSpec()))
    words = "export", "--checkpoint", checkpoint, "--format=library", "--out", tmp_path / "out"
    assert "with ReiT: use --format onnx or pt2" in refusal(capsys, *words)
    assert not (tmp_path / "out").exists()


def test_a_full_disk_gets_one_line_and_leaves_nothing(runs, tmp_path, capsys, monkeypatch):
    def full(*_, **__):
        raise SafetensorError(f"Error while serializing: I/O error: {os.strerror(errno.ENOSPC)} (os error 28)")

    monkeypatch.setattr("safetensors.torch.save_file", full)
    words = "export", "--checkpoint", runs[0], "--format=library", "--out", tmp_path / "out"
    assert refusal(capsys, *words).startswith("robustvit export: the disk has no room")
    assert list(tmp_path.iterdir()) == []
