"""Searching on a faster copy."""

import pytest
import torch
from torch import nn

import robustvit
from robustvit.evaluation import attacking
from robustvit.models.spec import ReitSpec
from tests import tiny


@pytest.fixture
def twins(monkeypatch):
    """Those of the last evaluation."""
    found, add = {}, attacking.add_twins

    def watched(victim, *arguments):
        add(victim, *arguments)
        found.clear(), found.update(victim.twins)

    monkeypatch.setattr(attacking, "add_twins", watched)
    return found


@pytest.mark.parametrize("eps", [0.1, 0.15])
def test_a_search_in_bf16_leaves_no_more_standing(digits, twins, eps):
    exact, rough = (robustvit.evaluate(*digits, eps, precision=each) for each in ("fp32", "bf16"))
    assert list(twins) == [True]
    assert 0.2 < rough.robust_accuracy <= exact.robust_accuracy
    assert (rough.clean_accuracy, rough.warnings) == (exact.clean_accuracy, [])


def test_what_bf16_cannot_tell_apart_is_decided_in_fp32():
    """Each grey's margin lies within a thousandth of what eps gains, on either side."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1))
    nn.init.ones_(model[1].weight), nn.init.constant_(model[1].bias, -2)
    greys = (0.6 + torch.tensor([-2e-4, -1e-4, 1e-4, 2e-4])).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)
    assert robustvit.evaluate(model, greys, [1] * 4, 0.1, precision="bf16").robust_accuracy == 0.5


@pytest.mark.parametrize(("family", "reit"), [("vit", None), ("vit", ReitSpec(search_steps=1)), ("cnn", None)])
def test_a_known_network_gets_a_copy_with_shortcuts_and_stays_as_it_is(twins, short_suite, family, reit):
    model, (images, _) = tiny.classifier(family, reit), tiny.batch()
    kinds = [type(layer) for layer in model.modules()]
    robustvit.evaluate(model, images, model(images).argmax(1), 0.2, short_suite)
    assert list(twins) == [False]
    assert [type(layer) for layer in model.modules()] == kinds
    assert all(weight.is_contiguous() for weight in model.parameters())


def test_a_wrapper_that_reads_what_a_shortcut_leaves_out_gets_no_copy(twins, short_suite, wrap):
    model = wrap(tiny.classifier().backbone, lambda vit, images: vit.head(vit.forward_features(images).mean(1)))
    images, _ = tiny.batch()
    robustvit.evaluate(model, images, model(images).argmax(1), 0.2, short_suite)
    assert twins == {}


@pytest.mark.gpu
def test_a_gpu_searches_in_bf16_with_a_batch_that_fills_it(twins, short_suite):
    model, (images, _) = tiny.classifier().cuda(), tiny.batch(device="cuda")
    robustvit.evaluate(model, images, model(images).argmax(1), 0.2, short_suite)
    assert twins[True].batch_size == 1000
