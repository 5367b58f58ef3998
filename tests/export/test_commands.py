"""`export` and `predict`, as a user types them."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from robustvit.commands import export, main
from robustvit.data.catalogue import open_test_set
from robustvit.data.images import FileImages
from robustvit.data.spec import DataSpec
from robustvit.evaluation.choices import ModelChoice
from robustvit.evaluation.request import evaluate_into
from robustvit.export.framing import Framing, as_picture
from robustvit.models.checkpoint import read_checkpoint
from robustvit.threats import named_threat
from tests import tiny


def robustvit(*words):
    main([str(word) for word in words])


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        robustvit(*words)
    return capsys.readouterr().err.splitlines()[-1]


def digit(path, index=0):
    images = open_test_set(DataSpec("digits")).images
    path.parent.mkdir(exist_ok=True)
    as_picture(images.read([index], 8)[0]).save(path)
    return path


def test_export_writes_one_file_and_prints_figures_before_and_after(runs, tmp_path, capsys):
    out = tmp_path / "new folder/model.onnx"
    robustvit("export", "--checkpoint", runs[0], "--int8", "--samples=20", "--out", out)
    printed = capsys.readouterr().out
    rows = re.findall(r"(checkpoint|fp32|int8)\W+([\d.]+) MB\W+[\d.]+ ms\W+([\d.]+)%\W+([\d.]+)%", printed)
    assert [form for form, *_ in rows] == ["checkpoint", "fp32", "int8"]
    assert all(float(clean) > 70 > float(attacked) for *_, clean, attacked in rows)
    assert "transferred" in printed
    assert list(out.parent.iterdir()) == [out]
    stored = onnx.load(out)
    assert [output.name for output in stored.graph.output] == ["logits"]
    assert onnx.TensorProto.INT8 in {tensor.data_type for tensor in stored.graph.initializer}


def test_a_calibrated_file_computes_in_integers_and_is_attacked_as_it_is(runs, tmp_path):
    out = tmp_path / "model.onnx"
    robustvit("export", "--checkpoint", runs[0], "--int8", "--calibration_images=40", "--samples=4", "--out", out)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as run.onnx")
    onnxruntime.InferenceSession(out, options)
    assert "QLinearConv" in {node.op_type for node in onnx.load(tmp_path / "as run.onnx").graph.node}

    fp32, int8 = (
        evaluate_into(runs[0], tmp_path / name, model=model, suite="quick", samples=50, device="cpu")
        for name, model in {"fp32": ModelChoice(), "int8": ModelChoice(onnx=str(out))}.items()
    )
    assert (int8.threat, int8.source["sample_sha256"]) == (fp32.threat, fp32.source["sample_sha256"])
    assert int8.source["model"] == "model.onnx"
    assert int8.clean_accuracy > 0.7 > int8.robust_accuracy == pytest.approx(fp32.robust_accuracy, abs=0.1)


def test_without_its_data_a_checkpoint_still_exports_as_the_message_says(save, digit_model, tmp_path, capsys):
    checkpoint = save(tmp_path / "moved.ckpt", data=DataSpec("folder", str(tmp_path / "gone")))
    words = "export", "--checkpoint", checkpoint, "--out", tmp_path / "model.pt2"
    assert "--samples 0" in refusal(capsys, *words)
    robustvit(*words, "--samples", 0)
    assert "%" not in capsys.readouterr().out
    images, metadata = torch.rand(3, 3, 8, 8), {"robustvit": ""}
    program = torch.export.load(tmp_path / "model.pt2", extra_files=metadata).module()
    torch.testing.assert_close(program(images)["logits"], digit_model(images))
    assert json.loads(metadata["robustvit"])["format"] == 1


def test_a_failed_export_leaves_nothing(runs, tmp_path, capsys, monkeypatch):
    def wrong(graph):
        return export.Exported(graph, b"wrong", lambda inputs: {"logits": graph(**inputs)["logits"].flip(1)})

    monkeypatch.setattr(export, "to_onnx", wrong)
    assert "does not match" in refusal(capsys, "export", "--checkpoint", runs[0], "--out", tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--checkpoint a.ckpt --out a.ckpt", "already exists"),
        ("--checkpoint absent --out x", "no checkpoint at absent"),
        ("--checkpoint a.ckpt a.ckpt --out x", "or two with --format app"),
        ("--checkpoint a.ckpt --checkpoint letters.ckpt --format app --out x", "same classes"),
        ("--checkpoint a.ckpt --out x --serve", "add --format app"),
        ("--checkpoint a.ckpt --out x.onnx --calibration_images 9", "add --int8"),
        ("--checkpoint a.ckpt --out x.pt2 --int8", "--int8 is for"),
        ("--checkpoint a.ckpt --out x --format tflite", "format"),
        ("--checkpoint a.ckpt --out x --samples=-1", "samples must be"),
        ("--checkpoint a.ckpt --out x --eps 8", "write 8/255"),
        ("--checkpoint a.ckpt --out x --format app --runtime a.ckpt", "is not the npm package"),
        ("--checkpoint cnn.ckpt --out x --attention", "--attention needs"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(save, words, cause, tmp_path, capsys, monkeypatch):
    files = [save(tmp_path / "a.ckpt"), save(tmp_path / "cnn.ckpt", tiny.classifier("cnn"))]
    files.append(save(tmp_path / "letters.ckpt", class_names=tuple("abcdefghij")))
    monkeypatch.chdir(tmp_path)
    assert cause in refusal(capsys, "export", *words.split())
    assert sorted(tmp_path.iterdir()) == files


def test_predict_prints_the_top_three_and_saves_a_map_for_each_image(runs, digit_model, tmp_path, capsys):
    paths = [digit(tmp_path / folder / "digit 1.png", index) for index, folder in enumerate("ab")]
    words = "predict", "--checkpoint", runs[0], *paths, "--attention", tmp_path / "maps"
    robustvit(*words)
    lines = capsys.readouterr().out.splitlines()
    shares = digit_model(open_test_set(DataSpec("digits")).images.read([0, 1], 8)).softmax(1)
    for line, path, row in zip(lines, paths, shares, strict=True):
        assert line.split("\t") == [str(path), *(f"{at} {row[at]:.1%}" for at in row.argsort(descending=True)[:3])]
    for number, path in enumerate(paths, 1):
        seen, glowing = np.split(np.asarray(Image.open(tmp_path / f"maps/{number}-digit 1-attention.png")), 2, axis=1)
        assert np.array_equal(seen[::48, ::48], Image.open(path))
        assert np.ptp(glowing[..., 0] - 0.55 * seen[..., 0]) > 100
    assert "already exists" in refusal(capsys, *words)


def test_predict_reads_an_image_alike_however_it_was_saved(runs, tmp_path, capsys):
    plain = Image.open(digit(tmp_path / "plain.png"))
    turned = Image.Exif()
    turned[0x0112] = 6
    plain.rotate(90).save(tmp_path / "turned.png", exif=turned)
    plain.convert("L").save(tmp_path / "grey.bmp")
    plain.convert("RGBA").save(tmp_path / "alpha.PNG")
    robustvit("predict", "--checkpoint", runs[0], *tmp_path.iterdir())
    answers = [line.partition("\t")[2] for line in capsys.readouterr().out.splitlines()]
    assert answers == answers[:1] * 4


@pytest.mark.parametrize("name", ["absent.png", "notes.png", "."])
def test_predict_names_a_file_that_is_no_image(runs, name, tmp_path, capsys):
    (tmp_path / "notes.png").write_text("words")
    words = "predict", "--checkpoint", runs[0], digit(tmp_path / "good.png"), tmp_path / name
    assert str(tmp_path / name) in refusal(capsys, *words, "--attention", tmp_path / "maps")
    assert not (tmp_path / "maps").exists()


def test_images_are_framed_as_the_run_s_own_were(runs, tmp_path):
    def framing(name, resolution, split=None):
        run = read_checkpoint(runs[0] / "best.ckpt")
        return Framing.of(replace(run, data=DataSpec(name), threat=named_threat(resolution=resolution), split=split))

    assert framing("cifar10", 256) == Framing(32, False, 256)
    assert framing("imagenet", 224) == framing("folder", 224) == Framing(224, True, 224)
    assert framing("folder", 64) == Framing(64, False, 64)
    assert framing("folder", 64, {"photos": True}) == Framing(64, True, 64)

    photo = as_picture(torch.rand(3, 150, 211))
    photo.save(tmp_path / "photo.png")
    evaluated = FileImages(np.zeros(1), ["photo.png"], None, tmp_path).read([0], 64)
    assert torch.equal(Framing(64, True, 64)(photo), evaluated)
    attacked = photo.crop((0, 0, 64, 64))
    assert as_picture(Framing(32, True, 64)(attacked)[0]) == attacked
