"""Holding out a stratified share of a set, and repeating its rare classes."""

import logging
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from robustvit.data.directories import listed
from robustvit.data.images import ImageSet, ranks_in_class

log = logging.getLogger(__name__)
Images = TypeVar("Images", bound=ImageSet)

MOST_REPEATS = 10
FEWEST_TO_LEARN_FROM = 10


def hold_out(
    images: Images, count: int, seed: int, allowed: np.ndarray | None = None, kept: np.ndarray | None = None
) -> tuple[Images, Images]:
    """The rest, and `count` (at least one) seeded images in which each class has its share.

    Any prefix of the held-out images is stratified too. A class gives up its last image only if all others must.
    With `allowed`, only these images are held out, each with its whole cluster, and those that are `kept` always are.
    """
    order = np.random.default_rng(seed).permutation(len(images))
    _, labels = np.unique(images.labels, return_inverse=True)
    ranks, class_sizes = ranks_in_class(labels[order]), np.bincount(labels)[labels[order]]
    order = order[np.lexsort(((ranks + 0.5) / class_sizes, ranks == class_sizes - 1))]
    held = np.arange(len(images)) < max(1, count)
    if allowed is not None:
        kept = np.zeros_like(allowed) if kept is None else kept
        held = _whole_clusters(labels[order], images.digest_field("cluster")[order], held, allowed[order], kept[order])
    return images.subset(np.sort(order[~held])), images.subset(order[held])


def _whole_clusters(
    labels: np.ndarray, clusters: np.ndarray, wanted: np.ndarray, allowed: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """The first clusters that give each class as many images as are `wanted`: just those, if each is a cluster."""
    class_sizes, held = np.bincount(labels), kept.copy()
    quotas = np.bincount(labels[wanted], minlength=len(class_sizes))
    counts = np.bincount(labels[kept], minlength=len(class_sizes))
    missing = quotas.sum() - counts.sum()
    by_cluster = np.argsort(clusters, kind="stable")
    starts, ends = (np.searchsorted(clusters[by_cluster], clusters, side) for side in ("left", "right"))
    is_first_of_cluster = by_cluster[starts] == np.arange(len(labels))
    for row in np.flatnonzero(allowed & ~kept & is_first_of_cluster):
        if missing <= 0:
            break
        members = by_cluster[starts[row] : ends[row]]
        if (counts[labels[members]] >= quotas[labels[members]]).all():
            continue
        after = counts + np.bincount(labels[members], minlength=len(counts))
        # A large cluster must leave each of its classes a third of its images.
        if len(members) == 1 or (3 * after <= 2 * class_sizes)[labels[members]].all():
            held[members], counts, missing = True, after, missing - len(members)
    return held


def oversampled(images: Images, share: float, class_names: Sequence[str]) -> Images:
    """With the images of rare classes repeated in turn, until each class has this share of the largest's."""
    counts = np.bincount(images.labels)
    wanted = np.clip(int(share * counts.max()), counts, MOST_REPEATS * counts)
    scarce = np.flatnonzero((counts > 0) & (counts < FEWEST_TO_LEARN_FROM))
    if share and class_names and len(scarce):
        names = listed([f"{class_names[label]} ({counts[label]})" for label in scarce.tolist()])
        log.warning("A class is hardly learnt from fewer than %d training images: %s.", FEWEST_TO_LEARN_FROM, names)
    if (wanted == counts).all():
        return images
    by_class = np.split(np.argsort(images.labels, kind="stable"), np.cumsum(counts)[:-1])
    return images.subset(np.concatenate([np.resize(rows, count) for rows, count in zip(by_class, wanted, strict=True)]))
