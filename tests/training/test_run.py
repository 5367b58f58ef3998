import copy
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback
from torch.nn import functional as F

from robustvit.errors import InputError
from robustvit.models.checkpoint import read_checkpoint
from robustvit.strategies import head_first
from robustvit.training.hardware import choose_precision
from robustvit.training.options import TrainerConfig
from robustvit.training.resume import resume_point
from robustvit.training.validation import ValidationScores
from tests import tiny

EVERYTHING = {"objective": "smart_plus", "reit": True, "clip": True, "unfreeze": True, "ard_prm": True}
ON_GPU = {"trainer__accelerator": "gpu", "trainer__devices": 1, "trainer__precision": "auto"}


def stop_after(step):
    def signal_self(trainer, *_):
        if trainer.global_step == step:
            os.kill(os.getpid(), signal.SIGTERM)

    return LambdaCallback(on_train_batch_start=signal_self)


@pytest.mark.slow
def test_fit_equals_a_plain_training_loop(tmp_path):
    class Record(Callback):
        def on_train_start(self, trainer, module):
            self.model, self.batches = tiny.classifier(), []
            self.model.load_state_dict(module.classifier.state_dict())

        def on_train_batch_start(self, trainer, module, batch, index):
            self.batches.append(copy.deepcopy(batch))

    record = Record()
    optimizer = {"name": "sgd", "lr": 0.1, "weight_decay": 0.01}
    objective = {"class_path": "fgsm", "random_start": False}
    tiny.train(
        tmp_path, extra=[record], objective=objective, optimizer=optimizer, schedule={"name": "step", "warmup": 0}
    )

    sgd = torch.optim.SGD(record.model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    for rate, (images, labels) in zip([0.1, 0.1, 0.1, 0.01, 0.001, 0.001], record.batches, strict=True):
        (gradient,) = torch.autograd.grad(F.cross_entropy(record.model(images.requires_grad_()), labels), images)
        sgd.param_groups[0]["lr"] = rate
        sgd.zero_grad()
        F.cross_entropy(record.model((images + 8 / 255 * gradient.sign()).clamp(0, 1)), labels).backward()
        sgd.step()
    stored = read_checkpoint(tmp_path / "last.ckpt").weights
    torch.testing.assert_close(stored, record.model.backbone.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "step", "settings"),
    [
        pytest.param("vit", 2, EVERYTHING, id="at an epoch's end"),
        pytest.param("vit", 0, EVERYTHING, id="in the first epoch"),
        pytest.param("swin", 4, EVERYTHING, id="in a later epoch"),
        pytest.param("cnn", 3, {"objective": "smart_plus", "unfreeze__finish_by": 1}, id="with frozen BatchNorm"),
        pytest.param("vit", 2, {"objective": "nat", "trainer__accumulate_grad_batches": 2}, id="when accumulating"),
        *(
            pytest.param("vit", step, {"objective": name, "unfreeze": True, "recipes": True}, id=name)
            for step, name in enumerate(["mart", "apgd", "n_fgsm"], 2)
        ),
        pytest.param("vit", 4, {"objective": "apgd", "recipes": True} | ON_GPU, id="apgd, GPU", marks=pytest.mark.gpu),
        pytest.param("vit", 4, EVERYTHING | ON_GPU, id="on a GPU", marks=pytest.mark.gpu),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, family, step, settings):
    settings = {"trainer__max_epochs": 3, "data__size": 16, **settings}
    if settings.pop("recipes", False):
        settings |= tiny.recipes(tmp_path)
    unbroken, broken = tiny.train(tmp_path / "unbroken", family, **settings), tmp_path / "broken"
    with pytest.raises(SystemExit, match="143"):
        tiny.train(broken, family, extra=[stop_after(step)], **settings)
    assert read_checkpoint(broken / "last.ckpt").step == step + 1

    tiny.train(broken, family, resume=broken / "last.ckpt", **settings)
    for name in ("last.ckpt", "best.ckpt"):
        torch.testing.assert_close(tiny.weights(broken / name), tiny.weights(unbroken / name), rtol=0, atol=0)
    for column in ("train/loss", "train/lr", "val/robust_loss"):
        assert tiny.metrics(broken, column) == tiny.metrics(unbroken, column)


@pytest.mark.slow
@pytest.mark.parametrize("during", ["the head's fit", "the sanity check"])
def test_a_signal_before_the_first_step_saves_too(tmp_path, monkeypatch, during):
    settings = {"objective": "nat", "head_first": True, "trainer__num_sanity_val_steps": 2}
    unbroken, broken = tiny.train(tmp_path / "unbroken", **settings), tmp_path / "broken"
    owner, name = (head_first, "_features") if during == "the head's fit" else (Callback, "on_sanity_check_end")
    original = getattr(owner, name)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *given: signal.raise_signal(signal.SIGTERM) or original(*given))
        with pytest.raises(SystemExit, match="143"):
            tiny.train(broken, **settings)

    tiny.train(broken, resume=broken / "last.ckpt", **settings)
    torch.testing.assert_close(tiny.weights(broken / "last.ckpt"), tiny.weights(unbroken / "last.ckpt"), rtol=0, atol=0)


@pytest.mark.slow
def test_a_finished_run_stays_as_it_is_or_can_be_extended(tmp_path):
    tiny.train(tmp_path, objective="nat")
    before = (tmp_path / "metrics.csv").read_text()
    tiny.train(tmp_path, resume=tmp_path / "last.ckpt", objective="nat")
    assert (tmp_path / "metrics.csv").read_text() == before
    tiny.train(tmp_path, resume=tmp_path / "last.ckpt", objective="nat", trainer__max_epochs=3)
    assert tiny.metrics(tmp_path, "step").count(8) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"reit": True}, "its reit is None"),
        ({"model__arguments__depth": 1}, "its model.arguments"),
        ({"optimizer__lr": 0.5}, "its optimizer.lr is 0.001, and this run's is 0.5"),
        ({"objective": "fgsm"}, "its objective.class_path is nat"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_before_anything_is_written(tmp_path, change, reason):
    tiny.train(tmp_path, objective="nat", trainer__max_epochs=1)
    before = (tmp_path / "config.yaml").read_text()
    with pytest.raises(InputError, match=reason):
        tiny.train(tmp_path, resume=tmp_path / "last.ckpt", **{"objective": "nat", **change})
    assert (tmp_path / "config.yaml").read_text() == before


@pytest.mark.slow
def test_no_run_overwrites_another(tmp_path):
    first = tiny.train(tmp_path / "first", objective="nat", trainer__max_epochs=1)
    with pytest.raises(InputError, match="already holds a run"):
        tiny.train(first, objective="nat")
    with pytest.raises(InputError, match="already holds a run"):
        tiny.train(first, resume=first / "best.ckpt", objective="nat")
    with FileLock(first / ".run.lock"), pytest.raises(InputError, match="another run is writing"):
        tiny.train(first, resume=first / "last.ckpt", objective="nat")

    branch = tiny.train(tmp_path / "branch", resume=first / "last.ckpt", objective="nat", optimizer__lr=1e-3)
    assert read_checkpoint(branch / "best.ckpt").step == 6


def test_a_job_that_slurm_requeues_goes_on_by_itself(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").touch()
    assert resume_point(tmp_path, None) is None
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert resume_point(tmp_path, None) == tmp_path / "last.ckpt"


@pytest.mark.slow
def test_a_requeued_job_with_no_out_finds_the_folder_of_each_of_its_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    steps, settings = [], {"objective": "nat", "trainer__limit_val_batches": 0}
    count = LambdaCallback(on_train_batch_start=lambda trainer, *_: steps.append(trainer.global_step))
    finished = tiny.train(None, **settings)
    with pytest.raises(SystemExit, match="143"):
        tiny.train(None, extra=[stop_after(3)], **settings)

    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    first, second = (tiny.train(None, extra=[count], **settings) for _ in range(2))
    assert (first, steps) == (finished, [4, 5])
    assert sorted(Path("runs").iterdir()) == [first, second]


def script_scores(monkeypatch, **columns):
    rows = iter([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
    monkeypatch.setattr(ValidationScores, "finish", lambda _: {f"{k}_accuracy": v for k, v in next(rows).items()})


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "best_step"), [("pgd", 6), ("nat", 3)])
def test_best_is_chosen_by_robust_accuracy_or_for_nat_by_clean(tmp_path, monkeypatch, objective, best_step):
    script_scores(monkeypatch, clean=[0.9, 0.6, 0.7], robust=[0.1, 0.5, 0.4])
    tiny.train(tmp_path, objective=objective, trainer__max_epochs=3)
    assert [read_checkpoint(tmp_path / name).step for name in ("best.ckpt", "last.ckpt")] == [best_step, 9]


@pytest.mark.slow
@pytest.mark.parametrize(("robust", "warnings"), [([0.4, 0.01, 0.0], 1), ([0.4, 0.8, 0.85], 0)])
def test_collapse_of_single_step_training_is_reported_once(tmp_path, monkeypatch, caplog, robust, warnings):
    script_scores(monkeypatch, clean=[0.9] * 3, fgsm=[0.45, 0.85, 0.9], robust=robust)
    tiny.train(tmp_path, objective="fgsm", trainer__max_epochs=3)
    assert caplog.text.count("has collapsed: in epoch 2") == caplog.text.count("has collapsed") == warnings


@pytest.mark.slow
def test_validation_counts_each_image_once_and_scores_the_final_weights(tmp_path):
    data = {"name": "digits", "batch_size": 8, "train_images": 40, "validation_images": 23}
    trainer = {"max_steps": 7, "check_val_every_n_epoch": 5, "num_sanity_val_steps": 1, "accelerator": "cpu"}
    tiny.train(tmp_path, objective="nat", reit=True, data=data, trainer=trainer)
    assert tiny.metrics(tmp_path, "val/images") == [23]
    assert read_checkpoint(tmp_path / "best.ckpt").step == 7


@pytest.mark.slow
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    def ruin(trainer, module):
        if trainer.current_epoch == 1:
            module.classifier.backbone.head.weight.data.fill_(float("nan"))

    with pytest.raises(InputError, match="diverged by step 6"):
        tiny.train(tmp_path, objective="nat", extra=[LambdaCallback(on_train_epoch_start=ruin)])
    assert read_checkpoint(tmp_path / "last.ckpt").step == 3


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        *(({name: True}, "bf16-mixed") for name in ("amx_bf16", "avx512_bf16", "bf16")),
        *(({name: True, "avx512_bf16": False}, "32-true") for name in ("avx2", "avx512_f")),
    ],
)
def test_a_cpu_gets_bf16_only_with_the_instructions_for_it(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert choose_precision(TrainerConfig(accelerator="cpu")) == expected


@pytest.mark.slow
def test_a_users_objective_is_one_class_in_their_own_file(tmp_path, monkeypatch):
    (tmp_path / "my_objective.py").write_text(
        "from robustvit.strategies import Objective\n"
        "class Constant(Objective):\n"
        "    def __init__(self, level: float, **threat):\n"
        "        super().__init__(**threat)\n"
        "        self.level = level\n"
        "    def loss(self, model, images, attacked, labels):\n"
        "        return 0 * model(attacked).sum() + self.level\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    objective = {"class_path": "my_objective.Constant", "init_args": {"level": "1/4", "eps": 0.2}}
    run = tiny.train(tmp_path / "run", objective=objective)
    assert tiny.metrics(run, "train/loss") == [0.25] * 6
    assert read_checkpoint(run / "last.ckpt").threat.eps == 0.2


@pytest.mark.slow
def test_a_model_that_predicts_one_class_for_every_image_is_named(tmp_path, caplog):
    def silence(trainer, module):
        module.classifier.backbone.head.weight.data.zero_()

    settings = {"objective": "nat", "data__validation_images": 20, "optimizer__lr": 0}
    tiny.train(tmp_path, extra=[LambdaCallback(on_train_start=silence)], **settings)
    assert caplog.text.count("predicts one class for every validation image") == 1


@pytest.mark.slow
def test_a_model_whose_answers_differ_is_not(tmp_path, caplog):
    settings = {"objective": "nat", "data__validation_images": 20, "data__train_images": 200, "trainer__max_epochs": 1}
    tiny.train(tmp_path, "cnn", optimizer__lr=0.01, **settings)
    assert tiny.metrics(tmp_path, "val/same_answer_share")[0] < 1
    assert "predicts one class" not in caplog.text
