"""The one way in which an image file is opened: as the upright 8-bit RGB picture that its owner sees."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from robustvit.errors import InputError, first_line

# Named, because some of Pillow's other formats hand the file to an outside program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# By its first bytes, as phones also give such files the extension .jpg.
HEIC = re.compile(rb".{4}ftyp(hei[cmsx]|hev[cmsx]|mif1|msf1)", re.DOTALL)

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


@contextmanager
def image_header(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open an image without decoding it. A fault, here or while decoding inside the block, names the file."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode == "F":
                raise ValueError("floating-point pixels have no fixed range, so save it with 8 or 16 bits")
            yield image
    except UnidentifiedImageError:
        raise InputError(f"{path} {_why_unread(path)}") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise InputError(f"{path} cannot be read as an image: {first_line(error)}") from error


def open_image(path: Path | str) -> Image.Image:
    """An image file as upright 8-bit RGB. An animation gives its first frame."""
    with image_header(Path(path)) as file:
        image = opaque(_eight_bits(file, Path(path)))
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


def _why_unread(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(12)
    if HEIC.match(start):
        return "is a HEIC photo, which is not read: replace it with a JPEG, made by heif-convert or by Preview on a Mac"
    cause = f"is not an image ({', '.join(FORMATS)})" if start else "is empty"
    return f"{cause}: remove or replace it"


def _eight_bits(file: ImageFile.ImageFile, path: Path) -> Image.Image:
    """The decoded image. Pillow's own conversion would clip deep grey to white, and drop deep colour's low byte."""
    deep_colour = any(_DEEP_COLOUR.fullmatch(str(_arguments(tile)[0])) for tile in file.tile)
    file.load()
    if deep_colour:
        colour, alpha = np.split(np.asarray(file).astype(np.uint16) << 8 | _low_bytes(path), [3], axis=2)
        return Image.fromarray(np.dstack([_top_bits(part) for part in (colour, alpha) if part.size]))
    if not file.mode.startswith("I"):
        return file
    values, tags = np.asarray(file), getattr(file, "tag_v2", {})
    if file.mode == "I" and tags.get(ExifTags.Base.SampleFormat, _UNSIGNED) == _UNSIGNED:
        values = values.view(np.uint32)
    grey = _top_bits(values.astype(np.int64) - min(0, int(values.min())))
    return Image.fromarray(~grey if tags.get(ExifTags.Base.PhotometricInterpretation) == _ZERO_IS_WHITE else grey)


def _top_bits(values: np.ndarray) -> np.ndarray:
    """The top 8 of the bits in use. Cameras and scanners store 8, 10, 12 or 14 bits in 16, and files do not say so.

    >>> _top_bits(np.array([0, 2048, 4095])).tolist(), _top_bits(np.array([0, 9 * 257])).tolist()
    ([0, 128, 255], [0, 9])
    """
    bits = max(8, int(values.max()).bit_length())
    # Multiples of 257 are 8-bit values that were spread over all 16, however dark they are.
    if bits < 16 and not (values % 257).any():
        bits = 16
    return (values >> (bits + bits % 2 - 8)).astype(np.uint8)


def _low_bytes(path: Path) -> np.ndarray:
    """Of 16-bit colour. Pillow keeps one byte of each value, so it gives the other when told the wrong byte order."""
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
