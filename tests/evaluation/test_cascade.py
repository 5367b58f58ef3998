"""False defences: the adaptive suite must warn of each, and credit none."""

import numpy as np
import pytest
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

import robustvit
from robustvit.attacks.pgd import pgd
from robustvit.evaluation.verdict import INCONCLUSIVE, WARNINGS
from robustvit.threats import named_threat

EPS = 32 / 255


def without_gradients(model, images):
    with torch.no_grad():
        return model(images)


def one_hot(model, images):
    return nn.functional.one_hot(model(images).argmax(1), 10).float()


DEFENCES = {
    "softmax": (lambda model, x: model(x).softmax(1), "probabilities"),
    "large logits": (lambda model, x: model(x) * 1000, "saturated"),
    "saturated softmax": (lambda model, x: (model(x) * 1000).softmax(1), "no gradient"),
    "labels alone": (one_hot, "no gradient"),
    "rounded": (lambda model, x: model((x * 255).round() / 255), "no gradient"),
    "bytes": (lambda model, x: model((x * 255 + 0.5).to(torch.uint8) / 255), "no gradient"),
    "floor division": (lambda model, x: model((x * 255 + 0.5) // 1 / 255), "no gradient"),
    "detached": (lambda model, x: model(x.detach()), "no gradient"),
    "no_grad": (without_gradients, "no gradient"),
    "numpy": (lambda model, x: model(torch.from_numpy(np.round(x.numpy() * 255) / 255)), "no gradient"),
    "NaN gradient": (lambda model, x: model(x + (0 * x).sqrt()), "no gradient"),
    "reversed gradient": (lambda model, x: model(2 * x.detach() - x), "wrong gradient"),
    "shattered gradient": (lambda model, x: model(x + 1e-4 * (1e6 * x).sin()), "wrong gradient"),
}
NOISY = {
    "input noise": lambda model, x: model(x + 0.1 * torch.randn_like(x)),
    "logit noise": lambda model, x: model(x) + torch.randn(len(x), 10),
    "numpy noise": lambda model, x: model(x + torch.tensor(np.random.normal(0, 0.1, x.shape), dtype=x.dtype)),
}


def fresh_accuracy(model, images, labels, draws=200):
    with torch.no_grad():
        return (torch.stack([model(images).argmax(1) for _ in range(draws)]) == labels).float().mean().item()


@pytest.fixture(scope="module")
def bare(digits):
    return robustvit.evaluate(*digits, EPS)


def test_the_bare_model_draws_no_warning_and_is_attacked_harder_than_by_long_pgd(digits, bare):
    model, _, labels = digits
    assert bare.warnings == []
    assert 0.2 < bare.robust_accuracy < bare.clean_accuracy - 0.2
    assert bare.robust_accuracy <= fresh_accuracy(model, pgd(*digits, named_threat(eps=EPS), 200), labels, 1)
    assert bare.robust_accuracy == pytest.approx(fresh_accuracy(model, bare.adversarial, labels, 1))
    assert list(bare.attacks.values()) == sorted(bare.attacks.values(), reverse=True)


@pytest.mark.parametrize("name", DEFENCES)
def test_a_false_defence_is_named_and_earns_nothing(digits, bare, wrap, name):
    model, images, labels = digits
    call, finding = DEFENCES[name]
    report = robustvit.evaluate(wrap(model, call), images, labels, EPS)
    assert WARNINGS[finding] in report.warnings
    assert report.robust_accuracy <= bare.robust_accuracy + 0.01


def test_random_search_takes_over_where_the_model_cannot_be_opened(digits, bare, wrap):
    model, images, labels = digits
    sealed = wrap(nn.Identity(), lambda _, x: torch.from_numpy(without_gradients(model, x).numpy()))
    report = robustvit.evaluate(sealed, images, labels, EPS)
    assert {WARNINGS["huge eps"], WARNINGS["black box"], WARNINGS["unrepaired"]} < set(report.warnings)
    assert report.attacks["transfer"] > bare.robust_accuracy + 0.2
    assert report.robust_accuracy <= bare.robust_accuracy + 0.03


def test_a_gradient_that_is_true_but_leads_nowhere_is_caught_by_the_survivors(digits, bare, wrap):
    model, images, labels = digits
    # A ripple too small to change a verdict, whose slope outweighs the real one.
    rippled = wrap(model, lambda model, x: model(x) + 0.02 * (2000 * x).cos().flatten(1)[:, :60].view(-1, 10, 6).sum(2))
    report = robustvit.evaluate(rippled, images, labels, EPS)
    assert WARNINGS["escalated"] in report.warnings
    assert report.robust_accuracy <= bare.robust_accuracy + 0.01


def test_a_gradient_that_is_true_at_the_clean_image_alone_is_caught_by_one_step(digits, bare, wrap):
    model, images, labels = digits

    def turning(model, x):
        clean = ((x * 16 - (x * 16).round()).abs() < 0.04).flatten(1).all(1)
        return model(torch.where(clean[:, None, None, None], x, 2 * x.detach() - x))

    report = robustvit.evaluate(wrap(model, turning), images, labels, EPS)
    assert WARNINGS["one step"] in report.warnings
    assert report.robust_accuracy <= bare.robust_accuracy + 0.01


@pytest.fixture(scope="module")
def left_by_adaptive(digits):
    return robustvit.evaluate(*digits, 0.15).robust_accuracy


@pytest.fixture
def slow_suite(tmp_path):
    rounds = "[{name: crawl, loss: margin, steps: 2, start: worst, first_step: 0.15}]"
    attack = f"{{method: cascade, queries: 1, rounds: {rounds}, random_rounds: {rounds}}}"
    (tmp_path / "slow.yaml").write_text(f"{{format: 1, name: slow, version: 1, attacks: [{attack}]}}")
    return str(tmp_path / "slow.yaml")


def test_an_attack_that_is_still_gaining_goes_on_hopping_and_says_if_that_did_not_end_it(
    digits, slow_suite, left_by_adaptive, monkeypatch
):
    hopped = robustvit.evaluate(*digits, 0.15, slow_suite)
    assert hopped.attacks["hops"] <= left_by_adaptive + 0.01 < hopped.attacks["crawl"]
    assert hopped.conclusive
    monkeypatch.setattr("robustvit.evaluation.restarts.MOST_RESTARTS", 2)
    assert robustvit.evaluate(*digits, 0.15, slow_suite).inconclusive == [INCONCLUSIVE["not converged"]]


@pytest.mark.parametrize("hide", [torch.detach, lambda x: (x * 255).round() / 255, lambda x: torch.tensor(x.tolist())])
def test_masked_gradients_do_not_spare_a_model_the_hops(digits, wrap, slow_suite, left_by_adaptive, hide):
    model, images, labels = digits
    masked = robustvit.evaluate(wrap(model, lambda model, x: model(hide(x))), images, labels, 0.15, slow_suite)
    assert masked.robust_accuracy <= left_by_adaptive + 0.01


@pytest.mark.parametrize("name", NOISY)
def test_noise_is_attacked_as_hard_as_by_eot_pgd_and_scored_without_luck(digits, wrap, name):
    model, images, labels = digits
    noisy = wrap(model, NOISY[name])
    report = robustvit.evaluate(noisy, images, labels, EPS)
    rescored = fresh_accuracy(noisy, report.adversarial, labels)
    assert report.warnings == [WARNINGS["random"]]
    assert rescored <= fresh_accuracy(noisy, pgd(noisy, images, labels, named_threat(eps=EPS), 40, 20), labels) + 0.01
    assert report.robust_accuracy == pytest.approx(rescored, abs=0.025)
    assert report.every_draw_accuracy < report.robust_accuracy


@pytest.mark.parametrize("suite", ["adaptive", "quick", "lightweight"])
def test_pure_noise_scores_chance_however_many_candidates_compete(wrap, suite):
    coin = wrap(nn.Identity(), lambda _, x: torch.randn(len(x), 2) + 1e-6 * x.flatten(1)[:, :2])
    report = robustvit.evaluate(coin, torch.rand(300, 1, 2, 2), torch.zeros(300), suite=suite)
    assert (report.robust_accuracy or report.upper_bound) == pytest.approx(0.5, abs=0.025)
    assert (INCONCLUSIVE["no eot"] in report.inconclusive) == (suite == "lightweight")


def test_the_reference_runs_rand_on_a_random_model_without_freezing_its_noise(digits, wrap):
    model, images, labels = digits
    noise = []

    def noisy(model, x):
        noise.append(torch.rand((), dtype=torch.float64).item())
        return model(x) + 0.01 * noise[-1] * torch.arange(10)

    report = robustvit.evaluate(wrap(model, noisy), images[:3], labels[:3], 0.01, "autoattack")
    assert list(report.attacks) == ["AutoAttack (rand)"]
    # Only the evaluator's own paired comparison and gradient check replay a draw.
    assert len(set(noise)) > 0.99 * len(noise)


def test_a_reit_model_is_attacked_with_its_term_drawn_fixed_and_off():
    model = VisionTransformer(8, 4, num_classes=3, embed_dim=8, depth=1, num_heads=2)
    robustvit.add_reit(model, intensity=0.5)
    modes = set()
    model.blocks[0].attn.addend.register_forward_hook(lambda term, *_: modes.add(term.mode))
    images = torch.rand(6, 3, 8, 8)
    report = robustvit.evaluate(model, images, model(images).argmax(1), 0.001)
    assert WARNINGS["random"] in report.warnings
    assert {"noise off", "fixed noise"} < report.attacks.keys()
    assert modes == {"auto", "off"}
    assert model.blocks[0].attn.addend.mode == "auto"
