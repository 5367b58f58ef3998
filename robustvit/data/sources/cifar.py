"""CIFAR-10 and -100 as Python pickles, binary records or parquet, loose or still in their archive."""

import codecs
import io
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robustvit.data.archives import read_members
from robustvit.data.images import ArrayImages
from robustvit.data.known import KnownSet
from robustvit.data.sources.base import Source
from robustvit.data.threads import scan
from robustvit.errors import InputError, first_line

Batch = tuple[np.ndarray, np.ndarray]  # Pixels (N, 32, 32, 3) and labels.

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")

# What a pickled array asks for. Its contents arrive afterwards as state, so nothing here takes a pointer or runs code.
_PICKLE_GLOBALS: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        asked = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if asked not in _PICKLE_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {asked}")
        return _PICKLE_GLOBALS[asked]


def _from_planes(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), 3, 32, 32).transpose(0, 2, 3, 1)


def _parse_pickle(content: bytes, fine: bool) -> Batch:
    stored = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in stored.items()}
    return _from_planes(batch["data"]), np.asarray(batch["fine_labels" if fine else "labels"])


def _parse_binary(content: bytes, fine: bool) -> Batch:
    # CIFAR-100's records start with the coarse label.
    records = np.frombuffer(content, np.uint8).reshape(-1, 3074 if fine else 3073)
    return _from_planes(records[:, -3072:]), records[:, -3073]


def _parse_parquet(content: bytes, fine: bool) -> Batch:
    from pyarrow import BufferReader, parquet

    def decode(cell: dict[str, bytes]) -> np.ndarray:
        return np.asarray(Image.open(io.BytesIO(cell["bytes"]), formats=["PNG", "JPEG"]).convert("RGB"))

    table = parquet.ParquetFile(BufferReader(content)).read()
    labels = table["fine_label" if fine else "label"].to_numpy()
    return np.stack(list(scan(decode, table["img"].to_pylist(), "Decoding"))), labels


_PARSERS = {"": _parse_pickle, ".bin": _parse_binary, ".parquet": _parse_parquet}


@dataclass(frozen=True)
class CifarFiles(Source):
    """The batch files at `place`: a folder, an archive, or one batch."""

    known: KnownSet
    place: Path

    @classmethod
    def at(cls, place: Path, known: KnownSet) -> "CifarFiles | None":
        found = cls(known, place)
        return found if known.batches and found.files() else None

    def read(self, part: str) -> ArrayImages | None:
        if (pattern := self.known.batches.get(part)) is None:
            return None
        archived = read_members(self.place, re.compile(pattern).fullmatch) if self._is_archive else {}
        paths = [self.place / name for name in archived] if self._is_archive else self._loose(pattern)
        if not paths:
            return None
        # One layout only, where a folder holds the same images in two.
        suffix = min(path.suffix for path in paths)
        batches = [self._parse(path, archived.get(path.name)) for path in sorted(paths) if path.suffix == suffix]
        pixels, labels = (np.concatenate(column) for column in zip(*batches, strict=True))
        return ArrayImages.of(pixels, labels, f"{part}/")

    def files(self) -> list[Path]:
        return [self.place] if self._is_archive else sorted(self._loose("|".join(self.known.batches.values())))

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.known.class_names

    @property
    def _is_archive(self) -> bool:
        return self.place.is_file() and self.place.name.endswith(ARCHIVE_SUFFIXES)

    def _loose(self, pattern: str) -> list[Path]:
        paths = self.place.iterdir() if self.place.is_dir() else [self.place]
        return [path for path in paths if re.fullmatch(pattern, path.name) and path.is_file()]

    def _parse(self, path: Path, archived: bytes | None) -> Batch:
        try:
            content = path.read_bytes() if archived is None else archived
            pixels, labels = _PARSERS[path.suffix](content, self.known.class_count == 100)
            if pixels.dtype != np.uint8 or pixels.shape != (len(labels), 32, 32, 3) or not len(labels):
                raise ValueError(f"{len(labels)} labels for {pixels.dtype} pixels of shape {pixels.shape}")
            if labels.ndim != 1 or not np.isin(labels, range(self.known.class_count)).all():
                raise ValueError(f"its labels are not all from 0 to {self.known.class_count - 1}")
        except Exception as error:  # A damaged pickle can raise anything.
            raise InputError(f"{path} is truncated or is no {self.known.title} batch: {first_line(error)}") from error
        return pixels, labels
