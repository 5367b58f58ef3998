"""Which images of a set are copies of each other: unchanged, saved anew, resized, or a few grey levels apart."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from robustvit.data.threads import progress
from robustvit.imaging.digests import luma
from robustvit.imaging.neighbours import nearest

# Distances between sketches. Nearly all copies lie within the first, and those of large photos within the second.
WIDEST_RADIUS, NARROWEST_RADIUS = 44, 6
# Noise moves the sketch of a small, faint image farther. Pixels are compared up to here.
COMPARED_RADIUS = 80
COMPARED_SIDE = 1024
# How PNG, BMP, TIFF and PPM files start.
_LOSSLESS = (b"\x89P", b"BM", b"II", b"MM", b"P5", b"P6")
# A set's radius is narrowed until distinct images lie twice as far apart, but for this share of them.
CONFUSED_SHARE = 0.005
# The root mean square, in grey levels, by which copies may differ in any block of this side.
BLOCK, FEW_LEVELS = 8, 6
# Compressing and resizing spoil the finest detail. Such copies may differ by this much, once 2 x 2 pixels are averaged.
LOSSY_LEVELS = 8


class Picture(NamedTuple):
    """(H, W, C) levels from 0 to 255, and whether they have been through lossy compression."""

    pixels: np.ndarray
    lossy: bool = False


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

    # One of each exact copy stands for all.
    identities = np.where(digests["pixels"][:, 0], digests["pixels"][:, 0], digests["file"])
    _, rows, inverse = np.unique(identities, return_index=True, return_inverse=True)
    sketches, to_distinct = digests["sketches"][:, 0], np.full(len(digests), np.inf)
    known = asking = rows[sketches[rows].any(1)]
    # As in Boruvka's algorithm, each image tries the nearest of another cluster, until that is distinct or too far.
    # A comparison either joins two clusters or ends an image's search, so there are fewer than two for each image.
    while len(asking):
        roots = _roots(clusters)
        distances, found = nearest(sketches[known], sketches[asking], (roots[known], roots[asking]))
        near = distances <= COMPARED_RADIUS
        pairs = zip(asking[near].tolist(), known[found[near]].tolist(), distances[near], strict=True)
        for row, other, distance in progress(pairs, "Comparing", int(near.sum())):
            if clusters.connected(row, other) or are_near_copies(picture(row), picture(other)):
                clusters.merge(row, other)
            else:
                to_distinct[row] = distance
        asking = asking[near & np.isinf(to_distinct[asking])]
    return _roots(clusters), _radii(to_distinct[rows])[inverse]


def _roots(clusters: Any) -> np.ndarray:
    return np.array([clusters[row] for row in range(len(clusters))], np.int64)


def _radii(to_distinct: np.ndarray) -> np.ndarray:
    to_distinct = np.where(to_distinct <= WIDEST_RADIUS, to_distinct, np.inf)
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
        return bool(_block_means(difference**2, BLOCK).mean(2).max() <= FEW_LEVELS**2)
    in_luma = np.sqrt(_block_means(_block_means(luma(difference), 2) ** 2, BLOCK // 2))
    # JPEG keeps even less detail in colour.
    in_colour = np.abs(_block_means(difference, BLOCK)).mean(2)
    return bool(max(in_luma.max(), in_colour.max()) <= LOSSY_LEVELS)


def _resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    planes = (Image.fromarray(plane) for plane in pixels.transpose(2, 0, 1))
    return np.dstack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes])


def _block_means(values: np.ndarray, side: int) -> np.ndarray:
    """Over the first two axes. The last block of each takes in the remainder."""
    for axis in (0, 1):
        starts = np.arange(max(1, values.shape[axis] // side)) * side
        sums = np.add.reduceat(values, starts, axis).swapaxes(axis, -1)
        values = (sums / np.diff(starts, append=values.shape[axis])).swapaxes(axis, -1)
    return values
