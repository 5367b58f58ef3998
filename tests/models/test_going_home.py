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
from robustvit.export.framing import Framing
from robustvit.models.build import ModelConfig
from robustvit.models.checkpoint import read_checkpoint
from robustvit.models.own import adopt
from robustvit.specs.model import ReitSpec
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
