"""What an image is known by: hashes, which find it unchanged, and a sketch, which finds it resized or saved anew.

Checkpoints store these, so no constant here can change.
"""

import hashlib
import os
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from robustvit.errors import InputError
from robustvit.imaging.decoding import JPEG_FORMATS, image_header, is_large, open_image
from robustvit.imaging.preprocess import Preprocess
from robustvit.text import as_text

THUMBNAIL_SIDE, SKETCH_BYTES = 8, 16
# Sketches are this far apart for thumbnails that differ by as much as their own contrast.
SKETCH_SCALE = 400
# In grey levels. A flatter thumbnail holds nothing but rounding.
LEAST_CONTRAST = 0.05
TAIL_BYTES = 4096
# Photos are brought down to this before they are sketched.
SKETCHED_SIDE = 256
_USUAL_CROP = Preprocess((224, 224))
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# One image. A field that does not apply is 0.
DIGEST = np.dtype(
    [
        # Hashes of its file's size and last bytes, of all the bytes, of its path, and of its group.
        ("tail", "<u8"),
        ("file", "<u8"),
        ("name", "<u8"),
        ("group", "<u8"),
        # Of the image itself, and of the crop or transform of it that a model is shown.
        ("pixels", "<u8", 2),
        ("sketches", "u1", (2, SKETCH_BYTES)),
        # From `find_copies`: a number that it shares with its copies and its group, and how near a copy's sketch is.
        ("cluster", "<i8"),
        ("radius", "u1"),
        # What an earlier run did with it.
        ("use", "u1"),
    ]
)


def digest_bytes(digest: np.void, path: Path, *, whole: bool) -> None:
    """Fill in `tail`, which takes no longer than checking a header, and with `whole`, `file`."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(0 if whole else max(0, size - TAIL_BYTES))
            content = file.read()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    digest["tail"] = hashed(b"%d " % size + content[-TAIL_BYTES:])
    if whole:
        digest["file"] = hashed(content)


def digest_photo(digest: np.void, path: Path, bit_depth: int | None, black_level: int) -> None:
    """Fill in a file's `pixels` and `sketches`. A camera's JPEG is decoded at a reduced size, and gets no `pixels`."""
    with image_header(path) as header:
        is_reduced = header.format in JPEG_FORMATS and is_large(header)
    image = open_image(path, bit_depth, black_level, draft=SKETCHED_SIDE)
    if not is_reduced:
        digest["pixels"][0] = pixel_hash(np.asarray(image))
    size = min(image.width, SKETCHED_SIDE), min(image.height, SKETCHED_SIDE)
    views = [image.resize(size, Image.Resampling.BOX, box) for box in (None, _USUAL_CROP.box(*image.size))]
    digest["sketches"] = sketches(np.array(views))


def digest_pixels(digest: np.void, index: int, pixels: np.ndarray) -> None:
    """Fill in one of `pixels` and of `sketches`, from (H, W, C) levels."""
    digest["pixels"][index], digest["sketches"][index] = pixel_hash(pixels), sketches(pixels[None])[0]


def hashed(content: bytes) -> int:
    """The first 64 bits of its SHA-256."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def name_hash(path: str) -> int:
    """Without the extension, which changes when a file is converted."""
    return hashed(b"name " + ascii(as_text(path.rpartition(".")[0])).encode())


def group_hashes(groups: Iterable[str]) -> np.ndarray:
    """0 for an image that is in no group."""
    return np.array([hashed(b"group " + ascii(as_text(group)).encode()) if group else 0 for group in groups], np.uint64)


def pixel_hash(pixels: np.ndarray) -> int:
    """Of (H, W, C) levels from 0 to 255. A tensor that was made from 8-bit pixels gives the hash that they give."""
    if pixels.dtype != np.uint8:
        levels = pixels.round()
        pixels = levels.astype(np.uint8) if np.abs(pixels - levels).max() < 1e-3 else pixels.astype("<f4")
    if pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    return hashed(repr(pixels.shape).encode() + pixels.tobytes())


def sketches(images: np.ndarray) -> np.ndarray:
    """uint8 (N, 16), from (N, H, W, C) levels. They are near each other, modulo 256, for images that look alike.

    Each byte is a random projection of a grey thumbnail, which keeps distances. As it wraps round, it keeps the small
    ones alone (Boufounos, 2012), and so does not show the picture. Tiny and flat images have no sketch, but zeros.
    """
    count, height, width, _ = images.shape
    if min(height, width) < THUMBNAIL_SIDE:
        return np.zeros((count, SKETCH_BYTES), np.uint8)
    thumbnails = (_shrinking(height) @ luma(images) @ _shrinking(width).T).reshape(count, -1)
    mean, contrast = thumbnails.mean(1, keepdims=True), thumbnails.std(1, keepdims=True).clip(LEAST_CONTRAST)
    # Relative to the contrast, or all dark images with a small mark would be alike.
    pattern = (thumbnails - mean) / (contrast * THUMBNAIL_SIDE)
    projected = np.hstack([pattern, mean / 255, np.log(contrast) / 4]) @ _projection()
    return np.where(contrast > LEAST_CONTRAST, projected.round() % 256, 0).astype(np.uint8)


def luma(images: np.ndarray) -> np.ndarray:
    """Float32, without the last axis."""
    channels = images.shape[-1]
    return images.astype(np.float32) @ (_LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32))


@lru_cache(1024)
def _shrinking(length: int) -> np.ndarray:
    """The matrix that resizes a line to the thumbnail's. It goes by way of 32 px, as enlarging blurs a tiny image."""
    lines = Image.fromarray(np.eye(length, dtype=np.float32))
    for side in (32, THUMBNAIL_SIDE):
        lines = lines.resize((length, side), Image.Resampling.BILINEAR)
    return np.asarray(lines)


@cache
def _projection() -> np.ndarray:
    """Random signs. They come from a hash, as NumPy's generators may change."""
    features = THUMBNAIL_SIDE**2 + 2
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"robustvit").digest(features * SKETCH_BYTES // 8), np.uint8))
    return (2.0 * bits - 1).reshape(features, SKETCH_BYTES) * SKETCH_SCALE / SKETCH_BYTES**0.5
