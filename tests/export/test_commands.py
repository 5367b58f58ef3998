"""`export`, as a user types it."""

import base64
import json
import re
import shutil
from unittest import mock

import onnx
import onnxruntime
import pytest
import torch

import robustvit
from robustvit.data.spec import DataSpec
from robustvit.export import job
from robustvit.export.formats import Exported
from robustvit.results.store import read_report
from tests import tiny
from tests.export.runs import command, model_of, refusal, save, save_photos


@pytest.fixture
def unconverted(monkeypatch):
    """The graph stands in for its ONNX file, where converting it would only take time."""
    monkeypatch.setattr(job, "to_onnx", lambda graph: Exported(graph, b"file", lambda inputs: graph(**inputs)))
    monkeypatch.setattr(job, "runtime_files", lambda _: {})


@pytest.mark.slow
def test_export_writes_one_file_and_prints_figures_before_and_after(runs, tmp_path, capsys):
    out = tmp_path / "new folder/model.onnx"
    command("export", "--checkpoint", runs[0], "--int8", "--digests=false", "--samples=20", "--out", out)
    printed = capsys.readouterr().out
    rows = re.findall(r"(checkpoint|fp32|int8)\W+[\d.]+ MB\W+[\d.]+ ms\W+([\d.]+)%", printed)
    assert [form for form, _ in rows] == ["checkpoint", "fp32", "int8"]
    assert all(float(clean) > 70 for _, clean in rows)
    assert printed.count("%") == 3, "an accuracy under a transferred attack would overstate robustness"
    assert list(out.parent.iterdir()) == [out]
    stored = onnx.load(out)
    assert [output.name for output in stored.graph.output] == ["logits"]
    assert onnx.TensorProto.INT8 in {tensor.data_type for tensor in stored.graph.initializer}
    card = robustvit.load(out).card
    assert (bool(card.seen), card.origin("seen"), card.preprocess.native_size) == (False, "default", 8)


def evaluated(out, *words):
    command("evaluate", *words, "--suite=quick", "--device=cpu", "--out", out)
    return read_report(out)


@pytest.mark.slow
def test_a_calibrated_file_computes_in_integers_and_is_attacked_as_it_is(runs, digit_model, tmp_path):
    out = tmp_path / "model.onnx"
    command("export", "--checkpoint", runs[0], "--int8", "--calibration_images=40", "--samples=4", "--out", out)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as run.onnx")
    onnxruntime.InferenceSession(out, options)
    assert "QLinearConv" in {node.op_type for node in onnx.load(tmp_path / "as run.onnx").graph.node}
    assert robustvit.load(out).card.seen == digit_model.card.seen

    fp32 = evaluated(tmp_path / "fp32", "--checkpoint", runs[0], "--samples=50")
    int8 = evaluated(tmp_path / "int8", "--checkpoint", runs[0], "--samples=50", "--model.onnx", out)
    assert (int8.threat, int8.source["sample_sha256"]) == (fp32.threat, fp32.source["sample_sha256"])
    assert int8.source["model"] == "model.onnx"
    assert int8.clean_accuracy > 0.7 > int8.attacks["PGD-10"] == pytest.approx(fp32.attacks["PGD-10"], abs=0.1)


@pytest.mark.slow
def test_an_onnx_file_alone_is_evaluated_and_asked_as_its_checkpoint_is(tmp_path, capsys):
    root = save_photos(tmp_path / "pets", count=10)
    data, out = DataSpec("folder", str(root), size=16, whole=True), tmp_path / "pets.onnx"
    checkpoint = save(tmp_path / "pets.ckpt", model_of(data), data)
    command("export", "--checkpoint", checkpoint, "--out", out)
    assert "--digests=false" in capsys.readouterr().out
    assert {entry.key: entry.value for entry in onnx.load(out).metadata_props}["whole_photos"] == "true"
    assert b"Jane_Roe" not in out.read_bytes()

    answers = []
    for model in (checkpoint, out):
        command("predict", "--checkpoint", model, *root.glob("cat/*"))
        answers.append(capsys.readouterr().out)
    assert answers[0] == answers[1]
    flags = "--data.name=folder", "--data.root", root, "--eps=1/255"
    ours, theirs = (evaluated(tmp_path / each.suffix[1:], "--checkpoint", each, *flags) for each in (checkpoint, out))
    assert (theirs.samples, theirs.left_out, theirs.clean_accuracy) == (4, 16, ours.clean_accuracy)
    assert (theirs.source["images_sha256"], theirs.source["crop"]) == (
        ours.source["images_sha256"],
        ours.source["crop"],
    )


@pytest.mark.slow
def test_without_its_data_a_checkpoint_still_exports_as_the_message_says(digit_model, tmp_path, capsys):
    checkpoint = save(tmp_path / "moved.ckpt", digit_model, DataSpec("folder", str(tmp_path / "gone")))
    words = "export", "--checkpoint", checkpoint, "--out", tmp_path / "model.pt2"
    assert "--samples 0" in refusal(capsys, *words)
    command(*words, "--samples", 0)
    assert "%" not in capsys.readouterr().out
    images, metadata = torch.rand(3, 3, 8, 8), {"robustvit": "", "card": ""}
    program = torch.export.load(tmp_path / "model.pt2", extra_files=metadata).module()
    torch.testing.assert_close(program(images)["logits"], digit_model(images))
    assert json.loads(metadata["robustvit"])["format"] == 1
    assert json.loads(metadata["card"])["seen"] == digit_model.card.seen.to_plain()


def test_a_failed_export_leaves_nothing(runs, tmp_path, capsys, monkeypatch):
    def wrong(graph):
        return Exported(graph, b"wrong", lambda inputs: {"logits": graph(**inputs)["logits"].flip(1)})

    monkeypatch.setattr(job, "to_onnx", wrong)
    assert "does not match" in refusal(capsys, "export", "--checkpoint", runs[0], "--out", tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("unconverted")
@pytest.mark.parametrize("form", ["onnx", "app", "library"])
def test_a_rerun_clears_what_a_killed_export_left(runs, form, tmp_path):
    (tmp_path / ".partial-0123/out").mkdir(parents=True)
    (tmp_path / ".partial-0123.lock").touch()
    command("export", "--checkpoint", runs[0], "--format", form, "--samples=0", "--out", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def pictures(site):
    return [path for path in site.rglob("*.png") if not path.name.startswith("icon-")]


@pytest.mark.usefixtures("unconverted")
@pytest.mark.slow
def test_an_app_shows_published_images_and_keeps_a_user_s_own_out(runs, photo_runs, tmp_path, capsys):
    command("export", "--checkpoint", runs[0], "--format=app", "--samples=24", "--out", tmp_path / "digits")
    assert len(json.loads((tmp_path / "digits/app.json").read_bytes())["gallery"]["examples"]) == 12

    _, checkpoint = photo_runs[1]
    command("export", "--checkpoint", checkpoint, "--format=app", "--out", tmp_path / "own")
    assert json.loads((tmp_path / "own/app.json").read_bytes())["gallery"] is None
    assert pictures(tmp_path / "own") == []
    printed = capsys.readouterr()
    assert "--gallery N" in printed.err
    assert "FGSM" not in printed.out

    for digit in "0123456789":
        shutil.copytree(checkpoint.parent / "photos/test/cat", tmp_path / "mine" / digit)
    mine = "--data.name=folder", "--data.root", tmp_path / "mine"
    command("export", "--checkpoint", runs[0], "--format=app", *mine, "--out", tmp_path / "digits on mine")
    assert pictures(tmp_path / "digits on mine") == []


@pytest.mark.slow
def test_a_site_holds_no_digest_name_or_path_of_a_user_s_images(photo_app, photo_runs):
    model, checkpoint = photo_runs[0]
    digests = base64.b64encode(model.card.seen.trained.hashes)
    assert len(digests) > 40
    assert pictures(photo_app)
    for path in filter(lambda path: path.is_file(), photo_app.rglob("*")):
        content = path.name.encode() + path.read_bytes()
        assert not any(secret in content for secret in (digests, b"Jane_Roe", bytes(checkpoint.parent))), path.name
    card = robustvit.load(photo_app / "model-2.onnx").card
    assert (bool(card.seen), card.classes[0], card.preprocess.crop_mode) == (False, "cat", "squash")


@pytest.mark.usefixtures("unconverted")
def test_the_on_device_test_is_printed_on_request_and_no_name_reaches_the_terminal_raw(digit_model, tmp_path, capsys):
    checkpoint = save(tmp_path / "[red]\x1b[2J\n.ckpt", digit_model)
    flags = "--format=app", "--on_device_test", "--samples=8", "--out", tmp_path / "\x1b[0m"
    command("export", "--checkpoint", checkpoint, *flags)
    printed = capsys.readouterr()
    assert re.findall(r"\[red\]\\x1b\[2J\\n\W+(FGSM|PGD-5)\W+[\d.]+%\W+[\d.]+%", printed.out) == ["FGSM", "PGD-5"]
    assert "\x1b" not in printed.out + printed.err


@pytest.mark.usefixtures("unconverted")
def test_an_app_is_served_to_this_machine_alone(runs, tmp_path, capsys):
    with mock.patch("http.server.ThreadingHTTPServer.serve_forever", autospec=True) as serving:
        command("export", "--checkpoint", runs[0], "--format=app", "--samples=0", "--serve", "--out", tmp_path / "app")
    host, port = serving.call_args.args[0].server_address
    assert host == "127.0.0.1"
    assert f"http://{host}:{port}/" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--checkpoint a.ckpt --out a.ckpt", "already exists"),
        ("--checkpoint absent --out x", "no checkpoint at absent"),
        ("--checkpoint a.ckpt a.ckpt --out x", "or two with --format app"),
        ("--checkpoint a.ckpt --checkpoint few.ckpt --format app --out x", "same classes"),
        ("--checkpoint a.ckpt --out x --serve", "--serve is for --format app"),
        ("--checkpoint a.ckpt --out x --format app --on_device_test --samples 0", "needs test images"),
        ("--checkpoint a.ckpt --out x.onnx --calibration_images 9", "add --int8"),
        ("--checkpoint a.ckpt --out x.pt2 --int8", "--int8 is for"),
        ("--checkpoint a.ckpt --out x --format tflite", "format"),
        ("--checkpoint a.ckpt --out x --samples=-1", "samples must be"),
        ("--checkpoint a.ckpt --out x --eps 8", "write 8/255"),
        ("--checkpoint a.ckpt --out x --format app --runtime a.ckpt", "is not the npm package"),
        ("--checkpoint cnn.ckpt --out x --attention", "--attention needs"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(digit_model, words, cause, tmp_path, capsys, monkeypatch):
    models = {"a": digit_model, "cnn": tiny.classifier("cnn"), "few": tiny.classifier(classes=3)}
    files = [save(tmp_path / f"{name}.ckpt", model) for name, model in models.items()]
    monkeypatch.chdir(tmp_path)
    assert cause in refusal(capsys, "export", *words.split())
    assert sorted(tmp_path.iterdir()) == files
