import copy
import random
import types

import numpy as np
import pytest
import torch
from torch import nn

import robustvit
from robustvit.errors import InputError
from robustvit.evaluation import measure
from robustvit.evaluation.verdict import WARNINGS

EPS = 0.12


def small_cnn(classes=4, channels=3):
    layers = [nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.AdaptiveAvgPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, classes))


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: (model(x), None),
        lambda model, x: [model(x)],
        lambda model, x: {"features": x, "logits": model(x)},
        lambda model, x: {"out": model(x)},
        lambda model, x: types.SimpleNamespace(logits=model(x)),
        lambda model, x: model(x)[:, :, None, None],
        lambda model, x: model(x).double().squeeze(),
        lambda model, x: model(x.mul_(2) / 2),
        lambda model, x: nn.functional.pad(model(x), (0, 1), value=-torch.inf),
    ],
)
def test_each_kind_of_output_gives_the_same_result(digits, wrap, call):
    model, images, labels = digits
    plain = robustvit.evaluate(model, images[:17], labels[:17], EPS, batch_size=8)
    report = robustvit.evaluate(wrap(model, call), images[:17], labels[:17], EPS, batch_size=8)
    assert (report.clean_accuracy, report.attacks, report.warnings) == (plain.clean_accuracy, plain.attacks, [])


@pytest.mark.parametrize(("classes", "shape"), [(1, (3, 6, 6)), (2, (1, 5, 9)), (1000, (3, 9, 5))])
def test_any_number_of_logits_and_any_shape_of_image(classes, shape):
    model, images = small_cnn(classes, shape[0]).eval(), torch.rand(12, *shape)
    model[-1].bias.data -= model(images).mean(0).detach()

    def predict(batch):
        return model(batch).argmax(1) if classes > 1 else (model(batch)[:, 0] > 0).long()

    report = robustvit.evaluate(model, images, predict(images), 0.02)
    assert report.clean_accuracy == 1
    assert report.adversarial.shape == images.shape
    assert report.robust_accuracy == pytest.approx((predict(report.adversarial) == predict(images)).double().mean())
    assert report.robust_accuracy < 1


def test_an_exported_module_is_evaluated_like_its_source(digits):
    model, images, labels = digits
    exported = torch.export.export(model, (images,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]).module()
    report = robustvit.evaluate(exported, images, labels, 0.05)
    assert (report.attacks, report.warnings) == (robustvit.evaluate(*digits, 0.05).attacks, [])


class Counting(nn.Module):
    """Changes a buffer at every call, even in eval mode."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, images):
        self.calls += 1
        return images


@pytest.mark.parametrize(("suite", "dtype"), [("adaptive", torch.bfloat16), ("reit", torch.float32)])
def test_the_model_and_all_random_state_come_back_as_they_were(suite, dtype):
    model, images = nn.Sequential(Counting(), small_cnn()).to(dtype), torch.rand(3, 3, 6, 6)
    model[1][0].bias.requires_grad_(False)
    model(images.to(dtype)).sum().backward()
    model[1][1].eval()
    model[1][-1].bias.grad = None

    def snapshot():
        return copy.deepcopy(
            (
                [module.training for module in model.modules()],
                {name: (value.dtype, value.tolist()) for name, value in model.state_dict().items()},
                [(id(p), p.requires_grad, p.grad if p.grad is None else p.grad.tolist()) for p in model.parameters()],
                (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist(), images.tolist()),
            )
        )

    before = snapshot()
    robustvit.evaluate(model, images, [0, 1, 2], suite=suite)
    assert snapshot() == before
    with pytest.raises(InputError):
        robustvit.evaluate(model, images, [0, 1, 9], suite=suite)
    assert snapshot() == before


def test_the_callers_modes_and_layout_change_nothing(digits):
    model, images, labels = digits
    plain = robustvit.evaluate(model, images[:20], labels[:20], EPS)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        given = images[:20].clone(memory_format=torch.channels_last), labels[:20].clone()
        report = robustvit.evaluate(model, *given, EPS)
    assert report == plain
    assert torch.equal(report.adversarial, plain.adversarial)


def test_the_seed_alone_decides_a_random_models_result(digits, wrap):
    model, images, labels = digits
    noisy = wrap(model, lambda model, x: model(x + 0.2 * torch.randn_like(x)))
    first, again, other = (robustvit.evaluate(noisy, images, labels, EPS, "quick", seed) for seed in (1, 1, 2))
    assert first == again
    assert first.robust_accuracy != other.robust_accuracy


def test_passes_equal_an_independent_count_and_batches_keep_their_limit(digits, wrap, monkeypatch):
    model, images, labels = digits
    sizes, grad = [], torch.autograd.grad

    def counted(model, x):
        sizes.append(len(x))
        return model(x)

    def counted_grad(loss, x, **options):
        sizes.append(len(x))
        return grad(loss, x, **options)

    # A hook in the model would miss the backward passes through a trace.
    monkeypatch.setattr(torch.autograd, "grad", counted_grad)
    report = robustvit.evaluate(wrap(model, counted), images, labels, EPS, batch_size=7)
    assert report.passes == sum(sizes)
    assert max(sizes) == 7


def test_chunks_change_no_verdict(digits, monkeypatch):
    whole = robustvit.evaluate(*digits, 0.05)
    monkeypatch.setattr(measure, "CHUNK_IMAGES", 50)
    chunked = robustvit.evaluate(*digits, 0.05)
    model, _, labels = digits
    assert torch.equal(model(chunked.adversarial).argmax(1) == labels, model(whole.adversarial).argmax(1) == labels)
    assert chunked.robust_accuracy == whole.robust_accuracy


@pytest.mark.parametrize("bad", [lambda x: 1 - x, lambda x: x * torch.nan])
def test_an_attack_that_breaks_the_budget_is_forced_back_inside(digits, monkeypatch, bad):
    monkeypatch.setattr("robustvit.evaluation.single_attacks.pgd", lambda model, images, *_: bad(images))
    report = robustvit.evaluate(*digits, 0.01, "quick")
    assert (report.adversarial - digits[1]).abs().max() <= 0.01 + 1e-6
    assert report.attacks["PGD-10"] > 0.8


@pytest.mark.parametrize("suite", ["adaptive", "quick", "lightweight", "autoattack"])
def test_eps_zero_and_images_that_are_all_wrong(digits, suite):
    model, images, labels = digits
    report = robustvit.evaluate(model, images, labels, 0, suite)
    assert report.robust_accuracy == report.clean_accuracy > 0.8
    assert robustvit.evaluate(model, images, model(images).argmin(1), EPS, suite).robust_accuracy == 0


def test_arrays_lists_and_a_pixel_just_below_zero_are_taken(digits):
    model, images, labels = digits
    report = robustvit.evaluate(model, images.double().numpy() - 3e-8, labels.tolist(), 0.01, "quick")
    assert report.clean_accuracy == pytest.approx((model(images).argmax(1) == labels).double().mean())
    assert report.adversarial.min() == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"images": torch.full((2, 3, 6, 6), -2.1)}, "-2.1.*normalised"),
        ({"images": torch.full((2, 3, 6, 6), 255.0)}, "divide them by 255"),
        ({"images": torch.zeros(2, 3, 6, 6, dtype=torch.uint8)}, "divide them by 255"),
        ({"images": torch.full((2, 3, 6, 6), torch.nan)}, "NaN"),
        ({"images": torch.rand(3, 6, 6)}, r"\(N, C, H, W\)"),
        ({"images": torch.rand(0, 3, 6, 6)}, "empty"),
        ({"images": torch.rand(2, 6, 6, 3)}, r"fails on images of shape \(6, 6, 3\)"),
        ({"labels": [0, 4]}, "0 to 4, but the model's classes are 0 to 3"),
        ({"labels": [-1, 0]}, "labels run from -1"),
        ({"labels": [0]}, "one for each image"),
        ({"labels": [0.5, 1]}, "whole numbers"),
        ({"labels": ["cat", "dog"]}, "labels must be a tensor"),
        ({"eps": 8}, "8/255"),
        ({"eps": -0.1}, "at least 0"),
        ({"norm": "l2"}, "no default eps"),
        ({"norm": "l2", "eps": 0.5, "suite": "reit"}, "L-inf attacks"),
        ({"suite": "strong"}, "choose from adaptive"),
        ({"suite": "shift"}, "robustvit evaluate"),
        ({"batch_size": 0}, "batch_size"),
        ({"device": "cuda:99"}, "no device"),
        ({"device": "gpu"}, "cpu, cuda"),
        ({"model": len}, "nn.Module"),
        ({"call": lambda model, x: model(x) * torch.nan}, "NaN"),
        ({"call": lambda model, x: model(x).argmax(1) - 9}, "returns labels from -"),
        ({"call": lambda model, x: {"a": x, "b": x}}, "no logits"),
        ({"call": lambda model, x: x}, r"not \(images, classes\)"),
    ],
)
def test_bad_input_is_refused_with_its_cause(wrap, change, cause):
    given = {"model": small_cnn(), "images": torch.rand(2, 3, 6, 6), "labels": [0, 1]} | change
    if "call" in given:
        given["model"] = wrap(given["model"], given.pop("call"))
    with pytest.raises(InputError, match=cause):
        robustvit.evaluate(**given)


@pytest.mark.gpu
@pytest.mark.parametrize("suite", ["adaptive", "reit", "autoattack"])
def test_a_gpu_agrees_with_the_cpu_and_the_model_comes_home(digits, suite):
    model, images, labels = digits
    state = torch.cuda.get_rng_state()
    report = robustvit.evaluate(model, images[:30], labels[:30], EPS, suite, device="cuda")
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert report.robust_accuracy == pytest.approx((model(report.adversarial).argmax(1) == labels[:30]).double().mean())
    on_cpu = robustvit.evaluate(model, images[:30], labels[:30], EPS)
    assert report.robust_accuracy == pytest.approx(on_cpu.robust_accuracy, abs=0.04)


@pytest.mark.gpu
def test_a_noisy_masked_model_on_a_gpu(digits, wrap):
    model, images, labels = digits
    bare = robustvit.evaluate(model, images, labels, EPS)
    masked = wrap(copy.deepcopy(model), lambda model, x: model(x.detach() + 0.01 * torch.randn_like(x))).cuda()
    report = robustvit.evaluate(masked, images.cuda(), labels.cuda(), EPS)
    assert {WARNINGS["random"], WARNINGS["no gradient"]} < set(report.warnings)
    assert report.robust_accuracy <= bare.robust_accuracy + 0.04


def test_a_threat_in_the_place_of_eps_is_told_its_name(digits):
    with pytest.raises(InputError, match=r"give threat=L2\(1.5\)"):
        robustvit.evaluate(*digits, robustvit.L2(1.5))
