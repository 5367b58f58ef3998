"""The strategies from beyond the two papers."""

import copy

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EMAWeightAveraging
from torch.nn import functional as F

import robustvit
from robustvit.errors import InputError
from robustvit.models.build import new_classifier
from robustvit.models.config import ModelConfig
from robustvit.models.pretrained import load_pretrained
from robustvit.strategies import APGD, MART, NFGSM, NFGSMGCE
from tests import tiny

EPS = 8 / 255


def test_mart_equals_its_formula_and_stays_finite_when_sure_and_wrong():
    model, (images, labels) = tiny.classifier().double(), tiny.batch()
    images, attacked = images.double(), 1 - images.double()
    clean, wrong = model(images).softmax(1), model(attacked).softmax(1)
    is_label = F.one_hot(labels, 10).bool()
    divergence = (clean * (clean / wrong).log()).sum(1)
    expected = -wrong[is_label].log() - (1 - wrong.masked_fill(is_label, 0).amax(1)).log()
    expected = (expected + 5 * (1 - clean[is_label]) * divergence).mean()
    actual = MART().loss(model, images, attacked, labels)
    torch.testing.assert_close(actual.double(), expected, rtol=1e-5, atol=0)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
    assert MART().loss(lambda x: 1e4 * model(x), images, attacked, labels).isfinite()


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.3), ("L2", 4.0)])
def test_two_step_apgd_equals_the_reference(norm, eps):
    reference = pytest.importorskip("pyautoattack.autopgd_base")
    model, (images, labels) = tiny.classifier(), tiny.batch(16)
    attack = reference.APGDAttack(model, n_iter=2, norm=norm, eps=eps, device="cpu")
    attack.init_hyperparam(images)
    expected = attack.attack_single_run(images, labels, x_init=images)[0]
    actual = APGD(norm=norm.lower(), eps=eps).perturb(model, images, labels)
    assert ((actual - expected).abs() > 1e-4).float().mean() < 0.001


def test_n_fgsm_equals_its_formula_and_leaves_the_ball():
    model, (images, labels) = tiny.classifier(), tiny.batch()
    torch.manual_seed(1)
    noisy = (images + torch.empty_like(images).uniform_(-2 * EPS, 2 * EPS)).clamp(0, 1).requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model(noisy), labels), noisy)
    torch.manual_seed(1)
    actual = NFGSM().perturb(model, images, labels)
    torch.testing.assert_close(actual, (noisy + EPS * gradient.sign()).clamp(0, 1))
    assert (actual - images).abs().max() > 2.9 * EPS


@pytest.mark.parametrize("q", [0.001, 0.7, 1])
def test_the_generalised_cross_entropy_equals_its_formula(q):
    model, (images, labels) = tiny.classifier(), tiny.batch()
    right = model(1 - images).double().softmax(1)[range(4), labels]
    torch.testing.assert_close(
        NFGSMGCE(q=q).loss(model, images, 1 - images, labels), ((1 - right**q) / q).mean().float()
    )


class Record(Callback):
    """The starting network, and each step's batch and resulting weights."""

    def on_train_start(self, trainer, module):
        self.start, self.batches, self.weights = copy.deepcopy(module.classifier), [], []

    def on_train_batch_end(self, trainer, module, output, batch, index):
        self.batches.append(batch)
        self.weights.append(copy.deepcopy(module.classifier.state_dict()))


PLAIN_SGD = {"optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0}, "schedule": {"name": "constant", "warmup": 0}}


@pytest.mark.slow
def test_an_awp_step_with_smoothed_labels_equals_its_formula(tmp_path):
    record = Record()
    strategies = {"objective": "nat", "awp__gamma": 0.05, "label_smoothing__amount": 0.2}
    tiny.train(tmp_path, "cnn", extra=[record], trainer__max_steps=1, **strategies, **PLAIN_SGD)
    images, labels = record.batches[0]

    def gradients(model):
        loss = -((0.8 * F.one_hot(labels, 10) + 0.02) * model(images).log_softmax(1)).sum(1).mean()
        return torch.autograd.grad(loss, list(model.parameters()))

    moved = copy.deepcopy(record.start)
    for weight, gradient in zip(moved.parameters(), gradients(copy.deepcopy(moved)), strict=True):
        if weight.ndim > 1 and gradient.any():
            weight.data += 0.05 * weight.data.norm() * gradient / gradient.norm()
    steps = zip(record.start.named_parameters(), gradients(moved), strict=True)
    expected = moved.state_dict() | {name: weight - 0.1 * gradient for (name, weight), gradient in steps}
    torch.testing.assert_close(record.weights[0], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_the_average_follows_its_formula_is_what_loads_and_leaves_training_alone(tmp_path):
    averaged, plain = Record(), Record()
    tiny.train(tmp_path / "ema", "cnn", extra=[averaged], objective="nat", ema__decay=0.3, **PLAIN_SGD)
    tiny.train(tmp_path / "plain", "cnn", extra=[plain], objective="nat", **PLAIN_SGD)
    torch.testing.assert_close(averaged.weights, plain.weights, rtol=0, atol=0)

    expected = plain.start.state_dict()
    for step, weights in enumerate(plain.weights, 1):
        decay = min(0.3, (1 + step) / (10 + step))
        expected = {
            key: decay * expected[key] + (1 - decay) * value if value.is_floating_point() else value
            for key, value in weights.items()
        }
    torch.testing.assert_close(robustvit.load(tmp_path / "ema/last.ckpt").state_dict(), expected)
    assert tiny.metrics(tmp_path / "ema", "val/clean_loss") != tiny.metrics(tmp_path / "plain", "val/clean_loss")


@pytest.mark.slow
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_eps_climbs_in_training_and_is_whole_in_validation(tmp_path, accelerator):
    class Measure(Callback):
        def on_train_start(self, trainer, module):
            self.reached = []

        def on_train_batch_end(self, trainer, module, output, batch, index):
            self.reached.append(float((module.attacker(*batch) - batch[0]).abs().max()))
            assert module.scores.threat.eps == 0.2

    measure, trainer = Measure(), {"accelerator": accelerator, "devices": 1, "max_epochs": 2}
    objective = {"class_path": "fgsm", "eps": 0.2}
    tiny.train(tmp_path, extra=[measure], objective=objective, eps_warmup__warmup="5/6", trainer=trainer)
    assert measure.reached == pytest.approx([0.02, 0.06, 0.1, 0.14, 0.18, 0.2], abs=1e-6)


def test_a_conv_stem_gives_the_same_tokens_and_takes_pretrained_blocks(tmp_path):
    plain = tiny.classifier()
    torch.save(plain.backbone.state_dict(), tmp_path / "plain.pth")
    model = new_classifier(ModelConfig(**tiny.MODELS["vit"], conv_stem=True), plain.spec.class_names, 16)
    load_pretrained(model, str(tmp_path / "plain.pth"))

    convolutions = [layer for layer in model.backbone.patch_embed.modules() if isinstance(layer, torch.nn.Conv2d)]
    assert [(layer.out_channels, *layer.kernel_size) for layer in convolutions] == [(12, 3, 3), (24, 3, 3), (24, 1, 1)]
    assert model.backbone.patch_embed(tiny.batch()[0]).shape == (4, 16, 24)
    torch.testing.assert_close(model.backbone.blocks.state_dict(), plain.backbone.blocks.state_dict())


@pytest.mark.parametrize(
    ("family", "settings", "reason"),
    [("swin", {"model__conv_stem": True}, "needs a ViT"), ("vit", {"objective": "nat", "eps_warmup": True}, "NAT has")],
)
def test_what_cannot_work_together_says_so(tmp_path, family, settings, reason):
    with pytest.raises(InputError, match=reason):
        tiny.train(tmp_path, family, **settings)


@pytest.mark.slow
def test_ema_leaves_swins_position_index_alone_where_lightnings_average_does_not(tmp_path):
    class Spy(Callback):
        def on_validation_batch_end(self, trainer, module, *_):
            seen.append(module.classifier.get_buffer(name).clone())

    fresh, seen = tiny.classifier("swin"), []
    name = next(key for key, _ in fresh.named_buffers() if key.endswith("position_index"))
    settings = {"objective": "nat", "trainer__max_epochs": 1}
    tiny.train(tmp_path / "ours", "swin", extra=[Spy()], ema__decay=0.9, **settings)
    tiny.train(tmp_path / "theirs", "swin", extra=[EMAWeightAveraging(decay=0.9), Spy()], **settings)
    assert [torch.equal(each, fresh.get_buffer(name)) for each in seen] == [True, False]
