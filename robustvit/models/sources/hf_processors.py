"""What an image processor of transformers does to a photo."""

from typing import Any

import numpy as np
from PIL import Image

from robustvit.errors import InputError
from robustvit.imaging.preprocess import Preprocess

# The two greys of a test image, far enough from black and white that no filter's overshoot is clipped.
_DARK, _LIGHT = 64, 192


def probe_processor(processor: Any, name: str) -> Preprocess:
    """A processor's size, scaling and crop, from what it makes of test images. Each class spells them differently."""

    def prepared(image: np.ndarray) -> np.ndarray:
        pixels = processor(Image.fromarray(image.astype(np.uint8)), return_tensors="pt")["pixel_values"]
        return pixels[0].double().numpy()

    black, white, red = (prepared(np.full((64, 64, 3), colour)) for colour in (0, 255, (255, 0, 0)))
    _, size, width = black.shape
    if width != size or not getattr(processor, "do_resize", True):
        raise InputError(f"{name} takes no square of one size: load it yourself, and give it to robustvit.wrap")
    std = 1 / (white - black)[:, size // 2, size // 2]
    mean = -black[:, size // 2, size // 2] * std

    # The image is twice as wide as high, and a light box covers half of its height and a quarter of its width.
    background = np.full((1024, 2048, 3), _DARK)
    image = background.copy()
    image[256:768, 768:1280] = _LIGHT
    # Less the background alone, so that black padding round a small image counts for nothing.
    box = (prepared(image) - prepared(background))[1] * std[1] * 255 / (_LIGHT - _DARK)
    high, wide = box[:, size // 2].sum(), box[size // 2].sum()
    means, stds = (tuple(float(f"{each:.5g}") for each in values) for values in (mean.round(6) + 0.0, std))
    return Preprocess(
        (size, size),
        crop_mode="center" if wide > 0.75 * high else "squash",
        crop_fraction=size / round(2 * high),
        interpolation=Image.Resampling(getattr(processor, "resample", Image.Resampling.BILINEAR)).name.lower(),
        floor_margin=True,
        mean=means,
        std=stds,
        channel_order="rgb" if (red - black)[0].any() else "bgr",
    )
