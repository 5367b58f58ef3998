"""The README's commands, example, figures and table of pages."""

import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest
import torch
from torch.utils.data import TensorDataset

from robustvit.commands import main
from robustvit.results.store import read_report
from tests import tiny
from tests.manual import CUT_DOWN, ROOT, blocks

README = (ROOT / "README.md").read_text(encoding="utf-8")
COMMANDS = [shlex.split(line, comments=True) for block in blocks("README.md", "sh") for line in block.splitlines()]


@pytest.mark.slow
def test_the_commands_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("robustvit.results.pictures._save", lambda *_: None)
    monkeypatch.setattr("robustvit.reporting.page.chart_svg", lambda *_: b"")
    cut_down = CUT_DOWN | {"fit": f"{CUT_DOWN['fit']} --model.arguments='{{depth: 1}}'"}
    for words in COMMANDS:
        if "robustvit" in words:
            arguments = words[words.index("robustvit") + 1 :]
            main([*arguments, *shlex.split(cut_down[arguments[0]])])
    assert "<h2>Verdict</h2>" in (tmp_path / "runs/pocket/report.html").read_text()
    assert (len([*tmp_path.glob("runs/*/best.ckpt")]), len([*tmp_path.rglob("reit-table4.md")])) == (2, 1)


@pytest.mark.slow
def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks("README.md", "python")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10))
    exec(example, {"model": model, "train_set": TensorDataset(*tiny.batch(30)), "test_set": tiny.batch()})
    assert re.fullmatch(r"([01]\.\d+ ){2}True\n", capsys.readouterr().out)


def test_the_other_commands_are_those_that_ci_and_other_tests_run():
    others = [" ".join(words) for words in COMMANDS if "robustvit" not in words]
    assert others == [
        "make demo",
        "make test",
        "make test-quick",
        "make docs",
        "pip install .",
        "pip install .[papers]",
    ]
    assert "make test" in (ROOT / ".ci/run").read_text()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"docs", "papers"} <= set(re.split(r"\W", extras["dev"][0])) & extras.keys()


@pytest.mark.parametrize(
    ("target", "runs"), [("demo", "python -m robustvit demo"), ("test-quick", "-m 'not slow' --numprocesses=2")]
)
def test_make_runs_what_the_readme_says(target, runs):
    assert runs in subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, text=True)


@pytest.mark.slow
def test_installed_elsewhere_the_demo_learns_to_resist_attack(tmp_path):
    site, out = tmp_path / "site", tmp_path / "demo"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT], check=True)

    def installed(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True)

    (site / "robustvit/bundle/configs/modifiers/reit.yaml").write_text("reit: {intensity: 0.123}")
    read = "print(Settings(['experiments/cifar10_vits_reit.yaml']).values)"
    assert "0.123" in installed(sys.executable, "-c", f"from robustvit.config.settings import Settings; {read}")

    printed = installed(site / "bin/robustvit", "demo", "--out", out, "--samples=30", "--epochs=10")
    reports = {name: read_report(out / name / "adaptive") for name in ("nat", "pgd", "pgd-reit")}
    # In so small a sample, one image would decide this.
    assert min(tiny.metrics(out / name, "val/clean_accuracy")[-1] for name in reports) > 0.9
    assert all(f"{each.robust_accuracy:.1%}" in printed for each in reports.values())
    assert reports["nat"].robust_accuracy < 0.3
    assert min(reports["pgd"].robust_accuracy, reports["pgd-reit"].robust_accuracy) > 0.7
    assert (out / "report.html").exists()


def test_each_of_the_five_figures_stands_in_the_page_that_it_links():
    rows = re.findall(r"^\| \[.*?\]\((.*?)(?:#.*?)?\) \|(.*?)\|", README, re.MULTILINE)
    assert len(rows) == 5
    for page, result in rows:
        numbers = re.compile(r"\d[\d,]*(?:\.\d+)?\b")
        assert set(numbers.findall(result)) <= set(numbers.findall((ROOT / page).read_text(encoding="utf-8"))), page


def test_every_page_is_in_the_table():
    pages = {path.name for path in ROOT.glob("docs/*.md")} - {"index.md"}
    assert set(re.findall(r"\(docs/(.*?)\)", README.partition("## Manual")[2])) == pages
