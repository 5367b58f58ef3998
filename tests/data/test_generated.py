import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from robustvit.data.corruptions import ALEXNET_ERRORS
from robustvit.data.generated import CORRUPTIONS, corrupted

# The mean RMS change, in levels, that imagecorruptions-imaug 1.1.5 makes to `crops` at each severity.
# Its frost is held to the five photos that imagecorruptions 1.1.2 and ImageNet-C draw from.
REFERENCE = {
    "gaussian_noise": [18.9, 27.6, 39.6, 54.4, 73.1],
    "shot_noise": [19.1, 28.6, 40.0, 58.9, 73.1],
    "impulse_noise": [26.5, 37.8, 46.1, 63.4, 79.8],
    "defocus_blur": [12.7, 14.9, 18.1, 20.1, 21.8],
    "glass_blur": [14.7, 14.3, 21.1, 19.9, 20.9],
    "motion_blur": [14.9, 19.6, 23.6, 28.0, 30.7],
    "zoom_blur": [18.1, 20.4, 21.0, 22.6, 23.8],
    "snow": [42.1, 66.5, 66.7, 82.7, 92.5],
    "fog": [57.2, 64.1, 70.2, 69.7, 72.0],
    "brightness": [18.9, 36.1, 51.4, 66.4, 80.5],
    "contrast": [39.9, 46.6, 53.2, 59.9, 63.2],
    "elastic_transform": [15.5, 18.1, 20.9, 23.0, 24.3],
    "pixelate": [8.4, 9.4, 12.0, 13.9, 15.2],
    "jpeg_compression": [9.1, 10.1, 10.8, 12.7, 14.6],
    "frost": [58.2, 73.8, 83.0, 81.4, 85.2],
}
# Each image gets one draw of these, so their mean takes several copies to settle.
COPIES = {"frost": 8, "fog": 8, "snow": 2}


@pytest.fixture(scope="module")
def crops():
    photos = (
        np.asarray(Image.fromarray(each).resize((320, 214), Image.BILINEAR)) for each in load_sample_images().images
    )
    squares = [photo[top : top + 160, left : left + 160] for photo in photos for top in (0, 54) for left in (0, 160)]
    return torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize("name", ALEXNET_ERRORS)
def test_each_distorts_as_much_as_the_reference(crops, name):
    images = crops.repeat(COPIES.get(name, 1), 1, 1, 1)
    changes = (corrupted(images, name, severity) - images for severity in range(1, 6))
    distortions = [255 * change.square().mean((1, 2, 3)).sqrt().mean().item() for change in changes]
    assert distortions == pytest.approx(REFERENCE[name], rel=0.1 if name in COPIES else 0.05)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 9), (1, 33, 20)])
def test_any_size_gives_8_bit_images_and_leaves_its_input_alone(shape):
    images = torch.cat([torch.rand(1, *shape), torch.zeros(1, *shape), torch.ones(1, *shape)])
    given = images.clone()
    for name in CORRUPTIONS:
        made = corrupted(given, name, 5)
        assert made.shape == images.shape
        assert torch.equal(made, (255 * made).round().clamp(0, 255) / 255), name
        assert torch.equal(given, images), name
