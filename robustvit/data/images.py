"""Labelled images, in memory or on disk."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustvit.data.threads import default_workers, map_ahead, scan
from robustvit.data.views import Views, to_float
from robustvit.errors import InputError
from robustvit.imaging.decoding import image_header, open_image
from robustvit.text import as_text

Indices = Sequence[int] | np.ndarray

# HEIC cannot be read. It is listed so that a phone's photos are refused, not passed over.
IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[pg]m|avif|hei[cf])$", re.IGNORECASE)
HIDDEN = (".", "__MACOSX", "@eaDir")
# A file that marks its folder as a run, an evaluation, tables, an app or a virtual environment. These gather among a
# user's classes when the root is the working folder, and their charts and icons are no images of a set.
_WORK_FILE = re.compile(r"\.(run|evaluation)\.lock|examples\.npz|.*\.table\.json|offline\.js|pyvenv\.cfg")
ATTENTION_SUFFIX = "-attention.png"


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

    `side` is the side of square images that are used whole. It is None for photos, which are cropped.
    """

    labels: np.ndarray
    ids: Sequence[str]
    side: int | None

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, indices: Indices) -> Self:
        rows = np.asarray(indices, dtype=np.int64)
        return replace(self, labels=self.labels[rows], ids=[self.ids[row] for row in rows])

    def sample(self, count: int, seed: int) -> Self:
        """Up to `count` seeded images, the classes taking turns. A smaller count gives a prefix of a larger."""
        order = np.random.default_rng(seed).permutation(len(self))
        return self.subset(order[np.argsort(ranks_in_class(self.labels[order]), kind="stable")[:count]])

    def epoch(self, generator: np.random.Generator, shuffle: bool) -> tuple[np.ndarray, np.ndarray]:
        """An epoch's images in order, and the random integer that augments each."""
        draws = generator.integers(2**62, size=len(self))
        order = generator.permutation(len(self)) if shuffle else np.arange(len(self))
        return order, draws[order]

    def shape(self, size: int) -> tuple[int, int, int]:
        """(C, H, W) of what `read` and the loaders give."""
        return 3, size, size

    def read(self, indices: Indices, size: int) -> Tensor:
        """Float32 (N, 3, size, size) in [0, 1] on the CPU, as evaluation sees them."""
        return to_float(torch.from_numpy(self._stack(indices, Views(size))).permute(0, 3, 1, 2), size)

    @abstractmethod
    def pixels(self, index: int, views: Views, draw: int = 0) -> np.ndarray:
        """uint8 (H, W, 3): a square image whole, or a photo's box at `views.size`."""

    def _stack(self, indices: Indices, views: Views) -> np.ndarray:
        """The `pixels` of several images, (N, H, W, 3)."""
        side, workers = self.side or views.size, default_workers()
        decoded = map_ahead(lambda index: self.pixels(index, views), indices, workers, 4 * workers)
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

    def pixels(self, index: int, views: Views, draw: int = 0) -> np.ndarray:
        return self.array[index]

    def _stack(self, indices: Indices, views: Views) -> np.ndarray:
        return self.array[np.asarray(indices, dtype=np.int64)]


@dataclass(frozen=True, eq=False, repr=False)
class FileImages(ImageSet):
    """Image files, decoded when asked for. Each id is a path relative to `root`."""

    root: Path

    def path(self, index: int) -> Path:
        return self.root / self.ids[index]

    def check(self) -> set[tuple[int, int]]:
        """Refuse, from the headers alone, any file that is no image or not of `side`. Returns the sizes met."""
        return set(scan(self.measure, range(len(self)), "Checking"))

    def measure(self, index: int) -> tuple[int, int]:
        """Width and height, from the file's header."""
        with image_header(self.path(index)) as image:
            size = image.size
        self._require_side(index, size)
        return size

    def pixels(self, index: int, views: Views, draw: int = 0) -> np.ndarray:
        image = open_image(self.path(index))
        self._require_side(index, image.size)
        if self.side is None:
            image = image.resize((views.size, views.size), Image.Resampling.BILINEAR, views.box(*image.size, draw))
        return np.asarray(image)

    def _require_side(self, index: int, size: tuple[int, int]) -> None:
        if self.side is not None and size != (self.side, self.side):
            raise InputError(
                f"{self.path(index)} is {size[0]}x{size[1]} px, but this set's images are {self.side}x{self.side}"
            )


class Source(ABC):
    """Where a set's images were found. Each way of keeping a set is one subclass."""

    place: Path | str

    @property
    @abstractmethod
    def class_names(self) -> tuple[str, ...]:
        """In label order, spelt as on disk."""

    @abstractmethod
    def read(self, part: str) -> ImageSet | None:
        """The `train`, `validation` or `test` images, if there are any. With no split, `train` is `test` too."""

    @property
    def is_split(self) -> bool:
        return True

    def origins(self) -> dict[str, str]:
        """Where each part of a user's set comes from."""
        return {}

    def warnings(self, *trained_with: ImageSet | None) -> list[str]:
        """Where a user may have meant something else: about a run on these parts, or with none, about the test."""
        return []


def image_files(folder: Path, suffix: re.Pattern[str] = IMAGE_SUFFIX) -> Iterator[str]:
    """Relative paths of the images at any depth under `folder`, in a fixed order.

    Hidden files are passed over, and so are the pictures that this package wrote.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}")

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if any(map(_WORK_FILE.fullmatch, files)):
            folders.clear()
            continue
        visited.add(Path(parent).resolve())
        folders[:] = sorted(
            name for name in folders if not name.startswith(HIDDEN) and Path(parent, name).resolve() not in visited
        )
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names = [name for name in sorted(files) if suffix.search(name) and not name.startswith(HIDDEN)]
        if not all(name.endswith(ATTENTION_SUFFIX) for name in names):
            yield from (prefix + name for name in names)


def subfolders(root: Path) -> list[Path]:
    """The folders in `root` that are not hidden, sorted by name."""
    try:
        names = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
    except OSError as error:
        raise InputError(f"{root} cannot be listed: {error.strerror}") from error
    return [root / name for name in names if not name.startswith(HIDDEN)]


def class_folders(root: Path) -> tuple[str, ...]:
    """Sorted names of the folders in `root` that hold an image."""
    return tuple(folder.name for folder in subfolders(root) if any(image_files(folder)))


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
