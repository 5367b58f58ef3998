"""Which settings, code and data make one job, and which make two."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from robustvit.config.files import read_yaml
from robustvit.errors import InputError
from robustvit.reproduction.jobs import Training, trainings_first, unfinished
from robustvit.reproduction.runner import run_jobs
from robustvit.reproduction.selection import Selection
from robustvit.reproduction.sweep_files import SweepFile
from robustvit.reproduction.sweeps import plan_trials
from tests import tiny
from tests.reproduction.photos import write_images

LOSS = """
from robustvit.strategies import NAT
import study_weights

class Scaled(NAT):
    def loss(self, model, images, attacked, labels):
        return study_weights.WEIGHT * self.cross_entropy(model(images), labels)
"""
TRAINED = {"name": "Loss", "job": "training", "read": "val/clean_loss"}


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("base.yaml").write_text(yaml.safe_dump(tiny.settings(trainer__max_epochs=1, data__train_images=8)))
    yield
    for name in ("study_loss", "study_weights"):
        sys.modules.pop(name, None)


def jobs(*rules, columns=(TRAINED,), root=None):
    """A row for each rule."""
    rules = [{"method": f"m{number}", **rule} for number, rule in enumerate(rules)]
    rows = [{"model": "vit", "method": [rule["method"] for rule in rules]}]
    table = {"title": "", "rules": [{"config": "base"}, *rules], "columns": list(columns), "rows": rows}
    Path("table.yaml").write_text(yaml.safe_dump(table, sort_keys=False))
    return Selection(["table.yaml"], "paper", Path("out"), root, (None, None, None)).jobs()


def finish(found):
    assert not run_jobs(found, Path("out/paper"))
    return found


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"objective.beta": 6}, {"objective.beta": "6"}, 1),
        ({"objective.beta": 6}, {"objective.beta": 6.0}, 1),
        ({"objective.beta": 6}, {}, 1),
        ({"objective.beta": 6}, {"objective.beta": 5}, 2),
        ({"threat.eps": "51/255"}, {"objective.eps": 0.2}, 1),
        ({"optimizer.lr": "1e-2"}, {"optimizer": {"lr": 0.01}}, 1),
        ({"objective": "TRADES"}, {}, 1),
        ({"clip": False}, {}, 1),
        ({"clip": True}, {}, 2),
        ({"data.augment": "false"}, {"data.augment": False}, 1),
        ({"wandb.group": "a"}, {}, 1),
    ],
)
def test_a_training_is_known_by_what_its_settings_mean(first, second, count):
    assert len(jobs(*({"set": {"objective": "trades"} | each} for each in (first, second)))) == count


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"eps": "0.50"}, {"eps": 0.5}, 1),
        ({"eps": "4/255"}, {"eps": 4 / 255}, 1),
        ({"eps": "4/255"}, {"eps": "5/255"}, 2),
        ({"most_samples": "4"}, {"most_samples": 4}, 1),
        ({"suite": "quick"}, {"suite": "configs/suites/quick.yaml"}, 1),
        ({"reit": {"intensity": "1"}}, {"reit": {"intensity": 1.0}}, 1),
    ],
)
def test_so_is_an_evaluation(first, second, count):
    assert len(jobs(first, second, columns=[{"name": "Robust", "read": "robust"}])) == 1 + count


def test_quotes_do_not_even_change_a_new_folders_name():
    quoted, plain = (jobs({"set": {"objective": "trades", "objective.beta": beta}}) for beta in ("6", 6))
    assert quoted[0].folder == plain[0].folder


def test_so_is_a_sweeps_trial():
    sweep = {"method": "grid", "metric": {"name": "val/clean_loss"}}
    sweep["command"] = ["fit", "--config=base.yaml", "--objective=trades", "${args}"]
    sweep["parameters"] = {"objective.beta": {"values": [6, "6", 6.0, "6e0", 5]}}
    trials = plan_trials(SweepFile.model_validate(sweep), [], Path("out"))
    assert [trial.config().objective.beta for trial in trials] == [6, 5]


@pytest.mark.slow
def test_a_finished_training_is_found_under_a_new_spelling():
    (done,) = finish(jobs({"set": {"objective": "nat", "optimizer.lr": "0.01"}}))
    same, other = jobs(*({"set": {"objective": "nat", "optimizer.lr": rate}} for rate in (0.01, 0.02)))
    assert same.folder == done.folder
    assert unfinished([same, other]) == [other]


@pytest.mark.slow
def test_so_is_one_that_spaced_its_validations(monkeypatch):
    monkeypatch.setattr("robustvit.training.sizing.WORTH_SPACING", 0)
    common = {"objective": "nat", "trainer.max_epochs": 2}
    (done,) = finish(jobs({"set": common | {"optimizer.lr": 0.01}}))
    assert done.config().trainer.check_val_every_n_epoch == 1
    assert read_yaml(done.folder / "config.yaml")["trainer"]["check_val_every_n_epoch"] == 2
    respelt = common | {"optimizer.lr": "1e-2"}
    same, other = jobs({"set": respelt}, {"set": respelt | {"trainer.check_val_every_n_epoch": 1}})
    assert same.folder == done.folder
    assert unfinished([same, other]) == [other]


@pytest.mark.slow
def test_a_run_that_must_validate_every_epoch_does_not_stand_in_for_one_that_need_not():
    told, free = ({"set": {"objective": "nat"} | each} for each in ({"trainer.check_val_every_n_epoch": 1}, {}))
    finish(jobs(told))
    assert len(unfinished(jobs(told, free))) == 1


def test_nor_are_they_one_trial_of_a_sweep():
    sweep = {"method": "grid", "metric": {"name": "val/clean_loss"}, "parameters": {"optimizer.lr": {"values": [0.1]}}}
    sweep = SweepFile.model_validate(sweep | {"command": ["fit", "--config=base.yaml", "${args}"]})
    (told,), (free,) = (
        plan_trials(sweep, each, Path("out")) for each in ([("trainer.check_val_every_n_epoch", "1")], [])
    )
    assert told.folder != free.folder


@pytest.mark.slow
def test_an_edit_of_the_users_code_makes_a_new_job_but_a_comment_does_not():
    def planned(weight, comment=""):
        Path("study_loss.py").write_text(LOSS + comment)
        Path("study_weights.py").write_text(f"WEIGHT = {weight}\n")
        importlib.invalidate_caches()
        return jobs({"set": {"objective": "study_loss.Scaled"}}, {"set": {"objective": "nat"}})

    own, built_in = finish(planned(1))
    assert not unfinished(planned(1, "# A thought.\n"))
    edited, kept = planned(20)
    assert (unfinished([edited, kept]), kept.folder) == ([edited], built_in.folder)
    finish([edited])
    assert [planned(weight)[0].folder for weight in (1, 20)] == [own.folder, edited.folder]

    # As an earlier release left it: found once, and from then on tied to the code that it was found with.
    (own.folder / "inputs.json").unlink()
    assert finish(planned(3))[0].folder == own.folder
    assert planned(4)[0].folder not in (own.folder, edited.folder)


@pytest.mark.slow
def test_other_weights_under_the_same_file_name_make_a_new_job():
    (start,) = finish(jobs({"set": {"objective": "nat"}}))
    rule = {"set": {"objective": "nat", "model.pretrained": "start.ckpt"}}
    shutil.copy(start.folder / "best.ckpt", "start.ckpt")
    (first,) = finish(jobs(rule))
    assert not unfinished(jobs(rule))
    shutil.copy(first.folder / "best.ckpt", "start.ckpt")
    assert unfinished(jobs(rule))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "other_count"), [("folder", 12), ("cifar10", 14)])
def test_moved_images_are_found_and_other_images_are_refused(name, other_count):
    rule = {"set": {"objective": "nat", "data.name": name}}
    write_images(Path("a"), ["cat", "dog"])
    write_images(Path("b"), ["cat", "dog"], other_count)
    finish(jobs(rule, root="a"))
    Path("a").rename("moved")
    assert not unfinished(finish(jobs(rule, root="moved")))
    assert not unfinished(finish(jobs(rule, root="gone")))
    with pytest.raises(InputError, match="other images than those in b: give another --out"):
        finish(jobs(rule, root="b"))


@pytest.mark.slow
def test_a_row_that_was_mirrored_by_an_earlier_default_says_so():
    write_images(Path("a"), ["left", "right"])
    (job,) = finish(jobs({"set": {"objective": "nat", "data.name": "folder"}}, root="a"))
    assert job.notes() == []
    stored = yaml.safe_load((job.folder / "config.yaml").read_text())
    del stored["data"]["flip"]
    (job.folder / "config.yaml").write_text(yaml.safe_dump(stored))
    assert "mirrored" in job.notes()[0]


def test_published_weights_on_two_folders_are_two_jobs():
    rules = [{"trained": False, "set": {"data": {"name": "folder", "root": root}}} for root in "ab"]
    found = trainings_first(jobs(*rules, columns=[{"name": "Clean", "read": "clean"}]))
    assert [(isinstance(job, Training), job.datasets[0].root) for job in found] == [(False, "a"), (False, "b")]


def test_a_row_after_another_starts_from_its_model_even_with_the_same_settings():
    first, second, third = jobs({"after": "m2"}, {}, {"after": "m1"})
    assert first.after is None
    for earlier, later in ((first, second), (second, third)):
        assert later.config().model.pretrained == str(earlier.folder.absolute() / "best.ckpt")


def test_each_column_goes_on_from_its_own_cell_of_the_earlier_row():
    columns = [TRAINED | {"name": str(lr), "set": {"optimizer.lr": lr}} for lr in (0.1, 0.2)]
    found = jobs({}, {"after": "m0"}, columns=columns)
    assert len(found) == 4
    assert [job.after.config().optimizer.lr for job in found[2:]] == [0.1, 0.2]
