"""The arithmetic of an estimate. How near it comes to real times is a measurement, in docs/speed.md."""

import copy
import re

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from robustvit.commands import main
from robustvit.training import estimate, setup
from robustvit.training.estimate import Pace, training_seconds
from robustvit.training.length import run_length
from tests import tiny

POCKET = ["fit", "--config=experiments/cifar10_pocket.yaml", "--data.stand_ins=true", "--wandb.mode=disabled"]


@pytest.mark.slow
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
    pace = Pace(attack_pass=1, training_pass=3, validation_pass=0.5, step=2, operations=1)
    step, validation = 8 * (20 + 2 * 3) + 2, 6 * 22 * 0.5
    assert training_seconds(tiny.config(), pace, 24, 6) == 6 * step + 2 * validation
    assert training_seconds(tiny.config(), pace, 24, 6, first_step=4) == 2 * step + validation
    short, long = (
        training_seconds(tiny.config(speed__compile=True, trainer__max_epochs=n), pace, 24, 6) for n in (1, 2)
    )
    assert 2 * short - long == pytest.approx(estimate.COMPILING_SECONDS)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"objective": name} for name in ("nat", "apgd", "mart")] + [{"awp": True}])
def test_the_passes_that_are_counted_are_those_that_are_run(tmp_path, settings):
    def count_calls(_, module):
        for network in (module.classifier, module.attacker.network):
            network.register_forward_hook(lambda _, __, logits: passes.append(len(logits) * (1 + logits.requires_grad)))

    passes, settings = [], settings | {"trainer__max_epochs": 1, "speed__compile": False}
    tiny.train(tmp_path, extra=[LambdaCallback(on_train_start=count_calls)], **settings)
    counted = training_seconds(tiny.config(**settings), Pace(1, 1, 1, 0, 1), 22, 6)
    # APGD's last point takes a forward pass, which the count leaves out.
    assert counted == sum(passes) - (22 if settings.get("objective") == "apgd" else 0)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vit", "cnn"])
def test_the_runs_own_network_is_timed_and_left_as_it_was(tmp_path, monkeypatch, family):
    monkeypatch.chdir(tmp_path)
    planned = setup.set_up(tiny.config(family, objective="smart_plus", reit=family == "vit", optimizer__name="muon"))
    before, state = copy.deepcopy(planned.classifier), torch.get_rng_state()
    monkeypatch.setattr("timm.create_model", None)
    assert planned.expected_seconds() > 0
    torch.testing.assert_close(planned.classifier.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert list(map(type, planned.classifier.modules())) == list(map(type, before.modules()))
    assert all(weight.grad is None for weight in planned.classifier.parameters())
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_dry_run_gives_the_time_and_past_a_day_names_a_shorter_recipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(setup, "pace_on", lambda *_: Pace(0, 0.5, 0, 0, 1))
    main([*POCKET, "--dry-run"])
    assert capsys.readouterr().out == "This will take about 24 min on this machine.\n"
    main([*POCKET, "--dry-run", "--trainer.max_epochs=3600"])
    assert re.search(r"about 3\.0 days .* experiments/cifar10_deitt_cpu\.yaml", capsys.readouterr().out)
    assert not any(tmp_path.iterdir())


def test_a_model_that_enlarges_its_images_unasked_says_what_that_costs(monkeypatch, capsys):
    monkeypatch.setattr(setup, "pace_on", lambda *_: Pace(0, 0.5, 0, 0, 1))
    main(["fit", "--model.pretrained=false", "--model.arguments={depth: 1}", "--data.size=64", "--dry-run"])
    assert "about 12 times the work of --model.image_size=64" in capsys.readouterr().out


@pytest.mark.slow
def test_the_estimate_changes_nothing_about_the_run(tmp_path, monkeypatch, capsys):
    for name, fewest in {"told": 1, "untold": 10**9}.items():
        monkeypatch.setattr("robustvit.commands.fit.FEWEST_ESTIMATED_IMAGES", fewest)
        main([*POCKET, "--config=configs/smoke.yaml", "--out", str(tmp_path / name)])
        assert ("This will take about" in capsys.readouterr().err) == (name == "told")
    torch.testing.assert_close(*(tiny.weights(run / "last.ckpt") for run in tmp_path.iterdir()), rtol=0, atol=0)
