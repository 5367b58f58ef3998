import json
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
from tests.reproduction.photos import write_images

TABLE = {
    "title": "TRADES against PGD",
    "seeds": [0, 1],
    "rules": [
        {"config": "base.yaml", "suite": "quick", "most_samples": 20},
        {"method": "pgd", "set": {"objective": "pgd", "objective.steps": 1}},
        {"method": "trades", "set": {"objective": "trades", "objective.steps": 1}},
    ],
    "columns": [{"name": "Clean", "read": "clean"}, {"name": "Robust", "read": "robust"}],
    "rows": [{"model": "small", "method": ["pgd", "trades", "trades - pgd"]}],
}
HOME = Path("runs/reproduce/paper/tables")


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("robustvit.evaluation.attacking.save_examples", lambda *_: None)
    monkeypatch.setattr("robustvit.reproduction.estimate.job_seconds", lambda jobs: {job.folder: 1 for job in jobs})
    Path("paper").mkdir()
    Path("paper/base.yaml").write_text(yaml.safe_dump(tiny.settings(trainer__max_epochs=1, threat__eps="2/255")))


def reproduce(*flags, **keys):
    Path("paper/table1.yaml").write_text(yaml.safe_dump(TABLE | keys))
    main(["reproduce", "paper/table1.yaml", "--wandb.mode=disabled", *flags])


def cells():
    return {row.labels[2]: row.cells for row in read_table(HOME / "table1.table.json").rows}


@pytest.mark.slow
def test_columns_have_their_own_threats_and_one_inconclusive_seed_empties_its_means_and_differences():
    columns = [
        *TABLE["columns"],
        {"name": "PGD-10", "read": "PGD-10"},
        {"name": "L2", "norm": "l2", "eps": 0.5, "read": "robust", "method": "trades"},
        {"name": "Loss", "job": "training", "read": "val/clean_loss", "unit": "number"},
    ]
    reproduce(columns=columns)
    pgd, trades, difference = cells().values()
    assert (trades["Robust"].ours.threat, trades["L2"].ours.threat) == ("L-inf 2/255 at 8 px", "L2 0.5 at 8 px")
    for column in ("Robust", "Loss"):
        assert difference[column].ours.value == pytest.approx(trades[column].ours.value - pgd[column].ours.value)

    path = HOME / trades["Robust"].sources[1] / "report.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"inconclusive": ["It has no gradient."]}))
    reproduce(columns=columns)
    empty = {(row, name) for row, each in cells().items() for name, cell in each.items() if cell.ours is None}
    assert empty == {(row, name) for row in ("trades", "trades - pgd") for name in ("Robust", "PGD-10")}
    assert all(cells()[row][name].inconclusive for row, name in empty)
    assert "Inconclusive: It has no gradient. (1 of 10 jobs)" in (HOME / "table1.md").read_text()


@pytest.mark.slow
def test_a_papers_attack_on_a_random_model_has_no_figure_in_a_users_table():
    rule = {"suite": "reit", "attacks": "FGSM", "set": {"reit": True}, "most_samples": 4}
    columns = [{"name": read, "read": read} for read in ("clean", "FGSM", "robust")]
    reproduce(seeds=[], rules=[*TABLE["rules"][:2], rule], columns=columns, rows=[{"model": "small", "method": "pgd"}])
    assert [(cell.ours is None, cell.inconclusive) for cell in cells()["pgd"].values()] == [
        (False, False),
        (True, True),
        (True, True),
    ]
    assert all((HOME / f"table1.{suffix}").read_text().count("inconclusive") >= 2 for suffix in ("md", "csv", "tex"))


@pytest.mark.slow
def test_a_sample_keeps_each_classs_share_and_the_table_says_so():
    write_images(Path("photos"), ["common", "rare"], count=40)
    for number in range(9, 40, 2):
        Path(f"photos/test/rare/{number}.png").unlink()
    rule = {"set": {"data.name": "folder", "data.root": "photos"}, "most_samples": 12}
    reproduce(seeds=[], rules=[*TABLE["rules"][:2], rule], rows=[{"model": "small", "method": "pgd"}])
    report = read_report(HOME / cells()["pgd"]["Robust"].sources[0])
    assert {name: each["samples"] for name, each in report.per_class.items()} == {"common": 10, "rare": 2}
    assert "1 of 1 evaluations scored a stratified sample" in (HOME / "table1.md").read_text()


@pytest.mark.slow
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
        ({"rules": [{"trained": False, "set": {"model.pretrained": "mine.pth"}}]}, "its own code or weights"),
        ({"rules": [{"most_samples": 0}]}, "most_samples"),
        ({"colums": []}, "colums"),
        ({"seeds": [1, 1]}, "the seed 1 appears twice"),
        ({"seeds": list(range(1000))}, "between 1 and 5,000"),
        ({"rows": [{"data": "cifra10", "model": "a"}]}, "not 'cifra10'"),
        ({"scales": {"pocket": {"smaples": 1}}}, "scales.pocket.smaples"),
        ({"format": 2}, "upgrade"),
        ({"rules": [*TABLE["rules"], {"method": "trades", "after": "pdg"}]}, "small pdg, and there is no such row"),
        ({"rules": [{"method": "pgd", "trained": False}, {"method": "trades", "after": "pgd"}]}, "not trained"),
        ({"scales": {"pocket": {"rules": [{"after": "pgd"}]}}}, "not in a scale's"),
        ({"rules": [*TABLE["rules"], {"after": "trades"}]}, "after itself: pgd after trades after trades"),
    ],
)
def test_a_bad_table_is_refused_before_any_job(capsys, keys, expected):
    with pytest.raises(SystemExit, match="2"):
        reproduce(**keys)
    refusal = capsys.readouterr().err
    assert expected in refusal
    assert "table1.yaml" in refusal
    assert not Path("runs").exists()
