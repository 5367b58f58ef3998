import copy
import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from lightning import Callback
from sklearn.linear_model import LogisticRegression

import robustvit
from robustvit.attacks.pgd import cross_entropy, input_gradient
from robustvit.errors import InputError
from robustvit.models.attention import attention_layers
from robustvit.models.build import build
from robustvit.models.heads import logistic_regression
from robustvit.models.reit import RandomTerm
from robustvit.models.speedups import frozen_copy
from robustvit.strategies import PGD, BatchStatistics
from robustvit.strategies.ard_prm import ArdPrm
from robustvit.training.optimizers import build_optimizer
from robustvit.training.options import OptimizerConfig
from robustvit.training.schedule import Schedule
from tests import tiny


class Watch(Callback):
    """Calls `look(module)` just before each optimiser step, after the modifiers have acted."""

    def __init__(self, look):
        self.look, self.seen = look, []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.seen.append(self.look(module))


def gradient_norm(module):
    return float(torch.cat([weight.grad.flatten() for weight in module.parameters()]).norm())


@pytest.mark.slow
def test_clipping_bounds_the_norm_and_logs_it_from_before(tmp_path):
    clipped, free = Watch(gradient_norm), Watch(gradient_norm)
    tiny.train(tmp_path / "clipped", extra=[clipped], objective="nat", clip__max_norm=0.01)
    tiny.train(tmp_path / "free", extra=[free], objective="nat")
    assert clipped.seen == pytest.approx([0.01] * 6, rel=1e-4)
    assert tiny.metrics(tmp_path / "clipped", "train/grad_norm")[0] == pytest.approx(free.seen[0], rel=1e-4)


def trained_parts(module):
    names = [name for name, weight in module.classifier.backbone.named_parameters() if weight.grad is not None]
    return {".".join(name.split(".")[: 1 + name.startswith("blocks")]) for name in names}


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "steps_per_group"), [(6, 3), (2, 1)], ids=["one an epoch", "short run"])
def test_groups_thaw_from_back_to_front(tmp_path, epochs, steps_per_group):
    watch = Watch(trained_parts)
    tiny.train(tmp_path, extra=[watch], objective="nat", unfreeze=True, trainer__max_epochs=epochs)
    thawing = [{"head"}, {"norm", "blocks.1"}, {"blocks.0"}, {"cls_token", "pos_embed", "patch_embed"}]
    assert watch.seen == [set().union(*thawing[: 1 + step // steps_per_group]) for step in range(3 * epochs)]


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_a_fused_optimiser_takes_a_late_layer_as_torchs_plain_one_does(name):
    fused, plain = ([torch.ones(3, requires_grad=True) for _ in range(2)] for _ in range(2))
    optimizers = {"sgd": partial(torch.optim.SGD, momentum=0.9), "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    for weights, optimizer in (
        (fused, build_optimizer(OptimizerConfig(name, lr=0.1, weight_decay=0.1), fused, fused=True)),
        (plain, optimizers[name](plain, lr=0.1, weight_decay=0.1)),
    ):
        for thawed in (1, 2, 2):
            optimizer.zero_grad()
            sum(weight.square().sum() for weight in weights[:thawed]).backward()
            optimizer.step()
    torch.testing.assert_close(fused, plain)


@pytest.mark.slow
def test_a_frozen_groups_batchnorm_stays_fixed_across_validation(tmp_path):
    watch = Watch(lambda module: int(module.classifier.backbone.bn1.num_batches_tracked))
    tiny.train(tmp_path, "cnn", extra=[watch], objective="fgsm", unfreeze__finish_by=0.8, trainer__max_epochs=3)
    assert watch.seen == [0] * 8 + [1]


@pytest.mark.slow
def test_reit_uses_plain_tokens_in_training_and_its_attack_and_searches_in_validation(tmp_path):
    uses = set()

    class Spy(Callback):
        def on_train_start(self, trainer, module):
            for name, network in {"model": module.classifier, "attack": module.attacker.network}.items():
                term = next(part for part in network.modules() if isinstance(part, RandomTerm))
                term.register_forward_hook(
                    lambda term, *_, name=name: uses.add(
                        (name, trainer.training, term.shared_search.chosen is not None)
                    )
                )

    tiny.train(tmp_path, extra=[Spy()], objective="fgsm", reit=True)
    assert uses == {("attack", True, False), ("model", True, False), ("model", False, True)}


def weakened(model, probability, **switches):
    modifier, network = ArdPrm(**switches), copy.deepcopy(model)
    modifier.shape_attack(network)
    modifier.probability.fill_(probability)
    return network, modifier


@pytest.mark.parametrize("family", ["swin", "mobilevit"])
def test_ard_drops_gradients_through_attention_and_keeps_the_forward_pass(family):
    model, (images, labels) = tiny.classifier(family).double(), tiny.batch()
    images, detached = images.double(), copy.deepcopy(model)
    for layer in attention_layers(detached):
        layer.register_forward_hook(lambda _, __, output: output.detach())
    for probability, expected in ((0, model), (1, detached)):
        network, _ = weakened(model, probability)
        assert torch.equal(network(images), model(images))
        assert torch.equal(*(input_gradient(each, images, labels, cross_entropy) for each in (network, expected)))


def test_ard_tosses_a_coin_for_each_block_and_pass():
    network, _ = weakened(tiny.classifier("swin"), 0.3)
    images, labels = tiny.batch(1)
    gradients = torch.stack([input_gradient(network, images, labels, cross_entropy) for _ in range(100)])
    _, counts = gradients.flatten(1).unique(dim=0, return_counts=True)
    assert len(counts) > 10
    assert counts.max() / 100 == pytest.approx(0.7**4, abs=0.1)


@pytest.mark.parametrize(("probability", "patches"), [(0, 0), (0.3, 4), (1, 16)])
def test_prm_resets_whole_patches(probability, patches):
    objective, (_, modifier) = PGD(), weakened(tiny.classifier(), probability)
    with objective.in_run(objective.threat, [modifier]):
        kept = objective.before_step(torch.ones(5, 3, 32, 32), torch.zeros(5, 3, 32, 32))
    by_patch = torch.nn.functional.avg_pool2d(kept, 8).mean(1).flatten(1)
    assert ((by_patch == 0).sum(1) == patches).all()
    assert ((by_patch == 1).sum(1) == 16 - patches).all()


@pytest.mark.slow
def test_ard_and_prm_fade_over_the_warm_up(tmp_path):
    watch = Watch(lambda module: float(module.config.modifiers[0].probability))
    tiny.train(tmp_path, extra=[watch], objective__steps=2, ard_prm__warmup=0.5)
    assert watch.seen == pytest.approx([1, 2 / 3, 1 / 3, 0, 0, 0])


@pytest.mark.parametrize(
    ("family", "objective", "reason"), [("vit", "nat", "NAT has none"), ("cnn", "pgd", "ARD needs")]
)
def test_pairs_that_make_no_sense_are_refused(tmp_path, family, objective, reason):
    with pytest.raises(InputError, match=reason):
        tiny.train(tmp_path, family, objective=objective, ard_prm=True)


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["fgsm", "pgd", "trades", "smart_plus"])
@pytest.mark.parametrize(
    ("family", "threat"), [("swin", {}), ("vit", {"objective__norm": "l2", "objective__eps": 0.5})]
)
def test_every_objective_runs_with_every_modifier(tmp_path, objective, family, threat):
    modifiers = dict.fromkeys(["reit", "clip", "unfreeze", "ard_prm"], True)
    tiny.train(tmp_path, family, objective=objective, trainer__max_epochs=1, **threat, **modifiers)
    assert [math.isfinite(loss) for loss in tiny.metrics(tmp_path, "train/loss")] == [True] * 3


@pytest.mark.parametrize(
    ("schedule", "reference"),
    [
        (Schedule("step", warmup=0), lambda lr, sgd: lr.MultiStepLR(sgd, [20, 30], 0.1)),
        (Schedule("cosine", warmup=0, restarts=3), lambda lr, sgd: lr.CosineAnnealingWarmRestarts(sgd, 10)),
        (
            Schedule("cosine", warmup=0.1),
            lambda lr, sgd: lr.SequentialLR(sgd, [lr.LinearLR(sgd, 1 / 4, 1, 3), lr.CosineAnnealingLR(sgd, 36)], [4]),
        ),
    ],
)
def test_schedules_equal_torchs(schedule, reference):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler = reference(torch.optim.lr_scheduler, optimizer)
    for step in range(40):
        assert schedule.factor(step, 40) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_with_batch_statistics_the_attack_sees_the_network_in_training_and_leaves_its_buffers():
    model, (images, _) = tiny.classifier("cnn").train(), tiny.batch()
    frozen, before = frozen_copy(model, torch.Tensor.detach), copy.deepcopy(model)
    BatchStatistics().shape_attack(frozen)
    attacked = frozen(images)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(attacked, before(images))
    assert not torch.allclose(attacked, model.eval()(images), atol=1e-3)


def test_the_first_head_is_scikit_learns_logistic_regression():
    torch.manual_seed(0)
    labels = torch.arange(60) % 3
    features = (5 + 7 * torch.randn(60, 4) + 6 * torch.eye(4)[labels]).double()
    scale = float(features.std(0, correction=0).mean())
    theirs = LogisticRegression(C=1 / (2 * 0.1 * 60 * scale**2), tol=1e-9).fit(features, labels)
    ours = torch.nn.functional.linear(features, *logistic_regression(features, labels, 3, penalty=0.1)).softmax(1)
    assert ours.numpy() == pytest.approx(theirs.predict_proba(features), abs=1e-3)


@pytest.mark.slow
def test_head_first_changes_the_head_alone_and_learns_with_no_step(tmp_path):
    settings = {"objective": "nat", "optimizer__lr": 0, "trainer__max_steps": 1, "data__augment": False}
    settings |= {"data__train_images": 200, "data__validation_images": 100, "data__batch_size": 100}
    plain, fitted = (tiny.train(tmp_path / str(on), head_first=on, **settings) for on in (False, True))
    before, after = (tiny.weights(run / "last.ckpt") for run in (plain, fitted))
    assert {key.split(".")[2] for key in before if not torch.equal(before[key], after[key])} == {"head"}
    assert tiny.metrics(fitted, "val/clean_accuracy")[0] > tiny.metrics(plain, "val/clean_accuracy")[0] + 0.15


def test_head_first_fits_a_single_output(tmp_path):
    spec = tiny.classifier("cnn").spec
    model = build(replace(spec, card=spec.card.with_classes((), 1, "default")))
    labels = torch.arange(40) % 2
    images = 0.3 * torch.rand(40, 3, 16, 16) + 0.7 * labels.view(-1, 1, 1, 1)
    model.backbone.requires_grad_(False).get_classifier().requires_grad_()
    trainer = {"max_epochs": 1, "limit_val_batches": 0, "precision": "32-true", "logger": False}
    robustvit.fit(
        model, (images, labels), objective="nat", head_first=True, optimizer={"lr": 0}, trainer=trainer, out=tmp_path
    )
    assert torch.equal((model(images) > 0).long(), labels[:, None])
