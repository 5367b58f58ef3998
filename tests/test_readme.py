"""The commands and examples of the README and the docs."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import TensorDataset

from robustvit.commands import main
from robustvit.results.store import read_report
from tests import tiny

ROOT = Path(__file__).parents[1]
# What cuts each verb down to a size for tests. Later flags win.
CUT_DOWN = {
    "fit": "--config configs/smoke.yaml --wandb.mode=disabled",
    "evaluate": "--samples 4",
    "export": "--samples 4",
    "report": "",
    "reproduce": "--scale smoke --method pgd --wandb.mode=disabled",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def readme_commands():
    return [shlex.split(line, comments=True) for block in blocks("README.md", "sh") for line in block.splitlines()]


def test_the_readmes_commands_and_example_run_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for words in readme_commands():
        if "robustvit" in words:
            arguments = words[words.index("robustvit") + 1 :]
            main(arguments + CUT_DOWN[arguments[0]].split())
    assert all((tmp_path / path).exists() for path in ("runs/pocket/report.html", "pocket.onnx"))

    capsys.readouterr()
    (example,) = blocks("README.md", "python")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10))
    exec(example, {"model": model, "train_set": TensorDataset(*tiny.batch(30)), "test_set": tiny.batch()})
    assert re.fullmatch(r"([01]\.\d+\s){3}", capsys.readouterr().out)


def test_the_readmes_other_commands_are_those_that_ci_and_the_next_test_run():
    others = [" ".join(words) for words in readme_commands() if "robustvit" not in words]
    assert others == ["make demo", "make test", "pip install ."]
    recipe = subprocess.run(["make", "--dry-run", "demo"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "python -m robustvit demo" in recipe
    assert "make test" in (ROOT / ".ci/run").read_text()


def test_installed_elsewhere_the_demo_learns_to_resist_attack(tmp_path):
    site, out = tmp_path / "site", tmp_path / "demo"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT], check=True)

    def installed(*arguments):
        command, environment = [site / "bin/robustvit", *arguments], os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=True)

    (site / "robustvit/bundle/configs/modifiers/reit.yaml").write_text("reit: {intensity: 0.123}")
    assert "0.123" in installed("fit", "--config", "experiments/cifar10_vits_reit.yaml", "--print_config").stdout

    printed = installed("demo", "--out", out).stdout
    reports = {name: read_report(out / name / "adaptive") for name in ("nat", "pgd", "pgd-reit")}
    assert all(
        report.clean_accuracy > 0.9 and f"{report.robust_accuracy:.1%}" in printed for report in reports.values()
    )
    assert reports["nat"].robust_accuracy < 0.3
    assert min(reports["pgd"].robust_accuracy, reports["pgd-reit"].robust_accuracy) > 0.7
    assert (out / "report.html").exists()


@pytest.mark.parametrize("page", ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))])
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text(encoding="utf-8"))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
    assert page == "README.md" or f"({page})" in (ROOT / "README.md").read_text(encoding="utf-8")
