"""L1, patches, unions and masks on linear models, against optima that are found in other ways."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

import robustvit
from robustvit import L1, L2, Linf, Patch, Union
from robustvit.errors import InputError
from robustvit.results.store import read_report
from tests.evaluation.test_linear import exactly_robust, linear_case

pytestmark = pytest.mark.slow


def linear_terms(model, images, labels):
    """For each image and class: how far it trails, its slope, and how far each value can go to help it."""
    weight, logits = model[1].weight.detach().double(), model(images).detach().double()
    slopes, pixels = weight[None] - weight[labels][:, None], images.flatten(1).double()[:, None]
    return logits.gather(1, labels[:, None]) - logits, slopes.abs(), torch.where(slopes > 0, 1 - pixels, pixels)


def robust_under_l1(model, images, labels, eps, free=1):
    gaps, slopes, room = linear_terms(model, images, labels)
    gains = [
        -linprog(-slope, np.ones((1, len(slope))), [eps], bounds=np.stack([0 * most, most], 1)).fun
        for slope, most in zip(slopes.flatten(0, 1).numpy(), (room * free).flatten(0, 1).numpy(), strict=True)
    ]
    return (torch.tensor(gains).view_as(gaps) <= gaps).all(1)


def robust_under_patch(model, images, labels, side):
    gaps, slopes, room = linear_terms(model, images, labels)
    gains = (slopes * room).unflatten(2, images.shape[1:])
    places = product(*(range(length - side + 1) for length in images.shape[2:]))
    squares = [gains[..., top : top + side, left : left + side].sum((2, 3, 4)) for top, left in places]
    return (torch.stack(squares).amax(0) <= gaps).all(1)


def assert_finds(expected, model, images, labels, threat, **settings):
    report = robustvit.evaluate(model, images, labels, threat=threat, **settings)
    assert 0 < expected.sum() < len(images)
    assert torch.equal(model(report.adversarial).argmax(1) == labels, expected)
    assert report.robust_accuracy == pytest.approx(expected.double().mean())
    assert report.warnings == []
    return report


@pytest.mark.parametrize(("classes", "eps"), [(2, 1.5), (5, 0.4)])
def test_l1(classes, eps):
    case = linear_case(classes, 60)
    assert_finds(robust_under_l1(*case, eps), *case, L1(eps))


@pytest.mark.parametrize(("classes", "side"), [(2, 2), (5, 1)])
def test_a_patch(classes, side):
    case = linear_case(classes, 100, (2, 12, 15))
    assert_finds(robust_under_patch(*case, side), *case, Patch(side=side))


def test_a_union_is_withstood_by_the_images_that_withstand_each_member(tmp_path):
    case = linear_case(3, 100)
    each = exactly_robust(*case, "linf", 0.015), exactly_robust(*case, "l2", 0.11), robust_under_l1(*case, 0.45)
    expected = torch.stack(each).all(0)
    assert expected.sum() < each[0].sum()
    report = assert_finds(expected, *case, Union(Linf(0.015), L2(0.11), L1(0.45)), out=tmp_path)
    assert report.attacks["L-inf 0.015: restarts"] == pytest.approx(each[0].double().mean())
    assert read_report(tmp_path).threat == report.threat


@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5), (40, 4, 5), (40, 3, 4, 5)])
def test_a_mask_for_all_images_or_for_each(shape, monkeypatch, brief):
    monkeypatch.setattr("robustvit.evaluation.measure.CHUNK_IMAGES", 25)
    (model, images, labels), mask = linear_case(3, 40), torch.rand(shape) < 0.5
    free = (mask[:, None] if shape == (40, 4, 5) else mask).expand_as(images)
    gaps, slopes, room = linear_terms(model, images, labels)
    expected = ((slopes * room.clamp_max(0.05) * free.flatten(1)[:, None]).sum(2) <= gaps).all(1)
    report = assert_finds(expected, model, images, labels, Linf(0.05, mask=mask), suite=brief(), batch_size=13)
    assert torch.equal(report.adversarial[~free], images[~free])
    monkeypatch.setattr("robustvit.evaluation.cascade.own_rounds", lambda _: [])
    expected = robust_under_l1(model, images, labels, 0.8, free.flatten(1)[:, None])
    assert_finds(expected, model, images, labels, L1(0.8, mask=mask), suite=brief(), batch_size=13)


@pytest.mark.parametrize("threat", [Patch(side=2), Linf(0.1, mask=torch.ones(4, 5))])
def test_the_reference_refuses_a_threat_that_it_lacks(threat):
    with pytest.raises(InputError, match="use adaptive or quick"):
        robustvit.evaluate(*linear_case(3, 4), threat=threat, suite="autoattack")
