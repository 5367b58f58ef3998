"""`reproduce --budget`, on the queue for a GPU, with a clock that only work advances."""

import json
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robustvit.commands import main
from robustvit.config.settings import Settings
from robustvit.durations import read_span, spell_span
from robustvit.errors import InputError
from robustvit.evaluation.classes import match_classes
from robustvit.reporting.tables import read_table
from robustvit.reproduction import estimate
from robustvit.reproduction.jobs import Training, with_dependencies
from robustvit.reproduction.plan import jobs_of
from robustvit.training.config import read_config
from robustvit.training.estimate import Pace
from tests import tiny
from tests.reproduction.planned import evaluate_each_kind_once, plan

QUEUE = ["reproduce", "first-rows", "--scale=smoke", "--wandb.mode=disabled"]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A minute for each training batch. The estimates take each image to need 15 seconds, which is the same."""
    minutes = []
    stopped = SimpleNamespace(monotonic=lambda: 60 * len(minutes))
    monkeypatch.setattr("robustvit.durations.time", stopped)
    monkeypatch.setattr("robustvit.training.module.RobustModule.on_after_backward", lambda _: minutes.append(1))
    monkeypatch.setattr(estimate, "measure_pace", lambda *_: Pace(0, 7.5, 0, 0, 10**9))
    monkeypatch.setattr("robustvit.evaluation.attacking.save_examples", lambda *_: None)
    evaluate_each_kind_once(monkeypatch)
    return minutes


def filled_rows(out):
    table = read_table(out / "smoke/tables/first-rows.table.json")
    return [row.labels[1:] for row in table.rows if all(cell.ours for cell in row.cells.values())]


@pytest.mark.slow
def test_a_budget_finishes_whole_rows_first_and_the_next_call_ends_as_an_unbroken_one(tmp_path, capsys, clock):
    cut, whole = tmp_path / "cut", tmp_path / "whole"
    main([*QUEUE, "--budget=270s", f"--out={cut}"])
    # At smoke scale the two transformers are one.
    assert (len(clock), filled_rows(cut)) == (5, [("resnet18", "n_fgsm"), ("deit_t", "pgd"), ("vit_s", "pgd")])
    assert "The budget is spent" in capsys.readouterr().err

    main([*QUEUE, "--budget=1h", f"--out={cut}"])
    assert (len(clock), len(filled_rows(cut))) == (8, 6)
    main([*QUEUE, "--model=deit_t", "--method=pgd+reit", f"--out={whole}"])
    (run,) = (whole / "smoke/runs").iterdir()
    for name in ("best.ckpt", "last.ckpt"):
        resumed = cut / (run / name).relative_to(whole)
        torch.testing.assert_close(tiny.weights(resumed), tiny.weights(run / name), rtol=0, atol=0)


def test_a_budget_that_fits_no_job_says_what_the_first_needs(tmp_path, capsys):
    main([*QUEUE, "--budget=30s", f"--out={tmp_path}"])
    assert "fits no job: the first, train cifar10 resnet18 n_fgsm, needs about 2.0 min" in capsys.readouterr().err
    assert filled_rows(tmp_path) == []


@pytest.mark.slow
def test_an_evaluation_stops_when_the_time_is_spent(tmp_path, monkeypatch, clock):
    main([*QUEUE, "--index=0", f"--out={tmp_path}"])
    monkeypatch.setattr(
        "robustvit.evaluation.job.match_classes", lambda *given: clock.append(1) or match_classes(*given)
    )
    main([*QUEUE, "--budget=30s", f"--out={tmp_path}"])
    assert list(tmp_path.rglob("suite.yaml"))
    assert not list(tmp_path.rglob("report.json"))


@pytest.mark.slow
def test_the_queue_trains_table_1s_own_runs_in_the_promised_order():
    queue, table = plan("first-rows"), plan("reit-table1")
    resnet, *shared, fast = queue
    assert [labels[1:] for labels in shared] == [
        (model, each) for model in ("deit_t", "vit_s") for each in ("pgd", "pgd+reit")
    ]
    for labels in shared:
        for column, cell in queue[labels].items():
            printed = table[labels][column]
            assert (cell.jobs[0].after.folder, cell.published) == (printed.jobs[0].after.folder, printed.published)
    for labels, name in ((resnet, "cifar10_resnet18_n_fgsm"), (fast, "cifar10_vits_fast")):
        trained = queue[labels]["Clean"].jobs[0].after.config()
        assert (
            trained.resolved == read_config(Settings([f"experiments/{name}.yaml"], [("trainer.devices", 1)])).resolved
        )
    assert [isinstance(job, Training) for job in with_dependencies(jobs_of(queue))] == [True, False, False, False] * 6


def test_past_the_time_for_timings_jobs_are_scaled_by_their_operations(monkeypatch):
    monkeypatch.setattr(estimate, "TIMING_SECONDS", 0)
    monkeypatch.setattr("robustvit.training.estimate.worth_compiling", lambda *_: False)
    # DeiT-T's multiply-adds at 65 tokens, counted by hand: 12 blocks of 12 squares of the width.
    monkeypatch.setattr(estimate, "measure_pace", lambda *_: Pace(0, 0.5, 0, 0, 2 * 65 * 12 * 12 * 192**2))
    rows = plan("first-rows")
    tiny_run, small_run = (rows["cifar10", model, "pgd"]["Clean"].jobs[0].after for model in ("deit_t", "vit_s"))
    seconds = estimate.job_seconds([tiny_run, small_run])
    assert seconds[tiny_run.folder] == pytest.approx(40 * 49_000, rel=0.01)
    assert seconds[small_run.folder] / seconds[tiny_run.folder] == pytest.approx(4, rel=0.05)


@pytest.mark.slow
def test_kept_results_hold_no_weights_or_paths_and_show_beside_a_users_own(tmp_path, monkeypatch, real_data):
    words = [*QUEUE, "--model=deit_t", "--method=pgd", f"--data.root={real_data / 'samples'}"]
    main([*words, f"--out={tmp_path / 'ours'}", f"--keep={tmp_path / 'kept'}"])
    files = [path for path in (tmp_path / "kept").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".yaml", ".csv", ".json", ".jsonl"}
    assert not [path for path in files for place in (tmp_path, real_data) if str(place) in path.read_text()]

    monkeypatch.setattr("robustvit.reproduction.collect.SHIPPED", tmp_path / "kept")
    (report,) = (tmp_path / "ours").rglob("adaptive-*/report.json")
    measured = json.loads(report.read_text())
    report.write_text(json.dumps(measured | {"clean_accuracy": 0.5, "robust_accuracy": 0.25}))
    main([*words, f"--out={tmp_path / 'ours'}"])
    table = read_table(tmp_path / "ours/smoke/tables/first-rows.table.json")
    found = [(row.labels[2], row.cells["adaptive"].ours.value) for row in table.rows[1:3]]
    assert found == [("pgd", 25), ("pgd (recorded)", 100 * measured["robust_accuracy"])]
    assert any(torch.cpu.get_capabilities()["cpu_name"] in note for note in table.notes) or torch.cuda.is_available()

    with pytest.raises(SystemExit, match="2"):
        main([*words, f"--out={tmp_path / 'ours'}", f"--keep={tmp_path / 'kept'}"])


@given(st.floats(1, 1e7))
def test_a_spelt_span_reads_back_as_about_itself(seconds):
    assert read_span(spell_span(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.5)


@pytest.mark.parametrize("text", ["25", "soon", "-5m", "0m", "1:30", "25 months", "500ms", ""])
def test_a_span_that_is_unclear_is_refused(text):
    with pytest.raises(InputError, match="such as 90s"):
        read_span(text)
