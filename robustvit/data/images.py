"""Labelled images, in memory or on disk."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustvit.data.copies import COMPARED_SIDE, Picture, is_lossy
from robustvit.data.directories import class_folders, image_files
from robustvit.data.threads import default_workers, map_ahead, scan
from robustvit.data.transforms import Transform, to_float
from robustvit.errors import InputError
from robustvit.imaging.decoding import image_header, is_deep, open_image
from robustvit.imaging.digests import DIGEST, digest_bytes, digest_photo, digest_pixels, name_hash, pixel_hash, sketches
from robustvit.imaging.preprocess import Preprocess
from robustvit.text import as_text

log = logging.getLogger(__name__)
Indices = Sequence[int] | np.ndarray
Sampling = Literal["stratified", "balanced"]
SKETCHED_AT_ONCE = 256


class Effort(IntEnum):
    """How much of each image is read for its digest."""

    TAIL = 0
    FILE = 1
    PIXELS = 2


def ranks_in_class(labels: np.ndarray) -> np.ndarray:
    """For each label, how many equal ones come before it.

    >>> ranks_in_class(np.array([7, 2, 7, 7, 2])).tolist()
    [0, 0, 1, 2, 1]
    """
    order = np.argsort(labels, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet(ABC):
    """Images with int64 `labels` and stable `ids`.

    Args:
        side: Of square images that are used whole. It is None for photos, which are cropped.
        groups: Each image's entry of `group_hashes`, if they have groups.
        digests: Each image's `DIGEST`, once they have been compared.
        label_sets: For images with many labels, each set of them that occurs, (sets, labels) of 0 and 1. An image's
            label is then its set's row, so that samples and splits are stratified as for one label.
    """

    from_python: ClassVar[bool] = False
    labels: np.ndarray
    ids: Sequence[str]
    side: int | None
    groups: np.ndarray | None = field(default=None, kw_only=True)
    digests: np.ndarray | None = field(default=None, kw_only=True)
    label_sets: np.ndarray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def multi_label(self) -> bool:
        return self.label_sets is not None

    def truth(self, indices: Indices | slice) -> np.ndarray:
        """(N,) class indices or, with many labels, (N, labels) of 0 and 1."""
        return self.labels[indices] if self.label_sets is None else self.label_sets[self.labels[indices]]

    def subset(self, indices: Indices) -> Self:
        rows = np.asarray(indices, dtype=np.int64)
        groups, digests = (None if column is None else column[rows] for column in (self.groups, self.digests))
        ids = [self.ids[row] for row in rows]
        return replace(self, labels=self.labels[rows], ids=ids, groups=groups, digests=digests)

    def sample(self, count: int, seed: int, sampling: Sampling = "stratified") -> Self:
        """Up to `count` seeded images. A smaller count gives a prefix of a larger.

        Each class has its share of the set, so that the sample estimates the whole. `balanced` gives them equal shares.
        """
        generator = np.random.default_rng(seed)
        order = generator.permutation(len(self))
        order = order[np.argsort(ranks_in_class(self.labels[order]), kind="stable")]
        if sampling == "stratified":
            # Classes of one size take turns. Each size is spread evenly from a random start, so none is favoured.
            _, labels, class_sizes = np.unique(self.labels[order], return_inverse=True, return_counts=True)
            _, strata, sizes = np.unique(class_sizes[labels], return_inverse=True, return_counts=True)
            places = (ranks_in_class(strata) + generator.random(len(sizes))[strata]) / sizes[strata]
            order = order[np.argsort(places, kind="stable")]
        return self.subset(order[:count])

    def epoch(self, generator: np.random.Generator, shuffle: bool) -> tuple[np.ndarray, np.ndarray]:
        """An epoch's images in order, and the random integer that augments each."""
        draws = generator.integers(2**62, size=len(self))
        order = generator.permutation(len(self)) if shuffle else np.arange(len(self))
        return order, draws[order]

    def shape(self, size: int) -> tuple[int, int, int]:
        """(C, H, W) of what `read` and the loaders give."""
        return 3, size, size

    def read(self, indices: Indices, size: int | Preprocess) -> Tensor:
        """Float32 (N, C, H, W) in [0, 1] on the CPU: through a model's preprocessing, or as validation sees them."""
        if isinstance(size, int):
            return to_float(torch.from_numpy(self._stack(indices, Transform(size))).permute(0, 3, 1, 2), size)
        channels, height, width = size.shape
        if self.side is not None and (channels, height) == (3, width):
            return self.read(indices, height)
        workers = default_workers()
        images = map_ahead(lambda index: size.pixels(self.image(index)), indices, workers, 4 * workers)
        return torch.from_numpy(np.fromiter(images, np.dtype((np.float32, size.shape)), len(indices)))

    def digest(self, effort: Effort = Effort.PIXELS) -> np.ndarray:
        """Each image's `DIGEST`."""
        digests = np.zeros(len(self), DIGEST)
        self._fill_digests(digests, effort)
        if self.groups is not None:
            digests["group"] = self.groups
        return digests

    def require_groups(self, group: str | None) -> None:
        if group is None:
            return
        if self.groups is None or not self.groups.any():
            raise InputError(
                f"the images have no {group!r} for data.group: it names a column of their CSV or parquet files or a "
                "key of a Dataset's items, or is `folder` for the folders inside each class"
            )
        if blank := np.count_nonzero(self.groups == 0):
            log.warning(f"{blank:,} images give no {group}, so each of them is a group of its own.")

    def digest_field(self, name: str) -> np.ndarray:
        assert self.digests is not None, "the images have not been compared"
        return self.digests[name]

    @abstractmethod
    def checksums(self) -> list[bytes]:
        """The SHA-256 of each image's content, which tells whether an evaluation still meets the same images."""

    @abstractmethod
    def image(self, index: int) -> Image.Image:
        """RGB, at its own size."""

    def picture(self, index: int) -> Picture:
        """The image as it is compared with one that may be its copy."""
        return Picture(np.asarray(self.image(index)))

    def pixels(self, index: int, transform: Transform, draw: int = 0) -> np.ndarray:
        """uint8 (H, W, 3): a square image whole, or a photo's box at `transform.size`."""
        image, size = self.image(index), transform.size
        if self.side is None:
            image = image.resize((size, size), Image.Resampling.BILINEAR, transform.box(*image.size, draw))
        return np.asarray(image)

    @abstractmethod
    def _fill_digests(self, digests: np.ndarray, effort: Effort) -> None: ...

    def _stack(self, indices: Indices, transform: Transform) -> np.ndarray:
        """The `pixels` of several images, (N, H, W, 3)."""
        side, workers = self.side or transform.size, default_workers()
        decoded = map_ahead(lambda index: self.pixels(index, transform), indices, workers, 4 * workers)
        return np.fromiter(decoded, np.dtype((np.uint8, (side, side, 3))), len(indices))


@dataclass(frozen=True, eq=False, repr=False)
class ArrayImages(ImageSet):
    """Square images held in `array`, uint8 (N, side, side, 3)."""

    array: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray, labels: Indices, prefix: str = "") -> Self:
        """Images whose ids are `prefix` and their position."""
        ids = [f"{prefix}{index}" for index in range(len(array))]
        return cls(np.asarray(labels, dtype=np.int64), ids, array.shape[1], array)

    def subset(self, indices: Indices) -> Self:
        return replace(super().subset(indices), array=self.array[np.asarray(indices, dtype=np.int64)])

    def checksums(self) -> list[bytes]:
        return [hashlib.sha256(pixels.tobytes()).digest() for pixels in self.array]

    def image(self, index: int) -> Image.Image:
        return Image.fromarray(self.array[index])

    def pixels(self, index: int, transform: Transform, draw: int = 0) -> np.ndarray:
        return self.array[index]

    def _stack(self, indices: Indices, transform: Transform) -> np.ndarray:
        return self.array[np.asarray(indices, dtype=np.int64)]

    def _fill_digests(self, digests: np.ndarray, effort: Effort) -> None:
        if effort == Effort.PIXELS:
            digests["pixels"][:, 0] = [pixel_hash(pixels) for pixels in self.array]
            for start in range(0, len(self), SKETCHED_AT_ONCE):
                rows = slice(start, start + SKETCHED_AT_ONCE)
                digests["sketches"][rows, 0] = sketches(self.array[rows])


@dataclass(frozen=True, eq=False, repr=False)
class FileImages(ImageSet):
    """Image files, decoded when asked for. Each id is a path relative to `root`. The rest is as in `Preprocess`."""

    root: Path
    bit_depth: int | None = field(default=None, kw_only=True)
    black_level: int = field(default=0, kw_only=True)

    def path(self, index: int) -> Path:
        return self.root / self.ids[index]

    def header(self, index: int) -> tuple[tuple[int, int], bool]:
        """Width and height, and whether the file has more than 8 bits."""
        with image_header(self.path(index)) as image:
            size, deep = image.size, is_deep(image)
        self._require_side(index, size)
        return size, deep

    def checksums(self) -> list[bytes]:
        return list(scan(lambda row: hashlib.sha256(self.path(row).read_bytes()).digest(), range(len(self)), "Hashing"))

    def image(self, index: int) -> Image.Image:
        image = open_image(self.path(index), self.bit_depth, self.black_level)
        self._require_side(index, image.size)
        return image

    def picture(self, index: int) -> Picture:
        image = open_image(self.path(index), self.bit_depth, self.black_level, draft=COMPARED_SIDE)
        image.thumbnail((COMPARED_SIDE, COMPARED_SIDE), Image.Resampling.BILINEAR)
        return Picture(np.asarray(image), is_lossy(self.path(index)))

    def _fill_digests(self, digests: np.ndarray, effort: Effort) -> None:
        def fill(index: int) -> None:
            digest, path = digests[index], self.path(index)
            # A damaged file is named where it is needed. An evaluation needs no training file.
            with suppress(InputError):
                digest_bytes(digest, path, whole=effort > Effort.TAIL)
                if effort > Effort.TAIL:
                    digest["name"] = name_hash(self.ids[index])
                if effort == Effort.PIXELS and self.side is None:
                    digest_photo(digest, path, self.bit_depth, self.black_level)
                elif effort == Effort.PIXELS:
                    digest_pixels(digest, 0, np.asarray(self.image(index)))

        for _ in scan(fill, range(len(self)), "Looking for copies"):
            pass

    def _require_side(self, index: int, size: tuple[int, int]) -> None:
        if self.side is not None and size != (self.side, self.side):
            raise InputError(
                f"{self.path(index)} is {size[0]}x{size[1]} px, but this set's images are {self.side}x{self.side}"
            )


def read_class_folders(
    root: Path, class_names: Sequence[str], side: int | None = None, *, skip_unknown: bool = False
) -> FileImages:
    """List `<root>/<class>/**`, labelled by position in `class_names`. Classes may be absent. No file is opened."""
    label_of = {as_text(name): label for label, name in enumerate(class_names)}
    ids: list[str] = []
    labels: list[int] = []
    for name in class_folders(root):
        if as_text(name) in label_of:
            files = [f"{name}/{file}" for file in image_files(root / name)]
            ids += files
            labels += [label_of[as_text(name)]] * len(files)
        elif not skip_unknown:
            raise InputError(f"{root / name} is not one of the {len(class_names)} classes, such as {class_names[0]}")
    if not ids:
        raise InputError(f"{root} holds no images in folders named after the classes, such as {class_names[0]}")
    return FileImages(np.array(labels, dtype=np.int64), ids, side, root)
