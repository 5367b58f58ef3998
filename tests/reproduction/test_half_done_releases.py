"""A run that an earlier release left in mid-epoch, as a sweep's trial and as a table's job."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from robustvit.commands import main
from robustvit.models.checkpoint import read_checkpoint
from robustvit.reporting.tables import read_table

RELEASES = Path(__file__).parents[1] / "releases"
UNBROKEN = {"aa533b8": "unbroken.npz", "7a0e333": "stopped.npz"}
SWEEP = {
    "method": "grid",
    "metric": {"name": "val/clean_loss"},
    "parameters": {"data.name": {"value": "digits"}},
    "command": ["fit", "--config=stateful.yaml", "${args}"],
}
TABLE = {
    "title": "",
    "rules": [{"config": "stateful"}],
    "columns": [{"name": "val/clean_loss", "job": "training", "read": "val/clean_loss", "unit": "number"}],
    "rows": [{"model": "vit"}],
}


@pytest.mark.slow
@pytest.mark.parametrize("release", UNBROKEN)
@pytest.mark.parametrize(
    ("verb", "file", "jobs", "tables"),
    [("sweep", SWEEP, "out", "out"), ("reproduce", TABLE, "out/paper/runs", "out/paper/tables")],
    ids=["sweep", "table"],
)
def test_it_ends_as_the_unbroken_run_and_is_found_again(tmp_path, monkeypatch, release, verb, file, jobs, tables):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr("robustvit.reproduction.trial.Trial._further_results", lambda _: {})
    monkeypatch.setattr("robustvit.reproduction.estimate.job_seconds", lambda jobs: {job.folder: 1 for job in jobs})
    for name in ("tiny.yaml", "stateful.yaml"):
        shutil.copy(RELEASES / release / name, name)
    run = shutil.copytree(RELEASES / release / "runs/stopped", Path(jobs, "stopped"))
    # The one setting that a job fixes.
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("devices: auto", "devices: 1"))
    Path("mine.yaml").write_text(yaml.safe_dump(file))

    for _ in range(2):
        main([verb, "mine.yaml", "--out=out"])
    assert [path.parent for path in Path(jobs).glob("*/config.yaml")] == [run]
    assert read_table(Path(tables, "mine.table.json")).rows[0].cells["val/clean_loss"].ours.value > 0
    with np.load(RELEASES / release / "expected" / UNBROKEN[release]) as unbroken:
        expected = {key: torch.tensor(value) for key, value in unbroken.items()}
    # A step moves a weight by up to 0.01, and another processor rounds otherwise.
    torch.testing.assert_close(
        dict(read_checkpoint(run / "last.ckpt").load().state_dict()), expected, atol=2e-4, rtol=0
    )
