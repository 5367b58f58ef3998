"""Which images of a set are copies of each other: unchanged, saved anew, resized, or a few grey levels apart."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from tqdm import tqdm

from robustvit.imaging.decoding import open_image
from robustvit.imaging.digests import luma, nearest

# Distances between sketches. Nearly all copies lie within the first, and those of large photos within the second.
WIDEST_RADIUS, NARROWEST_RADIUS = 44, 6
NEIGHBOURS = 8
COMPARED_SIDE = 1024
# How PNG, BMP, TIFF and PPM files start.
_LOSSLESS = (b"\x89P", b"BM", b"II", b"MM", b"P5", b"P6")
# A set's radius is narrowed until distinct images lie twice as far apart, but for this share of them.
CONFUSED_SHARE = 0.005
# The root mean square, in grey levels, by which copies may differ in any block of this side.
BLOCK, FEW_LEVELS = 8, 6
# Compressing and resizing add errors where there is detail: this share of a block's contrast, up to this many levels.
DETAIL_SHARE, MOST_FOR_DETAIL = 0.5, 16


class Picture(NamedTuple):
    """(H, W, C) levels from 0 to 255, and whether they have been through lossy compression."""

    pixels: np.ndarray
    lossy: bool = False

    @classmethod
    def read(cls, path: Path, bit_depth: int | None, black_level: int) -> Self:
        image = open_image(path, bit_depth, black_level, draft=COMPARED_SIDE)
        image.thumbnail((COMPARED_SIDE, COMPARED_SIDE), Image.Resampling.BILINEAR)
        return cls(np.asarray(image), is_lossy(path))


def is_lossy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) not in _LOSSLESS


def find_copies(digests: np.ndarray, picture: Callable[[int], Picture]) -> tuple[np.ndarray, np.ndarray]:
    """Each image's cluster, which it shares with its copies and its group, and the radius of its sketch.

    Sketches only propose a pair, and `picture(row)` decides. Later, a checkpoint has the sketches alone. So the radius
    within which they are then trusted is narrow where they proposed distinct images, and 0 where they are of no use.
    """
    from scipy.cluster.hierarchy import DisjointSet

    clusters = DisjointSet(range(len(digests)))
    for hashes in (digests["file"], digests["pixels"][:, 0], digests["group"]):
        _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        for row in np.flatnonzero((hashes != 0) & (firsts[inverse] != np.arange(len(digests)))).tolist():
            clusters.merge(row, int(firsts[inverse[row]]))

    # One of each exact copy, or these could take all the places among an image's neighbours.
    identities = np.where(digests["pixels"][:, 0], digests["pixels"][:, 0], digests["file"])
    _, rows, inverse = np.unique(identities, return_index=True, return_inverse=True)
    sketches = digests["sketches"][rows, 0]
    sketched = np.flatnonzero(sketches.any(1))
    distances, neighbours = nearest(sketches[sketched], sketches[sketched], NEIGHBOURS + 1, WIDEST_RADIUS)
    to_distinct = np.full(len(rows), np.inf)
    picture = lru_cache(NEIGHBOURS + 1)(picture)
    proposing = np.flatnonzero(np.isfinite(distances[:, 1]))
    for index in tqdm(proposing, "Comparing", unit=" images", delay=2, mininterval=1, leave=False):
        found = np.isfinite(distances[index])
        row = int(rows[sketched[index]])
        for distance, other in zip(distances[index, found], rows[sketched[neighbours[index, found]]], strict=True):
            if clusters.connected(row, other):
                continue
            # Stopping at the first distinct image keeps the comparisons under two for each image.
            if not are_near_copies(picture(row), picture(int(other))):
                to_distinct[sketched[index]] = distance
                break
            clusters.merge(row, other)
    return np.array([clusters[row] for row in range(len(digests))], np.int64), _radii(to_distinct)[inverse]


def _radii(to_distinct: np.ndarray) -> np.ndarray:
    of_set = np.quantile(to_distinct, CONFUSED_SHARE, method="lower")
    radii = np.minimum(to_distinct, max(of_set, 2 * NARROWEST_RADIUS)) / 2
    return np.where(radii < NARROWEST_RADIUS, 0, radii.clip(max=WIDEST_RADIUS)).astype(np.uint8)


def are_near_copies(first: Picture, second: Picture) -> bool:
    """Whether no block differs by more than a few grey levels, so that one small mark makes an image distinct."""
    ours, theirs = first.pixels.astype(np.float32), second.pixels.astype(np.float32)
    is_resized = ours.shape[:2] != theirs.shape[:2]
    if is_resized:
        # Filters differ in the finest detail.
        height, width = np.minimum(ours.shape[:2], theirs.shape[:2]) // 2
        ours, theirs = _resized(ours, height, width), _resized(theirs, height, width)
    if ours.shape[2] != theirs.shape[2]:
        ours, theirs = luma(ours)[..., None], luma(theirs)[..., None]
    difference = ours - theirs
    difference -= difference.mean().clip(-FEW_LEVELS, FEW_LEVELS)
    if not (is_resized or first.lossy or second.lossy):
        return bool(_block_means(difference**2).mean(2).max() <= FEW_LEVELS**2)
    detail = np.minimum(_block_contrast(luma(ours)), _block_contrast(luma(theirs)))
    allowed = FEW_LEVELS + (DETAIL_SHARE * detail).clip(max=MOST_FOR_DETAIL)
    # JPEG keeps little detail in colour.
    errors = np.maximum(np.sqrt(_block_means(luma(difference) ** 2)), np.abs(_block_means(difference)).mean(2))
    return bool((errors <= allowed).all())


def _resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    planes = (Image.fromarray(plane) for plane in pixels.transpose(2, 0, 1))
    return np.dstack([plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes])


def _block_means(values: np.ndarray) -> np.ndarray:
    """Over the first two axes. The last block of each takes in the remainder."""
    for axis in (0, 1):
        starts = np.arange(max(1, values.shape[axis] // BLOCK)) * BLOCK
        sums = np.add.reduceat(values, starts, axis).swapaxes(axis, -1)
        values = (sums / np.diff(starts, append=values.shape[axis])).swapaxes(axis, -1)
    return values


def _block_contrast(grey: np.ndarray) -> np.ndarray:
    return np.sqrt((_block_means(grey**2) - _block_means(grey) ** 2).clip(0))
