"""The loaders' crops, flips and resizing. Both back ends take them from here, so that they agree."""

import math
import random
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustvit.imaging.preprocess import Box, Preprocess

CROP_AREAS = (0.08, 1.0)
WIDEST_CROP = 4 / 3


@dataclass(frozen=True)
class Transform:
    """Turns each image's `draw`, a random integer, into its crop and flip. The default is for validation."""

    size: int
    crop: bool = False
    flip: bool = False

    def mirrored(self, draws: np.ndarray) -> np.ndarray:
        return (draws % 2 == 1) & self.flip

    def padding(self, side: int) -> int:
        """Black border round a small image: 4 px from 32 px up, and an eighth of the side below that."""
        return min(4, side // 8) if self.crop else 0

    def corners(self, draws: np.ndarray, side: int) -> np.ndarray:
        """(N, 2) top and left of each small image's crop, inside the padded image."""
        positions = 2 * self.padding(side) + 1
        return np.stack(np.divmod(draws // 2 % positions**2, positions), axis=1)

    def box(self, width: int, height: int, draw: int = 0) -> Box:
        """The part of a photo to resample."""
        return _random_box(width, height, draw) if self.crop else Preprocess((self.size, self.size)).box(width, height)


def _random_box(width: int, height: int, draw: int) -> Box:
    """Inception's random resized crop. A photo too thin for ten tries gives its centre."""
    generator = random.Random(draw)
    for _ in range(10):
        area = width * height * generator.uniform(*CROP_AREAS)
        aspect = WIDEST_CROP ** generator.uniform(-1, 1)
        columns, rows = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < columns <= width and 0 < rows <= height:
            left, top = generator.randint(0, width - columns), generator.randint(0, height - rows)
            return left, top, left + columns, top + rows
    columns, rows = min(width, round(height * WIDEST_CROP)), min(height, round(width * WIDEST_CROP))
    left, top = (width - columns) // 2, (height - rows) // 2
    return left, top, left + columns, top + rows


def to_float(pixels: Tensor, size: int) -> Tensor:
    """uint8 (N, 3, S, S) to contiguous float32 (N, 3, size, size) in [0, 1], resized bilinearly."""
    return resized(pixels.contiguous().float().div_(255), size)


def resized(images: Tensor, size: int) -> Tensor:
    """Floats (N, C, H, W) in [0, 1] to (N, C, size, size), bilinearly."""
    if size > max(images.shape[2:]):
        if images.is_cpu:
            # Several times faster than interpolate, whose CPU kernel works out each pixel on its own.
            return _stretch_rows(_stretch_rows(images.mT.contiguous(), size).mT.contiguous(), size)
        return functional.interpolate(images, size, mode="bilinear")
    if images.shape[2:] != (size, size):
        # The filter's weights can sum to a rounding error over 1.
        return functional.interpolate(images, size, mode="bilinear", antialias=True).clamp_(0, 1)
    return images


def _stretch_rows(images: Tensor, size: int) -> Tensor:
    """Enlarge (N, C, H, W) on the CPU to `size` rows. Each band between two source rows is one vectorised blend."""
    count, channels, height, width = images.shape
    # NumPy asks for huge pages, which spares a large batch most of its page faults.
    stretched = torch.from_numpy(np.empty((count, channels, size, width), np.float32))
    positions = ((np.arange(size) + 0.5) * height / size - 0.5).clip(0, height - 1)
    weights = torch.from_numpy(positions % 1).float()[:, None]
    edges = np.searchsorted(positions, range(height + 1))
    rows = images.split(1, dim=2)
    for row, (start, end) in enumerate(pairwise(edges)):
        torch.lerp(rows[row], rows[min(row + 1, height - 1)], weights[start:end], out=stretched[:, :, start:end])
    return stretched
