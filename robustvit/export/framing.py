"""Which pixels of a user's image a model is shown. The app's pixels.js does the same."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from robustvit.data.catalogue import LARGEST_SMALL_SIDE, small_side
from robustvit.data.known import known_set
from robustvit.data.spec import GIVEN
from robustvit.data.views import CENTRE_FRACTION, Views, resized
from robustvit.errors import InputError
from robustvit.models.checkpoint import Header
from robustvit.models.spec import Shape

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Framing:
    """An image's central square at `side` px. For a model of `photos`, less the margin that evaluation also drops.

    With `whole`, all of a photo is squeezed into that square.
    A square of side `resolution`, at which the model is attacked, is left alone: resampling would blunt an attack.
    """

    side: int
    photos: bool
    resolution: int
    whole: bool = False

    @classmethod
    def of(cls, run: Header) -> Self:
        """As the run's own images were: a model that has only met 32 px images, enlarged or not, gets no others."""
        known = known_set(run.data.name)
        resolution = run.threat.resolution or run.spec.image_size
        side = _folder_side(run, resolution) if known.name in ("folder", GIVEN) else known.side
        return cls(side or resolution, side is None, resolution, side is None and run.data.whole)

    @property
    def kept_share(self) -> float:
        return CENTRE_FRACTION if self.photos and not self.whole else 1.0

    def shaped(self, image: Image.Image, shape: Shape) -> Tensor:
        """For a user's own class, which takes the shape that it was trained on, and resizes nothing."""
        channels, height, width = shape
        if channels not in (1, 3):
            raise InputError(f"an image file gives 1 or 3 channels, and this model takes {channels}")
        image = image.convert("L" if channels == 1 else "RGB")
        if height != width:
            return _as_batch(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR))
        return resized(self(image), height)

    def __call__(self, image: Image.Image) -> Tensor:
        """A batch of one, in [0, 1]."""
        if image.size != (self.resolution, self.resolution):
            resizing = (self.side, self.side), Image.Resampling.BILINEAR
            box = None if self.whole else Views(self.side).box(*image.size)
            image = image.resize(*resizing, box) if self.photos else ImageOps.fit(image, *resizing)
        return _as_batch(image)


def _as_batch(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None] / 255


def _folder_side(run: Header, resolution: int) -> int | None:
    """The side at which the model met a user's small squares, or None if they were photos."""
    if run.native_size is not None:
        return min(run.native_size, resolution) if run.native_size <= LARGEST_SMALL_SIDE else None
    # The rest is for checkpoints of 0.1.0.
    if run.split and run.split["photos"]:
        return None
    if run.data.size is None:
        return resolution if run.split or resolution <= LARGEST_SMALL_SIDE else None
    # data.size hides the images' own size, which only the files can tell.
    try:
        side = small_side(run.data)
    except InputError as error:
        if run.split:
            return resolution
        log.warning("The run's images are taken to have been photos, as they cannot be looked at: %s", error)
        return None
    return min(side or resolution, resolution) if side or run.split else None


def as_picture(image: Tensor) -> Image.Image:
    """From (3, H, W) in [0, 1]."""
    return Image.fromarray(image.mul(255).round().byte().permute(1, 2, 0).numpy())
