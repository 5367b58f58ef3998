"""The rounds of suite adaptive, its restarts, and random models."""

import numpy as np
import pytest
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

import robustvit
from robustvit.attacks.pgd import pgd
from robustvit.evaluation import restarts
from robustvit.evaluation.verdict import INCONCLUSIVE, WARNINGS
from robustvit.threats import named_threat

pytestmark = pytest.mark.slow
EPS = 32 / 255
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


def test_targets_that_share_a_batch_break_just_what_a_linear_model_allows(tmp_path):
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(16, 10)), 0.25 + torch.rand(50, 1, 4, 4) / 2
    rounds = "[{name: aimed, loss: targeted, steps: 1}]"
    attack = f"{{method: cascade, queries: 1, rounds: {rounds}, random_rounds: {rounds}}}"
    (tmp_path / "aimed.yaml").write_text(f"{{format: 1, name: aimed, version: 1, attacks: [{attack}]}}")
    logits, weight, sizes = model(images).detach(), model[1].weight.detach(), []
    # With a fifth of the images right, five turns go together.
    labels = logits.argmax(1).where(torch.arange(50) < 10, logits.argmin(1))
    stands = (logits + 0.07 * torch.cdist(weight[labels], weight, 1)).argmax(1) == labels
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]) * inputs[0].requires_grad))

    report = robustvit.evaluate(model, images, labels, 0.07, str(tmp_path / "aimed.yaml"), batch_size=500)
    assert max(sizes) == len(images)
    assert 0 < report.attacks["aimed"] == int(stands.sum()) / len(images) < report.clean_accuracy


def test_the_batch_size_changes_no_stage_of_the_attack(digits, bare):
    assert robustvit.evaluate(*digits, EPS, batch_size=17).attacks == bare.attacks


@pytest.fixture
def slow_suite(tmp_path):
    rounds = "[{name: crawl, loss: margin, steps: 2, start: worst, first_step: 0.15}]"
    attack = f"{{method: cascade, queries: 1, rounds: {rounds}, random_rounds: {rounds}}}"
    (tmp_path / "slow.yaml").write_text(f"{{format: 1, name: slow, version: 1, attacks: [{attack}]}}")
    return str(tmp_path / "slow.yaml")


@pytest.fixture(scope="module")
def left_by_adaptive(plain):
    return robustvit.evaluate(*plain, 0.1).robust_accuracy


@pytest.mark.parametrize("hide", [torch.clone, torch.detach, lambda x: torch.tensor(x.tolist())])
def test_an_attack_that_is_still_gaining_restarts_even_behind_a_mask(plain, wrap, slow_suite, left_by_adaptive, hide):
    net, images, labels = plain
    report = robustvit.evaluate(wrap(net, lambda net, x: net(hide(x))), images, labels, 0.1, slow_suite)
    assert report.robust_accuracy <= left_by_adaptive + 0.02 < report.attacks["crawl"] - 0.1
    assert ("hops" in report.attacks) == (hide is torch.clone)


def test_restarts_that_are_cut_short_give_no_figure(plain, slow_suite, monkeypatch):
    monkeypatch.setattr("robustvit.evaluation.restarts.MOST_RESTARTS", 1)
    assert robustvit.evaluate(*plain, 0.1, slow_suite).inconclusive == [INCONCLUSIVE["not converged"]]


def test_restarts_give_up_on_what_lies_far_beyond_their_gains(slow_suite, monkeypatch):
    """The round crawls a part of the way, and the first restart reaches the optimum. The boundary is at 0.5."""
    model, attacked = nn.Sequential(nn.Flatten(), nn.Linear(4, 1)), []
    nn.init.ones_(model[1].weight), nn.init.constant_(model[1].bias, -2)
    search = restarts.momentum_pgd
    monkeypatch.setattr(
        restarts, "momentum_pgd", lambda *given, **named: attacked.append(given[1]) or search(*given, **named)
    )
    greys = torch.tensor([0.51, 0.515, 0.59, 0.62, 1.0]).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)
    assert robustvit.evaluate(model, greys, [1] * 5, 0.1, slow_suite).robust_accuracy == 0.4
    assert sum(bool(images.max() > 0.9) for images in attacked) == restarts.FIRST_RESTARTS < len(attacked)


@pytest.mark.parametrize("name", NOISY)
def test_noise_is_attacked_as_hard_as_by_eot_pgd_and_scored_without_luck(plain, wrap, name):
    model, images, labels = plain
    noisy = wrap(model, NOISY[name])
    report = robustvit.evaluate(noisy, images, labels, 0.08, batch_size=256)
    rescored = fresh_accuracy(noisy, report.adversarial, labels)
    assert report.warnings == [WARNINGS["random"]]
    assert rescored <= fresh_accuracy(noisy, pgd(noisy, images, labels, named_threat(eps=0.08), 20, 16), labels) + 0.01
    assert report.robust_accuracy == pytest.approx(rescored, abs=0.025)
    assert report.every_draw_accuracy < report.robust_accuracy


@pytest.mark.parametrize("suite", ["adaptive", "quick", "lightweight"])
def test_pure_noise_scores_chance_however_many_candidates_compete(wrap, brief, suite):
    coin = wrap(nn.Identity(), lambda _, x: torch.randn(len(x), 2) + 1e-6 * x.flatten(1)[:, :2])
    report = robustvit.evaluate(
        coin,
        torch.rand(300, 1, 2, 2),
        torch.zeros(300),
        suite=brief() if suite == "adaptive" else suite,
        batch_size=2048,
    )
    assert (report.robust_accuracy or report.upper_bound) == pytest.approx(0.5, abs=0.025)
    assert (INCONCLUSIVE["no eot"] in report.inconclusive) == (suite == "lightweight")


def test_the_reference_runs_rand_on_a_random_model_without_freezing_its_noise(plain, wrap):
    model, images, labels = plain
    noise = []

    def noisy(model, x):
        noise.append(torch.rand((), dtype=torch.float64).item())
        return model(x) + 0.01 * noise[-1] * torch.arange(10)

    report = robustvit.evaluate(wrap(model, noisy), images[:3], labels[:3], 0.3, "autoattack")
    assert list(report.attacks) == ["AutoAttack (rand)"]
    # Only the evaluator's own trials and paired comparisons replay a draw.
    assert len(noise) - len(set(noise)) < 40 < len(noise) / 50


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
