"""The data sets that jobs read, and making sure of them before any job starts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from robustvit.data import corruptions, shift
from robustvit.data.archives import cache_folder
from robustvit.data.images import Effort
from robustvit.data.known import KnownSet, known_set
from robustvit.data.sources import find_source
from robustvit.data.sources.base import Source
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError


@dataclass(frozen=True)
class Dataset:
    """`part` is train, test, corruptions or shift. At smoke scale, `generated` noise stands in for a missing root."""

    name: str
    part: str
    root: str | None = None
    generated: bool = False

    def __str__(self) -> str:
        special = {"corruptions": f"{self.known.title}-C", "shift": ", ".join(shift.FOLDER_NAMES)}
        return special.get(self.part, f"{self.known.title} ({self.part})")

    @property
    def known(self) -> KnownSet:
        return known_set(self.name)

    @property
    def needs_files(self) -> bool:
        return not self.generated and self.name != "digits"

    @property
    def is_shifted(self) -> bool:
        """Whether it is a corrupted or shifted set, which is never downloaded."""
        return self.part not in ("train", "test")

    @property
    def url(self) -> str | None:
        """Where it has yet to be downloaded from."""
        if self.root or self.is_shifted or not self.needs_files or any((cache_folder() / self.name).glob("*")):
            return None
        return self.known.url

    def origin(self) -> str:
        if not self.needs_files:
            return "generated stand-ins" if self.generated else "built in"
        if self.root:
            return f"from {self.root}"
        return "no --data.root" if self.is_shifted or self.known.url is None else "downloaded"

    def source(self) -> Source:
        return find_source(DataSpec(self.name, self.root))

    def problem(self) -> str | None:
        """Why it cannot be read. This downloads it if need be."""
        if self.root is None and (self.is_shifted or self.known.url is None):
            return "give --data.root"
        try:
            if self.part == "corruptions":
                corruptions.find_corruptions(Path(str(self.root)).expanduser(), self.known)
            elif self.part == "shift":
                if absent := shift.FOLDER_NAMES.keys() - shift.find_shifted(Path(str(self.root)).expanduser()).keys():
                    return f"{self.root} lacks {', '.join(sorted(absent))}"
            elif (source := self.source()).read(self.part) is None and not self.known.own:
                return f"{source.place} holds none"
        except InputError as error:
            # For a set that is not found, what follows the colon is advice for `fit` and `evaluate`.
            return str(error).removesuffix(f": {self.known.advice}").removesuffix(": give --shifted_root")
        return None

    def identity(self) -> list[object] | None:
        """What tells these images from others, wherever they lie. None if they are not at hand.

        A published set comes in many formats and orders, so it is known by the sizes of its classes.
        """
        if self.is_shifted or not self.needs_files or self.url:
            return None
        try:
            source = self.source()
            names = ("train", "validation") if self.known.own and self.part == "train" else (self.part,)
            parts = [images for name in names if (images := source.read(name)) is not None]
            if self.known.own:
                tails = [images.digest(Effort.TAIL)["tail"].tolist() for images in parts]
                return [source.class_names, tails, [images.labels.tolist() for images in parts]]
            return [np.bincount(images.labels).tolist() for images in parts]
        except InputError:
            return None


def require_datasets(datasets: Iterable[Dataset]) -> None:
    """Name all that is missing at once. Each set is listed once for each job that reads it."""
    readers = Counter(dataset for dataset in datasets if dataset.needs_files)
    if problems := [f"{each}, for {count} jobs: {why}" for each, count in readers.items() if (why := each.problem())]:
        listed = "; ".join(problems)
        raise InputError(f"data is missing, so nothing was started. {listed}. --data.name picks rows by data set")


def write_shifted_stand_ins(root: Path, part: str) -> Path:
    """Write noise in the layout of Tiny-ImageNet-C, or of ImageNet's validation set and its three shifted sets."""
    if part == "corruptions":
        levels = [(name, severity) for name in corruptions.ALEXNET_ERRORS for severity in corruptions.SEVERITIES]
        folders = [f"Tiny-ImageNet-C/{name}/{severity}/class000" for name, severity in levels]
    else:
        shared = min(set.intersection(*(set(shift.shifted_classes(title)) for title in shift.FOLDER_NAMES)))
        folders = [f"{names[0]}/{shared}" for names in (("val",), *shift.FOLDER_NAMES.values())]
    generator = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(root / folder / "noise.png")
    return root
