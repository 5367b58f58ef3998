import copy
from types import SimpleNamespace

import pytest
import torch
from lightning import Callback
from torch.nn import functional as F

from robustvit import L2, InputError, Linf
from robustvit.models.reit import has_reit
from robustvit.strategies import APGD, FGSM, NAT, NFGSM, PGD, TRADES, SMARTPlus
from tests import tiny

EPS = 8 / 255


@pytest.fixture
def case():
    images, labels = tiny.batch()
    return tiny.classifier().double(), images.double(), labels


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


def kl(p_logits, q_logits):
    p, q = p_logits.softmax(1), q_logits.softmax(1)
    return (p * (p / q).log()).sum(1)


def symmetric(first, second):
    return kl(first, second) + kl(second, first)


@pytest.mark.parametrize(
    ("objective", "name", "arguments"),
    [
        (PGD(), "PGD", {"eps": EPS, "alpha": 2 / 255, "steps": 10}),
        (PGD(norm="l2", eps=0.5), "PGDL2", {"eps": 0.5, "alpha": 0.125, "steps": 10, "eps_for_division": 0}),
        (FGSM(random_start=False), "FGSM", {"eps": EPS}),
        (FGSM(), "PGD", {"eps": EPS, "alpha": 10 / 255, "steps": 1}),
        (TRADES(), "TPGD", {"eps": EPS, "alpha": 2 / 255, "steps": 10}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_attack_equals_torchattacks_from_the_same_start(case, objective, name, arguments):
    reference = getattr(pytest.importorskip("torchattacks"), name)(case[0], **arguments)
    torch.testing.assert_close(seeded(objective.perturb, *case), seeded(reference, *case[1:]))


def test_trades_loss_and_gradients_equal_its_formula(case):
    model, images, labels = case
    attacked = TRADES().perturb(*case)
    expected = F.cross_entropy(model(images), labels) + 6 * kl(model(images), model(attacked)).mean()
    actual = TRADES().loss(model, images, attacked, labels)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (actual, expected)))


def test_nat_trains_on_clean_images_and_pgd_on_attacked_ones_alone(case):
    model, images, labels = case
    assert NAT().perturb(*case) is images
    assert PGD().loss(model, images, 1 - images, labels) == F.cross_entropy(model(1 - images), labels)


@pytest.mark.parametrize("step", ["printed", "sign"])
def test_smart_plus_attack_equals_its_algorithm(case, step):
    model, images, _ = case
    eps = 2 / 255

    def clipped(point):
        return point.clamp(images - eps, images + eps).clamp(0, 1).detach().requires_grad_()

    expected = clipped(images + 0.1 * seeded(torch.randn_like, images))
    for _ in range(3):
        (gradient,) = torch.autograd.grad(symmetric(model(expected), model(images)).mean(), expected)
        unit = gradient / gradient.flatten(1).norm(dim=1).view(-1, 1, 1, 1)
        expected = clipped(expected + eps / 5 * (unit if step == "printed" else gradient.sign()))
    torch.testing.assert_close(seeded(SMARTPlus(step=step).perturb, *case), expected)


def test_smart_plus_loss_and_gradients_equal_equation_13(case):
    model, images, labels = case
    objective, attacked = SMARTPlus(lambda_s=2, mu=3), 1 - images
    objective.teacher = tiny.classifier().double()
    clean = model(images)
    expected = (
        F.cross_entropy(clean, labels)
        + 2 * symmetric(model(attacked), clean).mean()
        + 3 * symmetric(clean, objective.teacher(images).detach()).mean()
    )
    actual = objective.loss(model, images, attacked, labels)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (actual, expected)))


@pytest.mark.slow
def test_the_teacher_averages_once_for_each_optimiser_step_and_has_reit(tmp_path):
    class Average(Callback):
        def on_train_start(self, trainer, module):
            self.weights = copy.deepcopy(module.classifier.state_dict())
            trainer.optimizers[0].register_step_post_hook(lambda *_: self.update(module.classifier.state_dict()))
            self.teacher = module.objective.teacher

        def update(self, student):
            self.weights = {name: 0.9 * value + 0.1 * student[name] for name, value in self.weights.items()}

    average = Average()
    tiny.train(tmp_path, extra=[average], objective="smart_plus", reit=True, trainer__accumulate_grad_batches=2)
    torch.testing.assert_close(average.teacher.state_dict(), average.weights)
    assert has_reit(average.teacher)
    assert not average.teacher.training


@pytest.mark.parametrize("kind", [FGSM, PGD, TRADES, SMARTPlus])
@pytest.mark.parametrize(("norm", "order", "eps"), [("linf", float("inf"), EPS), ("l2", 2, 0.5), ("linf", 1, 0)])
def test_every_attack_spends_its_budget_and_no_more(case, kind, norm, order, eps):
    attacked = kind(norm=norm, eps=eps).perturb(*case)
    distance = (attacked - case[1]).flatten(1).norm(order, dim=1)
    assert 0.9 * eps <= distance.max() <= eps + 1e-9
    assert 0 <= attacked.min() <= attacked.max() <= 1


@pytest.mark.parametrize("kind", [FGSM, PGD, TRADES, SMARTPlus, APGD, NFGSM])
def test_in_a_loop_of_ones_own_normalised_images_are_refused_and_not_clamped(case, kind):
    model, images, labels = case
    with pytest.raises(InputError, match=r"must lie in \[0, 1\].*wrap"):
        kind(eps=EPS).perturb(model, (images - 0.5) / 0.25, labels)


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(lambda score: SimpleNamespace(logits=torch.cat([-score, score], 1)), id="as transformers"),
        pytest.param(lambda score: {"logits": torch.cat([-score, score], 1)}, id="dict"),
        pytest.param(lambda score: (torch.cat([-score, score], 1), None), id="tuple"),
        pytest.param(lambda score: score.squeeze(1), id="one logit"),
        pytest.param(lambda score: score.sigmoid(), id="saturated sigmoid"),
        pytest.param(lambda score: torch.cat([-score, score], 1).softmax(1), id="saturated softmax"),
    ],
)
def test_whatever_a_linear_model_returns_pgd_ends_in_the_worst_corner(answer):
    weights, images = torch.tensor([[1.0], [-1.0], [40.0]]), torch.full((2, 3, 1, 1), 0.5)
    attacked = PGD(threat=Linf(0.05)).perturb(lambda batch: answer(batch.flatten(1) @ weights), images, torch.arange(2))
    torch.testing.assert_close(attacked.flatten(1), torch.tensor([[0.55, 0.45, 0.55], [0.45, 0.55, 0.45]]))


def test_a_threat_is_given_whole_or_by_its_keys_and_never_in_two_ways_that_differ(case):
    assert torch.equal(seeded(PGD(threat=L2(0.5)).perturb, *case), seeded(PGD(norm="l2", eps=0.5).perturb, *case))
    with pytest.raises(InputError, match="give one"):
        PGD(threat=L2(0.5), eps=0.25)
