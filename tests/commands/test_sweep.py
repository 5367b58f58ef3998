import csv
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from robustvit.commands import main
from robustvit.config.bundle import BUNDLE
from robustvit.reporting.tables import read_table
from robustvit.reproduction.sweep_files import read_sweep_file
from tests import tiny

SHIPPED = {
    "reit_intensity": ("reit", "intensity", [0.01, 0.05, 0.1, 0.2, 0.4]),
    "smart_plus_steps": ("objective", "steps", [1, 3, 5, 10]),
}


def agent_command(config, trial):
    """What wandb's agent would start for a trial that the server hands it."""
    from wandb import wandb_agent

    agent = mock.MagicMock(_sweep_command=list(config["command"]), _function=None, _in_jupyter=False)
    with mock.patch.dict(os.environ), mock.patch.object(wandb_agent, "AgentProcess") as process:
        wandb_agent.Agent._command_run(agent, {"run_id": "trial", "program": config["program"], "args": trial})
    return process.call_args.kwargs["command"]


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_wandb_accepts_the_shipped_file_and_its_agent_s_command_runs(name, tmp_path, monkeypatch, capsys):
    sweeps = pytest.importorskip("sweeps")
    monkeypatch.chdir(tmp_path)
    assert {path.stem for path in BUNDLE.glob("configs/sweeps/*")} == SHIPPED.keys()
    path, (section, key, values) = BUNDLE / f"configs/sweeps/{name}.yaml", SHIPPED[name]
    config = yaml.safe_load(path.read_text())
    assert sweeps.schema_violations_from_proposed_config(config) == []
    assert sweeps.schema_violations_from_proposed_config(config | {"method": "all"})

    trials = sweeps.next_runs(config, [], n=len(values))
    assert read_sweep_file(path).trials() == [{f"{section}.{key}": value} for value in values]
    commands = [agent_command(config, trial.config) for trial in trials]
    for command, value in zip(commands, values, strict=True):
        main([*command[command.index("fit") :], "--print_config"])
        assert yaml.safe_load(capsys.readouterr().out)[section][key] == value

    # The command as it is, and after it the flags that spare the downloads and the hours.
    short = ["--config=configs/smoke.yaml", "--data.size=8", "--model.image_size=32", "--trainer.logger=false"]
    assert commands[0][:5] == ["/usr/bin/env", "python", "-m", "robustvit", "fit"]
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search_path, "PYTHONPATH": str(BUNDLE)}
    # The process starts as the agent starts it, and the training runs here, where torch is already imported.
    subprocess.run([*commands[0], "--help"], env=environment, check=True, capture_output=True)
    main([*commands[0][4:], *short, *(["--model.arguments.depth=1"] if section == "reit" else [])])
    (run,) = tmp_path.glob("runs/*")
    assert tiny.metrics(run, config["metric"]["name"])


@pytest.fixture
def files(tmp_path):
    (base := tmp_path / "base.yaml").write_text(yaml.safe_dump(tiny.settings(objective="fgsm", trainer__max_epochs=1)))

    def write(**keys):
        plain = {
            "method": "grid",
            "metric": {"name": "val/clean_loss", "goal": "minimize"},
            "parameters": {"optimizer.lr": {"values": [0.01, 0, 0.001]}},
            "command": ["python", "-m", "robustvit", "fit", "--config", str(base), "${args}"],
        }
        (path := tmp_path / "mine.yaml").write_text(yaml.safe_dump(plain | keys))
        return path

    out = tmp_path / "out"
    return SimpleNamespace(write=write, out=out, sweep=lambda path: main(["sweep", str(path), f"--out={out}"]))


@pytest.fixture
def _unchecked_trials(monkeypatch):
    """The check for masked gradients takes longer than these trials, and has a test of its own."""
    monkeypatch.setattr("robustvit.reproduction.trial.Trial._further_results", lambda _: {})


@pytest.mark.slow
@pytest.mark.usefixtures("_unchecked_trials")
def test_a_grid_is_resumed_plotted_and_judged_on_held_out_images(files):
    files.sweep(files.write(run_cap=2))
    before = {path: path.stat().st_mtime_ns for path in files.out.rglob("*.ckpt")}
    files.sweep(files.write())
    assert before.items() < {path: path.stat().st_mtime_ns for path in files.out.rglob("*.ckpt")}.items()

    losses = {
        yaml.safe_load((run / "config.yaml").read_text())["optimizer"]["lr"]: tiny.metrics(run, "val/clean_loss")[-1]
        for run in files.out.glob("trial-*")
    }
    table = read_table(files.out / "mine.table.json")
    assert table.charts[0].series == {"digits": sorted(losses.items())}
    assert f"optimizer.lr={min(losses, key=losses.get):g}," in table.notes[-1]
    assert len(set(losses.values())) == 3
    assert (files.out / "mine.png").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("_unchecked_trials")
def test_trials_under_different_eps_do_not_compete(files):
    parameters = {"objective": {"parameters": {"eps": {"values": ["2/255", "8/255"]}}}}
    files.sweep(files.write(parameters=parameters, metric={"name": "val/robust_accuracy", "goal": "maximize"}))
    assert sum(note.startswith("Best") for note in read_table(files.out / "mine.table.json").notes) == 2
    with (files.out / "mine.csv").open() as file:
        filled = [bool(row["val/robust_accuracy (L-inf 2/255 at 8 px)"]) for row in csv.DictReader(file)]
    assert filled == [True, False]


@pytest.mark.parametrize(
    ("name", "goal", "expected"),
    [("accuracy", {}, True), ("loss", {}, False), ("accuracy", {"goal": "minimize"}, False)],
)
def test_without_a_goal_the_best_accuracy_is_the_highest(files, name, goal, expected):
    assert read_sweep_file(files.write(metric={"name": f"val/clean_{name}"} | goal)).metric.is_maximised == expected


def test_a_random_search_follows_its_distributions_and_repeats_itself(files):
    parameters = {
        "log": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1},
        "whole": {"min": 1, "max": 3},
        "steps": {"distribution": "q_uniform", "min": 0, "max": 1, "q": 0.25},
        "loaded": {"values": ["a", "b"], "probabilities": [0.9, 0.1]},
        "fixed": {"value": None},
    }
    trials = read_sweep_file(files.write(method="random", parameters=parameters, run_cap=1000)).trials()
    assert read_sweep_file(files.write(method="random", parameters=parameters, run_cap=5)).trials() == trials[:5]
    assert 450 < sum(trial["log"] < 0.01 for trial in trials) < 550
    assert 860 < sum(trial["loaded"] == "a" for trial in trials) < 940
    seen = {key: {trial[key] for trial in trials} for key in ("whole", "steps", "fixed")}
    assert seen == {"whole": {1, 2, 3}, "steps": {0, 0.25, 0.5, 0.75, 1}, "fixed": {None}}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"method": "bayes"}, "'grid' or 'random', not 'bayes'"),
        ({"method": "random"}, "set run_cap"),
        ({"metric": {"name": "test/accuracy"}}, "val/robust_accuracy"),
        ({"command": ["python", "train.py"]}, "must run `robustvit fit`"),
        ({"parameters": {"optimizer.lr": {"min": 0.1, "max": 1}}}, "a grid needs the values of optimizer.lr"),
        ({"parameters": {"optimizer.lr": {"min": 2, "max": 1}}}, "no more than its max"),
        ({"parameters": {"seed_everything": {"min": 0, "max": 10**30}}}, "max"),
        ({"parameters": {"seed_everything": {"min": 0, "max": 10**9}}}, "within 1,000 trials"),
        ({"parameters": {"optimizer.rl": {"values": [1]}}}, "unknown key optimizer.rl"),
        ({"parameters": {"optimizer.lr": {"values": [1, -1]}}}, "optimizer.lr must be at least 0"),
        ({"parameters": {"data.name": {"values": ["digits", "imagenet"]}}}, "needs --data.root"),
    ],
)
def test_a_bad_file_is_refused_before_any_trial(files, capsys, keys, expected):
    with pytest.raises(SystemExit, match="2"):
        files.sweep(files.write(**keys))
    assert expected in capsys.readouterr().err
    assert not files.out.exists()


@pytest.mark.slow
@pytest.mark.usefixtures("_unchecked_trials")
def test_seeds_are_one_row_and_none_is_the_best(files, monkeypatch):
    monkeypatch.setattr("robustvit.reporting.formats.chart_png", lambda *_: b"")
    seeds = {"seed_everything": {"values": [0, 1]}}
    files.sweep(files.write(parameters=seeds | {"optimizer.lr": {"value": 0.01}}))
    losses = [tiny.metrics(run, "val/clean_loss")[-1] for run in files.out.glob("trial-*")]
    table = read_table(files.out / "mine.table.json")
    (cell,) = (row.cells["val/clean_loss"].ours for row in table.rows)
    assert (cell.value, cell.deviation) == pytest.approx((sum(losses) / 2, abs(losses[0] - losses[1]) / 2**0.5))
    assert not any("Best" in note for note in table.notes)

    files.sweep(files.write(parameters=seeds | {"optimizer.lr": {"values": [0.01, 0]}}))
    table = read_table(files.out / "mine.table.json")
    best = min(table.rows, key=lambda row: row.cells["val/clean_loss"].ours.value)
    assert table.notes[-1] == f"Best on digits: optimizer.lr={best.labels[1]}, by the mean of 2 seeds"
    assert len(table.rows) == 2


NETS = """
import torch
from torch import nn


class Masked(nn.Linear):
    def forward(self, images):
        logits = super().forward(images.flatten(1))
        return logits if self.training else torch.from_numpy(logits.detach().numpy()) + 0 * images.sum()


class Constant(nn.Linear):
    def forward(self, images):
        return 0 * super().forward(images.flatten(1)) + torch.arange(10)


def plain():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 10))


def masked():
    return Masked(192, 10)


def constant():
    return Constant(192, 10)
"""


@pytest.mark.slow
def test_neither_masked_gradients_nor_a_constant_answer_wins(files, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("robustvit.reporting.formats.chart_png", lambda *_: b"")
    (tmp_path / "sweep_nets.py").write_text(NETS)
    fixed = {"objective": "nat", "threat.eps": 0.4, "optimizer.lr": 0.03, "data.batch_size": 64}
    fixed |= {"data.train_images": 1000, "data.validation_images": 20, "data.augment": False}
    (tmp_path / "base.yaml").write_text(yaml.safe_dump(tiny.settings(**fixed) | {"model": {}}))
    parameters = {"model.factory": {"values": [f"sweep_nets.{name}" for name in ("masked", "constant", "plain")]}}
    files.sweep(files.write(parameters=parameters, metric={"name": "val/robust_accuracy"}))

    table = read_table(files.out / "mine.table.json")
    masked, constant, plain = (row.cells["val/robust_accuracy"] for row in table.rows)
    assert tiny.metrics(files.out / masked.sources[0], "val/robust_accuracy")[-1] > 0.4
    assert (masked.ours, masked.inconclusive) == (None, True)
    assert constant.ours.value > plain.ours.value == 0
    assert "model.factory=sweep_nets.plain" in table.notes[-1]
    assert [text for text in ("Inconclusive: ", "same answer") if text not in " ".join(table.notes)] == []
