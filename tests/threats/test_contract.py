"""What every threat must do. A new threat needs one entry in `THREATS`."""

from dataclasses import asdict, replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from robustvit import L2, Linf
from robustvit.specs.errors import InputError
from robustvit.specs.threat import ThreatModel
from robustvit.threats import named_threat

# Each with the order of its norm, and that of the dual norm.
THREATS = {Linf(0.1): (torch.inf, 1), L2(0.5): (2, 2)}
each_threat = pytest.mark.parametrize("threat", THREATS, ids=str)


def sizes(change, order):
    return change.flatten(1).double().norm(order, dim=1)


@each_threat
@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.floats(0, 0.9), st.floats(0, 10))
def test_projection_and_start_lie_in_the_ball_and_in_the_pixel_range(threat, eps, spread):
    images, order = torch.rand(3, 3, 5, 4).round(decimals=1), THREATS[threat][0]
    ball = replace(threat, eps=eps)
    for point in (ball.project(images + spread * torch.randn_like(images), images), ball.random_start(images)):
        assert sizes(point - images, order).max() <= eps + 1e-6
        assert 0 <= point.min() <= point.max() <= 1
        torch.testing.assert_close(ball.project(point, images), point)
        torch.testing.assert_close(ball.measure(point - images).flatten(), sizes(point - images, order).float())


@each_threat
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_a_step_has_size_one_and_gains_the_dual_norm_at_any_gradient_scale(threat, scale):
    gradient, (order, dual) = torch.randn(2, 3, 4, 4), THREATS[threat]
    step = threat.direction(scale * gradient)
    torch.testing.assert_close(sizes(step, order).float(), torch.ones(2))
    torch.testing.assert_close((step * gradient).sum((1, 2, 3)), sizes(gradient, dual).float())


@each_threat
def test_a_zero_gradient_gives_no_step(threat):
    assert not threat.direction(torch.zeros(2, 3, 4, 4)).any()


@each_threat
def test_a_threat_comes_back_from_plain_data(threat):
    assert named_threat(**asdict(threat)) == threat
    assert ThreatModel(threat.norm, threat.eps, 32) == replace(threat, resolution=32)


def test_threats_of_one_eps_and_two_norms_differ():
    assert Linf(0.5) != L2(0.5)


def test_eps_in_grey_levels_is_refused_with_the_fix():
    with pytest.raises(InputError, match="write 8/255"):
        Linf(8)
    assert L2(3).eps == 3


@pytest.mark.parametrize(("norm", "cause"), [("l2", "no default eps"), ("l7", "norm must be linf.* or .*, not 'l7'")])
def test_a_name_alone_must_be_of_a_threat_with_a_default(norm, cause):
    with pytest.raises(InputError, match=cause):
        named_threat(norm)
