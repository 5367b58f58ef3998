"""A user's set whose labels and parts are listed in tables, and not told by its folders."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robustvit.data.directories import in_label_order
from robustvit.data.images import FileImages, ImageSet, Source
from robustvit.data.layouts import ROLES, role_of
from robustvit.errors import InputError

# The names of a column of classes, best first, without their case and punctuation.
LABEL_COLUMNS = ("label", "labels", "finelabel", "labelname", "class", "classname", "category", "target", "classid")


class Listing(NamedTuple):
    """One part's images. `files` gives their root and ids, and is called only if that part is read."""

    origin: str
    labels: Sequence[str]
    files: Callable[[], tuple[Path, list[str]]]


@dataclass(frozen=True)
class ListedImages(Source):
    """`listings` are by part. `notes` say what was left out."""

    place: Path
    listings: dict[str, Listing]
    notes: list[str]
    class_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, place: Path, by_role: dict[str, Listing], notes: list[str], names: Sequence[str]) -> "ListedImages":
        """Roles become parts as folders' do. Without `names`, the classes are those of the training images."""
        held_out = [role for role in ROLES if role != "train" and role in by_role]
        held_out[1:] = sorted(held_out[1:], key=lambda role: role == "eval")
        roles = {"train": "train"} | dict(zip(("test", "validation"), held_out, strict=False))
        listings = {part: by_role[role] for part, role in roles.items() if role in by_role}
        notes = notes + [f"{by_role[role].origin} is not used, as other parts do its job." for role in held_out[2:]]
        first, *others = listings.values()
        names = names or in_label_order(set(first.labels))
        for listing in others:
            if strangers := set(listing.labels).difference(names):
                raise InputError(f"{listing.origin} has the class {min(strangers)}, which {first.origin} does not")
        return cls(place, listings, notes, tuple(names))

    @property
    def is_split(self) -> bool:
        return "test" in self.listings

    def read(self, part: str) -> FileImages | None:
        listing = self.listings.get("train" if part == "test" and not self.is_split else part)
        if listing is None:
            return None
        label_of = {name: label for label, name in enumerate(self.class_names)}
        root, ids = listing.files()
        return FileImages(np.array([label_of[name] for name in listing.labels], dtype=np.int64), ids, None, root)

    def origins(self) -> dict[str, str]:
        return {part.replace("train", "training"): listing.origin for part, listing in self.listings.items()}

    def count(self, part: str) -> int:
        return len(self.listings[part].labels) if part in self.listings else 0

    def warnings(self, trained_with: Sequence[ImageSet] = (), *, is_recorded: bool = False) -> list[str]:
        found = list(self.notes)
        if (
            not (trained_with or is_recorded or self.is_split)
            and role_in([origin := self.listings["train"].origin]) == "train"
        ):
            found.append(f"All of {origin} is scored, though its name says that these are training images.")
        return found


def role_in(names: Iterable[str]) -> str | None:
    """That of the first name which has one."""
    return next(filter(None, (role_of(name).name for name in names)), None)
