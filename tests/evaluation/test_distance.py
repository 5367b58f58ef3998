"""Suite distance, against minimum distances that a linear programme or bisection finds on linear models."""

import json
from math import inf

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn

import robustvit
from robustvit import L2, Linf, Patch, Union
from robustvit.bench.distance import compare
from robustvit.errors import InputError
from robustvit.evaluation.verdict import WARNINGS
from robustvit.reporting.figures import figures
from robustvit.reporting.page import write_page
from robustvit.results.store import read_report, read_rows
from robustvit.threats import named_threat
from robustvit.threats.fraction import Fraction
from tests.evaluation.test_linear import linear_case
from tests.evaluation.test_linear_threats import linear_terms

pytestmark = pytest.mark.slow
ORDERS = {"linf": inf, "l2": 2, "l1": 1}


def exact_distances(model, images, labels, norm, free=1):
    """By bisection on how far each value may go. For L1, by duality."""
    gaps, slopes, room = linear_terms(model, images, labels)
    room = room * free
    if norm == "l1":
        # The dual of the linear programme is largest at one of the slopes.
        prices = 1 / slopes[..., None]
        duals = prices[..., 0] * gaps[..., None] - ((prices * slopes[:, :, None] - 1).relu() * room[:, :, None]).sum(3)
        sizes = duals.amax(2)
    else:
        rates = slopes if norm == "l2" else slopes.sign()
        low, high = torch.zeros_like(gaps), torch.full_like(gaps, 1e6)
        for _ in range(70):
            middle = (low + high) / 2
            enough = ((middle[..., None] * rates).minimum(room) * slopes).sum(2) >= gaps
            low, high = low.where(enough, middle), middle.where(enough, high)
        sizes = (high[..., None] * rates).minimum(room).norm(ORDERS[norm], dim=2)
    return sizes.where((slopes * room).sum(2) > gaps, inf).amin(1)


def assert_verified(report, model, images, labels, norm):
    found, examples = (report.distances > 0) & report.distances.isfinite(), report.adversarial
    assert 0 <= examples.min() <= examples.max() <= 1
    assert (model(examples).argmax(1) != labels)[found].all()
    sizes = (examples - images).flatten(1).norm(ORDERS[norm], dim=1)
    torch.testing.assert_close(sizes[found], report.distances[found])


def test_the_closed_form_for_l1_is_the_linear_programmes():
    case = linear_case(2, 4)
    gaps, slopes, rooms = (each[range(4), 1 - case[2]].numpy() for each in linear_terms(*case))
    for gap, slope, room, expected in zip(gaps, slopes, rooms, exact_distances(*case, "l1").tolist(), strict=True):
        assert linprog(np.ones(60), [-slope], [-gap], bounds=np.stack([0 * room, room], 1)).fun == pytest.approx(
            expected
        )


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize("norm", ORDERS)
def test_it_finds_the_closed_form_on_every_image(norm, classes):
    model, images, labels = linear_case(classes, 20)
    expected = exact_distances(model, images, labels, norm).float()
    labels[0], expected[0] = (labels[0] + 1) % classes, 0
    report = robustvit.evaluate(model, images, labels, suite="distance", norm=norm)
    assert (report.distances >= expected * (1 - 1e-4)).all()
    # An example must lead by a little more than rounding could take away.
    torch.testing.assert_close(report.distances, expected, rtol=2e-3, atol=2e-3 * expected.max().item())
    assert_verified(report, model, images, labels, norm)
    assert report.warnings == []
    for eps, accuracy in [(report.threat.eps, report.robust_accuracy), *report.curve.items()]:
        assert accuracy == pytest.approx((report.distances > Fraction(eps)).double().mean())
    assert list(report.curve.values())[-1] == 0


@pytest.mark.parametrize("norm", ORDERS)
def test_a_mask_for_each_image_and_one_that_leaves_no_example(norm, monkeypatch, brief):
    monkeypatch.setattr("robustvit.evaluation.measure.CHUNK_IMAGES", 7)
    (model, images, labels), mask = linear_case(3, 12), torch.rand(12, 3, 4, 5) < 0.5
    mask[3] = False
    expected = exact_distances(model, images, labels, norm, mask.flatten(1)[:, None]).float()
    threat = named_threat(norm, 0.1, mask=mask)
    report = robustvit.evaluate(model, images, labels, suite=brief("distance"), threat=threat, batch_size=5)
    torch.testing.assert_close(report.distances, expected, rtol=5e-3, atol=2e-3)
    assert (report.distances[3], report.least_change["not_found"]) == (inf, 1)
    assert torch.equal(report.adversarial[~mask], images[~mask])


def test_the_record_the_rows_and_the_page_hold_the_distances(tmp_path):
    case = linear_case(3, 11)
    report, again = (robustvit.evaluate(*case, suite="distance", norm="l2", out=tmp_path) for _ in range(2))
    assert torch.equal(report.distances, again.distances)
    assert [row.distances["least change"] for row in read_rows(tmp_path)] == pytest.approx(report.distances.tolist())
    assert read_report(tmp_path) == report
    assert "distances" not in json.loads((tmp_path / "report.json").read_text())
    assert report.least_change["median"] == pytest.approx(report.distances.median())
    assert 2 <= sum(each.label.startswith("at eps") for each in figures(report)) <= 6 < len(report.curve)
    page = write_page(tmp_path).read_text()
    assert "Accuracy against eps" in page
    assert f"{report.least_change['median']:.4g}" in page


def test_rounding_draws_the_warnings_and_gains_the_model_little(plain, wrap, brief):
    model, images, labels = plain[0], plain[1][:16], plain[2][:16]
    rounding = wrap(model, lambda model, images: model((images * 255).round() / 255))
    bare, masked = (robustvit.evaluate(each, images, labels, suite=brief("distance")) for each in (model, rounding))
    assert bare.warnings == []
    assert {WARNINGS["no gradient"], WARNINGS["escalated"]} <= set(masked.warnings)
    assert_verified(masked, rounding, images, labels, "linf")
    assert masked.least_change["median"] <= bare.least_change["median"] + 1 / 255


def test_a_model_that_is_always_wrong_or_never_changes_its_answer(brief):
    model, images, _ = linear_case(2, 3)
    nn.init.zeros_(model[1].weight), nn.init.zeros_(model[1].bias[:1]), nn.init.constant_(model[1].bias[1:], -2)
    for label, distance in ((1, 0), (0, inf)):
        report = robustvit.evaluate(model, images, [label] * 3, suite=brief("distance"), norm="l2")
        assert report.distances.tolist() == [distance] * 3
        assert (report.least_change["median"], report.curve, report.robust_accuracy) == (None, {}, 1 - label)


@pytest.mark.parametrize("asked", [{"threat": Patch(2)}, {"norm": "patch"}, {"threat": Union(Linf(0.1), L2(1))}])
def test_other_threats_are_refused(asked):
    with pytest.raises(InputError, match="measures in linf, l2 or l1"):
        robustvit.evaluate(*linear_case(3, 4), suite="distance", **asked)


def test_a_random_model_is_refused_before_anything_is_written(tmp_path, wrap):
    model, images, labels = linear_case(3, 4)
    noisy = wrap(model, lambda model, images: model(images + 0.1 * torch.randn_like(images)))
    with pytest.raises(InputError, match=r"is random.*--curve"):
        robustvit.evaluate(noisy, images, labels, suite="distance", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_benchmarks_fab_reaches_the_closed_form_on_a_linear_model(monkeypatch):
    monkeypatch.setattr("robustvit.bench.distance.find_spec", lambda _: None)
    case = linear_case(2, 9)
    exact = exact_distances(*case, "l2").median().item()
    (fab,) = compare(*case, "l2", 0, 128, torch.device("cpu"))
    assert (fab["median"], fab["reference_median"]) == pytest.approx((exact, exact), rel=0.02)
    assert (fab["ratio"], fab["reference_nearer_by_2_percent"]) == (fab["reference_median"] / fab["median"], 0)
    assert fab["reference_passes"] == pytest.approx(9 * 300, rel=0.03)


def test_the_benchmarks_fmn_reaches_the_closed_form_inside_a_sphere(wrap, monkeypatch):
    # On a flat boundary FMN closes in for ever, without crossing it.
    sphere = wrap(nn.Identity(), lambda _, x: (x - 0.5).square().sum((1, 2, 3)) - 0.5**2)
    images = 0.4 + 0.2 * torch.rand(9, 1, 4, 4)
    exact = (0.5 - (images - 0.5).flatten(1).norm(dim=1)).median().item()
    monkeypatch.setattr("robustvit.bench.distance.FMN_STEPS", (100,))
    monkeypatch.setattr("robustvit.bench.distance._fab", lambda _, images, *__: images)
    idle, fmn, released = compare(sphere, images, torch.zeros(9, dtype=torch.long), "l2", 0, 128, torch.device("cpu"))
    assert (idle["ratio"], idle["nearer_by_2_percent"]) == (None, 9)
    assert (fmn["median"], fmn["reference_median"]) == pytest.approx((exact, exact), rel=0.02)
    assert released["reference_median"] > fmn["reference_median"]
