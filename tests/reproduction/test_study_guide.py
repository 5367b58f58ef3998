"""docs/study.md, block by block."""

import csv
import re
import shlex
import statistics
import sys
from pathlib import Path

import pytest

from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.reporting.tables import read_table
from robustvit.results.run import read_run
from robustvit.results.store import read_report

PAGE = (BUNDLE / "docs" / "study.md").read_text(encoding="utf-8")
# Added to the guide's files, to make its jobs short.
CUT_DOWN = {
    "base.yaml": """
model.arguments: {embed_dim: 16, depth: 1, num_heads: 2}
data: {train_images: 384, validation_images: 8, batch_size: 32}
optimizer.lr: 0.02
trainer: {max_epochs: 1, enable_progress_bar: false}
""",
    "table1.yaml": "scales: {paper: {samples: 20, most_steps: 2}}\n",
}
TABLES = Path("runs/reproduce/paper/tables")


@pytest.mark.slow
def test_the_guide_works_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("robustvit.reproduction.estimate.job_seconds", lambda jobs: {job.folder: 1 for job in jobs})
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh":
            for line in block.splitlines():
                main(shlex.split(line, comments=True)[1:])
        else:
            name = re.match(r"# (\S+)", block)[1]
            Path(name).write_text(block + CUT_DOWN.get(name, ""))
    assert "12 jobs at paper scale, 12 to do" in capsys.readouterr().out

    trades, ours, difference = read_table(TABLES / "table1.table.json").rows
    folders = [TABLES / source for source in ours.cells["Robust"].sources]
    runs = [read_run(folder.parent) for folder in folders]
    assert [(run.method, run.seed) for run in runs] == [("consistency.Consistency 2-step", seed) for seed in range(3)]
    assert difference.cells["Robust"].ours.value == pytest.approx(
        ours.cells["Robust"].ours.value - trades.cells["Robust"].ours.value
    )
    scores = [100 * read_report(folder).robust_accuracy for folder in folders]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    _, row, _ = csv.DictReader((TABLES / "table1.csv").read_text().splitlines())
    column = "Robust (L-inf 0.1 at 8 px)"
    assert [float(row[column + part]) for part in ("", " deviation", " seeds")] == pytest.approx([mean, deviation, 3])
    assert (row["data"], row["method"]) == ("digits", "ours")
    assert rf"{mean:.2f} $\pm$ {deviation:.2f}" in (TABLES / "table1.tex").read_text()
    page = Path("runs/reproduce/paper/report.html").read_text(encoding="utf-8")
    assert page.count(f"{mean:.2f} ± {deviation:.2f}") >= 2
    assert "and 2 other seeds" in page

    sweep = read_table(Path("runs/sweep-weight/weight.table.json"))
    assert [row.labels[1] for row in sweep.rows] == ["1", "4", "16"]
    assert sweep.notes[-1].startswith("Best on digits, L-inf 0.1")
    assert Path("runs/sweep-weight/weight.png").exists()
