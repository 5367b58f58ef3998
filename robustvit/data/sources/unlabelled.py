"""A folder of images with no classes, for objectives that read no labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from robustvit.data.directories import class_folders, image_files
from robustvit.data.images import FileImages
from robustvit.data.sources.base import Source
from robustvit.data.sources.layouts import role_of


@dataclass(frozen=True)
class UnlabelledFolder(Source):
    """`ids` are relative to `place`. All get the label 0."""

    place: Path
    ids: list[str]
    class_names: tuple[str, ...] = ()

    @classmethod
    def at(cls, root: Path) -> Self | None:
        """All the images under `root`, but those in folders such as test and val."""
        if not root.is_dir():
            return None
        roles = {name: role_of(name) for name in class_folders(root)}
        held_out = {name for name, role in roles.items() if role.plain and role.name != "train"}
        files = [file for file in image_files(root) if file.partition("/")[0] not in held_out]
        return cls(root, files) if files else None

    @property
    def is_split(self) -> bool:
        return False

    def read(self, part: str) -> FileImages | None:
        return (
            None if part == "validation" else FileImages(np.zeros(len(self.ids), np.int64), self.ids, None, self.place)
        )
