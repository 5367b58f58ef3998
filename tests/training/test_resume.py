"""Going on after stops, losses and mistakes."""

import resource
import shlex
import sys

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import Timer

from robustvit.commands import main
from robustvit.models.checkpoint import read_checkpoint
from tests import tiny
from tests.training.test_run import stop_after


def assert_same_weights(first, second, names=("last.ckpt", "best.ckpt")):
    for name in names:
        torch.testing.assert_close(tiny.weights(first / name), tiny.weights(second / name), rtol=0, atol=0)


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", *map(str, words)])
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "accumulated"), [(1, 1), (4, 1), (3, 1), (1, 2)])
def test_a_run_cut_by_max_time_goes_on_to_equal_an_unbroken_one(tmp_path, monkeypatch, seconds, accumulated):
    settings = {"objective": "fgsm", "trainer__accumulate_grad_batches": accumulated}
    unbroken, cut, batches = tiny.train(tmp_path / "unbroken", **settings), tmp_path / "cut", []
    # Each batch takes one second.
    monkeypatch.setattr("robustvit.training.module.RobustModule.on_after_backward", lambda _: batches.append(1))
    monkeypatch.setattr(Timer, "time_elapsed", lambda *_: len(batches))
    tiny.train(cut, trainer__max_time=f"00:00:00:0{seconds}", **settings)
    assert (len(batches), (cut / "best.ckpt").exists()) == (max(seconds, accumulated), True)

    tiny.train(cut, resume=cut / "last.ckpt", **settings)
    assert_same_weights(cut, unbroken)
    assert tiny.metrics(cut, "val/robust_loss") == tiny.metrics(unbroken, "val/robust_loss")


@pytest.mark.slow
def test_a_run_that_max_steps_ended_in_mid_epoch_is_extended_from_there(tmp_path):
    settings = {"objective": "nat", "schedule": {"name": "constant", "warmup": 0}}
    unbroken = tiny.train(tmp_path / "unbroken", **settings)
    short = tiny.train(tmp_path / "short", trainer__max_steps=4, **settings)
    tiny.train(short, resume=short / "last.ckpt", **settings)
    assert_same_weights(short, unbroken, ["last.ckpt"])
    assert tiny.metrics(short, "train/loss") == tiny.metrics(unbroken, "train/loss")


@pytest.mark.slow
def test_without_last_a_run_goes_on_from_best_and_without_both_it_is_left_alone(tmp_path, capsys):
    run = tiny.train(tmp_path / "run", objective="nat")
    (run / "last.ckpt").rename(tmp_path / "last.ckpt")
    main(["fit", "--out", str(run), "--ckpt_path=last", "--trainer.max_epochs=3"])
    assert "goes on from best.ckpt" in capsys.readouterr().err
    assert read_checkpoint(run / "last.ckpt").step == 9

    for checkpoint in run.glob("*.ckpt"):
        checkpoint.unlink()
    before = (run / "metrics.csv").read_text()
    assert "has lost its last.ckpt and best.ckpt" in refusal(capsys, "--out", run, "--ckpt_path=last")
    assert (run / "metrics.csv").read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--trainer.max_epochs=1", "is at step 6, and this run would end at 3"),
        ("--trainer.accumulate_grad_batches=2", "its trainer.accumulate_grad_batches is 1"),
        ("--trainer.limit_train_batches=2", "its trainer.limit_train_batches is None"),
    ],
)
def test_a_resume_that_cannot_equal_the_run_is_refused_and_changes_nothing(tmp_path, capsys, flag, reason):
    tiny.train(tmp_path, objective="nat")
    before = (tmp_path / "config.yaml").read_text()
    assert reason in refusal(capsys, "--out", tmp_path, "--ckpt_path=last", flag)
    assert (tmp_path / "config.yaml").read_text() == before


@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_on_the_disk_is_named_with_the_cause(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.*best\.ckpt"):
            tiny.train(tmp_path, objective="nat")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob(".partial*"))


@pytest.mark.slow
def test_the_line_that_resumes_can_be_pasted_into_a_shell(tmp_path, caplog):
    run = tmp_path / "my run; $HOME"
    with pytest.raises(SystemExit, match="143"):
        tiny.train(run, objective="nat", extra=[stop_after(1)])
    main(shlex.split(caplog.text.partition("Go on with: robustvit ")[2].splitlines()[0]))
    assert read_checkpoint(run / "last.ckpt").step == 6


@pytest.mark.slow
@pytest.mark.parametrize("key", ["objective", "trainer"])
def test_a_config_beside_a_checkpoint_runs_no_code_unless_it_is_given(tmp_path, monkeypatch, capsys, key):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    run = tiny.train(tmp_path / "theirs", objective="nat", trainer__max_epochs=1)
    (tmp_path / f"their_{key}.py").write_text("open('imported', 'w').close()\nfrom lightning import Callback as Own\n")
    config, own = yaml.safe_load((run / "config.yaml").read_text()), {"class_path": f"their_{key}.Own"}
    config[key] |= own if key == "objective" else {"callbacks": [own]}
    (run / "config.yaml").write_text(yaml.safe_dump(config))

    for words in (["--ckpt_path", run / "last.ckpt"], ["--out", run, "--ckpt_path=last"]):
        assert "names code to run" in refusal(capsys, *words)
    assert not (tmp_path / "imported").exists()
    if key == "trainer":
        main(["fit", "--config", str(run / "config.yaml"), "--out", str(run), "--ckpt_path=last"])
        assert (tmp_path / "imported").exists()


@pytest.mark.slow
def test_a_run_of_0_1_0_that_left_a_key_empty_goes_on_as_it_ran(tmp_path):
    tiny.train(tmp_path, objective="nat", data__augment=False, trainer__max_epochs=1)
    stored = torch.load(tmp_path / "last.ckpt", weights_only=True)
    stored["robustvit"]["config"]["data"]["augment"] = None
    torch.save(stored, tmp_path / "last.ckpt")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored["robustvit"]["config"]))
    main(["fit", "--out", str(tmp_path), "--ckpt_path=last", "--trainer.max_epochs=2"])
    resumed = read_checkpoint(tmp_path / "last.ckpt")
    assert (resumed.step, resumed.data.augment) == (6, False)
