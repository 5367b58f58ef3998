"""`export`, `predict` and `prepare` for each source, read back by the libraries themselves."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import robustvit
from robustvit.commands import main
from robustvit.data.images import FileImages
from robustvit.data.spec import DataSpec
from robustvit.evaluation.crops import read_cropped
from robustvit.export.framing import Framing
from robustvit.models.build import ModelConfig
from robustvit.models.checkpoint import Header, read_checkpoint, write_checkpoint
from robustvit.models.own import adopt
from robustvit.models.spec import ReitSpec
from robustvit.threats import Linf
from tests import tiny
from tests.models.test_own import SHAPE, net, saved

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8))
OWN = "--model.factory=tests.models.test_own.net"


def exported(classifier, folder, out, *flags):
    main(["export", f"--checkpoint={saved(classifier, folder / 'x.ckpt')}", f"--out={folder / out}", *flags])
    return folder / out


def test_transformers_reads_the_folder_with_its_classes_and_preprocessing(hf_folder, tmp_path):
    ours = adopt(robustvit.load(f"hf:{hf_folder}"), ("café", "tea"), (3, 16, 16))
    folder = exported(ours, tmp_path, "out", "--format=library")
    theirs = transformers.AutoModelForImageClassification.from_pretrained(folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(PHOTO, return_tensors="pt")
    expected = ours(Framing.of(read_checkpoint(tmp_path / "x.ckpt"))(PHOTO))
    torch.testing.assert_close(theirs(**inputs).logits, expected, rtol=0, atol=1e-4)
    assert theirs.config.id2label == {0: "café", 1: "tea"}


def test_timm_reads_the_folder_with_its_classes_and_preprocessing(tmp_path):
    ours = tiny.classifier("vit")
    theirs = timm.create_model(f"local-dir:{exported(ours, tmp_path, 'out', '--format=library')}", pretrained=True)
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(PHOTO)[None]
    torch.testing.assert_close(theirs.eval()(image), ours(Framing.of(read_checkpoint(tmp_path / "x.ckpt"))(PHOTO)))
    assert theirs.pretrained_cfg["label_names"] == list("0123456789")


def test_every_export_of_a_run_on_whole_photos_squeezes_them(hf_folder, tmp_path):
    def export(classifier, name, *flags):
        header = Header(classifier.spec, Linf(0.1, resolution=16), DataSpec("imagenet", whole=True), None, {})
        write_checkpoint(tmp_path / "x.ckpt", header, {"state_dict": classifier.state_dict(prefix="classifier.")})
        main(["export", f"--checkpoint={tmp_path / 'x.ckpt'}", f"--out={tmp_path / name}", "--samples=0", *flags])
        return tmp_path / name

    squeezed = torch.from_numpy(np.array(PHOTO.resize((16, 16), Image.Resampling.BILINEAR))).permute(2, 0, 1) / 255
    ours = adopt(robustvit.load(f"hf:{hf_folder}"), ("a", "b"), (3, 16, 16))
    processor = transformers.AutoImageProcessor.from_pretrained(export(ours, "hf", "--format=library"))
    pixels = processor(PHOTO, return_tensors="pt").pixel_values
    torch.testing.assert_close(pixels * ours.std + ours.mean, squeezed[None], rtol=0, atol=1.1 / 255)

    ours = tiny.classifier("cnn")
    theirs = timm.create_model(f"local-dir:{export(ours, 'timm', '--format=library')}", pretrained=True)
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(PHOTO)
    torch.testing.assert_close(pixels * ours.std + ours.mean, squeezed[None])

    PHOTO.save(tmp_path / "photo.png")
    photos, crop = (
        FileImages(np.zeros(1), ["photo.png"], None, tmp_path),
        robustvit.load(export(ours, "x.onnx")).spec.crop,
    )
    torch.testing.assert_close(read_cropped(photos, [0], 16, crop), squeezed[None])


def test_what_the_library_cannot_build_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        exported(tiny.classifier("vit", ReitSpec()), tmp_path, "out", "--format=library")
    assert "with ReiT: use --format onnx or pt2" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_grey_oblong_model_exports_and_predicts_without_its_data(tmp_path, capsys):
    ours, images = adopt(net(), ("a", "b", "c"), SHAPE).eval(), torch.rand(3, *SHAPE)
    weights = torch.load(exported(ours, tmp_path, "own.pth", "--format=library", OWN))
    torch.testing.assert_close(weights, ours.backbone.state_dict(), rtol=0, atol=0)
    model = robustvit.load(exported(ours, tmp_path, "own.onnx", OWN))
    torch.testing.assert_close(model(images), ours(images))
    assert model.spec.class_names == ("a", "b", "c")

    pixels = (images[0, 0] * 255).byte()
    Image.fromarray(pixels.numpy()).save(tmp_path / "grey.png")
    main(["predict", f"--checkpoint={tmp_path / 'x.ckpt'}", OWN, str(tmp_path / "grey.png")])
    share, index = ours(pixels[None, None] / 255)[0].softmax(0).max(0)
    assert capsys.readouterr().out.splitlines()[-1].split("\t")[1] == f"{'abc'[index]} {share:.1%}"


def test_a_prepared_folder_holds_the_whole_model(hf_folder, tmp_path, capsys):
    main(["prepare", f"--model.name=hf:{hf_folder}", f"--out={tmp_path / 'for the node'}"])
    (flag,) = shlex.split(capsys.readouterr().out.splitlines()[-1])[2:]
    name = flag.removeprefix("--model.name=")
    assert name.startswith(f"hf:{tmp_path / 'for the node'}")
    assert replace(ModelConfig(name).spec(("a",), 8), name="") == replace(
        ModelConfig(f"hf:{hf_folder}").spec(("a",), 8), name=""
    )
    torch.testing.assert_close(robustvit.load(name).state_dict(), robustvit.load(f"hf:{hf_folder}").state_dict())
