"""The attacks that have a figure of their own."""

import pytest
import torch

import robustvit
from robustvit.evaluation.verdict import INCONCLUSIVE


def rotate(model, images, labels, threat):
    return images.rot90(1, (2, 3))


def brighten(model, images, labels, threat, share=1):
    return images + share * threat.eps


@pytest.fixture
def suite_of(tmp_path):
    def suite_of(*names, more=""):
        attacks = ", ".join(
            f"{{name: {name}, method: function, function: {__name__}.{name}, {more}}}" for name in names
        )
        (tmp_path / "own.yaml").write_text(f"{{format: 1, name: own, version: 1, attacks: [{attacks}]}}")
        return str(tmp_path / "own.yaml")

    return suite_of


def accuracy(net, images, labels):
    return (net(images).argmax(1) == labels).double().mean().item()


@pytest.mark.parametrize("threat", [robustvit.Linf(0.05), robustvit.L2(0.3), robustvit.Patch(2)], ids=str)
def test_a_function_that_leaves_the_threat_is_scored_on_its_own_images_and_gives_no_headline(plain, suite_of, threat):
    net, images, labels = plain
    report = robustvit.evaluate(*plain, threat=threat, suite=suite_of("rotate"))
    assert report.attacks["rotate"] == pytest.approx(accuracy(net, images.rot90(1, (2, 3)), labels))
    assert report.attacks["rotate"] < 0.3
    assert report.inconclusive == [INCONCLUSIVE["outside"]]


def test_beside_an_attack_within_the_threat_it_counts_only_as_far_as_the_threat_goes(plain, suite_of):
    net, images, labels = plain
    report = robustvit.evaluate(*plain, 0.05, suite_of("rotate", "brighten"))
    assert report.attacks["brighten"] == pytest.approx(accuracy(net, (images + 0.05).clamp(0, 1), labels))
    assert report.attacks["rotate"] < 0.3 < 0.7 < report.robust_accuracy <= report.attacks["brighten"]
    assert [warning.split(" made")[0] for warning in report.warnings] == ["The attack rotate"]
    assert torch.dist(report.adversarial, images, torch.inf) <= 0.05 + 1e-6


def test_a_function_takes_its_settings_from_the_suite(plain, suite_of):
    net, images, labels = plain
    report = robustvit.evaluate(*plain, 0.5, suite_of("brighten", more="settings: {share: -0.9}"))
    assert report.attacks["brighten"] == pytest.approx(accuracy(net, (images - 0.45).clamp(0, 1), labels))
    with pytest.raises(robustvit.InputError, match="unexpected keyword argument 'shore'"):
        robustvit.evaluate(*plain, 0.5, suite_of("brighten", more="settings: {shore: 1}"))


@pytest.mark.parametrize("eot", [False, True])
def test_on_a_random_model_only_a_function_that_averages_its_draws_gives_a_headline(plain, wrap, suite_of, eot):
    noisy = wrap(plain[0], lambda net, x: net(x + 0.05 * torch.randn_like(x)))
    report = robustvit.evaluate(noisy, *plain[1:], 0.05, suite_of("brighten", more=f"eot: {eot}"))
    assert report.inconclusive == ([] if eot else [INCONCLUSIVE["no eot"]])
