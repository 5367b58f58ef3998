"""The arithmetic of an estimate. How near it comes to real times is a measurement, in docs/speed.md."""

import re

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from robustvit.commands import main
from robustvit.data.catalogue import open_dataset
from robustvit.training import cost
from robustvit.training.cost import Pace, rehearse, training_seconds
from robustvit.training.loop import run_length
from tests import tiny

POCKET = ["fit", "--config=experiments/cifar10_pocket.yaml", "--data.stand_ins=true", "--wandb.mode=disabled"]


@pytest.mark.parametrize(
    "settings",
    [
        {"trainer__accumulate_grad_batches": 2, "trainer__max_epochs": 3},
        {"trainer__limit_train_batches": 0.7},
        {"trainer__limit_train_batches": 1, "trainer__max_steps": 9},
        {"trainer__max_steps": 4, "trainer__max_epochs": -1},
        {"extra": True},
    ],
)
def test_a_runs_length_is_what_lightning_counts(tmp_path, settings):
    if "extra" in settings:
        settings = {key: value for key, value in tiny.recipes(tmp_path).items() if key.startswith("data")}
    counted = []
    count = LambdaCallback(
        on_train_end=lambda trainer, _: counted.extend([trainer.num_training_batches, trainer.global_step])
    )
    tiny.train(tmp_path / "run", objective="nat", extra=[count], trainer__limit_val_batches=0, **settings)
    assert list(run_length(tiny.config(**settings), 22)) == counted


def test_compiling_counts_once_and_a_resume_counts_what_is_left():
    pace = Pace(image=1, step=2, validation_pass=0.5, pass_operations=1, device_type="cpu")
    step, validation = 8 + 2, 6 * 22 * 0.5
    assert training_seconds(tiny.config(), pace, 24, 6) == 6 * step + 2 * validation
    assert training_seconds(tiny.config(), pace, 24, 6, first_step=4) == 2 * step + validation
    short, long = (
        training_seconds(tiny.config(speed__compile=True, trainer__max_epochs=n), pace, 24, 6) for n in (1, 2)
    )
    assert 2 * short - long == pytest.approx(cost.COMPILING_SECONDS)


@pytest.mark.parametrize("objective", ["nat", "smart_plus"])
def test_a_rehearsal_writes_nothing_and_draws_nothing(tmp_path, monkeypatch, objective):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cost, "ENOUGH_SECONDS", 0)
    config, state = tiny.config(objective=objective, reit=True, unfreeze=True), torch.get_rng_state()
    pace = rehearse(config, open_dataset(config.data))
    assert min(pace.image, pace.step, pace.validation_pass) > 0
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(tmp_path.iterdir())


def test_a_dry_run_gives_the_time_and_past_a_day_names_a_shorter_recipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("robustvit.commands.fit.rehearse", lambda *_: Pace(1, 0, 0, 1, "cpu"))
    main([*POCKET, "--dry-run"])
    assert capsys.readouterr().out == "This will take about 24 min on this machine.\n"
    main([*POCKET, "--dry-run", "--trainer.max_epochs=3600"])
    assert re.search(r"about 3\.0 days .* experiments/cifar10_deitt_cpu\.yaml", capsys.readouterr().out)
    assert not any(tmp_path.iterdir())


def test_a_model_that_enlarges_its_images_unasked_says_what_that_costs(monkeypatch, capsys):
    monkeypatch.setattr("robustvit.commands.fit.rehearse", lambda *_: Pace(1, 0, 0, 1, "cpu"))
    main(["fit", "--model.pretrained=false", "--model.arguments={depth: 1}", "--data.size=64", "--dry-run"])
    assert "about 12 times the work of --model.image_size=64" in capsys.readouterr().out


def test_the_estimate_changes_nothing_about_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cost, "ENOUGH_SECONDS", 0)
    for name, fewest in {"told": 1, "untold": 10**9}.items():
        monkeypatch.setattr("robustvit.commands.fit.FEWEST_ESTIMATED_IMAGES", fewest)
        main([*POCKET, "--config=configs/smoke.yaml", "--out", str(tmp_path / name)])
        assert ("This will take about" in capsys.readouterr().err) == (name == "told")
    torch.testing.assert_close(*(tiny.weights(run / "last.ckpt") for run in tmp_path.iterdir()), rtol=0, atol=0)
