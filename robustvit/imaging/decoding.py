"""The one way in which an image file is opened: as the upright 8-bit RGB picture that its owner sees."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from robustvit.errors import InputError, first_line

# Named, because some of Pillow's other formats hand the file to an outside program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
JPEG_FORMATS = ("JPEG", "MPO")
LARGE_PIXELS = 2**22
# A deep file may have this share of its values outside the set's range, such as hot pixels. They are clipped.
MOST_CLIPPED = 0.05

# By the value of EXIF's orientation tag.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# Values of TIFF's tags SampleFormat and PhotometricInterpretation.
_UNSIGNED, _ZERO_IS_WHITE = (1,), 0


@cache
def set_up_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()
    # Photoshop's XMP often passes Pillow's limit of 1 MiB for one chunk of text. Its limit for all chunks stays.
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


@contextmanager
def image_header(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open an image without decoding it. A fault, here or while decoding inside the block, names the file."""
    set_up_pillow()
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode == "F":
                raise ValueError("floating-point pixels have no fixed range, so save it with 8 or 16 bits")
            yield image
    except UnidentifiedImageError:
        cause = f"is not an image ({', '.join(FORMATS)})" if path.stat().st_size else "is empty"
        raise InputError(f"{path} {cause}: remove or replace it") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise InputError(f"{path} cannot be read as an image: {first_line(error)}") from error


def open_image(
    path: Path | str, bit_depth: int | None = None, black_level: int = 0, *, draft: int | None = None
) -> Image.Image:
    """An image file as upright 8-bit RGB. An animation gives its first frame.

    A file of 16 or 32 bits gives the top 8 of `bit_depth` bits. Without one, it is judged by its own values alone.
    With `draft`, a large JPEG is decoded several times faster, at a reduced size whose sides are at least that long.
    """
    with image_header(Path(path)) as file:
        if is_deep(file):
            image = opaque(_eight_bits(file, Path(path), bit_depth, black_level))
        else:
            if draft is not None and file.format in JPEG_FORMATS and is_large(file):
                file.draft(None, (draft, draft))
            file.load()
            image = opaque(file)
        turn = upright_turn(file)
        image.info = {}  # Or the orientation would stay, to be applied again.
        return image if turn is None else image.transpose(turn)


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What the EXIF that has been read so far asks for. Like a viewer, this shows a photo whose EXIF is damaged."""
    try:
        # Pillow's exif_transpose also writes every other tag anew, and fails on one of the wrong type.
        # A PNG's own getexif decodes the whole image, in case an eXIf chunk follows the pixels.
        return _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow has no one error for damaged EXIF.
        return None


def is_large(image: Image.Image) -> bool:
    return image.width * image.height > LARGE_PIXELS


def is_deep(file: ImageFile.ImageFile) -> bool:
    """Whether a file that has not been decoded yet has more than 8 bits for each value."""
    return file.mode.startswith("I") or any(_DEEP_COLOUR.fullmatch(str(_arguments(tile)[0])) for tile in file.tile)


class Levels(NamedTuple):
    """The range of a deep file's values. They are `spread` if they are 8-bit values that were multiplied by 257."""

    lowest: int
    highest: int
    spread: bool

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(int(values.min()), int(values.max()), not (values % 257).any())

    @classmethod
    def read(cls, path: Path) -> Self:
        with image_header(path) as file:
            return cls.of(_deep_values(file, path)[..., :3])


def depth_in_use(files: Iterable[Levels]) -> tuple[int, int]:
    """One bit depth and black level for them all. Cameras store 10, 12 or 14 bits in 16, and files do not say so.

    >>> depth_in_use([Levels(0, 1000, False), Levels(0, 4000, False)]), depth_in_use([Levels(-1024, 900, False)])
    ((12, 0), (12, -1024))
    """
    lowest, highest, spread = zip(*files, strict=True)
    black_level = min(0, *lowest)
    bits = max(16 if all(spread) else 8, (max(highest) - black_level).bit_length())
    return bits + bits % 2, black_level


def _eight_bits(file: ImageFile.ImageFile, path: Path, bit_depth: int | None, black_level: int) -> Image.Image:
    """Pillow's own conversion would clip deep grey to white, and drop deep colour's low byte."""
    colour, alpha = np.split(_deep_values(file, path), [3], axis=2)
    if bit_depth is None:
        bit_depth, black_level = depth_in_use([Levels.of(colour)])
    levels = (colour - black_level) >> (bit_depth - 8)
    if np.mean(levels > 255) > MOST_CLIPPED:
        raise ValueError(f"its values run up to {colour.max()}, past a depth of {bit_depth} bits: set data.bit_depth")
    levels = levels.clip(0, 255)
    if getattr(file, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _ZERO_IS_WHITE:
        levels = 255 - levels
    if alpha.size:
        levels = np.dstack([levels, alpha >> (depth_in_use([Levels.of(alpha)])[0] - 8)])
    return Image.fromarray(levels.astype(np.uint8) if levels.shape[2] > 1 else levels[..., 0].astype(np.uint8))


def _deep_values(file: ImageFile.ImageFile, path: Path) -> np.ndarray:
    """int64 (H, W, C)."""
    values = np.atleast_3d(np.asarray(file))
    if not file.mode.startswith("I"):
        return values.astype(np.int64) << 8 | _low_bytes(path)
    if file.mode == "I" and getattr(file, "tag_v2", {}).get(ExifTags.Base.SampleFormat, _UNSIGNED) == _UNSIGNED:
        values = values.view(np.uint32)
    return values.astype(np.int64)


def _low_bytes(path: Path) -> np.ndarray:
    """Of 16-bit colour. Pillow keeps one byte of each value, so it gives the other when told the wrong byte order.

    torchvision reads such PNGs but no TIFF, and OpenCV is too large a dependency for this.
    """
    with Image.open(path, formats=FORMATS) as file:
        for index, tile in enumerate(file.tile):
            raw_mode, *rest = _arguments(tile)
            swapped = raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]]
            file.tile[index] = tile._replace(args=(swapped, *rest) if rest else swapped)
        return np.asarray(file)


def _arguments(tile: Any) -> tuple[Any, ...]:
    """A decoder's arguments, of which the first says how the file lays out a pixel."""
    return tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)


def opaque(image: Image.Image) -> Image.Image:
    """RGB, with what is transparent laid on white. White ink would vanish there, so it is laid on black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    on_white = laid_on(image, "white")
    return laid_on(image, "black") if np.asarray(on_white).min() == 255 else on_white


def laid_on(image: Image.Image, colour: str) -> Image.Image:
    """RGB, with `colour` showing through what is transparent."""
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA")).convert("RGB")
