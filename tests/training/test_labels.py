"""Training on mixed images, from a teacher, with one output and with many labels."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

import robustvit
from robustvit import InputError, Linf
from robustvit.commands import main
from robustvit.strategies import MART, PGD, RSLAD
from robustvit.training.catalogue import objectives
from tests import tiny

GENERATOR = torch.Generator().manual_seed(0)
# Each channel is dark or bright as a whole, and that is a label.
TRUTH = torch.randint(2, (160, 3), generator=GENERATOR)
IMAGES = 0.2 + 0.5 * TRUTH[..., None, None] + 0.1 * torch.rand(160, 3, 8, 8, generator=GENERATOR)
CLASSES = TRUTH[:, 0] + TRUTH[:, 1]
WITH_LABELS = sorted(objectives().keys() - {"fare", "tecoa", "mart", "rslad"})


def linear(outputs, *after):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, outputs), *after)


def fit(model, labels, out, steps=2, **settings):
    trainer = {"max_epochs": -1, "max_steps": steps, "logger": False, "enable_progress_bar": False}
    trainer |= {"check_val_every_n_epoch": 100, "precision": "32-true"} | settings.pop("trainer", {})
    usual = {"batch_size": 32, "optimizer": {"lr": 0.3}, "trainer": trainer, "out": out}
    return robustvit.fit(model, (IMAGES[:120], labels[:120]), **usual | settings)


@pytest.mark.parametrize("after", [[], [nn.Sigmoid()]])
@pytest.mark.parametrize("labels", [TRUTH, TRUTH[:, :1]])
def test_many_labels_and_a_single_output_are_learnt(tmp_path, after, labels):
    run = fit(linear(labels.shape[1], *after), labels.float(), tmp_path, 40, objective="fgsm")
    for model in (run.model, robustvit.load(tmp_path, model=linear(labels.shape[1], *after))):
        assert robustvit.evaluate(model, IMAGES[120:], labels[120:], suite="quick").robust_accuracy == 1
    assert tiny.metrics(tmp_path, "val/robust_accuracy") == [1]


def test_the_loss_on_many_labels_is_binary_cross_entropy(tmp_path):
    model = linear(3)
    expected = F.binary_cross_entropy_with_logits(model(IMAGES[:120]), TRUTH[:120].float())
    settings = {"batch_size": 120, "validation": (IMAGES[120:], TRUTH[120:]), "trainer": {"log_every_n_steps": 1}}
    fit(model, TRUTH, tmp_path, 1, objective="nat", **settings)
    assert tiny.metrics(tmp_path, "train/loss") == [pytest.approx(expected.item())]


def test_a_named_model_with_many_labels_is_not_taken_for_one_with_classes(tmp_path, capsys):
    run = fit("wrn_10_1", TRUTH, tmp_path / "run", objective="nat")
    with pytest.raises(InputError, match="trained on many labels"):
        robustvit.evaluate(robustvit.load(run.folder), IMAGES[120:], CLASSES[120:])
    Image.new("RGB", (8, 8), (9, 200, 9)).save(tmp_path / "a.png")
    main(["predict", str(tmp_path / "a.png"), "--checkpoint", str(run.folder)])
    highest = run.model(torch.tensor([9, 200, 9]).view(1, 3, 1, 1).expand(1, 3, 8, 8) / 255).sigmoid().max()
    assert f"{highest:.1%}" in capsys.readouterr().out


@pytest.mark.parametrize("objective", WITH_LABELS)
def test_every_objective_takes_mixed_images_with_extra_ones_and_many_labels(tmp_path, objective):
    pixels = np.random.default_rng(0).integers(256, size=(30, 8, 8, 3), dtype=np.uint8)
    np.savez(tmp_path / "extra.npz", image=pixels, label=np.arange(30) % 3)
    data = {"augment": ["idbh", "cutmix", "mixup"], "extra": str(tmp_path / "extra.npz")}
    for name, labels, settings in [("mixed", CLASSES, {"data": data}), ("many", TRUTH, {})]:
        before = (model := linear(3))[2].weight.clone()
        fit(model, labels, tmp_path / name, objective=objective, **settings)
        assert 0 < (model[2].weight - before).norm() < 10


@dataclass(eq=False, kw_only=True)
class Watching(PGD):
    def perturb(self, model, images, labels):
        self.attacked = images, labels
        return super().perturb(model, images, labels)

    def loss(self, model, images, attacked, labels):
        self.trained = images, labels
        return super().loss(model, images, attacked, labels)


def test_the_attack_and_the_loss_see_the_same_mixed_batch_which_a_resumed_run_sees_too(tmp_path):
    whole, resumed = Watching(), Watching()
    settings = {"data": {"augment": ["randaugment", "erasing", "mixup"]}}
    fit(linear(3), CLASSES, tmp_path / "whole", 3, objective=whole, **settings)
    fit(linear(3), CLASSES, tmp_path / "parts", 2, objective=Watching(), **settings)
    fit(linear(3), CLASSES, tmp_path / "parts", 3, objective=resumed, ckpt_path="last", **settings)
    assert whole.attacked[1].shape == (32, 3)
    assert all(map(torch.equal, whole.attacked * 2, whole.trained + resumed.trained))


@dataclass(eq=False, kw_only=True)
class Indexing(PGD):
    def loss(self, model, images, attacked, labels):
        return -model(attacked).gather(1, labels[:, None]).mean()


@pytest.mark.parametrize(
    ("model", "labels", "settings", "cause"),
    [
        (
            linear(3),
            CLASSES,
            {"objective": MART(), "data": {"augment": ["cutmix"]}},
            "MART cannot take the soft labels",
        ),
        (linear(3), CLASSES, {"objective": Indexing(), "data": {"augment": ["mixup"]}}, "Indexing cannot take"),
        (linear(3), TRUTH, {"objective": "mart"}, "cannot take many labels"),
        (linear(3), TRUTH, {"data": {"augment": ["cutmix"]}}, "many labels"),
        (linear(4), TRUTH, {}, "3 labels, and the model has 4 outputs"),
        (linear(3), CLASSES, {"data": {"augment": ["cutout"]}}, "randaugment, idbh, erasing"),
        (linear(3), CLASSES, {"objective": RSLAD(teacher=linear(4))}, "teacher has 4 classes, and the model 3"),
        (linear(3), CLASSES, {"objective": "rslad"}, "needs objective.teacher"),
        (linear(3), CLASSES, {"optimizer": {"nesterov": True}}, "is for optimizer.name sgd"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, model, labels, settings, cause):
    with pytest.raises(InputError, match=cause):
        fit(model, labels, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_rslad_is_the_papers_loss_and_its_attack_raises_the_second_term():
    student, teacher, images = linear(3), linear(3), IMAGES[:8]
    objective = RSLAD(teacher=teacher, threat=Linf(0.1))
    attacked = objective.perturb(student, images, CLASSES[:8])

    def divergence(points):
        return F.kl_div(student(points).log_softmax(1), teacher(images).softmax(1), reduction="batchmean")

    expected = divergence(images) / 6 + 5 * divergence(attacked) / 6
    torch.testing.assert_close(objective.loss(student, images, attacked, CLASSES[:8]), expected)
    assert divergence(attacked) > 1.1 * divergence(images)


def test_a_student_learns_its_teachers_classes_by_name_and_inherits_what_it_has_seen(tmp_path):
    def named(classes):
        return robustvit.wrap(linear(2), classes=classes)

    teacher = fit(named(["dark", "bright"]), TRUTH[:, 0], tmp_path / "teacher", 40, objective="nat").model
    weights = {key: each.clone() for key, each in teacher.state_dict().items()}
    # The student's labels say nothing, and its images are others.
    data, trainer = (
        (IMAGES[120:], torch.arange(40) % 2),
        {"max_epochs": 40, "check_val_every_n_epoch": 40, "logger": False},
    )
    settings = {"objective": RSLAD(teacher=teacher, steps=1), "optimizer": {"lr": 0.3}, "trainer": trainer}
    student = robustvit.fit(named(["bright", "dark"]), data, out=tmp_path / "student", **settings).model
    assert torch.equal(student(IMAGES).argmax(1), 1 - TRUTH[:, 0])
    assert all(torch.equal(each, weights[key]) for key, each in teacher.state_dict().items())
    with pytest.raises(InputError, match="trained or validated on all"):
        robustvit.evaluate(student, IMAGES[:120], TRUTH[:120, 0])


def test_nesterovs_first_step_is_longer_by_the_momentum(tmp_path):
    steps = []
    for nesterov in (False, True):
        torch.manual_seed(0)
        before = (model := linear(3))[2].weight.clone()
        optimizer = {"name": "sgd", "lr": 0.1, "nesterov": nesterov}
        fit(model, CLASSES, tmp_path / str(nesterov), 1, objective="nat", optimizer=optimizer)
        steps.append(model[2].weight - before)
    torch.testing.assert_close(steps[1], 1.9 * steps[0])


def test_rslad_learns_from_a_teachers_logits_whatever_it_ends_in_and_whatever_the_labels():
    teacher, student = (nn.Sequential(nn.Flatten(), nn.Linear(192, 3)) for _ in range(2))
    images, soft = IMAGES[:8], torch.rand(8, 3).softmax(1)
    expected = F.kl_div(student(images).log_softmax(1), teacher(images).softmax(1), reduction="batchmean")
    objective = RSLAD(teacher=nn.Sequential(teacher, nn.Softmax(1)))
    torch.testing.assert_close(objective.loss(student, images, images, soft), expected)
