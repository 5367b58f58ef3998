"""Photos that a model sees whole, squeezed into a square."""

import random
from dataclasses import dataclass, field, fields

import numpy as np
from PIL import Image

from robustvit.data.images import FileImages, ImageSet
from robustvit.data.transforms import Transform

# Training crops keep at least this share of the photo's area.
LEAST_AREA = 0.7
# They are cut from a copy this many times the size of the model's input, so that they are as sharp as a whole photo.
COPY_SCALE = 2
# Decoding a camera's photo takes longer than training a small model on it, so the copies stay in memory, up to this.
KEPT_BYTES = 2**31


@dataclass(frozen=True, eq=False, repr=False)
class WholePhotos(FileImages):
    _copies: dict[tuple[str, int], Image.Image] = field(default_factory=dict)

    def pixels(self, index: int, transform: Transform, draw: int = 0) -> np.ndarray:
        size = transform.size, transform.size
        if not transform.crop:
            return np.asarray(self._resized(index, transform.size))
        side, generator = COPY_SCALE * transform.size, random.Random(draw)
        width, height = (side * generator.uniform(LEAST_AREA**0.5, 1) for _ in range(2))
        left, top = generator.uniform(0, side - width), generator.uniform(0, side - height)
        box = left, top, min(left + width, side), min(top + height, side)
        return np.asarray(self._resized(index, side).resize(size, Image.Resampling.BILINEAR, box))

    def _resized(self, index: int, side: int) -> Image.Image:
        if (copy := self._copies.get(key := (self.ids[index], side))) is None:
            copy = self.image(index).resize((side, side), Image.Resampling.BILINEAR)
            # Pillow takes four bytes for a pixel.
            if len(self._copies) * 4 * side**2 < KEPT_BYTES:
                self._copies[key] = copy
        return copy


def seen_whole(images: ImageSet) -> ImageSet:
    """With no copies kept yet. Small squares are used whole as they are."""
    if isinstance(images, FileImages) and images.side is None:
        return WholePhotos(**{each.name: getattr(images, each.name) for each in fields(FileImages)})
    return images
