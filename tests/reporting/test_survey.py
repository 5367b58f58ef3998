"""A figure stands under the weights, data and protocol that gave it."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from robustvit.config.bundle import BUNDLE
from robustvit.data.spec import STAND_INS
from robustvit.reporting.figures import figures
from robustvit.reporting.overview import accuracy_tables, eps_charts, learning_charts
from robustvit.reporting.page import write_page
from robustvit.reporting.survey import survey
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow, table_json
from tests.reporting import stored


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def robust(folder):
    """For each table, the figures of its suites by row."""
    return [
        {
            " / ".join(filter(None, row.labels[1:])): {
                column.removeprefix("Suite "): round(cell.ours.value)
                for column, cell in row.cells.items()
                if column != "Clean"
            }
            for row in table.rows
        }
        for table in accuracy_tables(survey(folder).evaluations.values())
    ]


def write_table(path, cells, scale="pocket", labels=("data", "method")):
    rows = [
        TableRow(("digits", name), {"PGD": Cell(Measured(77.0), 70.0, (source,))}) for name, source in cells.items()
    ]
    table = Table(
        "t", "T", scale, labels, {"PGD": "percent"}, rows, [], [Chart("C", "bars", "", "", {"a": [("b", 77)]})]
    )
    path.write_text(table_json(table))
    return table


@pytest.mark.parametrize("out", ["pgd/quick", "evaluate-1"])
def test_an_evaluation_follows_its_weights_to_a_renamed_run(tmp_path, out):
    stored.run(tmp_path / "pgd", "robust")
    stored.run(tmp_path / "model", "natural", objective="nat")
    stored.evaluation(tmp_path / out, "model/best.ckpt", "robust", 0.77)
    assert robust(tmp_path) == [{"pgd": {"quick": 77}}]
    assert "--checkpoint=pgd/best.ckpt" in survey(tmp_path).evaluations[Path(out)].command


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
        shutil.copytree(original / "quick", stored.run(tmp_path / name / "model", weights, objective="nat") / "rival")
        assert robust(tmp_path / name) == [{str(original): {"quick": 77}}]


def test_former_weights_have_a_row_of_their_own_and_a_warning(tmp_path):
    run = stored.run(tmp_path / "model", "late")
    stored.evaluation(run / "a", "model/best.ckpt", "early", 0.15)
    stored.evaluation(run / "b", "model/best.ckpt", "late", 0.56, suite="adaptive")
    assert robust(tmp_path) == [{"model, former weights": {"quick": 15}, "model": {"adaptive": 56}}]
    assert "best.ckpt has changed" in write_page(run / "a").read_text()
    (run / "best.ckpt").unlink()
    assert list(robust(tmp_path)[0].values()) == [{"quick": 15}, {"adaptive": 56}]


def test_two_sets_of_weights_for_one_timm_model_never_share_a_row(tmp_path):
    for suite, accuracy in {"adaptive": 0.1, "quick": 0.6}.items():
        stored.evaluation(tmp_path / suite, None, suite, accuracy, suite=suite, source={"checkpoint": None})
    assert list(robust(tmp_path)[0].values()) == [{"adaptive": 10}, {"quick": 60}]


def test_two_crops_of_a_published_model_never_share_a_row(tmp_path):
    for suite, crop in {"adaptive": {"fraction": 0.95, "interpolation": "bicubic"}, "quick": None}.items():
        source = {"model": "resnet18", "checkpoint": None, "crop": crop}
        stored.evaluation(tmp_path / suite, None, "w", 0.5, suite=suite, source=source)
    assert robust(tmp_path) == [{"resnet18, crop 0.95 bicubic": {"adaptive": 50}, "resnet18": {"quick": 50}}]


def test_only_a_job_s_folder_gives_way_to_a_name_and_that_is_its_row_s(tmp_path):
    jobs = ["digits-vit_tiny-pgd-aaaa111111", "digits-vit_tiny-pgd-bbbb111111", "trial-cccc111111"]
    for name in ("baseline-2026122620", *jobs, "trial-2026122620"):
        stored.run(tmp_path / name, name)
    stored.evaluation(tmp_path / jobs[0] / "quick", f"{jobs[0]}/best.ckpt", jobs[0], 0.77)
    write_table(tmp_path / "paper.table.json", {"pgd+clip": f"{jobs[0]}/quick", "fog": jobs[1], "snow": jobs[1]})
    write_table(tmp_path / "sweep.table.json", {"0.1": jobs[2]}, None, ("data", "optimizer.lr"))
    assert [run.name for run in survey(tmp_path).runs.values()] == [
        *("baseline-2026122620", "pgd+clip", "vit_tiny pgd 10-step", "trial-2026122620", "optimizer.lr=0.1")
    ]
    assert robust(tmp_path) == [{"pgd+clip": {"quick": 77}}]


def test_only_the_jobs_of_reproduce_have_a_scale(tmp_path):
    places = {"paper/runs/mine": None, "paper/runs/digits-vit/quick-0123456789": "paper"}
    for place in places:
        stored.evaluation(tmp_path / place, "best.ckpt", "w", 0.5)
    assert {path.as_posix(): each.scale for path, each in survey(tmp_path).evaluations.items()} == places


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
        run = stored.run(tmp_path / name, name, data__name="folder", data__root=root)
        source = {"data": "folder", "root": root, "images_sha256": images}
        stored.evaluation(run / "quick", f"{name}/best.ckpt", name, 0.5, source=source)
    for name, (data, warnings) in {"e": ("cifar10", []), "f": ("CIFAR-10", []), "g": ("cifar10", [STAND_INS])}.items():
        stored.evaluation(tmp_path / name, f"{name}/best.ckpt", name, 0.5, source={"data": data}, warnings=warnings)
    assert ["".join(rows) for rows in robust(tmp_path)] == ["ab", "c", "d", "ef", "g"]
    assert ["".join(charts[0].series) for _, charts in learning_charts(survey(tmp_path).runs.values())] == ["ad", *"bc"]


@pytest.mark.parametrize("change", [("steps: 10", "steps: 1"), ("attacks:", "draws: 1\nattacks:")])
def test_a_changed_copy_of_a_suite_is_not_ranked_as_the_shipped_one(tmp_path, change):
    (tmp_path / "mine.yaml").write_text((BUNDLE / "configs/suites/quick.yaml").read_text().replace(*change))
    stored.evaluation(tmp_path / "a", "a/best.ckpt", "a", 0.5)
    stored.evaluation(tmp_path / "b", "b/best.ckpt", "b", 0.8, suite=tmp_path / "mine.yaml")
    assert robust(tmp_path) == [{"a": {"quick": 50}, "b": {"quick, changed": 80}}]


@pytest.mark.parametrize("name", sorted(path.stem for path in BUNDLE.glob("configs/suites/*.yaml")))
def test_each_shipped_suite_is_known_as_it_now_stands(tmp_path, name):
    """After a change to one, raise its version, and give suites.SHIPPED the fingerprint that this shows."""
    stored.evaluation(tmp_path, "best.ckpt", "w", 0.5, suite=name)
    (each,) = survey(tmp_path).evaluations.values()
    assert f"--suite={name} " in each.command, each.suite.fingerprint


@pytest.mark.parametrize(
    ("epochs", "settings", "said"),
    [
        (0, {}, "it has logged no step"),
        (1, {}, "it was last seen in epoch 1 of 2"),
        (1, {"trainer__max_epochs": -1, "trainer__max_steps": 5}, "it was last seen in step 3 of 5"),
        (1, {"trainer__limit_val_batches": 0}, "it was last seen in epoch 1 of 2"),
    ],
)
def test_a_killed_run_and_a_killed_evaluation_are_named(tmp_path, epochs, settings, said):
    run = stored.run(tmp_path / "m", "w", epochs, **settings)
    (stored.evaluation(run / "killed", "m/best.ckpt", "w", 0.5) / "report.json").unlink()
    page = write_page(tmp_path).read_text()
    assert f"{run} is an unfinished run: {said}" in page
    assert "<b>m, unfinished</b>" in page
    assert f"{run / 'killed'} is an unfinished evaluation with suite quick" in page


def test_a_run_that_was_killed_within_its_last_epoch_is_unfinished(tmp_path):
    with (stored.run(tmp_path / "m", epochs=1) / "metrics.csv").open("a") as metrics:
        metrics.write("4,1,,\n")
    assert [run.name for run in survey(tmp_path).runs.values()] == ["m, unfinished"]


def test_a_stored_table_loses_the_figures_whose_results_no_longer_stand(tmp_path):
    run, names = stored.run(tmp_path / "m", "w"), ["sound", "deleted", "cut", "killed", "former"]
    for name in names:
        stored.evaluation(run / name, "m/best.ckpt", "early" if name == "former" else "w", 0.77)
    write_table(tmp_path / "t.table.json", {name: f"m/{name}" for name in names})
    shutil.rmtree(run / "deleted")
    (run / "cut/report.json").write_text('{"format": 1, "sui')
    (run / "killed/report.json").unlink()
    (table,) = survey(tmp_path).tables.values()
    assert [row.labels[1] for row in table.rows if row.cells["PGD"].ours] == ["sound", "deleted"]
    assert (table.charts, {row.cells["PGD"].published for row in table.rows}) == ([], {70})


def test_the_whole_recipe_and_the_accuracy_on_every_draw_are_shown(tmp_path):
    switches = dict.fromkeys(["ema", "awp", "eps_warmup", "label_smoothing", "model__conv_stem"], True)
    stored.evaluation(
        stored.run(tmp_path / "m", "w", **switches) / "a", "m/best.ckpt", "w", 0.7, every_draw_accuracy=0.6
    )
    (run,) = survey(tmp_path).runs.values()
    assert (
        "convolutional stem, at most 22 training images, EMA 0.995, AWP 0.01, eps warm-up, label smoothing 0.1"
        in run.recipe
    )
    assert robust(tmp_path) == [{"m": {"quick": 70, "quick, on every draw": 60}}]


@pytest.mark.parametrize(
    "damage",
    [
        {"robust_accuracy": None},
        {"robust_accuracy": 1.002},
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
    (fault,) = survey(tmp_path).faults
    assert fault.startswith(str(tmp_path / "bad"))
    assert robust(tmp_path) == [{"good": {"quick": 50}}]


@pytest.mark.parametrize(
    "damage",
    [
        {"rows": [TableRow((), {})]},
        {"charts": [Chart("C", "lines", "", "", {"a": []})]},
        {"charts": [Chart("C", "lines", "", "", {"a": [("b", 1)]})]},
    ],
)
def test_a_table_that_cannot_be_drawn_is_left_out_by_name(tmp_path, damage):
    stored.run(tmp_path / "m", epochs=0)
    path = tmp_path / "t.table.json"
    path.write_text(table_json(replace(write_table(path, {"a": "m"}), **damage)))
    assert f"Left out: {path} is damaged" in write_page(tmp_path).read_text()


def test_an_evaluation_with_no_attack_shows_its_errors(tmp_path):
    unattacked = dict.fromkeys(["threat", "robust_interval", "every_draw_accuracy"])
    errors = {"clean": 0.1, "fog/1": 0.25}
    sets = {name: {"samples": 360, "error": error, "interval": [0, 1]} for name, error in errors.items()}
    summary = {"clean_error": 0.1, "mean_error": 0.25, "difference": 0.15, "corruptions": {"fog": 0.25}, "mce": 1.25}
    stored.evaluation(tmp_path, "best.ckpt", "w", None, suite="corruptions", sets=sets, summary=summary, **unattacked)
    (each,) = survey(tmp_path).evaluations.values()
    shown = {figure.label: figure.measured.value for figure in figures(each.report) if figure.label}
    assert shown == {"Clean accuracy": 90, "Error: fog": 25, "Mean error": 25, "mCE": 125}
    assert "+15.00 points on a clean error of 10.00%" in write_page(tmp_path).read_text()


def test_a_run_from_python_is_shown_with_no_command_that_cannot_work(tmp_path):
    file = stored.run(tmp_path / "mine") / "config.yaml"
    config = yaml.safe_load(file.read_text())
    config |= {"model": {"name": "MyNet"}, "threat": {"norm": "l2", "eps": 0.5}, "from_python": ["model", "data"]}
    config["data"]["name"] = "given"
    file.write_text(yaml.safe_dump(config))
    page = write_page(tmp_path).read_text()
    shown = ["images given from Python, L2 0.5", "MyNet pgd", "Trained from Python", "model, data"]
    assert [text for text in shown if text not in page] == []
    assert "robustvit fit" not in page


def test_a_factorys_run_keeps_its_evaluations_and_claims_no_timm_model(tmp_path):
    file = stored.run(tmp_path / "mine", "w") / "config.yaml"
    config = yaml.safe_load(file.read_text())
    config["model"] |= {"factory": "nets.small_cnn", "pretrained": True}
    file.write_text(yaml.safe_dump(config))
    stored.evaluation(tmp_path / "mine/quick", "mine/best.ckpt", "w", 0.5, source={"model": "own:Sequential"})
    (each,) = survey(tmp_path).evaluations.values()
    assert each.run.recipe.startswith("small_cnn pgd 10-step, at most")


def test_runs_that_differ_only_by_seed_share_a_row(tmp_path):
    runs = {
        "a0": ({}, 0.4),
        "a1": ({}, 0.5),
        "a2": ({}, 0.6),
        "b1": ({"optimizer__lr": 0.5}, 0.7),
        "c3": ({"epochs": 1}, 0.1),
    }
    for name, (changes, accuracy) in runs.items():
        stored.run(tmp_path / name, name, seed_everything=int(name[1]), **changes)
        stored.evaluation(tmp_path / name / "quick", f"{name}/best.ckpt", name, accuracy)
    assert robust(tmp_path) == [
        {"a0 and 2 other seeds": {"quick": 50}, "b1": {"quick": 70}, "c3, unfinished": {"quick": 10}}
    ]
    (table,) = accuracy_tables(survey(tmp_path).evaluations.values())
    assert table.rows[0].cells["Suite quick"].ours.deviation == pytest.approx(10)
