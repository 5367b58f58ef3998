"""Sets that lie on disk as image files: with train and test folders, or as one folder of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from robustvit.data.directories import class_folders, image_files, in_label_order, subfolders
from robustvit.data.images import FileImages, ImageSet, read_class_folders
from robustvit.data.known import KnownSet
from robustvit.data.sources.annotations import WNID, annotated_wnids, read_annotated, read_text
from robustvit.data.sources.base import Source
from robustvit.data.sources.layouts import find_parts, layout_warnings, own_role
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.imaging.digests import group_hashes
from robustvit.text import as_text

TRAIN_FOLDERS = ("train", "training")
VAL_FOLDERS = ("val", "valid", "validation")


@dataclass(frozen=True)
class ImageFolders(Source):
    """Where a set's parts lie. A folder of classes with no split is both `train` and `test`."""

    known: KnownSet
    spec: DataSpec
    place: Path
    train: Path | None
    test: Path | None
    validation: Path | None = None

    @classmethod
    def at(cls, place: Path, known: KnownSet, spec: DataSpec) -> "ImageFolders | None":
        if not place.is_dir():
            return None
        if known.own and not spec.exact_folder_names:
            parts = find_parts(place)
            return cls(known, spec, *parts) if parts else None
        # The `test` folders of the ImageNet family have no labels.
        test_folders = VAL_FOLDERS if known.wnids else ("test", "testing", *VAL_FOLDERS)
        children = {folder.name.lower(): folder for folder in subfolders(place)}
        train, test = _first_part(children, TRAIN_FOLDERS, known), _first_part(children, test_folders, known)
        if train or test:
            return cls(known, spec, place, train, test)
        if not _is_part(place, known):
            return None
        names = class_folders(place)
        if len(names) == 1 and (wrapped := cls.at(place / names[0], known, spec)):
            return wrapped
        if len(names) > 1 and {name.lower() for name in names} <= {*TRAIN_FOLDERS, *test_folders}:
            raise InputError(f"{place / names[0]} holds loose images: put them in one folder for each class")
        return cls(known, spec, place, place, place)

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """The set's own list, so that a subset keeps its labels. Otherwise the sorted names on disk."""
        if names := self.known.class_names:
            return names
        if self.known.wnids and (listing := self.place / "wnids.txt").is_file():
            names = tuple(sorted(set(WNID.findall(read_text(listing)))))
        folder = self.train or self.test or self.place
        if not names and _is_flat(folder, self.known):
            return tuple(sorted(set(annotated_wnids(folder).values())))
        # Two spellings on disk may be one name.
        return names or tuple(dict.fromkeys(map(as_text, in_label_order(class_folders(folder)))))

    @property
    def is_split(self) -> bool:
        return self.test not in (None, self.train)

    def read(self, part: str) -> FileImages | None:
        """Ids are relative to `place`."""
        if (folder := getattr(self, part)) is None:
            return None
        if _is_flat(folder, self.known):
            images = read_annotated(folder, self.class_names, self.known.side)
        elif self.known.class_names and all(name.isdecimal() for name in class_folders(folder)):
            images = read_class_folders(folder, list(map(str, range(self.known.class_count))), self.known.side)
        else:
            images = read_class_folders(folder, self.class_names, self.known.side)
        if self.spec.group == "folder":
            images = replace(images, groups=_subfolder_hashes(images.ids))
        if folder == self.place:
            return images
        prefix = folder.relative_to(self.place).as_posix()
        return replace(images, root=self.place, ids=[f"{prefix}/{file}" for file in images.ids])

    def origins(self) -> dict[str, str]:
        folders = {"training": self.train, "validation": self.validation, "test": self.test}
        if not (self.known.own and self.is_split):
            return {}
        return {part: str(folder.relative_to(self.place)) for part, folder in folders.items() if folder}

    def warnings(self, trained_with: Sequence[ImageSet] = ()) -> list[str]:
        if not self.known.own:
            return []
        if trained_with:
            used = {file for images in trained_with for file in images.ids}
            return layout_warnings(self.place, used, holds_classes=self.train == self.place)
        scored = self.test or self.train or self.place
        in_classes = {file for file in image_files(scored) if "/" in file}
        return layout_warnings(scored, in_classes, holds_classes=True)

    def named_as_training(self) -> str | None:
        is_training = self.known.own and self.test == self.train and own_role(self.place) == "train"
        return str(self.place) if is_training else None


def _subfolder_hashes(files: Sequence[str]) -> np.ndarray:
    """Of the folder inside its class that each file lies in. A patient may have one in several classes."""
    return group_hashes(file.split("/")[1] if file.count("/") > 1 else "" for file in files)


def _is_flat(folder: Path, known: KnownSet) -> bool:
    """Whether this is a `val` folder of the ImageNet family that nobody has sorted into classes."""
    return (
        known.wnids
        and "val" in folder.absolute().name.lower()
        and all(name == "images" for name in class_folders(folder))
        and any(image_files(folder))
    )


def _first_part(children: dict[str, Path], names: Sequence[str], known: KnownSet) -> Path | None:
    return next((children[name] for name in names if name in children and _is_part(children[name], known)), None)


def _is_part(folder: Path, known: KnownSet) -> bool:
    """Whether `folder` holds labelled images that could be this set's."""
    names = {*known.class_names, "0"}
    likely = (child for child in subfolders(folder) if known.own or child.name in names or WNID.fullmatch(child.name))
    return _is_flat(folder, known) or any(any(image_files(child)) for child in likely)
