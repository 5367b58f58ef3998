"""Whatever a release stored still opens, resumes and reports. The expected values are that release's own."""

import csv
import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import robustvit
from robustvit.commands import main
from robustvit.reporting.tables import read_table
from robustvit.results.store import read_report, read_rows
from tests import tiny
from tests.releases import surface
from tests.releases.inputs import COMMANDS, probe_images, write_many_digits

pytestmark = pytest.mark.usefixtures("stored")


def run(command):
    main(command.split())


def plain(path):
    return json.loads(Path(path).read_bytes())


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def holds(now, before):
    """Whether all that was there is still there. Mappings may have gained keys."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return now == before


def test_the_specimens_are_as_the_release_wrote_them(stored):
    listing = [f"{name} {hashlib.sha256(content).hexdigest()}" for name, content in sorted(contents(stored).items())]
    digest = hashlib.sha256("\n".join(listing).encode()).hexdigest()
    assert digest == "b9a8c8906fcaed43586bee445709f0573c7eb1f2a7b06bc4fd57a3f1bf30349f"


@pytest.mark.parametrize("name", ["digits", "photos"])
def test_a_checkpoint_computes_what_it_did(name):
    logits = robustvit.load(f"runs/{name}")(probe_images())
    torch.testing.assert_close(logits, torch.tensor(plain("expected/logits.json")[name]), atol=1e-4, rtol=0)


def test_a_run_stopped_in_mid_epoch_ends_as_the_releases_unbroken_one():
    run("fit --out runs/stopped --ckpt_path=last")
    weights = robustvit.load("runs/stopped/last.ckpt").state_dict()
    with np.load("expected/unbroken.npz") as unbroken:
        # A step moves a weight by up to 0.01, and another processor rounds otherwise.
        torch.testing.assert_close(dict(weights), {k: torch.tensor(v) for k, v in unbroken.items()}, atol=2e-4, rtol=0)
    assert len(tiny.metrics(Path("runs/stopped"), "train/loss")) == 8


@pytest.mark.parametrize(("name", "epochs", "flags"), [("digits", 7, ""), ("photos", 3, "--data.root photos")])
def test_a_finished_run_is_extended_and_keeps_its_metrics(name, epochs, flags):
    before = tiny.metrics(Path("runs", name), "val/clean_loss")
    run(f"fit --out runs/{name} --ckpt_path=last --trainer.max_epochs={epochs} {flags}")
    assert tiny.metrics(Path("runs", name), "val/clean_loss")[:-1] == before


@pytest.mark.parametrize("file", ["stateful.yaml", "runs/stopped/config.yaml"])
def test_a_config_means_what_it_did(file):
    resolved = yaml.safe_load(surface.printed("fit", "--config", file, "--print_config"))
    assert holds(resolved, yaml.safe_load(Path("runs/stopped/config.yaml").read_text()))


def test_a_recorded_split_gives_the_same_test_photos():
    run(f"{COMMANDS['photos']} --out again")
    before = [json.loads(line) for line in Path("expected/photos.jsonl").read_text().splitlines()]
    now = [(row.id, row.label, row.clean) for row in read_rows(Path("again"))]
    assert now == [(row["id"], row["label"], row["clean"]) for row in before]


def test_a_finished_evaluation_opens_whole_and_is_not_done_again(stored):
    folder = Path("runs/digits/finished")
    run(COMMANDS["finished"])
    assert contents(folder) == contents(stored / folder)
    written = {key: value for key, value in plain(folder / "report.json").items() if key != "format"}
    assert holds(asdict(read_report(folder)), written)
    rows = [json.loads(line) for line in (folder / "images.jsonl").read_text().splitlines()]
    assert holds([asdict(row) for row in read_rows(folder)], rows)


def test_a_half_done_evaluation_keeps_its_chunk_and_ends_as_the_releases_unbroken_one():
    folder, whole = Path("runs/digits/half-done"), plain("expected/whole.json")
    chunk = folder / "unfinished/00000000.json"
    # A mark that is lost if the chunk is done again.
    chunk.write_text(json.dumps(plain(chunk) | {"passes": 10**9}))
    write_many_digits()
    run(COMMANDS["half done"])
    report = read_report(folder)
    assert (report.samples, report.passes // 10**9) == (1002, 1)
    figures = [report.clean_accuracy, report.robust_accuracy, report.attacks["FGSM"]]
    expected = [whole["clean_accuracy"], whole["robust_accuracy"], whole["attacks"]["FGSM"]]
    assert figures == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(
    ("verb", "jobs", "table"),
    [("reproduce", "reproduce/smoke/runs", "reproduce/smoke/tables/reit-table3"), ("sweep", "sweep", "sweep/sweep")],
)
def test_finished_jobs_are_found_again_and_give_the_same_table(stored, verb, jobs, table):
    assert holds(asdict(read_table(Path(f"{table}.table.json"))), plain(f"{table}.table.json"))
    Path(f"{table}.csv").unlink()
    run(COMMANDS[verb])
    now, before = (
        {job.name: contents(job) for job in (home / jobs).glob("*-*") if job.is_dir()} for home in (Path(), stored)
    )
    assert now == before
    now, before = (list(csv.DictReader((home / f"{table}.csv").read_text().splitlines())) for home in (Path(), stored))
    assert holds(now, before)


def test_a_reproduce_job_hands_its_checkpoint_to_an_evaluation_that_is_missing():
    (evaluation,) = Path("reproduce/smoke/runs").glob("*/adaptive-*")
    before = read_report(evaluation)
    shutil.rmtree(evaluation)
    run(COMMANDS["reproduce"])
    assert read_report(evaluation).source["checkpoint_sha256"] == before.source["checkpoint_sha256"]


def test_the_page_shows_the_runs_evaluations_and_tables():
    run("report .")
    page = Path("report.html").read_text(encoding="utf-8")
    shown = ["runs/photos", "runs/stopped", "35.00", "ReiT, Table 3", "Sweep sweep"]
    assert [text for text in shown if text not in page] == []
    assert "damaged" not in page


def test_a_benchmark_writes_the_keys_that_it_did():
    run(f"{COMMANDS['bench']} --out again")
    (now,), (before,) = plain("again/bench.json"), plain("bench/bench.json")
    assert now.keys() >= before.keys()
    same = ("format", "name", "checkpoint_sha256", "threat", "samples", "clean_accuracy", "reference_accuracy")
    assert holds(now, {key: before[key] for key in same})


def test_an_onnx_export_has_the_interface_and_the_logits_of_the_releases():
    run("export --checkpoint runs/digits --samples 4 --out again.onnx")
    # After the export, which switches the runtime's telemetry off.
    from onnxruntime import InferenceSession

    now, before = InferenceSession("again.onnx"), InferenceSession("exports/digits.onnx")
    assert holds(*(metadata(session.get_modelmeta().custom_metadata_map) for session in (now, before)))
    logits = [session.run(["logits"], {"images": probe_images().numpy()})[0] for session in (now, before)]
    np.testing.assert_allclose(*logits, atol=1e-4)


def test_a_pt2_export_of_a_reit_run_has_the_interface_of_the_releases():
    run("export --checkpoint runs/stopped --samples 0 --attention --out again.pt2")
    before = plain("exports/stopped.pt2.json")
    now = dict.fromkeys(before, "")
    module = torch.export.load("again.pt2", extra_files=now).module()
    assert holds(metadata(now), metadata(before))
    outputs = module(probe_images(), torch.randn(2, int(before["noise_size"])))
    assert (outputs["logits"].shape, outputs["attention"].shape, len(outputs["tokens"])) == ((2, 10), (2, 8, 8), 2)


def metadata(texts):
    about = {key: json.loads(text) for key, text in texts.items()}
    del about["robustvit"]["version"]
    return about
