"""What every way of keeping a set on disk provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from robustvit.data.images import FileImages, ImageSet

PARTS = ("train", "validation", "test")


class Source(ABC):
    """Where a set's images were found. Each way of keeping a set is one subclass."""

    place: Path | str

    @property
    @abstractmethod
    def class_names(self) -> tuple[str, ...]:
        """In label order, in Unicode's composed form."""

    @abstractmethod
    def read(self, part: str) -> ImageSet | None:
        """The `train`, `validation` or `test` images, if there are any. With no split, `train` is `test` too."""

    @property
    def is_split(self) -> bool:
        return True

    def count(self, part: str) -> int:
        return len(self.read(part) or ())

    def files(self) -> list[Path]:
        """All that the set is read from."""
        parts = [images for part in PARTS if isinstance(images := self.read(part), FileImages)]
        return sorted({images.path(index) for images in parts for index in range(len(images))})

    def origins(self) -> dict[str, str]:
        """Where each part of a user's set comes from."""
        return {}

    def warnings(self, trained_with: Sequence[ImageSet] = ()) -> list[str]:
        """Where a user may have meant something else: about a run on these parts, or with none, about the test."""
        return []

    def named_as_training(self) -> str | None:
        """The folder or table of a user's set with no split, if its name says that it holds training images."""
        return None
