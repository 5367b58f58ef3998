"""Photos as a published model's authors cut them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from timm.data import create_transform
from torch import Tensor

from robustvit.data.decoding import open_image
from robustvit.data.images import FileImages, ImageSet
from robustvit.data.threads import default_workers, map_ahead
from robustvit.models.build import timm_defaults


@dataclass(frozen=True)
class Crop:
    """The share of a photo's side that is kept, the filter, and timm's mode: center, squash or border."""

    fraction: float
    interpolation: str
    mode: str
    # Fills the border.
    mean: tuple[float, ...]

    @classmethod
    def published(cls, timm_name: str) -> Self:
        weights = timm_defaults(timm_name)
        return cls(weights.crop_pct, weights.interpolation, weights.crop_mode, tuple(weights.mean))


def read_cropped(images: ImageSet, rows: Sequence[int], size: int, crop: Crop | None) -> Tensor:
    """`images.read`, with photos cut out by `crop` if there is one."""
    if crop is None or images.side is not None or not isinstance(images, FileImages):
        return images.read(rows, size)
    # With the prefetcher's setting, timm stops at uint8 tensors.
    cut = create_transform(
        size,
        crop_pct=crop.fraction,
        interpolation=crop.interpolation,
        crop_mode=crop.mode,
        mean=crop.mean,
        use_prefetcher=True,
    )
    workers = default_workers()
    photos = map_ahead(lambda row: cut(open_image(images.path(row))), rows, workers, 4 * workers)
    return torch.stack(list(photos)).contiguous().float().div_(255)
