"""A user's set whose labels and parts are listed in tables, and not told by its folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robustvit.data.directories import in_label_order
from robustvit.data.images import FileImages, ImageSet
from robustvit.data.known import squash
from robustvit.data.sources.base import Source
from robustvit.data.sources.layouts import held_out_roles, role_in
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.imaging.digests import group_hashes
from robustvit.text import as_text

# The names of a column of classes, best first, without their case and punctuation.
LABEL_COLUMNS = ("label", "labels", "finelabel", "labelname", "class", "classname", "category", "target", "classid")


def label_columns(header: Sequence[str], spec: DataSpec) -> list[str]:
    """The columns whose names say that they hold the classes, best first."""
    if spec.label is not None:
        return [name for name in header if name == named_column(header, spec.label)]
    return [name for usual in LABEL_COLUMNS for name in header if squash(name) == usual]


def named_column(header: Sequence[str], wanted: str | None) -> str | None:
    """The column that a user means, if it is there."""
    if wanted is None:
        return None
    return next((name for name in header if name.casefold() == as_text(wanted).casefold()), None)


class Listing(NamedTuple):
    """One part's images. `files` gives their root and ids, and is called only if that part is read."""

    origin: str
    labels: Sequence[str]
    groups: Sequence[str]
    files: Callable[[], tuple[Path, list[str]]]


@dataclass(frozen=True)
class ListedImages(Source):
    """`listings` are by part. `notes` say what was left out, and `columns` which of the `tables` gave what."""

    place: Path
    tables: list[Path]
    columns: dict[str, str]
    notes: list[str]
    listings: dict[str, Listing] = field(default_factory=dict)
    class_names: tuple[str, ...] = ()

    def with_parts(self, by_role: dict[str, Listing], names: Sequence[str] = ()) -> "ListedImages":
        """Roles become parts as folders' do. Without `names`, the classes are those of the training images."""
        held_out = held_out_roles(by_role)
        roles = {"train": "train"} | dict(zip(("test", "validation"), held_out, strict=False))
        listings = {part: by_role[role] for part, role in roles.items() if role in by_role}
        unused = [f"{by_role[role].origin} is not used, as other parts do its job." for role in held_out[2:]]
        first, *others = listings.values()
        names = names or in_label_order(set(first.labels))
        for listing in others:
            if unknown := set(listing.labels).difference(names):
                raise InputError(f"{listing.origin} has the class {min(unknown)}, which {first.origin} does not")
        return replace(self, listings=listings, notes=self.notes + unused, class_names=tuple(names))

    @property
    def is_split(self) -> bool:
        return "test" in self.listings

    def read(self, part: str) -> FileImages | None:
        listing = self.listings.get("train" if part == "test" and not self.is_split else part)
        if listing is None:
            return None
        label_of = {name: label for label, name in enumerate(self.class_names)}
        root, ids = listing.files()
        labels = np.array([label_of[name] for name in listing.labels], dtype=np.int64)
        groups = group_hashes(listing.groups) if any(listing.groups) else None
        return FileImages(labels, ids, None, root, groups=groups)

    def files(self) -> list[Path]:
        return [*self.tables, *(file for file in super().files() if file.is_relative_to(self.place))]

    def origins(self) -> dict[str, str]:
        parts = {part.replace("train", "training"): listing.origin for part, listing in self.listings.items()}
        return parts | {what: f"the column {column}" for what, column in self.columns.items() if column}

    def count(self, part: str) -> int:
        return len(self.listings[part].labels) if part in self.listings else 0

    def warnings(self, trained_with: Sequence[ImageSet] = ()) -> list[str]:
        return self.notes

    def named_as_training(self) -> str | None:
        if self.is_split:
            return None
        origin = self.listings["train"].origin
        return origin if role_in([origin]) == "train" else None
