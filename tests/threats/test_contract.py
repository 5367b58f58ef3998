"""What every threat must do. A new threat needs one entry in `THREATS`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy.optimize import minimize

from robustvit import L1, L2, Linf, Patch, Union
from robustvit.errors import InputError
from robustvit.threats import named_threat

SHAPE = (4, 3, 5, 6)
LEFT = torch.arange(6).expand(5, 6) < 2


def sizes(change, order):
    return change.flatten(1).double().norm(order, dim=1)


def fits_a_square(change, side):
    spans = [(each.amax(0) - each.amin(0) + 1)[1:].max() if len(each := one.nonzero()) else 0 for one in change]
    return torch.tensor(spans) <= side


# Each with a test of its own for a change that lies within it.
THREATS = {
    Linf(0.1): lambda change: sizes(change, torch.inf) <= 0.1 + 1e-6,
    L2(0.5): lambda change: sizes(change, 2) <= 0.5 + 1e-6,
    L1(3): lambda change: sizes(change, 1) <= 3 + 1e-5,
    Patch(side=2): lambda change: fits_a_square(change, 2),
    Union(Linf(0.1), L1(3)): lambda change: (sizes(change, torch.inf) <= 0.1 + 1e-6) | (sizes(change, 1) <= 3 + 1e-5),
    Linf(0.1, mask=LEFT): lambda change: (sizes(change, torch.inf) <= 0.1 + 1e-6) & (sizes(change[..., 2:], 1) == 0),
    L2(0.5, mask=LEFT): lambda change: (sizes(change, 2) <= 0.5 + 1e-6) & (sizes(change[..., 2:], 1) == 0),
    L1(3, mask=LEFT): lambda change: (sizes(change, 1) <= 3 + 1e-5) & (sizes(change[..., 2:], 1) == 0),
}
each_threat = pytest.mark.parametrize("threat", THREATS, ids=str)


@each_threat
@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(st.floats(0, 10), st.floats(0, 2))
def test_every_way_to_move_ends_within_the_threat_and_the_pixel_range(threat, spread, share):
    images, gradient = torch.rand(SHAPE).round(decimals=1), torch.randn(SHAPE)
    start = threat.random_start(images)
    moved = threat.step(start, gradient, images, share * threat.eps), threat.jump(start, gradient, images, 0.3)
    for point in (start, threat.project(images + spread * gradient, images), *moved):
        assert THREATS[threat](point - images).all()
        assert threat.measure(point - images).max() <= threat.eps + 1e-4
        assert 0 <= point.min() <= point.max() <= 1
        torch.testing.assert_close(threat.project(point, images), point)


@each_threat
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_step_goes_uphill_and_the_same_way_at_any_gradient_scale(threat, scale):
    images, gradient = torch.rand(SHAPE), torch.randn(SHAPE)
    point = threat.step(images, gradient, images, threat.eps)
    assert ((point - images) * gradient).sum((1, 2, 3)).min() > 0
    torch.testing.assert_close(threat.step(images, scale * gradient, images, threat.eps), point)


@each_threat
def test_a_zero_gradient_or_a_zero_eps_gives_no_step(threat):
    images, none = torch.rand(SHAPE), threat.scaled(0)
    assert torch.equal(threat.step(images, 0 * images, images, threat.eps), images)
    torch.testing.assert_close(none.step(none.random_start(images), images, images, 0), images)


@each_threat
def test_a_threat_comes_back_from_json(threat):
    threat = replace(threat, resolution=32)
    assert named_threat(**json.loads(json.dumps(threat.plain()))) == threat


def test_the_l1_projection_is_the_nearest_point_of_the_ball_and_the_box():
    images, candidates = torch.rand(1, 1, 3, 4).round(decimals=1), 2 * torch.randn(1, 1, 3, 4)
    wanted, pixels = (candidates - images).flatten().numpy(), images.flatten().numpy()
    nearest = minimize(
        lambda amounts: ((amounts - abs(wanted)) ** 2).sum(),
        np.zeros(12),
        bounds=[(0, room) for room in np.where(wanted > 0, 1 - pixels, pixels)],
        constraints={"type": "ineq", "fun": lambda amounts: 2 - amounts.sum()},
        tol=1e-9,
    )
    np.testing.assert_allclose(
        (L1(2).project(candidates, images) - images).flatten(), nearest.x * np.sign(wanted), atol=1e-3
    )


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_a_mask_is_read_from_a_picture_in_any_mode(tmp_path, mode):
    picture = Image.fromarray(LEFT.numpy()).convert(mode)
    if mode == "RGBA":
        picture = Image.new(mode, picture.size, "white")
        picture.putalpha(Image.fromarray(LEFT.numpy()).convert("L"))
    picture.save(tmp_path / "mask.png")
    assert Linf(0.1, mask=tmp_path / "mask.png") == Linf(0.1, mask=LEFT) != Linf(0.1, mask=~LEFT)


def test_a_mask_is_turned_upright_as_a_photo_is(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(LEFT.flip(0, 1).numpy()).save(tmp_path / "mask.png", exif=exif)
    assert Linf(0.1, mask=tmp_path / "mask.png") == Linf(0.1, mask=LEFT)


def test_a_mask_painted_black_on_transparent_is_refused(tmp_path):
    picture = Image.new("RGBA", (6, 5), "black")
    picture.putalpha(Image.fromarray(LEFT.numpy()).convert("L"))
    picture.save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="paint white"):
        Linf(0.1, mask=tmp_path / "mask.png")


def test_a_mask_is_not_handed_to_ghostscript(tmp_path):
    Image.fromarray(LEFT.numpy()).convert("L").save(tmp_path / "mask.png", format="EPS")
    with pytest.raises(InputError, match="is not an image"):
        Linf(0.1, mask=tmp_path / "mask.png")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Linf(0.1, mask=LEFT.T).fitted(SHAPE), r"shape \(6, 5\), and these images need \(5, 6\)"),
        (lambda: Linf(0.1, mask=torch.ones(2, 1, 5, 6)).fitted(SHAPE), r"\(4, 1, 5, 6\) with one for each image"),
        (lambda: Linf(0.1, mask=torch.ones(3, 5, 6)).fitted((3, 3, 5, 6)), "by image or by channel"),
        (lambda: Linf(0.1, mask=torch.rand(5, 6)), "no greys"),
        (lambda: Linf(0.1, mask="gone.png"), "cannot read the mask"),
        (lambda: Patch(side=6).fitted(SHAPE), "does not fit into images of 5 x 6"),
        (lambda: Patch(side=2.5).fitted(SHAPE), "whole number"),
        (lambda: Union(Linf(0.1), Patch(side=6)).fitted(SHAPE), "does not fit"),
        (lambda: Union(0.1), "threats as members"),
        (lambda: named_threat("patch", 2, mask=LEFT), "takes no mask"),
    ],
)
def test_what_does_not_fit_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_threats_of_one_eps_and_two_norms_differ():
    assert Linf(0.5) != L2(0.5)


def test_eps_in_grey_levels_is_refused_with_the_fix():
    with pytest.raises(InputError, match="write 8/255"):
        Linf(8)
    assert L2(3).eps == 3


@pytest.mark.parametrize(
    ("norm", "cause"), [("l2", "no default eps"), ("l7", "norm must be one of .*linf.*, not 'l7'")]
)
def test_a_name_alone_must_be_of_a_threat_with_a_default(norm, cause):
    with pytest.raises(InputError, match=cause):
        named_threat(norm)
