"""A figure stands under the weights, data and protocol that gave it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from robustvit.config.bundle import SHIPPED
from robustvit.data.spec import STAND_INS
from robustvit.reporting.figures import figures
from robustvit.reporting.overview import accuracy_tables, eps_charts, learning_charts
from robustvit.reporting.survey import survey
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow, table_json
from tests.reporting import stored

RELEASED = Path(__file__).parents[1] / "releases/aa533b8/runs"


def robust(folder):
    """For each table, the figures of its suites by row."""
    return [
        {
            " / ".join(filter(None, row.labels[1:])): {
                column.removeprefix("Robust, "): round(cell.ours.value)
                for column, cell in row.cells.items()
                if column != "Clean"
            }
            for row in table.rows
        }
        for table in accuracy_tables(survey(folder).evaluations.values())
    ]


def write_table(path, cells, scale="pocket", labels=("data", "method")):
    rows = [
        TableRow(("digits", name), {"PGD": Cell(Measured(77.0, threat="L-inf"), 70.0, (source,))})
        for name, source in cells.items()
    ]
    table = Table(
        "t", "T", scale, labels, {"PGD": "percent"}, rows, [], [Chart("C", "bars", "", "", {"a": [("b", 77)]})]
    )
    path.write_text(table_json(table))
    return table


@pytest.mark.parametrize("out", ["pgd/quick", "evaluate-1"])
def test_an_evaluation_follows_its_weights_to_a_renamed_run(tmp_path, out):
    stored.run(tmp_path / "pgd", "robust")
    stored.run(tmp_path / "model", "natural", objective={"class_path": "nat"})
    stored.evaluation(tmp_path / out, "model/best.ckpt", "robust", 0.77)
    assert robust(tmp_path) == [{"pgd": {"quick": 77}}]
    assert "--checkpoint=pgd/best.ckpt" in survey(tmp_path).evaluations[Path(out)].command.line


def test_a_run_without_checkpoints_keeps_its_evaluations_even_if_renamed(tmp_path):
    stored.run(tmp_path / "shipped/pgd")
    stored.run(tmp_path / "shipped/nat")
    stored.run(tmp_path / "runs/model", "someone else's")
    stored.evaluation(tmp_path / "shipped/pgd/quick", "runs/model/best.ckpt", "robust", 0.77)
    stored.evaluation(tmp_path / "shipped/evaluate-1", "/cluster/nat/best.ckpt", "natural", 0.02)
    assert robust(tmp_path / "shipped") == [{"nat": {"quick": 2}, "pgd": {"quick": 77}}]
    assert all(each.run for each in survey(tmp_path / "shipped").evaluations.values())


def test_weights_that_lie_elsewhere_count_only_for_a_copy_of_their_run(tmp_path):
    original = stored.run(tmp_path / "old/model", "robust")
    stored.evaluation(original / "quick", "old/model/best.ckpt", "robust", 0.77)
    shutil.copytree(original, tmp_path / "copies/model", ignore=shutil.ignore_patterns("*.ckpt"))
    assert robust(tmp_path / "copies") == [{"model": {"quick": 77}}]
    for name, weights in {"with": "natural", "without": None}.items():
        shutil.copytree(
            original / "quick",
            stored.run(tmp_path / name / "model", weights, objective={"class_path": "nat"}) / "rival",
        )
        assert robust(tmp_path / name) == [{"old/model": {"quick": 77}}]


def test_former_weights_have_a_row_of_their_own_and_a_warning(tmp_path, text_of):
    run = stored.run(tmp_path / "model", "late")
    stored.evaluation(run / "a", "model/best.ckpt", "early", 0.15)
    stored.evaluation(run / "b", "model/best.ckpt", "late", 0.56, suite="adaptive")
    assert robust(tmp_path) == [{"model, former weights": {"quick": 15}, "model": {"adaptive": 56}}]
    assert "best.ckpt has changed" in text_of(run / "a")
    (run / "best.ckpt").unlink()
    assert list(robust(tmp_path)[0].values()) == [{"quick": 15}, {"adaptive": 56}]


def test_a_model_outside_the_folder_goes_by_the_end_of_its_path(tmp_path, text_of):
    for number, name in enumerate(
        ["jane/a/pgd/best.ckpt", "jane/b/pgd/best.ckpt", "jane/nat/last.ckpt", "jane/m.onnx"]
    ):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
        stored.evaluation(tmp_path / "audit" / str(number), file, name, 0.5)
    stored.model(tmp_path / "audit/hub", f"hf:{tmp_path}/jane/resnet-50", 0.5)
    assert list(robust(tmp_path / "audit")[0]) == ["a/pgd", "b/pgd", "nat, last.ckpt", "m.onnx", "hf:resnet-50"]
    assert str(tmp_path) not in text_of(tmp_path / "audit")


def test_two_sets_of_weights_for_one_timm_model_never_share_a_row(tmp_path):
    for suite, accuracy in {"adaptive": 0.1, "quick": 0.6}.items():
        stored.evaluation(tmp_path / suite, None, suite, accuracy, suite=suite, source={"checkpoint": None})
    assert list(robust(tmp_path)[0].values()) == [{"adaptive": 10}, {"quick": 60}]


def test_two_crops_of_a_published_model_never_share_a_row(tmp_path):
    for suite, crop in {"adaptive": {"fraction": 0.95, "interpolation": "bicubic"}, "quick": None}.items():
        source = {"model": "resnet18", "checkpoint": None, "crop": crop}
        stored.evaluation(tmp_path / suite, None, "w", 0.5, suite=suite, source=source)
    assert robust(tmp_path) == [{"resnet18, crop 0.95 bicubic": {"adaptive": 50}, "resnet18": {"quick": 50}}]


def test_a_run_on_whole_photos_goes_by_its_plain_name(tmp_path):
    source = {"crop": {"fraction": 1.0, "interpolation": "bilinear", "mode": "squash"}}
    stored.evaluation(stored.run(tmp_path / "mine", "w") / "quick", "mine/best.ckpt", "w", 0.5, source=source)
    assert robust(tmp_path) == [{"mine": {"quick": 50}}]


def test_a_job_goes_by_its_row_in_a_table_and_any_other_run_by_its_folder(tmp_path):
    for name in ("job-a", "job-b", "job-c", "mine"):
        stored.run(tmp_path / name, name)
    stored.evaluation(tmp_path / "job-a/quick", "job-a/best.ckpt", "job-a", 0.77)
    write_table(tmp_path / "paper.table.json", {"pgd+clip": "job-a/quick", "fog": "job-b", "snow": "job-b"})
    write_table(tmp_path / "sweep.table.json", {"0.1": "job-c"}, None, ("data", "optimizer.lr"))
    assert [run.name for run in survey(tmp_path).runs.values()] == ["pgd+clip", "job-b", "optimizer.lr=0.1", "mine"]
    assert robust(tmp_path) == [{"pgd+clip": {"quick": 77}}]


def test_jobs_of_one_name_are_told_apart_by_scale_seed_or_folder(tmp_path):
    for name, (scale, seed) in {"a": ("smoke", 0), "b": ("pocket", 1), "c": ("pocket", 2), "d": ("pocket", 2)}.items():
        stored.run(tmp_path / name, seed_everything=seed)
        write_table(tmp_path / f"{name}.table.json", {"pgd": name}, scale)
    assert [run.name for run in survey(tmp_path).runs.values()] == [
        *("pgd, smoke scale", "pgd, pocket scale, seed 1", "pgd, pocket scale (c)", "pgd, pocket scale (d)")
    ]


def test_other_test_images_get_another_row_and_another_curve(tmp_path):
    run, weights = stored.run(tmp_path / "m", "w"), ("m/best.ckpt", "w")
    stored.evaluation(run / "a", *weights, 0.5, curve={"2/255": 0.8, "8/255": 0.5})
    stored.evaluation(run / "b", *weights, 0.65, samples=20, suite="adaptive")
    stored.evaluation(run / "c", *weights, 0.3, samples=10, eps=2 / 255)
    assert robust(tmp_path)[0] == {"m / 360 images": {"quick": 50}, "m / 20 images": {"adaptive": 65}}
    (chart,) = eps_charts(survey(tmp_path).evaluations.values())
    assert chart.series == {"m": [(0, 90), (2, 80), (8, 50)]}

    stored.evaluation(run / "b", *weights, 0.65, suite="adaptive", source={"images_sha256": "other"})
    assert list(robust(tmp_path)[0].values()) == [{"quick": 50}, {"adaptive": 65}]


def test_reports_with_and_without_a_hash_of_every_pixel_share_a_row_while_they_can(tmp_path):
    def later(suite, pixels):
        source = {"sample_sha256": stored.digest("360 digits"), "images_sha256": pixels}
        stored.evaluation(tmp_path / suite, "m/best.ckpt", "w", 0.4, suite=suite, source=source)

    stored.evaluation(tmp_path / "quick", "m/best.ckpt", "w", 0.5)
    later("adaptive", "1")
    assert robust(tmp_path) == [{"m": {"adaptive": 40, "quick": 50}}]
    later("reit", "2")
    assert list(robust(tmp_path)[0].values()) == [{"adaptive": 40}, {"quick": 50}, {"reit": 40}]


def test_a_table_holds_one_data_set_wherever_it_lies_and_however_it_is_spelt(tmp_path):
    sources = {"a": ("/pets", "1"), "b": ("/moved/pets", "1"), "c": ("/cars", "2"), "d": ("/pets", "3")}
    for name, (root, images) in sources.items():
        run = stored.run(tmp_path / name, name, data={"name": "folder", "root": root})
        source = {"data": "folder", "root": root, "images_sha256": images}
        stored.evaluation(run / "quick", f"{name}/best.ckpt", name, 0.5, source=source)
    for name, (data, warnings) in {"e": ("cifar10", []), "f": ("CIFAR-10", []), "g": ("cifar10", [STAND_INS])}.items():
        stored.evaluation(tmp_path / name, f"{name}/best.ckpt", name, 0.5, source={"data": data}, warnings=warnings)
    assert ["".join(rows) for rows in robust(tmp_path)] == ["ab", "c", "d", "ef", "g"]
    assert ["".join(charts[0].series) for *_, charts in learning_charts(survey(tmp_path).runs.values())] == [
        "ad",
        *"bc",
    ]


@pytest.mark.parametrize(("change", "title"), [({}, "adaptive"), ({"draws": 1}, "adaptive, changed")])
def test_a_changed_copy_of_a_released_suite_is_not_ranked_as_the_shipped_one(tmp_path, change, title):
    request = json.loads(min(SHIPPED.rglob("*-6da3269b7c/adaptive-*/request.json")).read_text())
    request["suite"] |= change
    (stored.model(tmp_path, "a", 0.5, suite="adaptive") / "request.json").write_text(json.dumps(request))
    assert robust(tmp_path) == [{"a": {title: 50}}]


def test_a_killed_run_and_a_killed_evaluation_are_named(tmp_path, text_of):
    run = stored.run(tmp_path / "m", "w", epochs=1)
    (stored.evaluation(run / "killed", "m/best.ckpt", "w", 0.5) / "report.json").unlink()
    page = text_of(tmp_path)
    said = ["/m is an unfinished run: it was last seen at step 3 of 6", "/m/killed is an unfinished evaluation"]
    assert [each for each in [*said, "m, unfinished"] if each not in page] == []
    assert str(tmp_path) not in page


def test_a_run_that_has_lost_its_metrics_is_named(tmp_path):
    stored.run(tmp_path / "new")
    shutil.copytree(RELEASED / "photos", tmp_path / "released")
    for name in ("new", "released"):
        (tmp_path / name / "metrics.csv").unlink()
    (tmp_path / "config.yaml").write_text("mine: true")
    assert [problem.partition(" is missing")[0] for problem in survey(tmp_path).problems] == [
        str(tmp_path / name / "metrics.csv") for name in ("new", "released")
    ]


def test_a_stored_table_loses_the_figures_whose_results_no_longer_stand(tmp_path):
    run, names = stored.run(tmp_path / "m", "w"), ["sound", "deleted", "cut", "killed", "former"]
    for name in names:
        stored.evaluation(run / name, "m/best.ckpt", "early" if name == "former" else "w", 0.77)
    stored.inconclusive(run / "masked", "masked")
    write_table(tmp_path / "t.table.json", {name: f"m/{name}" for name in [*names, "masked"]})
    shutil.rmtree(run / "deleted")
    (run / "cut/report.json").write_text('{"format": 1, "sui')
    (run / "killed/report.json").unlink()
    found = survey(tmp_path)
    (table,) = found.tables.values()
    assert [row.labels[1] for row in table.rows if row.cells["PGD"].ours] == ["sound"]
    assert [row.labels[1] for row in table.rows if row.cells["PGD"].inconclusive] == ["masked"]
    assert (table.charts, {row.cells["PGD"].published for row in table.rows}) == ([], {70})
    assert found.problems[-1].endswith("m/cut, m/deleted, m/former, m/killed, m/masked")


def test_a_table_that_was_copied_without_its_results_keeps_its_figures_and_says_so(tmp_path, text_of):
    write_table(tmp_path / "t.table.json", {"a": "../runs/a", "b": "../runs/b"})
    assert all(each in text_of(tmp_path) for each in ("77.00", "its figures could not be checked"))


def test_the_recipe_and_the_accuracy_on_every_draw_are_shown(tmp_path, text_of):
    run = stored.run(tmp_path / "m", "w", ema={"decay": 0.995})
    stored.evaluation(run / "a", "m/best.ckpt", "w", 0.7, every_draw_accuracy=0.6)
    assert "vit_tiny pgd 10-step, 6 steps from scratch, EMA 0.995, adamw at 0.001, cosine rate" in text_of(tmp_path)
    assert robust(tmp_path) == [{"m": {"quick": 70, "quick, on every draw": 60}}]


@pytest.mark.parametrize(
    "damage",
    [
        {"robust_accuracy": None},
        {"robust_accuracy": 1.002},
        {"robust_accuracy": 0.98, "every_draw_accuracy": 0.98},
        {"clean_accuracy": True},
        {"every_draw_accuracy": float("nan")},
        {"curve": {"2/255": -0.001}},
        {"curve": {"soon": 0.5}},
        {"warnings": None},
        {"warnings": [[]]},
        {"suite_version": None},
        {"source": {"weights_sha256": None}},
    ],
    ids=str,
)
def test_a_report_with_an_impossible_value_is_left_out_by_name(tmp_path, damage):
    stored.evaluation(tmp_path / "bad", "bad/best.ckpt", "a", 0.5, **damage)
    stored.evaluation(tmp_path / "good", "good/best.ckpt", "b", 0.5)
    (problem,) = survey(tmp_path).problems
    assert problem.startswith(str(tmp_path / "bad"))
    assert robust(tmp_path) == [{"good": {"quick": 50}}]


@pytest.mark.parametrize(
    "damage",
    [
        {"rows": [TableRow((), {})]},
        {"charts": [Chart("C", "lines", "", "", {"a": []})]},
        {"charts": [Chart("C", "lines", "", "", {"a": [("b", 1)]})]},
    ],
)
def test_a_table_that_cannot_be_drawn_is_left_out_by_name(tmp_path, text_of, damage):
    stored.run(tmp_path / "m", epochs=0)
    path = tmp_path / "t.table.json"
    path.write_text(table_json(replace(write_table(path, {"a": "m"}), **damage)))
    assert f"Left out: {path.relative_to(tmp_path.parent)} is damaged" in text_of(tmp_path)


def test_an_evaluation_with_no_attack_shows_its_errors(tmp_path, text_of):
    unattacked = dict.fromkeys(["threat", "robust_interval", "every_draw_accuracy"])
    errors = {"clean": 0.1, "fog/1": 0.25}
    sets = {name: {"samples": 360, "error": error, "interval": [0, 1]} for name, error in errors.items()}
    summary = {"clean_error": 0.1, "mean_error": 0.25, "difference": 0.15, "corruptions": {"fog": 0.25}, "mce": 1.25}
    stored.evaluation(tmp_path, "best.ckpt", "w", None, suite="corruptions", sets=sets, summary=summary, **unattacked)
    (each,) = survey(tmp_path).evaluations.values()
    shown = {figure.label: figure.measured.value for figure in figures(each.report) if figure.label}
    assert shown == {"Clean accuracy": 90, "Error: fog": 25, "Mean error": 25, "mCE": 125}
    assert "+15.00 points on a clean error of 10.00%" in text_of(tmp_path)


def test_a_run_from_python_is_shown_with_no_command_that_cannot_work(tmp_path, text_of):
    stored.run(tmp_path / "mine", model={"name": "own:MyNet"}, data={"name": "given"}, from_python=["model", "data"])
    page = text_of(tmp_path)
    shown = ["images given from Python, L-inf 8/255", "MyNet pgd", "Trained from Python", "model, data"]
    assert [text for text in shown if text not in page] == []
    assert "robustvit fit" not in page


def test_a_released_factorys_run_keeps_its_evaluations_and_claims_no_timm_model(tmp_path):
    run = shutil.copytree(RELEASED / "stopped", tmp_path / "mine", ignore=shutil.ignore_patterns("*.ckpt"))
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("\nmodel:\n", "\nmodel:\n  factory: nets.small_cnn\n"))
    stored.evaluation(run / "quick", "mine/best.ckpt", "w", 0.5, source={"model": "own:Sequential"})
    (each,) = survey(tmp_path).evaluations.values()
    assert each.run.method.startswith("small_cnn ")


def test_runs_that_differ_only_by_seed_share_a_row(tmp_path):
    runs = {
        "a0": ({}, 0.4),
        "a1": ({}, 0.5),
        "a2": ({}, 0.6),
        "b1": ({"optimizer": {"name": "adamw", "lr": 0.5}}, 0.7),
        "b2": ({"from_python": ["model"]}, 0.2),
        "b4": ({"from_python": ["model"]}, 0.3),
        "c3": ({"epochs": 1}, 0.1),
    }
    for name, (changes, accuracy) in runs.items():
        stored.run(tmp_path / name, name, seed_everything=int(name[1]), **changes)
        stored.evaluation(tmp_path / name / "quick", f"{name}/best.ckpt", name, accuracy)
    assert robust(tmp_path) == [
        {"a0 and 2 other seeds": {"quick": 50}, "b1": {"quick": 70}, "b2": {"quick": 20}, "b4": {"quick": 30}}
        | {"c3, unfinished": {"quick": 10}}
    ]
    (table,) = accuracy_tables(survey(tmp_path).evaluations.values())
    assert table.rows[0].cells["Robust, quick"].ours.deviation == pytest.approx(10)
