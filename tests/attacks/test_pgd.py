import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from robustvit.attacks.ball import project, steepest_ascent, uniform_start
from robustvit.attacks.divergence import kl_from, symmetric_kl
from robustvit.attacks.pgd import pgd
from robustvit.specs.threat import ThreatModel

ORDERS = {"linf": float("inf"), "l2": 2}


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.sampled_from(["linf", "l2"]), st.floats(0, 0.9), st.floats(0, 10))
def test_projection_and_start_lie_in_the_ball_and_in_the_pixel_range(norm, eps, spread):
    images = torch.rand(3, 3, 5, 4).round(decimals=1)
    for point in (
        project(images + spread * torch.randn_like(images), images, norm, eps),
        uniform_start(images, norm, eps),
    ):
        assert (point - images).flatten(1).norm(ORDERS[norm], dim=1).max() <= eps + 1e-6
        assert 0 <= point.min() <= point.max() <= 1


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_an_l2_step_has_unit_length_at_any_gradient_scale(scale):
    step = steepest_ascent(scale * torch.randn(2, 3, 4, 4), "l2")
    torch.testing.assert_close(step.flatten(1).norm(dim=1), torch.ones(2))


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_zero_gradient_gives_no_step(norm):
    assert not steepest_ascent(torch.zeros(2, 3, 4, 4), norm).any()


@pytest.mark.parametrize(("norm", "dual_order"), [("linf", 1), ("l2", 2)])
def test_pgd_lowers_a_linear_margin_by_eps_times_the_dual_norm(norm, dual_order):
    weight = 0.1 * torch.randn(2, 48)
    images, labels = 0.25 + torch.rand(5, 3, 4, 4) / 2, torch.zeros(5, dtype=torch.long)
    attacked = pgd(lambda x: x.flatten(1) @ weight.T, images, labels, ThreatModel(norm, 0.1), steps=60)
    slope = weight[0] - weight[1]
    torch.testing.assert_close((images - attacked).flatten(1) @ slope, (0.1 * slope.norm(dual_order)).expand(5))


def test_divergences_equal_torch_and_stay_finite_on_extreme_logits():
    first, second = torch.randn(2, 6, 5)
    forward = F.kl_div(first.log_softmax(1), second.softmax(1), reduction="none").sum(1)
    backward = F.kl_div(second.log_softmax(1), first.softmax(1), reduction="none").sum(1)
    torch.testing.assert_close(kl_from(first, second), forward)
    torch.testing.assert_close(symmetric_kl(first, second), forward + backward)

    extreme = torch.tensor([[200.0, -200, 0], [-200, 200, 0]], requires_grad=True)
    for divergence in (kl_from, symmetric_kl):
        value = divergence(extreme[:1], extreme[1:])
        assert value.isfinite()
        assert torch.autograd.grad(value, extreme)[0].isfinite().all()
