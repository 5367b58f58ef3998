"""Extra or generated training images from an .npz, which is never read into memory whole."""

import logging
import shutil
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from robustvit.data.copies import NARROWEST_RADIUS
from robustvit.data.images import ArrayImages
from robustvit.data.threads import progress
from robustvit.errors import InputError, first_line
from robustvit.imaging.digests import pixel_hash
from robustvit.imaging.seen import Digests

log = logging.getLogger(__name__)
MOST_RECORDED = 100_000


class StoredArray:
    """One array of an .npz. It is mapped anew for each read, so the pages that were touched do not add up."""

    def __init__(self, path: Path, name: str) -> None:
        self._file: IO[bytes] = path.open("rb")
        archive = zipfile.ZipFile(self._file)
        if f"{name}.npy" not in archive.namelist():
            held = ", ".join(member.removesuffix(".npy") for member in archive.namelist())
            raise ValueError(f"it has no array `{name}`, only: {held}")
        # Opening a member leaves the file at that member's first byte.
        member = archive.open(f"{name}.npy")
        if archive.getinfo(member.name).compress_type != zipfile.ZIP_STORED:
            log.info("Unpacking %s to a temporary file. An .npz from numpy.savez is used in place", member.name)
            with self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the array)
                shutil.copyfileobj(member, self._file)
            self._file.seek(0)
        read_header = npy.read_array_header_1_0 if npy.read_magic(self._file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._fortran_order, self.dtype = read_header(self._file)
        self._offset = self._file.tell()

    def mapped(self) -> np.ndarray:
        return np.memmap(self._file, self.dtype, "r", self._offset, self.shape, "F" if self._fortran_order else "C")


@dataclass(frozen=True)
class ExtraImages:
    image: StoredArray
    label: StoredArray

    def __len__(self) -> int:
        return self.image.shape[0]

    def take(self, rows: np.ndarray) -> ArrayImages:
        return ArrayImages.of(np.asarray(self.image.mapped()[rows]), self.label.mapped()[rows].ravel())

    def digests(self, others: np.ndarray) -> Digests:
        """What a run records of them. Of millions, that is only their exact copies among the digests of `others`."""
        starts = range(0, len(self), MOST_RECORDED)
        if len(starts) == 1:
            digests = self.take(np.arange(len(self))).digest()
            digests["radius"] = NARROWEST_RADIUS
            return Digests.with_copies(digests)
        copies = Digests()
        for start in progress(starts, "Looking for copies in data.extra", unit="blocks"):
            hashes = np.fromiter(map(pixel_hash, self.image.mapped()[start : start + MOST_RECORDED]), np.uint64)
            copies |= Digests.of(np.intersect1d(hashes, others["pixels"]))
        return copies


def open_extra(path: Path, side: int, classes: int) -> ExtraImages:
    """Refuse arrays that do not go with a set of this side and class count."""
    try:
        image, label = StoredArray(path, "image"), StoredArray(path, "label")
        if image.dtype != np.uint8 or image.shape[1:] != (side, side, 3) or not image.shape[0]:
            raise ValueError(f"`image` must be uint8 of shape (N, {side}, {side}, 3), not {image.dtype} {image.shape}")
        count = image.shape[0]
        if label.dtype.kind not in "iu" or label.shape not in ((count,), (count, 1)):
            raise ValueError(f"`label` must be integers of shape ({count},), not {label.dtype} {label.shape}")
        low, high = label.mapped().min(), label.mapped().max()
        if low < 0 or high >= classes:
            raise ValueError(f"`label` runs from {low} to {high}, and the classes from 0 to {classes - 1}")
        image.mapped()
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"data.extra {path} cannot be used: {first_line(error)}") from error
    return ExtraImages(image, label)
