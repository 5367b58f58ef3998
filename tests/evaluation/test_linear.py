"""Every suite on linear models, whose robust accuracy has a closed form."""

import sys

import pytest
import torch
from pyautoattack import AutoAttack
from torch import nn

import robustvit

pytestmark = pytest.mark.slow


def linear_case(classes, count, shape=(3, 4, 5)):
    model = nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), classes))
    # Classes of unequal strength, so that the likeliest is often not the easiest.
    model[1].weight.data *= 0.5 + torch.rand(classes, 1)
    model[1].bias.data = -model[1].weight.data.sum(1) / 2
    # Many pixels at 0 or 1, where the box cuts the ball.
    images = (torch.rand(count, *shape) * 1.4 - 0.2).clamp(0, 1)
    return model, images, model(images).argmax(1)


def exactly_robust(model, images, labels, norm, eps):
    weight, bias, pixels = model[1].weight.double(), model[1].bias.double(), images.flatten(1).double()[:, None]
    slopes = weight[None] - weight[labels][:, None]
    if norm == "linf":
        worst = (pixels + eps * slopes.sign()).clamp(0, 1)
    else:
        # The optimum is clip(x + t slope), for the t at which it meets the sphere.
        low, high = torch.zeros_like(slopes[..., :1]), torch.full_like(slopes[..., :1], 1e4)
        for _ in range(60):
            middle = (low + high) / 2
            worst = (pixels + middle * slopes).clamp(0, 1)
            inside = (worst - pixels).norm(dim=2, keepdim=True) <= eps
            low, high = torch.where(inside, middle, low), torch.where(inside, high, middle)
    return ((slopes * worst).sum(2) + bias - bias[labels][:, None]).amax(1) <= 0


@pytest.mark.parametrize("classes", [2, 3, 10, 100])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.01), ("linf", 0.03), ("l2", 0.06), ("l2", 0.2)])
def test_adaptive_finds_the_closed_form_on_every_image(classes, norm, eps):
    model, images, labels = linear_case(classes, 300)
    expected = exactly_robust(model, images, labels, norm, eps)
    report = robustvit.evaluate(model, images, labels, eps, norm=norm, batch_size=512)
    assert 0 < expected.sum() < len(images)
    assert torch.equal(model(report.adversarial).argmax(1) == labels, expected)
    assert report.robust_accuracy == pytest.approx(expected.double().mean())
    assert report.warnings == []


def test_adaptive_finds_a_steep_class_that_is_not_among_the_nine_likeliest():
    model, images, _ = linear_case(30, 50)
    model[1].weight.data[-1] *= 3
    model[1].bias.data[-1] = -model[1].weight.data[-1].sum() / 2 - 1.5
    labels = model(images).argmax(1)
    report = robustvit.evaluate(model, images, labels, 0.02)
    assert torch.equal(
        model(report.adversarial).argmax(1) == labels, exactly_robust(model, images, labels, "linf", 0.02)
    )


@pytest.mark.parametrize(
    ("suite", "norm", "eps", "classes"),
    [
        ("quick", "linf", 0.02, 10),
        ("quick", "l2", 0.15, 10),
        ("lightweight", "linf", 0.02, 10),
        ("reit", "linf", 0.02, 5),
        ("reit", "linf", 0.05, 2),
        ("autoattack", "linf", 0.02, 5),
        ("autoattack", "l2", 0.3, 3),
    ],
)
def test_every_suite_stays_in_the_ball_and_above_the_closed_form(suite, norm, eps, classes, monkeypatch):
    def with_few_queries(attack, *args, **kwargs):
        attack.square.n_queries = 50
        return run(attack, *args, **kwargs)

    run = AutoAttack.run_standard_evaluation
    monkeypatch.setattr(AutoAttack, "run_standard_evaluation", with_few_queries)
    model, images, labels = linear_case(classes, 24, (1, 6, 18))
    report = robustvit.evaluate(model, images, labels, eps, suite, norm=norm)
    survives = model(report.adversarial).argmax(1) == labels
    expected = exactly_robust(model, images, labels, norm, eps)
    assert (report.adversarial - images).flatten(1).norm({"linf": torch.inf, "l2": 2}[norm], dim=1).max() <= eps + 1e-6
    assert 0 <= report.adversarial.min() <= report.adversarial.max() <= 1
    assert survives[expected].all()
    assert report.robust_accuracy == pytest.approx(survives.double().mean())
    assert report.robust_accuracy < 1
    bounded = [accuracy for name, accuracy in report.attacks.items() if name not in ("DeepFool", "CW")]
    assert report.robust_accuracy <= min(bounded)
    if suite == "autoattack":
        assert torch.equal(survives, expected)
        assert list(report.attacks) == ["AutoAttack" if classes > 3 else "AutoAttack (without DLR)"]


def test_deepfool_stays_out_of_the_robust_accuracy_and_reports_its_distance(tmp_path):
    suite = tmp_path / "deepfool.yaml"
    suite.write_text(
        "{format: 1, name: d, version: 1, attacks: [{name: D, method: torchattacks, attack: deepfool, steps: 50}]}"
    )
    model, _, _ = linear_case(2, 1)
    images = 0.4 + 0.2 * torch.rand(41, 3, 4, 5)
    logits, slope = model(images).detach(), model[1].weight.detach().diff(dim=0)
    distances = 1.02 * logits.diff().abs() * slope.abs().max() / slope.square().sum()

    report = robustvit.evaluate(model, images, logits.argmax(1), 0.01, str(suite))
    assert report.attacks["D"] == 0
    assert report.attack_details["D"]["median_distance"] == pytest.approx(distances.median().item(), rel=1e-3)
    assert report.robust_accuracy == report.attacks["D within eps"] == pytest.approx((distances > 0.01).double().mean())


def test_lightweight_scores_its_attacks_on_correct_images_and_the_worst_case_on_all():
    model, images, labels = linear_case(2, 40)
    robust = exactly_robust(model, images, labels, "linf", 0.02)[10:].sum().item()
    labels[:10] = 1 - labels[:10]
    report = robustvit.evaluate(model, images, labels, 0.02, "lightweight")
    assert report.attacks == pytest.approx(dict.fromkeys(["FGSM", "PGD", "MIM"], robust / 30))
    assert report.attack_details["PGD"]["samples"] == 30
    assert report.robust_accuracy == pytest.approx(robust / 40)


def test_the_reference_leaves_the_trace_function_alone():
    model, images, labels = linear_case(4, 2)
    before = sys.gettrace()
    tracer = before or (lambda *_: None)
    sys.settrace(tracer)
    try:
        robustvit.evaluate(model, images, labels, 0.5, "autoattack")
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
