"""A figure that cannot be right is put right or comes with a warning. A sound model's comes with none."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization

import robustvit
from robustvit.evaluation.verdict import INCONCLUSIVE, WARNINGS

EPS = 0.12


def warned(report, words):
    return any(words in warning for warning in report.warnings)


@pytest.fixture(scope="module")
def quick(digits):
    return robustvit.evaluate(*digits, EPS, "quick")


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: model(x.mT),
        lambda model, x: model(x).roll(1, 1),
        lambda model, x: (model[:3](x), model(x)),
    ],
    ids=["axes swapped", "classes in another order", "features first"],
)
def test_clean_accuracy_near_chance_is_pointed_out(digits, wrap, call):
    model, images, labels = digits
    assert warned(robustvit.evaluate(wrap(model, call), images, labels, EPS, "quick"), "better than guessing")


def test_labels_that_start_at_one_and_images_divided_twice_are_pointed_out(digits):
    model, images, labels = digits
    assert warned(robustvit.evaluate(model, images[labels < 9], labels[labels < 9] + 1, EPS, "quick"), "start at 0")
    with pytest.raises(robustvit.InputError, match="divided by 255 twice"):
        robustvit.evaluate(model, images / 255, labels, EPS, "quick")


def test_one_answer_for_every_image_is_no_robustness(digits, wrap):
    model, images, labels = digits
    constant = wrap(model, lambda model, x: model(x) + 50 * torch.eye(10)[3])
    assert warned(robustvit.evaluate(constant, images[:20], labels[:20], 0.01, "quick"), "same answer to every image")


def test_a_sound_model_draws_no_warning_on_few_or_lopsided_images(digits, quick):
    model, images, labels = digits
    threes = (labels == 3).nonzero()[:, 0]
    assert quick.warnings == []
    for index in (threes, torch.cat([threes.repeat(3), torch.tensor([0])]), torch.arange(1), torch.arange(10)):
        assert robustvit.evaluate(model, images[index], labels[index], EPS, "quick").warnings == []


@pytest.mark.parametrize(
    "last",
    [nn.BatchNorm1d(10, track_running_stats=False), nn.Softmax(dim=0)],
    ids=["batch statistics", "softmax over the batch"],
)
def test_answers_that_depend_on_the_batch_are_pointed_out_and_never_gain_from_an_attack(digits, last):
    model, images, labels = digits
    order = labels.argsort()[:41]
    dependent = nn.Sequential(model, last)
    report = robustvit.evaluate(dependent, images[order], labels[order], 0.05, "quick", batch_size=10)
    assert warned(report, "rest of its batch")
    assert report.inconclusive == [INCONCLUSIVE["attacked in batches"]]

    def right(batches):
        return torch.cat([dependent(batch) for batch in batches[:40].split(10)]).argmax(1) == labels[order][:40]

    # The 41st image is alone in its batch, which batch statistics cannot take.
    clean, attacked = right(images[order]), right(report.adversarial)
    assert round(41 * report.clean_accuracy) - clean.sum() in (0, 1)
    assert round(41 * report.upper_bound) - (clean & attacked).sum() in (0, 1)


@pytest.mark.parametrize(
    ("squash", "words"),
    [
        (torch.sigmoid, "sigmoid"),
        (torch.tanh, "tanh"),
        (lambda z: z * 1e-6, "within 1"),
        (lambda z: z / 50, "within 1"),
    ],
)
def test_squashed_or_tiny_outputs_earn_nothing_in_the_quick_suite(digits, quick, wrap, squash, words):
    model, images, labels = digits
    report = robustvit.evaluate(wrap(model, lambda model, x: squash(model(x))), images, labels, EPS, "quick")
    assert warned(report, words)
    assert report.robust_accuracy <= quick.robust_accuracy + 0.02


class Residual(nn.Module):
    """The network, with a sum and two norms added, which have int8 operators of their own."""

    def __init__(self, model):
        super().__init__()
        self.convolution, self.activation, _, self.head = copy.deepcopy(model)
        self.norm, self.sum = nn.BatchNorm2d(8), nn.quantized.FloatFunctional()
        self.last_norm = nn.LayerNorm(10)

    def forward(self, images):
        features = self.activation(self.convolution(images))
        return self.last_norm(self.head(self.sum.add(self.norm(features), features).flatten(1)))


def int8_throughout(model, images):
    quantization.fuse_modules(model, ["convolution", "activation"], inplace=True)
    wrapped = quantization.QuantWrapper(model)
    wrapped.qconfig = quantization.get_default_qconfig()
    observed = quantization.prepare(wrapped)
    observed(images)
    return quantization.convert(observed)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("convert", [lambda model, _: quantization.quantize_dynamic(model), int8_throughout])
def test_an_int8_copy_keeps_no_more_than_on_the_examples_made_for_its_source(digits, short_suite, convert):
    source, images, labels = Residual(digits[0]).eval(), digits[1][:50], digits[2][:50]
    examples = robustvit.evaluate(source, images, labels, EPS, short_suite, batch_size=256).adversarial
    int8 = convert(source, images)
    transferred = (int8(examples).argmax(1) == labels).double().mean()
    report = robustvit.evaluate(int8, images, labels, EPS, short_suite, batch_size=256)
    assert report.attacks["pass-through"] <= transferred + 0.021
    assert warned(report, "int8")
    assert report.conclusive


def test_rounds_that_the_checks_outdo_give_no_figure(plain, tmp_path):
    rounds = "[{name: crawl, loss: margin, steps: 1, first_step: 0.0001}]"
    attack = f"{{method: cascade, queries: 1, rounds: {rounds}, random_rounds: {rounds}}}"
    (tmp_path / "slow.yaml").write_text(f"{{format: 1, name: slow, version: 1, attacks: [{attack}]}}")
    report = robustvit.evaluate(*plain, 0.15, str(tmp_path / "slow.yaml"))
    assert report.attacks["black-box"] < report.attacks["crawl"] == report.clean_accuracy
    assert report.inconclusive == [INCONCLUSIVE["weak rounds"]]


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_outweighs_the_image_is_no_sign_of_masking(wrap, seed):
    def noisy(model, images):
        return 0.1 * model(images.flatten(1)) + torch.eye(10)[0] + torch.randn(len(images), 10)

    model = wrap(nn.Linear(48, 10), noisy)
    assert robustvit.evaluate(model, torch.rand(4, 3, 4, 4), [0] * 4, suite="quick", seed=seed).conclusive


def test_a_smooth_random_model_is_not_escalated_in_small_batches(wrap, short_suite):
    def noisy(model, images):
        return model(images.flatten(1)) + 3 * torch.eye(10)[0] + torch.randn(len(images), 10)

    model = wrap(nn.Linear(48, 10), noisy)
    report = robustvit.evaluate(model, torch.rand(4, 3, 4, 4), [0] * 4, suite=short_suite, batch_size=16)
    assert report.conclusive
    assert WARNINGS["escalated"] not in report.warnings
