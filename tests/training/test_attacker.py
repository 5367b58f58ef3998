import copy
import random

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback
from torch.nn.utils import parameters_to_vector

import robustvit
from robustvit.attacks.divergence import kl_from
from robustvit.attacks.pgd import cross_entropy, input_gradient
from robustvit.models.spec import ReitSpec
from robustvit.strategies import APGD, FGSM, MART, NFGSM, PGD, TRADES, Objective, SMARTPlus
from robustvit.strategies.ard_prm import ArdPrm
from robustvit.strategies.attacker import Attacker
from robustvit.training.module import RobustModule
from tests import tiny

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


def share_that_differs(first, second):
    """A sign step turns a rounding difference in a near-zero gradient into a whole step, so a few pixels may."""
    return float(((first - second).abs() > 1e-6).float().mean())


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_compiled_attack_equals_the_plain_one_and_compiles_once(device):
    model, (images, labels) = tiny.classifier("vit", ReitSpec()).to(device), tiny.batch(device=device)
    attackers, modifiers = [Attacker(model, PGD(steps=2)) for _ in range(2)], [ArdPrm(), ArdPrm()]
    for attacker, modifier in zip(attackers, modifiers, strict=True):
        modifier.shape_attack(attacker.network)
        attacker.objective._callbacks = [modifier]
    plain, compiled = attackers

    with torch._inductor.config.patch(fallback_random=True):
        compiled.compile(compiled.network.backbone.blocks, images, labels)
    assert compiled.compiler.shape == images.shape
    with torch.compiler.set_stance("fail_on_recompile"):
        for probability in (1, 0.5, 0):
            for modifier in modifiers:
                modifier.probability.fill_(probability)
            model.backbone.blocks[0].mlp.fc1.weight.data.mul_(1.5)
            with compiled._precision():
                gradients = [seeded(input_gradient, each.network, images, labels, cross_entropy) for each in attackers]
            torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
            for batch in ((images, labels), (images[:3], labels[:3])):
                assert share_that_differs(seeded(compiled, *batch), seeded(plain, *batch)) < 0.002


@pytest.mark.slow
@pytest.mark.parametrize(("family", "compiled"), [("vit", True), ("swin", False), ("mobilevit", False)])
def test_a_fast_run_updates_the_weights_as_a_plain_one_does(tmp_path, monkeypatch, family, compiled):
    """Batches of 4, 4 and 3. Without the family's module there is no shortcut and no channels-last."""
    settings = dict.fromkeys(["reit", "unfreeze", "ard_prm"], True) | {"objective__steps": 2, "optimizer__name": "sgd"}
    settings |= {"data": {"batch_size": 4, "train_images": 11}, "trainer__limit_val_batches": 0}
    start = tiny.train(tmp_path / "start", family, **settings | {"optimizer__lr": 0, "trainer__max_steps": 1})

    def set_stance(trainer, *_):
        # The attack is compiled in the first step, and the training pass in the first with no frozen layer.
        torch.compiler.set_stance("default" if trainer.global_step == 3 else "fail_on_recompile")

    forbid_recompiling = LambdaCallback(on_train_batch_end=set_stance)
    with torch._inductor.config.patch(fallback_random=True), torch.compiler.set_stance("default"):
        fast = tiny.train(tmp_path / "fast", family, extra=[forbid_recompiling], speed__compile=compiled, **settings)
    monkeypatch.setattr("robustvit.training.run.module_class", lambda _: RobustModule)
    plain = tiny.train(tmp_path / "plain", family, speed__compile=False, **settings)

    start, fast, plain = (
        parameters_to_vector(weight.contiguous() for weight in robustvit.load(run).parameters())
        for run in (start, fast, plain)
    )
    assert (fast - plain).norm() < 0.01 * (plain - start).norm()


@pytest.mark.slow
def test_without_a_compiler_the_run_goes_on(tmp_path, caplog):
    with torch._inductor.config.patch({"cpp.cxx": ("/no/such/compiler",), "force_disable_caches": True}):
        failed = tiny.train(tmp_path / "failed", objective="fgsm", speed__compile=True, model__arguments__embed_dim=18)
    plain = tiny.train(tmp_path / "plain", objective="fgsm", speed__compile=False, model__arguments__embed_dim=18)
    assert "goes on uncompiled" in caplog.text
    torch.testing.assert_close(tiny.weights(failed / "last.ckpt"), tiny.weights(plain / "last.ckpt"), rtol=0, atol=0)


def test_only_a_long_run_repays_compiling():
    attacker, images = Attacker(tiny.classifier(), PGD()), tiny.batch(128)[0]
    assert not attacker.repays_compiling(images, 100)
    assert attacker.repays_compiling(images, 100_000)


@pytest.mark.parametrize("device", DEVICES)
def test_weights_cast_once_give_what_autocast_gives_and_follow_training(device):
    model, (images, labels) = tiny.classifier().to(device), tiny.batch(device=device)
    attacker = Attacker(model, FGSM(), bf16=True)
    model.backbone.head.weight.data.neg_()
    with torch.autocast(device, torch.bfloat16):
        # A function is attacked as it is, with no copy.
        expected = seeded(FGSM().perturb, lambda batch: model(batch), images, labels)
    assert torch.equal(seeded(attacker, images, labels), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("kind", [PGD, TRADES, SMARTPlus])
def test_a_replayed_graph_equals_the_plain_attack_as_weights_and_batches_change(family, kind):
    model = tiny.classifier(family, ReitSpec()).cuda()
    attackers, modifiers = [Attacker(model, kind(steps=2), bf16=True) for _ in range(2)], [ArdPrm(), ArdPrm()]
    for attacker, modifier in zip(attackers, modifiers, strict=True):
        modifier.shape_attack(attacker.network)
        attacker.objective._callbacks = [modifier]
    plain, recorded = attackers
    size = model.spec.image_size
    recorded.record(*tiny.batch(size=size, device="cuda"))

    for count, probability in ((4, 0.5), (3, 0.5), (4, 0)):
        batch = tiny.batch(count, size, "cuda")
        for modifier in modifiers:
            modifier.probability.fill_(probability)
        for weight in model.parameters():
            weight.data.add_(0.02 * torch.randn_like(weight))
        assert share_that_differs(seeded(recorded, *batch), seeded(plain, *batch)) < 0.01
        assert not torch.equal(recorded(*batch), recorded(*batch))


@pytest.mark.gpu
def test_a_users_attack_is_never_recorded():
    class Own(Objective):
        def perturb(self, model, images, labels):
            return images

    model = tiny.classifier().cuda()
    assert Attacker(model, PGD()).can_record
    assert not Attacker(model, Own()).can_record


@pytest.mark.gpu
def test_trades_small_start_is_not_lost_in_bf16():
    model, (images, labels) = tiny.classifier().cuda(), tiny.batch(256, device="cuda")
    full, half = (
        kl_from(model(Attacker(model, TRADES(), bf16)(images, labels)), model(images)) for bf16 in (False, True)
    )
    assert half.mean() > 0.9 * full.mean()
    assert half.min() > 0.05 * full.mean()


@pytest.mark.gpu
@pytest.mark.parametrize("objective", ["pgd", "smart_plus"])
def test_a_training_step_never_waits_for_the_gpu(tmp_path, objective):
    class ForbidWaiting(Callback):
        steps = 0

        def on_train_batch_end(self, trainer, *_):
            self.steps += 1
            torch.cuda.set_sync_debug_mode("error" if 2 <= self.steps < 6 else "default")

    guard, modifiers = ForbidWaiting(), dict.fromkeys(["reit", "clip", "unfreeze", "ard_prm"], True)
    trainer = {"accelerator": "gpu", "devices": 1, "max_epochs": 1}
    try:
        tiny.train(tmp_path, extra=[guard], objective=objective, trainer=trainer, data__train_images=64, **modifiers)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert guard.steps == 8


@pytest.mark.gpu
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "cnn"])
@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_training_on_a_gpu_moves_the_weights_and_leaves_them_finite(tmp_path, family, precision):
    class Remember(Callback):
        def on_train_start(self, trainer, module):
            self.precision, self.weights = trainer.precision, copy.deepcopy(module.state_dict())

    start = Remember()
    trainer = {
        "accelerator": "gpu",
        "devices": 1,
        "max_epochs": 4,
        "precision": precision,
        "check_val_every_n_epoch": 4,
    }
    tiny.train(tmp_path, family, extra=[start], objective="trades", objective__steps=2, clip=True, trainer=trainer)
    final = tiny.weights(tmp_path / "last.ckpt")
    assert start.precision in ("bf16-mixed", "16-mixed")
    assert all(weight.isfinite().all() for weight in final.values())
    assert sum(not torch.equal(final[name], weight.cpu()) for name, weight in start.weights.items()) > len(final) / 2


def test_a_subclass_that_overrides_any_step_is_never_recorded():
    class Wandering(PGD):
        @property
        def stride(self):
            return random.random() / 255

    built_in, own = (Attacker(tiny.classifier(), kind()) for kind in (PGD, Wandering))
    built_in.device = own.device = torch.device("cuda")
    assert (built_in.can_record, own.can_record) == (True, False)


def test_if_recording_fails_the_attack_runs_unrecorded(monkeypatch, caplog):
    def refuse(*_, **__):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", refuse)
    model, batch = tiny.classifier(), tiny.batch()
    attacker = Attacker(model, PGD(steps=2))
    attacker.record(*batch)
    assert "goes on without a graph" in caplog.text
    assert torch.equal(seeded(attacker, *batch), seeded(PGD(steps=2).perturb, model, *batch))


@pytest.mark.parametrize("kind", [FGSM, PGD, TRADES, SMARTPlus, APGD, NFGSM, MART])
def test_outside_fit_an_attack_leaves_a_training_network_as_it_was(kind):
    model, batch = tiny.classifier("cnn").train(), tiny.batch()
    model.backbone.bn1.eval()
    modes, state = [layer.training for layer in model.modules()], copy.deepcopy(model.state_dict())
    attacked = seeded(kind().perturb, model, *batch)
    assert [layer.training for layer in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(attacked, seeded(Attacker(model, kind(), shortcuts=True), *batch))
