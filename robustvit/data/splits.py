"""Holding images out, and the record that keeps a folder's training images out of its evaluation."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from robustvit.data.images import FileImages, ImageSet, ranks_in_class
from robustvit.data.threads import scan
from robustvit.specs.errors import InputError, require_format

Images = TypeVar("Images", bound=ImageSet)

SPLIT_VERSION = 1


def hold_out(images: Images, count: int, seed: int) -> tuple[Images, Images]:
    """The rest, and `count` (at least one) seeded images in which each class has its share.

    Any prefix of the held-out images is stratified too. A class gives up its last image only if all others must.
    """
    order = np.random.default_rng(seed).permutation(len(images))
    labels = images.labels[order]
    ranks, class_sizes = ranks_in_class(labels), np.bincount(labels)[labels]
    order = order[np.lexsort(((ranks + 0.5) / class_sizes, ranks == class_sizes - 1))]
    count = max(1, count)
    return images.subset(np.sort(order[count:])), images.subset(order[:count])


def _fingerprints(images: FileImages) -> dict[str, str]:
    def fingerprint(index: int) -> str:
        try:
            return hashlib.sha256(images.path(index).read_bytes()).hexdigest()[:16]
        except OSError as error:
            raise InputError(f"{images.path(index)} cannot be read: {error.strerror}") from error

    return dict(zip(images.ids, scan(fingerprint, range(len(images)), "Fingerprinting"), strict=True))


def record_split(train: FileImages, test: FileImages, class_names: Sequence[str], photos: bool) -> dict[str, Any]:
    """Plain data that knows each image of both parts by its path and by its bytes."""
    return {
        "version": SPLIT_VERSION,
        "class_names": list(class_names),
        "photos": photos,
        "train": _fingerprints(train),
        "test": _fingerprints(test),
    }


def unseen_images(images: FileImages, class_names: Sequence[str], split: dict[str, Any]) -> FileImages:
    """The recorded test images that are still there, labelled as in training.

    A folder with none of them is a new collection. It gives all that match no training image in path or in bytes.
    """
    require_format("the checkpoint's data split", split["version"], SPLIT_VERSION)
    found = _fingerprints(images).items()
    kept = [row for row, (name, mark) in enumerate(found) if split["test"].get(name) == mark]
    if not kept:
        trained = set(split["train"].values())
        kept = [row for row, (name, mark) in enumerate(found) if name not in split["train"] and mark not in trained]
    if not kept:
        raise InputError(f"{images.root} holds only images that this checkpoint was trained on")
    images = images.subset(kept)
    label_of = {name: label for label, name in enumerate(split["class_names"])}
    try:
        return replace(images, labels=np.array([label_of[class_names[old]] for old in images.labels], dtype=np.int64))
    except KeyError as error:
        raise InputError(f"{images.root} has the class {error}, which this checkpoint was not trained on") from None
