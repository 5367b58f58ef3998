import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torch.nn import functional
from torchvision.transforms import RandomResizedCrop

from robustvit.data.transforms import Transform, to_float


@pytest.mark.parametrize(("side", "size"), [(32, 256), (32, 33), (8, 21), (1, 4), (64, 24), (32, 32)])
def test_resizing_equals_torchs_bilinear_and_stays_in_range(side, size):
    pixels = torch.randint(256, (3, 3, side, side), dtype=torch.uint8)
    pixels[0], pixels[1] = 255, pixels[1] // 128 * 255
    images = to_float(pixels, size)
    expected = functional.interpolate(pixels.double() / 255, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(images, expected.float())
    assert images.is_contiguous()
    assert 0 <= images.min() <= images.max() <= 1


def test_random_boxes_are_distributed_like_torchvisions():
    photo = torch.empty(3, 375, 500)
    theirs = [RandomResizedCrop.get_params(photo, [0.08, 1], [3 / 4, 4 / 3]) for _ in range(1000)]
    ours = [Transform(224, crop=True).box(500, 375, draw) for draw in range(1000)]
    ours = [(top, left, bottom - top, right - left) for left, top, right, bottom in ours]
    assert ks_2samp(ours, theirs).pvalue.min() > 0.001


@pytest.mark.parametrize("crop", [False, True])
def test_boxes_lie_inside_photos_of_any_shape(crop):
    for draw, (width, height) in enumerate(
        np.random.default_rng(0).choice([1, 2, 7, 224, 333, 9000], (300, 2)).tolist()
    ):
        left, top, right, bottom = Transform(draw % 230 + 1, crop).box(width, height, draw)
        assert 0 <= left < right <= width
        assert 0 <= top < bottom <= height
