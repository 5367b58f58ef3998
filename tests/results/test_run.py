"""run.json, and what stands in for it in the folders of earlier releases."""

import shutil
from pathlib import Path

import pytest
import yaml

from robustvit.errors import InputError
from robustvit.results.run import read_run, write_run
from robustvit.threats import Linf

RELEASED = Path(__file__).parents[1] / "releases/aa533b8/runs"


@pytest.fixture
def config():
    return yaml.safe_load((RELEASED / "digits/config.yaml").read_text())


def written(folder, config, steps=6):
    write_run(
        folder, config, model="m", threat=Linf(8 / 255, resolution=8), generated=False, steps=steps, planned_steps=6
    )
    return read_run(folder)


def test_a_run_is_finished_at_its_planned_step_and_keeps_the_folder_that_it_began_in(tmp_path, config, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not written(tmp_path, config, steps=5).finished
    monkeypatch.chdir(tmp_path.parent)
    record = written(tmp_path, config)
    assert (record.finished, record.working_directory) == (True, str(tmp_path))
    assert record.threat == Linf(8 / 255, resolution=8)


def test_the_hash_of_the_settings_ignores_the_seed_alone(tmp_path, config):
    changes = [{}, {"seed_everything": 7}, {"optimizer": config["optimizer"] | {"lr": 0.5}}]
    first, reseeded, other = (written(tmp_path, config | change).settings_sha256 for change in changes)
    assert first == reseeded != other


def test_the_recipe_names_every_switch_even_one_with_no_words(tmp_path, config):
    config |= {"ema": {"decay": 0.995}, "awp": {"gamma": 0.01}, "eps_warmup": {}, "cutmix": {"alpha": 1}}
    config |= {"model": {"conv_stem": True, "pretrained": False}, "data": {"name": "digits", "train_images": 1200}}
    record = written(tmp_path, config)
    phrases = ["convolutional stem", "at most 1,200 training images", "EMA 0.995", "AWP 0.01", "eps warm-up", "cutmix"]
    assert set(phrases) <= set(record.recipe)
    assert record.start == "scratch"


def test_a_released_run_is_read_and_left_as_it_is():
    files = sorted(RELEASED.rglob("*"))
    assert {name: read_run(RELEASED / name).finished for name in ("digits", "photos", "stopped")} == {
        "digits": True,
        "photos": True,
        "stopped": False,
    }
    assert sorted(RELEASED.rglob("*")) == files


@pytest.mark.parametrize(
    ("rows", "trainer", "steps", "finished"),
    [
        ("", {}, 0, False),
        ("2,0,0.9\n", {}, 3, False),
        ("2,0,0.9\n4,1,\n", {}, 5, False),
        ("2,0,0.9\n5,1,0.9\n", {}, 6, True),
        ("2,0,0.9\n", {"max_epochs": -1, "max_steps": 5}, 3, False),
        ("2,0,0.9\n4,1,0.9\n", {"max_epochs": -1, "max_steps": 5}, 5, True),
        ("2,0,\n", {"limit_val_batches": 0}, 3, False),
        ("2,0,\n5,1,\n", {"limit_val_batches": 0}, 6, True),
    ],
)
def test_how_far_a_released_run_got_is_read_from_its_metrics(tmp_path, config, rows, trainer, steps, finished):
    config["trainer"] |= {"max_epochs": 2, "max_steps": -1, "log_every_n_steps": 1} | trainer
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "metrics.csv").write_text(f"step,epoch,val/clean_accuracy\n{rows}")
    record = read_run(tmp_path)
    assert (record.steps, record.finished) == (steps, finished)


@pytest.mark.parametrize(("file", "text"), [("config.yaml", "model: 3"), ("run.json", '{"format": 1}')])
def test_a_damaged_record_is_refused_by_name(tmp_path, file, text):
    for name in ("config.yaml", "metrics.csv"):
        shutil.copy(RELEASED / "digits" / name, tmp_path)
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=f"{file}.* is damaged"):
        read_run(tmp_path)
