import csv
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from robustvit.commands import main
from robustvit.reporting.tables import read_table
from robustvit.results.store import read_report
from tests import tiny
from tests.test_readme import blocks

TABLE = yaml.safe_load(blocks("docs/reproduce.md", "yaml")[0])
HOME = Path("runs/reproduce/paper/tables")


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("robustvit.evaluation.job.save_examples", lambda *_: None)
    Path("paper").mkdir()
    Path("paper/base.yaml").write_text(yaml.safe_dump(tiny.settings(trainer__max_epochs=1, threat__eps="2/255")))


def reproduce(*flags, **keys):
    Path("paper/table1.yaml").write_text(yaml.safe_dump(TABLE | keys))
    main(["reproduce", "paper/table1.yaml", "--wandb.mode=disabled", *flags])


def test_the_docs_table_gives_the_mean_and_deviation_of_its_seeds_in_each_format(monkeypatch):
    monkeypatch.setattr("robustvit.commands.reproduce.job_seconds", lambda jobs: {job.folder: 1 for job in jobs})
    short = {"suite": "quick", "most_samples": 40, "set": {"objective.steps": 1}}
    columns = [
        *TABLE["columns"][:2],
        TABLE["columns"][2] | {"method": "trades"},
        {"name": "Loss", "job": "training", "read": "val/clean_loss", "unit": "number"},
    ]
    reproduce(seeds=[0, 1], rules=[*TABLE["rules"], short], columns=columns)
    pgd, trades, difference = read_table(HOME / "table1.table.json").rows
    reports = [read_report(HOME / source) for source in trades.cells["Robust"].sources]
    assert {str(each.threat) for each in reports} == {"L-inf 2/255 at 8 px"}
    assert trades.cells["L2"].ours.threat == "L2 0.5 at 8 px"
    for column in ("Robust", "Loss"):
        assert difference.cells[column].ours.value == pytest.approx(
            trades.cells[column].ours.value - pgd.cells[column].ours.value
        )

    scores = [100 * each.robust_accuracy for each in reports]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    row, column = (
        list(csv.DictReader((HOME / "table1.csv").read_text().splitlines()))[1],
        "Robust (L-inf 2/255 at 8 px)",
    )
    assert [float(row[column + part]) for part in ("", " deviation", " seeds")] == pytest.approx([mean, deviation, 2])
    assert (row["data"], row["method"]) == ("digits", "trades")
    assert rf"{mean:.2f} $\pm$ {deviation:.2f}" in (HOME / "table1.tex").read_text()
    monkeypatch.setattr("robustvit.reporting.page.chart_svg", lambda *_: b"")
    main(["report", "runs"])
    page = Path("runs/report.html").read_text(encoding="utf-8")
    assert page.count(f"{mean:.2f} ± {deviation:.2f}") >= 2
    assert "and 1 other seed" in page


def test_a_factory_is_trained_on_the_configs_folder_and_a_wrong_read_is_explained(capsys):
    for number in range(30):
        Path("photos", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"photos/{'ab'[number % 2]}/{number}.png")
    Path("paper_nets.py").write_text("from torch.nn import *\ndef make(): return Sequential(Flatten(), Linear(48, 2))")
    settings = tiny.settings(trainer__max_epochs=1, data={"name": "folder", "root": "photos", "batch_size": 8})
    settings |= {
        "model": {"factory": "paper_nets.make"},
        "threat": {"norm": "union", "members": [{"norm": "l1", "eps": 1}]},
    }
    Path("paper/own.yml").write_text(yaml.safe_dump(settings))
    columns = [{"name": "Robust", "read": "robust"}, {"name": "Slip", "read": "Robust"}]
    reproduce(seeds=[], rules=[{"config": "own.yml", "suite": "quick"}], columns=columns, rows=[{"model": 18}])
    (row,) = read_table(HOME / "table1.table.json").rows
    assert (row.labels, row.cells["Robust"].ours.threat) == (("folder", "18", ""), "L1 1.0 at 4 px")
    assert "Slip reads 'Robust', and its job gives only: clean, " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"rules": [{"config": "bsae"}]}, "no file bsae.yaml in paper"),
        ({"rules": [{"method": "TRADES", "set": {"objective": "trades"}}]}, "rule 1 matches no row"),
        ({"rules": [{"set": {"optimizer.rl": 1}}]}, "unknown key optimizer.rl"),
        ({"rules": [{"suite": "qiuck"}]}, "no file qiuck.yaml"),
        ({"rules": [{"eps": "8/0"}]}, "not a number"),
        ({"rules": {"config": "base"}}, "rules must be a list"),
        ({"columns": [{"name": "Clean"}]}, "read is missing"),
        ({"colums": []}, "colums"),
        ({"seeds": [1, 1]}, "the seed 1 appears twice"),
        ({"seeds": list(range(1000))}, "between 1 and 5,000"),
        ({"rows": [{"data": "cifra10", "model": "a"}]}, "not 'cifra10'"),
        ({"scales": {"pocket": {"smaples": 1}}}, "scales.pocket.smaples"),
        ({"format": 2}, "upgrade"),
    ],
)
def test_a_bad_table_is_refused_before_any_job(capsys, keys, expected):
    with pytest.raises(SystemExit, match="2"):
        reproduce(**keys)
    refusal = capsys.readouterr().err
    assert expected in refusal
    assert "table1.yaml" in refusal
    assert not Path("runs").exists()
