import csv
import json
import shlex
import shutil
import statistics
import sys
from itertools import product

import pytest
import timm
import yaml

from robustvit.commands import main
from robustvit.reporting.commands import command_for
from robustvit.reporting.survey import survey
from robustvit.reporting.tables import read_table
from robustvit.reproduction.datasets import write_shifted_stand_ins
from robustvit.reproduction.paper_jobs import OnDeviceTest
from robustvit.reproduction.table_files import table_names
from robustvit.results.store import read_report, read_rows
from tests.bench.scripted import scripted_timings
from tests.reproduction.planned import evaluate_each_kind_once

pytestmark = pytest.mark.slow
NONE_KEPT = {"kept": 0, "threat": "L-inf 8/255 at 8 px", "accuracy": {}, "overlap": {}}
SMALL = ["reit-table3", "--scale=smoke", "--wandb.mode=disabled"]


@pytest.fixture(scope="module", autouse=True)
def _offline_and_without_pictures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("robustvit.data.sources.download", lambda *_: pytest.fail("a download was started"))
        patch.setattr("robustvit.reproduction.downloads._answers", lambda _: True)
        # They take longer than the jobs do, and the evaluator's tests cover them.
        patch.setattr("robustvit.evaluation.attacking.save_examples", lambda *_: None)
        patch.setattr("robustvit.bench.timing.time_interleaved", scripted_timings)
        yield


def reproduce(out, *words):
    main(["reproduce", *words, f"--out={out}"])


def refusal(capsys, out, *words):
    with pytest.raises(SystemExit, match="2"):
        reproduce(out, *words)
    return capsys.readouterr().err.splitlines()[-1]


def stamps(out, pattern):
    return {
        path: path.stat().st_mtime_ns for path in out.glob(f"smoke/runs/**/{pattern}") if ".damaged" not in str(path)
    }


def logged_tables(tables_folder):
    """Each wandb.Table of the offline run, from the files that `wandb sync` would send."""
    (files,) = tables_folder.glob("wandb/offline-run-*/files")
    stored = {path.name.partition("_")[0]: json.loads(path.read_text()) for path in files.rglob("*.table.json")}
    return {
        name: [dict(zip(each["columns"], row, strict=True)) for row in each["data"]] for name, each in stored.items()
    }


def test_both_papers_run_at_smoke_scale_with_one_command(tmp_path, capsys, monkeypatch):
    evaluate_each_kind_once(monkeypatch)
    pytest.importorskip("wandb")
    reproduce(tmp_path, "reit", "lightweight", "--scale=smoke", "--wandb.mode=offline")
    home, printed = tmp_path / "smoke" / "tables", capsys.readouterr().out
    logged, tables = logged_tables(home), {}
    for name in table_names(["reit", "lightweight"]):
        tables[name] = table = read_table(home / f"{name}.table.json")
        empty = {column for row in table.rows for column, cell in row.cells.items() if not cell.ours}
        # These count the images that the model gets right, which can be none.
        assert empty <= ({"FGSM", "PGD", "MIM"} if name == "lightweight-table4" else set())
        assert bool(empty) == any("no image to count" in note for note in table.notes)
        assert (home / f"{name}.png").exists() == ("figure" in name) == (f"{name}-chart1" in logged)
        assert all("smoke" in (home / f"{name}.{suffix}").read_text() for suffix in ("md", "csv", "tex"))
        assert table.heading in " ".join(printed.split())

        assert len(logged[name]) == len(table.rows)
        for entry in logged[name]:
            (row,) = [row for row in table.rows if row.labels == (entry["data"], entry["model"], entry["method"])]
            assert entry["scale"] == "smoke"
            for column, cell in row.cells.items():
                if cell.ours is None:
                    continue
                title = f"{column.partition(' at ')[0]} ({cell.ours.threat})" if cell.ours.threat else column
                assert (entry[title], entry.get(f"{title} published")) == (cell.ours.value, cell.published)

    def cell_and_reports(name, labels, column):
        (cell,) = [row.cells[column] for row in tables[name].rows if row.labels == labels]
        return cell, *(json.loads((home / source / "report.json").read_text()) for source in cell.sources)

    cell, report = cell_and_reports("reit-table5", ("cifar10", "deit_t", "pgd+reit 5 runs"), "PGD-10 deviation")
    assert cell.ours.value == 100 * statistics.stdev(report["attack_details"]["PGD-10"]["repeats"])
    cell, report = cell_and_reports("lightweight-table3", ("tiny_imagenet", "vit_s", "nat"), "Difference")
    assert (cell.ours.value, cell.published) == (pytest.approx(100 * report["summary"]["difference"]), 24.68)
    # As timm lists them.
    assert [entry["Parameters"] for entry in logged["lightweight-table2"]] == [
        *(86_567_656, 22_050_664, 5_717_416),
        *(5_578_632, 2_317_848, 1_272_024),
    ]
    threats = [{row.cells["FGSM"].ours.threat for row in rows} for rows in tables["reit-table2"].blocks()]
    assert threats == [{"L-inf 8/255 at 8 px"}, {"L-inf 4/255 at 8 px"}]


def test_a_study_averages_its_seeds_and_pairs_its_differences(tmp_path, monkeypatch):
    evaluate_each_kind_once(monkeypatch)
    words = ["study-reit", "--scale=smoke", "--wandb.mode=disabled", "--method=pgd+reit switched off - pgd"]
    reproduce(tmp_path, *words)
    home = tmp_path / "smoke" / "tables"

    def cells(column):
        return {row.labels[2]: row.cells[column] for row in read_table(home / "study-reit.table.json").rows}

    folders = [home / source for source in cells("adaptive")["pgd+reit switched off - pgd"].sources]
    configs = [yaml.safe_load((folder.parent / "config.yaml").read_text()) for folder in folders]
    assert [(bool(each["reit"]), each["seed_everything"]) for each in configs] == [*product([True, False], range(3))]
    assert [read_report(folder).source["reit"] for folder in folders] == ["off"] * 3 + [None] * 3
    assert set(read_report(home / cells("CW")["pgd"].sources[0]).attacks) >= {"CW", "DeepFool"}
    assert "CW" not in read_report(home / cells("PGD-10")["pgd"].sources[0]).attacks

    # The images and the seeds differ, but the first model is always half a draw ahead.
    for folder, scores in zip(folders, [(1, 0.5), (1, 1), (0.5, 0.5), (0.5, 0), (0.5, 0.5), (0, 0)], strict=True):
        rows = [vars(row) | {"robust": score} for row, score in zip(read_rows(folder), scores, strict=True)]
        (folder / "images.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        accuracies = {"clean_accuracy": 1, "robust_accuracy": statistics.mean(scores)}
        (folder / "report.json").write_text(json.dumps(json.loads((folder / "report.json").read_text()) | accuracies))
    reproduce(tmp_path, *words)
    found = cells("adaptive")
    assert (found["pgd"].ours.value, found["pgd+reit switched off"].ours.value) == (25, 75)
    # Two images that agree prove little.
    difference = found["pgd+reit switched off - pgd"].ours
    assert difference.interval[0] < 0 < difference.value == 50 < difference.interval[1]
    assert found["pgd"].ours.interval == (0, 100)
    assert found["pgd+reit - pgd"].ours is None


def test_the_pages_commands_for_corrupted_and_shifted_sets_and_for_a_figure_run_where_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr("robustvit.reporting.formats.chart_png", lambda *_: b"")
    monkeypatch.setattr(OnDeviceTest, "run", lambda job: job._store(scores=NONE_KEPT))
    reproduce("my out", "lightweight-figure12", "lightweight-figure13", "--scale=smoke", "--model=mobilevit_xxs")
    page = tmp_path / "my out/smoke"

    def run_from_the_page(line, *flags):
        monkeypatch.chdir(page)
        words = shlex.split(line.strip("()"))
        if words[0] == "cd":
            monkeypatch.chdir(words[words.index("&&") - 1])
        main([*words[words.index("robustvit") + 1 :], *flags])

    found = survey(page).evaluations.values()
    assert sorted(each.report.suite for each in found) == ["corruptions", "shift"]
    for each in found:
        run_from_the_page(each.command.line, f"--out={tmp_path / each.report.suite}")
        assert read_report(tmp_path / each.report.suite).sets == each.report.sets

    table = read_table(path := page / "tables/lightweight-figure13.table.json")
    path.unlink()
    run_from_the_page(command_for(page, table.command, table.working_directory, {}).line)
    assert read_table(path).rows == table.rows


def test_table_6_scales_each_round_to_an_epoch(tmp_path):
    reproduce(tmp_path, "lightweight-table6", "--scale=smoke", "--wandb.mode=disabled")
    rows = read_table(tmp_path / "smoke/tables/lightweight-table6.table.json").rows
    found = [[row.cells[name].ours.value for name in ("torchvision", "Its share, %")] for row in rows]
    assert found == [[3 * images / 2, pytest.approx(100 / 3)] for images in (50_000, 10_000, 60_000)]


def test_the_imagenet_rows_take_published_weights_and_each_set_s_own_clean_error(tmp_path, monkeypatch):
    fetched = []

    def from_hub(_, name):
        fetched.append(name)
        return timm.create_model(name).state_dict()

    monkeypatch.setattr("robustvit.models.sources.timm_models.Timm.pretrained_weights", from_hub)
    monkeypatch.setattr("robustvit.reproduction.estimate.job_seconds", lambda jobs: {job.folder: 1 for job in jobs})
    words = ["lightweight-figure12", "--scale=pocket", "--data.name=imagenet", "--model=mobilevit_xxs"]
    words += [f"--data.root={write_shifted_stand_ins(tmp_path / 'data', 'shift')}", "--wandb.mode=disabled"]
    reproduce(tmp_path, *words)
    assert (fetched, list(tmp_path.rglob("*.ckpt"))) == (["mobilevit_xxs.cvnets_in1k"], [])

    (path,) = tmp_path.rglob("report.json")
    errors = {"clean": 0.1, "ImageNet-R": 0.5, "ImageNet-R/clean": 0.05, "ImageNet-Sketch": 0.7}
    errors |= {"ImageNet-A": 0.9, "ImageNet-A/clean": 0.2}
    report = json.loads(path.read_text())
    report["sets"] = {name: each | {"samples": 100, "error": errors[name]} for name, each in report["sets"].items()}
    path.write_text(json.dumps(report))
    reproduce(tmp_path, *words)
    rows = read_table(tmp_path / "pocket/tables/lightweight-figure12.table.json").rows
    found = [[round(cell.ours.value) for cell in row.cells.values()] for row in rows if row.cells["Error"].ours]
    assert found == [[5, 50, 45], [10, 70, 60], [20, 90, 70]]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    reproduce(out := tmp_path_factory.mktemp("finished"), *SMALL)
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def test_a_second_call_does_nothing_even_without_checkpoints(out, capsys):
    for checkpoint in out.rglob("*.ckpt"):
        checkpoint.unlink()
    before = stamps(out, "*")
    reproduce(out, *SMALL)
    assert stamps(out, "*") == before
    assert "9 of 9 jobs are already done" in capsys.readouterr().err


def test_each_cell_is_read_from_its_own_evaluation(out):
    expected = {}
    for number, path in enumerate(sorted(out.rglob("report.json")), 1):
        report = json.loads(path.read_text())
        report["attacks"] = {name: number / 10 + at / 100 for at, name in enumerate(report["attacks"])}
        if "adaptive" in report["suite"]:
            report |= {"clean_accuracy": 1, "robust_accuracy": number / 100}
        path.write_text(json.dumps(report))
        method = "pgd" + "".join(f"+{part}" for part in ("ard_prm", "reit") if part in path.parent.parent.name)
        figures = {"adaptive": report["robust_accuracy"]} if "adaptive" in report["suite"] else report["attacks"]
        expected |= {(method, name): value for name, value in figures.items()}
    reproduce(out, *SMALL)
    with (out / "smoke/tables/reit-table3.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 6
    for row in rows:
        assert float(row["Clean"]) == pytest.approx(100 * expected[row["method"], "clean"])
        for name in ("PGD-20", "PGD-100", "AutoAttack (torchattacks)", "adaptive"):
            assert float(row[f"{name} (L-inf 8/255 at 8 px)"]) == pytest.approx(100 * expected[row["method"], name])


@pytest.mark.parametrize(("file", "redone"), [("report.json", 1), ("metrics.csv", 2)])
def test_a_damaged_result_is_named_and_redone(out, capsys, file, redone):
    before, damaged = stamps(out, "report.json"), min(stamps(out, file))
    damaged.write_text(damaged.read_text()[:40])
    reproduce(out, *SMALL)
    after = stamps(out, "report.json")
    assert f"{damaged} is " in capsys.readouterr().err
    assert (after.keys(), len(after.items() - before.items())) == (before.keys(), redone)


def test_an_interrupted_evaluation_with_a_damaged_chunk_is_redone(out, capsys):
    (report := min(stamps(out, "report.json"))).unlink()
    (chunk := report.parent / "unfinished" / "00000000.json").parent.mkdir()
    chunk.write_text("{")
    reproduce(out, *SMALL)
    assert f"{chunk} is damaged" in capsys.readouterr().err
    assert report.exists()


def test_a_later_version_s_result_is_not_replaced(out, capsys):
    (path := min(stamps(out, "report.json"))).write_text('{"format": 99}')
    assert f"{path} has format 99" in refusal(capsys, out, *SMALL)


def test_a_failed_row_stays_empty_and_the_others_go_on(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("robustvit.strategies.ard_prm.ArdPrm.check_run", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in refusal(capsys, tmp_path, *SMALL, "--method=PGD+ARD_PRM,pgd")
    table = read_table(tmp_path / "smoke/tables/reit-table3.table.json")
    assert [row.labels[2] for row in table.rows if row.cells["Clean"].ours] == ["pgd", "pgd"]
    assert len(table.rows) == 6


def test_an_index_runs_its_job_of_the_dry_run_and_what_that_needs(tmp_path, capsys):
    def listed():
        reproduce(tmp_path, *SMALL, "--dry-run")
        return capsys.readouterr().out.splitlines()

    before = listed()
    assert not any(tmp_path.iterdir())
    assert "3 read CIFAR-10 (train): generated stand-ins" in before
    reproduce(tmp_path, *SMALL, "--index=5")
    done = [line.split() for line in listed() if line.split()[1:2] == ["done"]]
    assert [(words[0], words[2]) for words in done] == [("1", "train"), ("5", "evaluate")]
    assert done[1][-1] == before[5].split()[-1]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["reit-table6"], ["no table 'reit-table6'", "reit-table5", "lightweight-figure12"]),
        (["reit-table3", "--model=swin_t"], ["'swin_t': choose from vit_s, deit_t"]),
        (["reit-table3", "--index=18"], ["--index must be between 0 and 17"]),
        (["reit-table3", "--scale=tiny"], ["tiny", "pocket"]),
        (["lightweight"], ["ImageNet (test)", "Tiny-ImageNet-C", "ImageNet-R", "give --data.root"]),
        (["reit", "--data.root=empty"], ["CIFAR-10 (train)", "CIFAR-100 (test)", "ImageNette", "ImageNet (train)"]),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, capsys, monkeypatch, words, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    message = refusal(capsys, tmp_path / "out", *words)
    assert all(part in message for part in expected), message
    assert not (tmp_path / "out").exists()


def test_the_papers_attacks_ask_for_their_extra_before_any_training(tmp_path, out, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchattacks", None)
    assert "[papers]" in refusal(capsys, tmp_path / "new", *SMALL)
    assert not (tmp_path / "new").exists()
    # Finished tables need none.
    reproduce(out, *SMALL)


def test_the_command_for_empty_cells_goes_on_with_the_same_jobs(tmp_path, real_data):
    out, root = tmp_path / "my results", real_data / "samples"
    reproduce(
        out,
        "reit-table3",
        "--scale=smoke",
        "--wandb.mode=disabled",
        f"--data.root={root}",
        "--model=deit_t",
        "--method=pgd",
    )
    (note,) = [note for note in read_table(out / "smoke/tables/reit-table3.table.json").notes if "Empty cells" in note]
    words = shlex.split(note.partition(": robustvit ")[2])
    assert words == ["reproduce", "reit-table3", "--scale", "smoke", "--out", str(out), "--data.root", str(root)]
