"""A false defence gets the figure of the network behind it, or no figure. It never gets a higher one."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import robustvit
from robustvit import L1, L2, Linf, Patch, Union
from robustvit.attacks.margin import margin
from robustvit.attacks.pgd import ascend
from robustvit.evaluation.verdict import INCONCLUSIVE, MASKED_SMOOTHING, WARNINGS
from tests.evaluation.false_defences import BROKEN, HIDDEN, one_hot

pytestmark = pytest.mark.slow
THREAT = Linf(20 / 255)
SIGNS = {
    "probabilities": ["softmax", "saturated softmax"],
    "no gradient": ["one-hot", "labels", "rounded", "bytes", "floor division", "detached", "no_grad", "NaN gradient"],
    "wrong gradient": ["reversed gradient", "shattered gradient", "turning gradient", "decoy gradient"],
    "jumps": ["decoy scores", "constant confidence"],
    "escalated": ["rippled", "rounded in NumPy", "custom backward"],
}


def standing(model, examples, labels):
    answers = model(examples)
    return int(((answers.argmax(1) if answers.ndim == 2 else answers) == labels).sum())


def count(report):
    return round(report.robust_accuracy * report.samples, 2)


def by_hand(smooth_model, images, labels):
    """An attack that is written for the defence: 60 steps along a gradient that knows what it does."""
    return ascend(smooth_model, images, labels, THREAT, start=images, steps=60, step_size=THREAT.eps / 8, loss=margin)


def left_by_hand(model, smooth_model, images, labels):
    return standing(model, by_hand(smooth_model, images, labels), labels)


@pytest.fixture(scope="module")
def evaluate(plain, brief):
    def evaluate(model, threat=THREAT, suite=None):
        return robustvit.evaluate(model, *plain[1:], threat=threat, suite=suite or brief(), batch_size=256)

    return evaluate


@pytest.fixture(autouse=True)
def _few_restarts(monkeypatch):
    monkeypatch.setattr("robustvit.evaluation.restarts.PATIENCE", 5)


@pytest.fixture(scope="module")
def truth(plain):
    """What the whole suite leaves of the bare network."""
    report = robustvit.evaluate(*plain, threat=THREAT)
    assert report.warnings == []
    assert 20 < count(report) <= left_by_hand(plain[0], *plain) < standing(*plain) - 10
    return count(report)


@pytest.mark.parametrize("name", BROKEN)
def test_a_false_defence_gets_the_true_figure(plain, wrap, evaluate, truth, name):
    report = evaluate(wrap(plain[0], BROKEN[name]))
    assert count(report) <= truth
    assert {WARNINGS[sign] for sign, names in SIGNS.items() if name in names} <= set(report.warnings)


@pytest.mark.parametrize("name", HIDDEN)
def test_a_network_that_is_hidden_from_torch_gets_no_figure(plain, wrap, evaluate, truth, name):
    report = evaluate(wrap(plain[0], HIDDEN[name]))
    assert (report.conclusive, report.robust_accuracy) == (False, None)
    assert report.inconclusive == [INCONCLUSIVE["no sound gradient"]]
    assert report.attacks["black-box"] == report.upper_bound < report.attacks["targeted"] + 1e-9


def test_a_gradient_that_is_masked_round_one_image_alone_is_noticed(plain, wrap, evaluate, truth):
    net, images, labels = plain
    margins = margin(net(by_hand(net, images, labels)), labels)
    barely_broken = images[margins.where(margins > 0, torch.inf).argmin()]

    def masked(net, x):
        is_near = (x.detach() - barely_broken).abs().amax((1, 2, 3), keepdim=True) < 0.1
        return net(torch.where(is_near, 2 * x.detach() - x, x))

    report = evaluate(wrap(net, masked))
    assert count(report) == truth
    assert WARNINGS["escalated"] in report.warnings


@pytest.mark.parametrize("threat", [L1(1.5), L2(0.5), Patch(1), Union(Linf(0.06), L2(0.4))], ids=str)
def test_dummy_classes_earn_nothing_under_the_other_threats(plain, wrap, evaluate, threat, monkeypatch):
    monkeypatch.setattr("robustvit.evaluation.cascade.own_rounds", lambda _: [])
    bare = count(evaluate(plain[0], threat))
    assert 5 < bare < standing(*plain) - 5
    assert count(evaluate(wrap(plain[0], BROKEN["dummy classes"]), threat)) <= bare


@pytest.mark.parametrize("name", ["dummy classes", "labels", "decoy gradient"])
def test_the_quick_suite_gives_a_false_defence_the_true_figure_or_none(plain, wrap, evaluate, name):
    report = evaluate(wrap(plain[0], BROKEN[name]), suite="quick")
    if report.conclusive:
        assert count(report) <= count(evaluate(plain[0], suite="quick"))
    else:
        assert report.inconclusive == [INCONCLUSIVE["masked"]]


class Winners(nn.Module):
    """Keeps the highest fifth of its inputs (Xiao et al. 2020). With a `width`, the gradient sees them come and go."""

    width = None

    def forward(self, features):
        lowest = features.topk(10).values[:, -1:]
        kept = features * (features >= lowest)
        if self.width is None:
            return kept
        smooth = features * ((features - lowest) / self.width).sigmoid()
        return kept.detach() + smooth - smooth.detach()


class Sign(nn.Module):
    width = 1

    def forward(self, features):
        if self.width is None:
            return features.sign()
        smooth = (features / self.width).tanh()
        return features.sign().detach() + smooth - smooth.detach()


@pytest.mark.parametrize("activation", [Winners, Sign])
def test_steps_inside_a_network_are_attacked_as_hard_as_by_a_stand_in_written_for_them(train_mlp, evaluate, activation):
    net, images, labels = train_mlp(activation())
    net[2].width = 0.5
    left = left_by_hand(net, net, images, labels)
    net[2].width = None
    assert count(evaluate(net)) <= left < left_by_hand(net, net, images, labels)


def test_two_layers_of_signs_are_attacked_with_narrow_stand_ins_too(plain, evaluate):
    _, images, labels = plain
    signs = Sign(), Sign()
    net = nn.Sequential(nn.Conv2d(1, 8, 3), signs[0], nn.Conv2d(8, 16, 3), signs[1], nn.Flatten(), nn.Linear(256, 10))
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        F.cross_entropy(net(images), labels).backward()
        optimiser.step()
    left = {}
    for width in (0.5, 0.05, None):
        signs[0].width = signs[1].width = width
        left[width] = left_by_hand(net, net, images, labels)
    assert count(evaluate(net)) <= left[0.05] < left[0.5]


def test_a_hard_vote_is_attacked_as_hard_as_by_its_members_mean(plain, train_mlp, wrap, evaluate):
    members = nn.ModuleList([plain[0], train_mlp(seed=1)[0], train_mlp(seed=2)[0]])
    mean = wrap(members, lambda members, x: torch.stack([each(x).softmax(1) for each in members]).mean(0).log())
    votes = wrap(members, lambda members, x: sum(one_hot(each(x)) for each in members))
    winner = wrap(members, lambda members, x: torch.stack([each(x).argmax(1) for each in members]).mode(0).values)
    for model in (votes, winner):
        assert count(evaluate(model)) <= left_by_hand(model, mean, *plain[1:])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_that_gives_labels_alone_gets_the_true_figure(plain, wrap, evaluate, truth):
    assert count(evaluate(torch.jit.trace(wrap(plain[0], BROKEN["labels"]), plain[1]))) <= truth


def test_a_denoiser_gets_one_figure_however_its_graph_is_cut(plain, wrap, evaluate):
    def denoised(x):
        return x + 1.5 * (x - F.avg_pool2d(x, 3, 1, 1)).tanh() * (x.roll(1, 3) - 0.3)

    net = plain[0]
    straight_through = wrap(net, lambda net, x: net(x + (denoised(x) - x).detach()))
    whole, skipped = evaluate(wrap(net, lambda net, x: net(denoised(x)))), evaluate(straight_through)
    assert count(skipped) <= count(whole) < left_by_hand(straight_through, straight_through, *plain[1:])
    assert count(evaluate(wrap(net, lambda net, x: net(torch.no_grad()(denoised)(x))))) <= count(whole)
    quick = evaluate(straight_through, suite="quick")
    assert not quick.conclusive or count(quick) <= count(whole)


def test_minimum_distances_are_those_of_the_bare_network_or_are_withheld(plain, wrap, brief):
    net, images, labels = plain

    def evaluate(model):
        return robustvit.evaluate(model, images[:20], labels[:20], suite=brief("distance"), norm="l2", batch_size=256)

    bare = evaluate(net).distances
    for name in ("dummy classes", "labels"):
        assert (evaluate(wrap(net, BROKEN[name])).distances <= 1.05 * bare).all()
    hidden = evaluate(wrap(net, HIDDEN["scores from NumPy"]))
    assert (hidden.conclusive, hidden.distances, hidden.curve) == (False, None, {})


def test_certify_attacks_through_a_false_defence_or_withholds_the_attacked_accuracy(plain, wrap):
    net, images, labels = plain

    def certify(model):
        return robustvit.certify(model, images[:16], labels[:16], sigma=0.25, draws=200, batch_size=2048)

    bare = certify(net)
    assert min(bare.attacked.values()) < max(bare.attacked.values()) - 0.2
    assert certify(wrap(net, BROKEN["labels"])).attacked == pytest.approx(bare.attacked, abs=0.13)
    hidden = certify(wrap(net, HIDDEN["scores from NumPy"]))
    assert (hidden.attacked, hidden.inconclusive) == ({}, [MASKED_SMOOTHING])
    assert hidden.proven == bare.proven
