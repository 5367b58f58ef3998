"""Photos as a published model's authors cut them out."""

from collections.abc import Sequence

import torch
from timm.data import create_transform
from torch import Tensor

from robustvit.data.images import FileImages, ImageSet
from robustvit.data.threads import default_workers, map_ahead
from robustvit.imaging.decoding import open_image
from robustvit.models.spec import FLOORED, Crop


def read_cropped(images: ImageSet, rows: Sequence[int], size: int, crop: Crop | None) -> Tensor:
    """`images.read`, with photos cut out by `crop` if there is one."""
    if crop is None or images.side is not None or not isinstance(images, FileImages):
        return images.read(rows, size)
    # With the prefetcher's setting, timm stops at uint8 tensors.
    cut = create_transform(
        size,
        crop_pct=crop.fraction,
        interpolation=crop.interpolation,
        crop_mode=crop.mode.removesuffix(FLOORED),
        mean=crop.mean,
        use_prefetcher=True,
    )
    if crop.mode.endswith(FLOORED):
        # With an even margin, the centre is not in doubt.
        cut.transforms.insert(1, lambda photo: photo.crop((0, 0, *(side - (side - size) % 2 for side in photo.size))))
    workers = default_workers()
    photos = map_ahead(lambda row: cut(open_image(images.path(row))), rows, workers, 4 * workers)
    return torch.stack(list(photos)).contiguous().float().div_(255)
