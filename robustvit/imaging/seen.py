"""The images that a model's weights have seen, as digests that show no picture, name or class."""

import base64
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

import numpy as np

from robustvit.errors import require_format
from robustvit.imaging.digests import SKETCH_BYTES
from robustvit.imaging.neighbours import nearest

FORMAT = 2
_PARTS = ("trained", "validated", "held_out")
# Published test sets repeat a few training images. Past this share, the files are not the published ones.
MOST_REPEATED = 0.05


class Use(IntEnum):
    """What a run did with an image. No score may come from the last two."""

    UNSEEN = 0
    HELD_OUT = 1
    VALIDATED = 2
    TRAINED = 3


@dataclass(frozen=True)
class Digests:
    """One part's images: 64-bit hashes of every kind, and sketches that each end in their radius. Both are sorted."""

    hashes: bytes = field(default=b"", repr=False)
    sketches: bytes = field(default=b"", repr=False)

    @classmethod
    def of(cls, hashes: np.ndarray, sketches: np.ndarray | None = None) -> Self:
        rows = b"" if sketches is None else np.unique(sketches.view(f"V{SKETCH_BYTES + 1}")).tobytes()
        return cls(np.unique(hashes[hashes != 0]).astype("<u8").tobytes(), rows)

    @classmethod
    def with_copies(cls, digests: np.ndarray) -> Self:
        """Knows these images, their near copies and their groups."""
        sketches, radii = digests["sketches"].reshape(-1, SKETCH_BYTES), digests["radius"].repeat(2)
        usable = np.column_stack([sketches, radii])[sketches.any(1) & (radii > 0)]
        return cls.of(np.column_stack([_stored_hashes(digests), digests["pixels"][:, 1], digests["group"]]), usable)

    @classmethod
    def alone(cls, digests: np.ndarray) -> Self:
        """Knows these very images, and no others."""
        return cls.of(_stored_hashes(digests))

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __or__(self, other: Self) -> Self:
        return self.of(np.concatenate([self._hashes, other._hashes]), np.vstack([self._sketches, other._sketches]))

    def __sub__(self, other: Self) -> Self:
        return self.of(np.setdiff1d(self._hashes, other._hashes), self._sketches)

    def has(self, hashes: np.ndarray) -> np.ndarray:
        """For each row of (N, kinds) hashes, whether any is here."""
        return np.asarray(np.isin(hashes, self._hashes).any(1))

    def is_near(self, sketches: np.ndarray) -> np.ndarray:
        """For each row of (N, kinds, 16) sketches, whether any is within the radius of one here."""
        near, asked = np.zeros(sketches.shape[:2], bool), sketches.any(2)
        if self.sketches and asked.any():
            distances, rows = nearest(self._sketches[:, :-1], sketches[asked])
            near[asked] = distances <= self._sketches[rows, -1]
        return np.asarray(near.any(1))

    @property
    def _hashes(self) -> np.ndarray:
        return np.frombuffer(self.hashes, "<u8")

    @property
    def _sketches(self) -> np.ndarray:
        return np.frombuffer(self.sketches, np.uint8).reshape(-1, SKETCH_BYTES + 1)


@dataclass(frozen=True)
class SeenImages:
    """What a run and those before it trained and validated on, and what the last one held out for testing.

    Args:
        test_count: The number of images that were held out.
        group: The column that gave the images' groups, if one did.
    """

    trained: Digests = field(default_factory=Digests)
    validated: Digests = field(default_factory=Digests)
    held_out: Digests = field(default_factory=Digests)
    test_count: int = 0
    group: str | None = None

    def __bool__(self) -> bool:
        return bool(self.trained or self.validated)

    def __or__(self, later: "SeenImages") -> "SeenImages":
        """After a `later` run from these weights. It may have trained on anything that this one held out."""
        if not (self and later):
            return later or self
        trained, validated = self.trained | later.trained, (self.validated - later.trained) | later.validated
        return SeenImages(trained, validated, later.held_out, later.test_count, later.group or self.group)

    def uses(self, digests: np.ndarray, *, official: bool = False) -> np.ndarray:
        """The `Use` of each image. What is known of the image itself counts before what is known of its like.

        Args:
            official: For a published set, whose test images stay whole even where they repeat training images.
        """
        parts = {Use.VALIDATED: self.validated, Use.TRAINED: self.trained, Use.HELD_OUT: self.held_out}
        own_hashes = np.column_stack([digests["tail"], digests["file"], digests["pixels"][:, 0]])
        repeated = self.held_out.has(own_hashes) & (self.trained.has(own_hashes) | self.validated.has(own_hashes))
        stays_whole = official and repeated.sum() <= MOST_REPEATED * self.test_count
        order = [Use.HELD_OUT, Use.VALIDATED, Use.TRAINED] if stays_whole else list(parts)
        shared_hashes = np.column_stack([digests["pixels"][:, 1], digests["name"], digests["group"]])
        uses = np.zeros(len(digests), np.uint8)
        for hashes in (own_hashes, shared_hashes):
            for use in order:
                uses[(uses == Use.UNSEEN) & parts[use].has(hashes)] = use
        for use in (Use.TRAINED, Use.VALIDATED):
            rows = np.flatnonzero(uses == Use.UNSEEN)
            uses[rows[parts[use].is_near(digests["sketches"][rows])]] = use
        return uses

    def to_plain(self) -> dict[str, Any]:
        parts = {
            name: {key: base64.b64encode(each).decode() for key, each in vars(getattr(self, name)).items()}
            for name in _PARTS
        }
        return {"format": FORMAT, **parts, "test_count": self.test_count, "group": self.group}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        require_format("the record of a model's images", plain["format"], FORMAT)
        trained, validated, held_out = (
            Digests(**{key: base64.b64decode(each) for key, each in plain[name].items()}) for name in _PARTS
        )
        return cls(trained, validated, held_out, plain["test_count"], plain["group"])


NOTHING_SEEN = SeenImages()


def _stored_hashes(digests: np.ndarray) -> np.ndarray:
    """Distinct files can end alike, so a tail is stored only for a file that was not read whole."""
    return np.column_stack([np.where(digests["file"], digests["file"], digests["tail"]), digests["pixels"][:, 0]])
