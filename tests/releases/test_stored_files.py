"""Whatever a release stored still opens, resumes and reports. The expected values are that release's own."""

import csv
import hashlib
import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import robustvit
from robustvit.imaging.seen import SeenImages
from robustvit.reporting.tables import read_table
from robustvit.results.certificate import read_certificate, read_certified_images
from robustvit.results.store import read_report, read_rows
from tests import tiny
from tests.releases import inputs, surface
from tests.releases.inputs import COMMANDS, FINISHED, HALF_DONE, ROOTS, STOPPED, probe_images, run

HERE = Path(__file__).parent
FIRST, SECOND = "aa533b8", "7a0e333"
DIGESTS = {
    FIRST: "b9a8c8906fcaed43586bee445709f0573c7eb1f2a7b06bc4fd57a3f1bf30349f",
    SECOND: "7d14014309be0be9d2b3dd007658fea4cbd6f1db648aa988131e69389f5ffba1",
}
# The first release's names for what it expected.
EXPECTED = {(FIRST, "stopped.npz"): "unbroken.npz", (FIRST, "half-done.json"): "whole.json"}
every_release = pytest.mark.parametrize("release", DIGESTS)
second_release = pytest.mark.parametrize("release", [SECOND])
in_a_copy = pytest.mark.usefixtures("stored")


def each_of(names, place="{}"):
    """Run a test for each of these specimens, in every release that has it."""
    cases = [(release, name) for release in DIGESTS for name in names if (HERE / release / place.format(name)).exists()]
    return pytest.mark.parametrize(("release", "name"), cases)


def each_file(pattern):
    cases = [(release, path) for release in DIGESTS for path in sorted((HERE / release).rglob(pattern))]
    return pytest.mark.parametrize("path", [path for _, path in cases], ids=lambda path: str(path.relative_to(HERE)))


def expected(release, name):
    return HERE / release / "expected" / EXPECTED.get((release, name), name)


def plain(path):
    return json.loads(Path(path).read_bytes())


def rows_in(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lost(now, before, place=""):
    """The places where what was there is gone or has changed. Mappings may have gained keys."""
    if isinstance(before, dict) and isinstance(now, dict):
        return [each for key in before for each in lost(now.get(key, "gone"), before[key], f"{place}/{key}")]
    if isinstance(before, list) and isinstance(now, list) and len(now) == len(before):
        return [each for at in range(len(now)) for each in lost(now[at], before[at], f"{place}/{at}")]
    return [] if now == before else [f"{place}: {before!r} is now {now!r}"]


def as_json(result):
    """A report or a certificate, as its file would hold it."""
    fields = {key: value for key, value in vars(result).items() if key not in ("distances", "radii")}
    # A stored command gains the flag that draws the sample as it was drawn then.
    fields["command"] = fields["command"].removesuffix(" --sampling=balanced")
    return json.loads(json.dumps(fields, default=lambda threat: threat.plain()))


@every_release
def test_the_specimens_are_as_the_release_wrote_them(release):
    files = sorted(contents(HERE / release).items())
    listing = [f"{name} {hashlib.sha256(content).hexdigest()}" for name, content in files]
    assert hashlib.sha256("\n".join(listing).encode()).hexdigest() == DIGESTS[release]


@in_a_copy
@each_of(plain(expected(SECOND, "logits.json")), "runs/{}")
def test_a_checkpoint_computes_what_it_did(release, name):
    # A checkpoint needs nothing from the folder that its weights first came from.
    shutil.rmtree("tiny-vit", ignore_errors=True)
    logits = torch.tensor(plain(expected(release, "logits.json"))[name])
    torch.testing.assert_close(inputs.load(name)(probe_images()), logits, atol=1e-4, rtol=0)


@pytest.mark.slow
@in_a_copy
@each_of([*STOPPED, "python"], "runs/{}")
def test_a_run_stopped_in_mid_epoch_ends_as_the_releases_unbroken_one(release, name):
    before = tiny.metrics(Path("runs", name), "val/clean_loss")
    if name == "python":
        inputs.fit_from_python("runs/python", ckpt_path="last")
    else:
        # The images have moved with the copy.
        roots = [flag for flag in STOPPED[name].split() if flag.startswith("--data.root")]
        run(f"fit --out runs/{name} --ckpt_path=last {' '.join(roots)}")
    weights = inputs.load(name, "last.ckpt").state_dict()
    with np.load(expected(release, f"{name}.npz")) as stored:
        unbroken = {key: torch.tensor(value) for key, value in stored.items()}
    if name == "python":
        # A bias before BatchNorm has no gradient, so Adam moves it by rounding errors alone, and the mean follows it.
        for key in ("backbone.0.bias", "backbone.1.running_mean"):
            del weights[key], unbroken[key]
    # A step moves a weight by up to 0.01, and another processor rounds otherwise.
    torch.testing.assert_close(dict(weights), unbroken, atol=2e-4, rtol=0)
    assert tiny.metrics(Path("runs", name), "val/clean_loss")[:-1] == before


@pytest.mark.slow
@in_a_copy
@each_of(["digits", "photos"], "runs/{}")
def test_a_finished_run_is_extended_and_keeps_its_metrics(name):
    before = tiny.metrics(Path("runs", name), "val/clean_loss")
    root = "--data.root photos" if name == "photos" else ""
    run(f"fit --out runs/{name} --ckpt_path=last --trainer.max_epochs={len(before) + 1} {root}")
    assert tiny.metrics(Path("runs", name), "val/clean_loss")[:-1] == before


@in_a_copy
@each_of(["stateful.yaml", "runs/stopped/config.yaml"])
def test_a_config_means_what_it_did(name):
    resolved = yaml.safe_load(surface.printed("fit", "--config", name, "--print_config"))
    assert lost(resolved, yaml.safe_load(Path("runs/stopped/config.yaml").read_text())) == []


@pytest.mark.slow
@in_a_copy
@each_of(ROOTS, "runs/{}")
def test_a_run_has_the_test_images_that_it_had(release, name):
    inputs.score_test_images(name, "again")
    before = rows_in(expected(release, f"{name}.jsonl"))
    now = [(row.id, row.label, row.clean) for row in read_rows(Path("again"))]
    assert sorted(now) == sorted((row["id"], row["label"], row["clean"]) for row in before)


@in_a_copy
@second_release
def test_a_checkpoint_frames_and_names_a_photo_as_it_did(release):
    for name, line in plain(expected(release, "predict.json")).items():
        assert surface.printed("predict", f"--checkpoint=runs/{name}", "photos/rings/0.png").split() == line.split()


@each_file("report.json")
def test_a_report_opens_whole(path):
    report, written = read_report(path.parent), plain(path)
    del written["format"]
    if report.conclusive:
        assert lost(as_json(report), written) == []
    else:
        assert (path.parent.name, report.upper_bound) == ("no-gradient", written["robust_accuracy"])
    assert lost([asdict(row) for row in read_rows(path.parent)], rows_in(path.with_name("images.jsonl"))) == []


@each_file("certificate.json")
def test_a_certificate_opens_whole(path):
    written = plain(path)
    del written["format"]
    assert lost(as_json(read_certificate(path.parent)), written) == []
    images = [asdict(image) for image in read_certified_images(path.parent)]
    assert lost(images, rows_in(path.with_name("certified.jsonl"))) == []


@each_file("*.table.json")
def test_a_table_opens_whole(path):
    assert lost(json.loads(json.dumps(asdict(read_table(path)))), plain(path)) == []


@pytest.mark.slow
@in_a_copy
@each_of(FINISHED)
def test_a_finished_evaluation_is_not_done_again(stored, name):
    run(f"{FINISHED[name]} --out {name}")
    assert contents(Path()) == contents(stored)


@pytest.mark.slow
@in_a_copy
@second_release
def test_what_python_measured_is_not_done_again(stored):
    report, certificate = inputs.measure_from_python()
    assert report.robust_accuracy == plain("runs/python/quick/report.json")["robust_accuracy"]
    assert certificate.mean_radius == plain("runs/python/proof/certificate.json")["mean_radius"]
    assert contents(Path("runs/python")) == contents(stored / "runs/python")


@pytest.mark.slow
@in_a_copy
@each_of(HALF_DONE)
def test_a_half_done_job_keeps_its_chunk_and_ends_as_the_releases_unbroken_one(release, name, monkeypatch):
    # Most of `many-digits` are copies of training images, which would now be left out.
    monkeypatch.setattr("robustvit.evaluation.opened_model.find_seen", lambda _: SeenImages())
    folder, whole = Path(name), plain(expected(release, f"{Path(name).name}.json"))
    (chunk,) = folder.glob("*/00000000.json")
    # A mark that is lost if the chunk is done again.
    chunk.write_text(json.dumps(plain(chunk) | {"passes": 10**12}))
    inputs.write_many_digits()
    run(f"{HALF_DONE[name]} --out {name}")
    now = as_json(read_certificate(folder) if "sigma" in whole else read_report(folder))
    assert (now["samples"], now["passes"] // 10**12) == (whole["samples"], 1)
    # The few images of the last chunk may come out otherwise.
    slack = 3 / whole["samples"]
    for key in whole.keys() & {"clean_accuracy", "robust_accuracy", "attacks", "plain_accuracy", "proven"}:
        assert now[key] == pytest.approx(whole[key], abs=slack), key


@pytest.mark.slow
@in_a_copy
@second_release
def test_a_half_done_evaluation_of_training_images_is_refused_and_kept(stored, capsys):
    name = "runs/digits/half-done"
    inputs.write_many_digits()
    with pytest.raises(SystemExit, match="2"):
        run(f"{HALF_DONE[name]} --out {name}")
    assert "give another --out" in capsys.readouterr().err
    assert contents(Path(name)) == contents(stored / name)


JOBS = {
    "reproduce": ("reproduce/smoke/runs", "reproduce/smoke/tables/reit-table3"),
    "sweep": ("sweep", "sweep/sweep"),
    "table": ("own-table/paper/runs", "own-table/paper/tables/table"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), [(FIRST, "reproduce"), (FIRST, "sweep"), *((SECOND, n) for n in JOBS)])
def test_finished_jobs_are_found_again_and_give_the_same_table(stored, name):
    jobs, table = JOBS[name]
    Path(f"{table}.csv").unlink()
    run(COMMANDS[name])
    for job in (stored / jobs).glob("*-*/"):
        assert contents(Path(jobs, job.name)).items() >= contents(job).items()
    assert sorted(job.name for job in Path(jobs).glob("*-*/")) == sorted(j.name for j in (stored / jobs).glob("*-*/"))
    now, before = (list(csv.DictReader((home / f"{table}.csv").read_text().splitlines())) for home in (Path(), stored))
    # The interval over seeds is now worked out in one way everywhere.
    assert [place for place in lost(now, before) if not re.search(" (low|high):", place) or name != "table"] == []


@pytest.mark.slow
@in_a_copy
@every_release
def test_a_reproduce_job_hands_its_checkpoint_to_an_evaluation_that_is_missing():
    (evaluation,) = Path("reproduce/smoke/runs").glob("*/adaptive-*")
    before = read_report(evaluation)
    shutil.rmtree(evaluation)
    run(COMMANDS["reproduce"])
    (evaluation,) = Path("reproduce/smoke/runs").glob("*/adaptive-*")
    assert read_report(evaluation).source["checkpoint_sha256"] == before.source["checkpoint_sha256"]


@pytest.mark.slow
@in_a_copy
@second_release
def test_prepared_data_still_trains():
    run("fit --config tiny.yaml --data.name folder --data.root prepared --data.size 8 --trainer.max_steps 1 --out new")
    assert robustvit.load("new").spec.class_names == ("rings", "strokes")


@pytest.mark.slow
@in_a_copy
@every_release
def test_the_page_shows_every_run_evaluation_and_table():
    run("report .")
    page = Path("report.html").read_text(encoding="utf-8")
    shown = [path.as_posix() for path in Path("runs").iterdir()] + ["ReiT, Table 3", "Sweep sweep"]
    shown += [f"{100 * plain('runs/digits/finished/report.json')['robust_accuracy']:.1f}"]
    assert [text for text in shown if text not in page] == []
    assert "damaged" not in page


@in_a_copy
@second_release
def test_stored_evaluations_are_compared(stored):
    shutil.copytree(HERE / FIRST / "runs/digits/finished", "first")
    printed = surface.printed("compare", "first", "runs/digits/finished")
    for folder in ("first", "runs/digits/finished"):
        assert f"{100 * plain(f'{folder}/report.json')['robust_accuracy']:.1f}" in printed


@pytest.mark.slow
@in_a_copy
@every_release
def test_a_benchmark_writes_the_keys_that_it_did():
    run(f"{COMMANDS['bench']} --out again")
    (now,), (before,) = plain("again/bench.json"), plain("bench/bench.json")
    assert now.keys() >= before.keys()
    same = ("format", "name", "checkpoint_sha256", "threat", "samples")
    assert lost(now, {key: before[key] for key in same}) == []


@in_a_copy
@each_of(["digits", "whole", "photos"], "exports/{}.onnx")
def test_an_onnx_file_loads_as_the_model_that_it_came_from(name):
    exported, source = robustvit.load(f"exports/{name}.onnx"), robustvit.load(f"runs/{name}")
    torch.testing.assert_close(exported(probe_images()), source(probe_images()), atol=1e-4, rtol=0)
    assert exported.card.classes == source.card.classes
    assert (exported.card.preprocess.crop_mode == "squash") == (name == "whole")


@in_a_copy
@second_release
@pytest.mark.parametrize("name", ["int8", "calibrated", "stopped"])
def test_a_quantised_or_random_onnx_file_has_a_gradient(name):
    images = probe_images().requires_grad_()
    robustvit.load(f"exports/{name}.onnx")(images)[:, 0].sum().backward()
    assert images.grad.abs().sum() > 0


@in_a_copy
@second_release
@pytest.mark.parametrize(("name", "source"), [("local-dir:exports/timm", "digits"), ("hf:exports/transformers", "hf")])
def test_a_librarys_folder_loads_as_the_model_that_it_came_from(release, name, source):
    logits = torch.tensor(plain(expected(release, "logits.json"))[source])
    torch.testing.assert_close(robustvit.load(name)(probe_images()), logits, atol=1e-4, rtol=0)


@pytest.mark.slow
@in_a_copy
@second_release
def test_an_onnx_export_has_the_interface_and_the_logits_of_the_releases():
    run("export --checkpoint runs/digits --samples 0 --out again.onnx")
    # After robustvit, which switches the runtime's telemetry off.
    from onnxruntime import InferenceSession

    now = InferenceSession("again.onnx")
    for release in DIGESTS:
        before = InferenceSession(HERE / release / "exports/digits.onnx")
        assert lost(*(metadata(session.get_modelmeta().custom_metadata_map) for session in (now, before))) == []
    logits = [session.run(["logits"], {"images": probe_images().numpy()})[0] for session in (now, before)]
    np.testing.assert_allclose(*logits, atol=1e-4)


@pytest.mark.slow
@in_a_copy
@second_release
def test_a_pt2_export_of_a_reit_run_has_the_interface_of_the_releases():
    run("export --checkpoint runs/stopped --samples 0 --attention --out again.pt2")
    now = dict.fromkeys(plain("exports/stopped.pt2.json"), "")
    module = torch.export.load("again.pt2", extra_files=now).module()
    for release in DIGESTS:
        assert lost(metadata(now), metadata(plain(HERE / release / "exports/stopped.pt2.json"))) == []
    outputs = module(probe_images(), torch.randn(2, int(now["noise_size"])))
    assert (outputs["logits"].shape, outputs["attention"].shape, len(outputs["tokens"])) == ((2, 10), (2, 8, 8), 2)


def metadata(texts):
    about = {key: json.loads(text) for key, text in texts.items()}
    del about["robustvit"]["version"], about["robustvit"]["format"]
    return about
