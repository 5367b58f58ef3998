"""Which pixels of a user's image a model is shown. The app's pixels.js does the same."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from robustvit.data.catalogue import LARGEST_SMALL_SIDE
from robustvit.data.known import known_set
from robustvit.data.views import Views
from robustvit.models.checkpoint import Header


@dataclass(frozen=True)
class Framing:
    """An image's central square at `side` px. For a model of `photos`, less the margin that evaluation also drops.

    A square of side `resolution`, at which the model is attacked, is left alone: resampling would blunt an attack.
    """

    side: int
    photos: bool
    resolution: int

    @classmethod
    def of(cls, run: Header) -> Self:
        """As the run's own images were: a model that has only met 32 px images, enlarged or not, gets no others."""
        known = known_set(run.data.name)
        resolution = run.threat.resolution or run.spec.image_size
        photos = known.side is None
        if known.name == "folder":
            photos = run.split["photos"] if run.split else resolution > LARGEST_SMALL_SIDE
        return cls(known.side or resolution, photos, resolution)

    def __call__(self, image: Image.Image) -> Tensor:
        """A batch of one, in [0, 1]."""
        if image.size != (self.resolution, self.resolution):
            resizing = (self.side, self.side), Image.Resampling.BILINEAR
            box = Views(self.side).box(*image.size)
            image = image.resize(*resizing, box) if self.photos else ImageOps.fit(image, *resizing)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


def as_picture(image: Tensor) -> Image.Image:
    """From (3, H, W) in [0, 1]."""
    return Image.fromarray(image.mul(255).round().byte().permute(1, 2, 0).numpy())
