import json
import math

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform

from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess

MEAN = (0.2, 0.4, 0.6)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


@pytest.mark.parametrize("size", [(48, 48), (64, 32)])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("fraction", [0.8, 1.0, 16 / 13])
def test_a_photo_is_framed_as_timm_frames_it(size, mode, fraction):
    assert all(math.floor(side / fraction) == round(side / fraction) for side in size)
    ours = Preprocess(size, mode, fraction, "bicubic", mean=MEAN)
    theirs = create_transform(
        (3, *size), crop_pct=fraction, crop_mode=mode, interpolation="bicubic", mean=MEAN, use_prefetcher=True
    )
    for photo in (noise(151, 100), noise(77, 130), noise(20, 21)):
        assert np.array_equal(ours.pixels(photo), theirs(photo) / 255)


def test_a_thin_strip_is_not_enlarged_whole():
    assert Preprocess((224, 224)).pixels(Image.new("RGB", (10**6, 1), "white")).min() == 1


def test_an_odd_margin_can_be_rounded_down():
    boxes = [Preprocess((4, 4), crop_fraction=1, floor_margin=floor).box(7, 4) for floor in (False, True)]
    assert boxes == [(2, 0, 6, 4), (1, 0, 5, 4)]


def test_a_model_of_small_squares_is_shown_no_sharper_image():
    preprocess, photo = Preprocess((24, 24), crop_fraction=1, native_size=8), noise(48, 48)
    small = torch.from_numpy(preprocess.at(8).pixels(photo))
    expected = torch.nn.functional.interpolate(small[None], 24, mode="bilinear")[0]
    np.testing.assert_allclose(preprocess.pixels(photo), expected, atol=1e-6)


def test_an_image_that_is_framed_already_keeps_its_pixels():
    photo = noise(8, 8)
    assert np.array_equal(Preprocess((8, 8)).pixels(photo, framed=True) * 255, np.asarray(photo).transpose(2, 0, 1))


def test_a_file_gives_one_or_three_channels():
    assert Preprocess((6, 4), channels=1).pixels(noise(9, 9)).shape == (1, 6, 4)
    with pytest.raises(InputError, match="this model takes 2"):
        Preprocess((6, 4), channels=2).pixels(noise(9, 9))


def test_it_survives_json_and_refuses_unknown_choices():
    preprocess = Preprocess.whole((6, 4), mean=MEAN, bit_depth=12)
    assert Preprocess.from_plain(json.loads(json.dumps(preprocess.to_plain()))) == preprocess
    with pytest.raises(InputError, match="interpolation must be one of"):
        Preprocess((6, 4), interpolation="sharp")
