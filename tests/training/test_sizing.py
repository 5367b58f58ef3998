"""Runs that fit themselves to a budget, on folders as uneven as users' are."""

import numpy as np
import pytest
import torch
from PIL import Image

import robustvit
from robustvit.commands import main
from robustvit.errors import InputError
from robustvit.models.checkpoint import read_checkpoint
from robustvit.training import sizing
from robustvit.training.estimate import Pace
from robustvit.training.setup import set_up
from tests import tiny

RECIPE = ["fit", "--config=experiments/photos.yaml", "--model.pretrained=false", "--wandb.mode=disabled"]


def save_photos(root, **counts):
    generator = np.random.default_rng(0)
    for name, count in counts.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(generator.integers(256, size=(9, 14, 3), dtype=np.uint8)).save(
                root / name / f"{number}.png"
            )
    return root


@pytest.fixture
def budgeted(tmp_path, monkeypatch):
    """A config with 18 training images, each of which takes a second at 8 px, and four at 16 px."""
    monkeypatch.setattr(
        "robustvit.training.setup.pace_on", lambda *given: Pace(0, (given[2].size / 8) ** 2 / 2, 0, 0, 1)
    )
    root = save_photos(tmp_path / "photos", ant=12, bee=12)

    def config(seconds, **more):
        values = tiny.settings("cnn", objective="nat", budget={"time": f"{seconds}s", "sizes": [16, 8]}, **more)
        values["data"] = {"name": "folder", "root": str(root), "batch_size": 18}
        del values["trainer"]["max_epochs"]
        return tiny.read_config(tiny.Settings(flags=values.items()))

    return config


@pytest.mark.parametrize(
    ("seconds", "more", "size", "epochs"),
    [
        (110, {}, 8, 5),
        (950, {}, 8, 47),
        (970, {}, 16, 12),
        (99999, {}, 16, 200),
        (250, {"data__size": 16}, 16, 3),
        (1, {"trainer__max_epochs": 7}, 8, 7),
    ],
)
def test_nine_tenths_of_the_time_buy_epochs_first_and_then_pixels(budgeted, seconds, more, size, epochs):
    planned = set_up(budgeted(seconds, **more))
    stored = planned.header.config
    assert (planned.header.threat.resolution, planned.trainer.max_epochs, planned.steps) == (size, epochs, epochs)
    assert (stored["data"]["size"], stored["trainer"]["max_epochs"]) == (size, epochs)


def test_too_short_a_budget_names_one_that_is_enough(budgeted):
    with pytest.raises(InputError, match="3 epochs of 18 images at 8 px need 66 s"):
        set_up(budgeted(50))
    assert set_up(budgeted(66)).steps == 3


@pytest.mark.slow
def test_a_resumed_run_keeps_its_plan_on_a_faster_machine(budgeted, tmp_path):
    run = tiny.fit(budgeted(66), tmp_path / "run")
    again = set_up(budgeted(4810), run, run / "last.ckpt")
    assert (again.first_step, again.steps, again.header.threat.resolution) == (3, 3, 8)


def test_a_callers_own_model_and_data_are_timed_too(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "MOST_EPOCHS", 3)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10))
    run = robustvit.fit(model, tiny.batch(20), objective="nat", budget="1h", out=tmp_path, wandb={"mode": "disabled"})
    assert read_checkpoint(run.folder / "last.ckpt").step == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "said"),
    [
        ({"ant": 10, "bee": 10}, "1 validation images cannot choose an epoch"),
        ({"ant": 30, "bee": 3, "fly": 1}, "fewer than 10 training images: bee (2), fly (1)"),
    ],
)
def test_the_recipe_trains_on_few_and_uneven_photos(tmp_path, monkeypatch, capsys, counts, said):
    monkeypatch.setattr(sizing, "MOST_EPOCHS", 3)
    root, run = save_photos(tmp_path / "photos", **counts), tmp_path / "run"
    main([*RECIPE, f"--data.root={root}", f"--out={run}", "--budget=10m", "--data.size=32", "--model.name=test_resnet"])
    assert said in capsys.readouterr().err
    assert read_checkpoint(run / "best.ckpt").spec.class_names == tuple(counts)
    assert len(tiny.metrics(run, "val/images")) == 1


@pytest.mark.parametrize(
    ("given", "apart"),
    [({}, 7), ({"trainer__check_val_every_n_epoch": 1}, 1), ({"objective": "fgsm", "recovery": True}, 1)],
)
def test_validation_takes_at_most_a_tenth_of_a_long_runs_passes_unless_it_is_set(monkeypatch, given, apart):
    """An epoch of three batches of 8 takes 3 passes for each image, 72. A validation of 2 takes 22 for each, 44."""
    monkeypatch.setattr(sizing, "WORTH_SPACING", 0)
    config = tiny.config("cnn", trainer__max_epochs=20, data__validation_images=2, **{"objective": "nat"} | given)
    assert set_up(config).config.trainer.check_val_every_n_epoch == apart
