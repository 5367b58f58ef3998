"""From an image file to the pixels that a model is shown. The app's pixels.js does the same."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
from PIL import Image

from robustvit.errors import InputError, require_range
from robustvit.imaging.decoding import open_image

Box = tuple[float, float, float, float]  # Left, top, right, bottom.
ChannelOrder = Literal["rgb", "bgr"]
CropMode = Literal["center", "squash", "border"]

# ImageNet's convention: resize to 256 px, and keep the central 224.
PHOTO_CROP = 224 / 256
# A strip that would be resized to this many times the frame's area is cropped first, to spare the memory.
THINNEST = 100


@dataclass(frozen=True)
class Preprocess:
    """What a model expects of an image. `mean`, `std` and `channel_order` apply inside the model, so eps is in pixels.

    Args:
        size: Height and width of what the model is shown. Where it is not known, `at` gives one to read images at.
        crop_mode: As in timm. Before its centre is cut out, an image is resized to cover the frame (center), to the
            frame's own shape (squash), or to fit inside it, on a ground of the mean colour (border).
        crop_fraction: The share of that frame's side that is kept. Above 1, the rest is black.
        floor_margin: Round an odd margin down, as transformers does. timm and torchvision round it to even.
        native_size: The side of the small squares that the model was trained on, if they were enlarged to `size`.
            Every image is first brought down to it, as the model has met no sharper ones.
        bit_depth: The bits in use in files of 16 or 32 bits. None if the model's own images had no such file.
        black_level: The value that is black in such files. It is below 0 where they are signed.

    >>> Preprocess((224, 224)).box(512, 256)
    (144.0, 16.0, 368.0, 240.0)
    """

    size: tuple[int, int] | None = None
    crop_mode: CropMode = "center"
    crop_fraction: float = PHOTO_CROP
    interpolation: str = "bilinear"
    floor_margin: bool = False
    native_size: int | None = None
    channels: int = 3
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channel_order: ChannelOrder = "rgb"
    bit_depth: int | None = None
    black_level: int = 0

    def __post_init__(self) -> None:
        filters = [each.name.lower() for each in Image.Resampling]
        choices = {"crop_mode": get_args(CropMode), "interpolation": filters, "channel_order": get_args(ChannelOrder)}
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}")
        require_range("crop_fraction", self.crop_fraction, 0.01, 100)
        require_range("bit_depth", self.bit_depth, 8, 32)

    @classmethod
    def whole(cls, size: tuple[int, int] | None = None, **fields: Any) -> Self:
        """All of an image, squeezed into the frame."""
        return cls(size, "squash", 1.0, **fields)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {key: tuple(each) if isinstance(each, list) else each for key, each in plain.items()}
        return cls(**fields)

    def to_plain(self) -> dict[str, Any]:
        return {key: list(each) if isinstance(each, tuple) else each for key, each in asdict(self).items()}

    def at(self, size: int | tuple[int, int]) -> Self:
        """The same part of each image, at another resolution."""
        return replace(self, size=(size, size) if isinstance(size, int) else size)

    def open(self, path: Path | str) -> Image.Image:
        """An image file as upright 8-bit RGB, at its own size."""
        return open_image(path, self.bit_depth, self.black_level)

    def pixels(self, image: Image.Image, *, framed: bool = False) -> np.ndarray:
        """Float32 (C, H, W) in [0, 1]. An image that is `framed` already, such as a saved attack, is not cut again."""
        if self.channels not in (1, 3):
            raise InputError(f"an image file gives 1 or 3 channels, and this model takes {self.channels}")
        image = image.convert("L" if self.channels == 1 else "RGB")
        _, height, width = self.shape
        planes = (image if framed else self.frame(image)).split()
        # As floats, which is how the loaders enlarge small squares.
        resized = [plane.convert("F").resize((width, height), Image.Resampling.BILINEAR) for plane in planes]
        return np.stack([np.asarray(plane) for plane in resized]) / np.float32(255)

    def frame(self, image: Image.Image) -> Image.Image:
        """The part of `image` that the model sees, at `frame_size`."""
        height, width = self.frame_size
        columns, rows, left, top = self._placement(*image.size)
        resampling = Image.Resampling[self.interpolation.upper()]
        if columns * rows > THINNEST * width * height:
            return image.resize((width, height), resampling, self.box(*image.size))
        colour = np.resize(self.mean, len(image.getbands())) if self.crop_mode == "border" else [0]
        ground = Image.new(image.mode, (width, height), tuple(round(255 * value) for value in colour))
        # All of it is resized, as the libraries do. Resizing the box alone rounds some pixels differently.
        ground.paste(image.resize((columns, rows), resampling), (-left, -top))
        return ground

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of `pixels`."""
        assert self.size is not None, "at() gives it a size"
        return self.channels, *self.size

    @property
    def frame_size(self) -> tuple[int, int]:
        """Height and width at which an image is cut out."""
        if self.native_size is not None and self.native_size < min(self.shape[1:]):
            return self.native_size, self.native_size
        return self.shape[1:]

    def box(self, width: int, height: int) -> Box:
        """The part that `frame` keeps of an image of this size, in the image's own pixels."""
        columns, rows, left, top = self._placement(width, height)
        right, bottom = min(columns, left + self.frame_size[1]), min(rows, top + self.frame_size[0])
        left, top = max(0, left), max(0, top)
        return left * width / columns, top * height / rows, right * width / columns, bottom * height / rows

    def _placement(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The columns and rows of the resized image, and the frame's left and top in it, rounded as timm does."""
        rows, columns = (max(1, round(side / self.crop_fraction)) for side in self.frame_size)
        if self.crop_mode == "center" and rows == columns:
            columns, rows = (rows * side // min(width, height) for side in (width, height))
        elif self.crop_mode != "squash":
            shrink = (max if self.crop_mode == "border" else min)(height / rows, width / columns)
            columns, rows = (max(1, round(side / shrink)) for side in (width, height))
        return columns, rows, self._margin(columns - self.frame_size[1]), self._margin(rows - self.frame_size[0])

    def _margin(self, spare: int) -> int:
        if self.floor_margin:
            return spare // 2
        return round(spare / 2) if spare >= 0 else int(spare / 2)
