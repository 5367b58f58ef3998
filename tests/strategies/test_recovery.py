"""Runs whose model is made to give one answer."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from robustvit.errors import InputError
from robustvit.models.checkpoint import read_checkpoint
from robustvit.training.validation import ValidationScores
from tests import tiny

# One step an epoch, and every image gets class 0 in the epochs that `collapsed` names.
SETTINGS = {"objective": "n_fgsm", "threat__eps": 0.1, "data__validation_images": 10, "data__batch_size": 22}


def collapsed(epochs, eps):
    def answer(trainer, module):
        logits = torch.eye(10)[[0] * 10] if trainer.current_epoch in epochs else torch.eye(10).roll(1, 0)
        module.classifier.register_forward_hook(lambda _, __, output: 0 * output + logits[: len(output)])

    return LambdaCallback(
        on_validation_start=answer,
        on_validation_end=lambda _, module: module.classifier._forward_hooks.clear(),
        on_train_batch_end=lambda _, module, *__: eps.append(round(module.objective.threat.eps, 6)),
    )


@pytest.mark.slow
def test_eps_starts_again_over_half_of_the_rest_and_a_resume_goes_on_with_that(tmp_path):
    settings, whole, resumed = SETTINGS | {"recovery": True, "trainer__max_epochs": 6}, [], []
    tiny.train(tmp_path / "whole", extra=[collapsed({1}, whole)], **settings)
    assert whole == [0.1, 0.1, 0.01, 0.06, 0.1, 0.1]

    def stop(trainer, _):
        if trainer.current_epoch == 3:
            raise InputError("cut off")

    with pytest.raises(InputError, match="cut off"):
        tiny.train(tmp_path, extra=[collapsed({1}, resumed), LambdaCallback(on_train_epoch_start=stop)], **settings)
    tiny.train(tmp_path, resume=tmp_path / "last.ckpt", extra=[collapsed({1}, resumed)], **settings)
    assert resumed == whole


@pytest.mark.slow
def test_a_run_that_stays_collapsed_stops(tmp_path):
    with pytest.raises(InputError, match=r"after epoch 3 .* half the --threat\.eps"):
        tiny.train(tmp_path, extra=[collapsed(range(9), [])], recovery=True, trainer__max_epochs=9, **SETTINGS)


@pytest.mark.slow
def test_one_answer_is_not_the_best_even_if_it_scores_highest(tmp_path, monkeypatch):
    names = "images", "robust_accuracy", "fgsm_accuracy", "same_answer_share"
    epochs = iter([(10, 0.5, 0.5, 0.8), (10, 0.9, 0.9, 1)])
    monkeypatch.setattr(ValidationScores, "finish", lambda _: dict(zip(names, torch.tensor(next(epochs)), strict=True)))
    tiny.train(tmp_path, trainer__max_epochs=2, **SETTINGS)
    assert read_checkpoint(tmp_path / "best.ckpt").step == 1
