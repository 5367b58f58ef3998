"""Sets that lie on disk as image files: with train and test folders, or as one folder of classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from robustvit.data.annotations import WNID, annotated_wnids, read_annotated, read_text
from robustvit.data.images import FileImages, class_folders, image_files, read_class_folders, subfolders
from robustvit.data.known import KnownSet
from robustvit.specs.errors import InputError

TRAIN_FOLDERS = ("train", "training")


@dataclass(frozen=True)
class ImageFolders:
    """Where a set's parts lie under `place`. A folder of classes with no split is both `train` and `test`."""

    known: KnownSet
    place: Path
    train: Path | None
    test: Path | None

    @classmethod
    def at(cls, place: Path, known: KnownSet) -> "ImageFolders | None":
        if not place.is_dir():
            return None
        children = {folder.name.lower(): folder for folder in subfolders(place)}

        def first(names: tuple[str, ...]) -> Path | None:
            return next(
                (children[name] for name in names if name in children and _is_part(children[name], known)), None
            )

        train, test = first(TRAIN_FOLDERS), first(known.test_folders)
        if train or test:
            return cls(known, place, train, test)
        if not _is_part(place, known):
            return None
        names = class_folders(place)
        if len(names) == 1 and (wrapped := cls.at(place / names[0], known)):
            return wrapped
        if len(names) > 1 and {name.lower() for name in names} <= {*TRAIN_FOLDERS, *known.test_folders}:
            raise InputError(f"{place / names[0]} holds loose images: put them in one folder for each class")
        return cls(known, place, place, place)

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """The set's own list, so that a subset keeps its labels. Otherwise the sorted names on disk."""
        if names := self.known.class_names:
            return names
        if self.known.name == "tiny_imagenet" and (listing := self.place / "wnids.txt").is_file():
            names = tuple(sorted(set(WNID.findall(read_text(listing)))))
        folder = self.train or self.test or self.place
        if not names and _is_flat(folder, self.known):
            return tuple(sorted(set(annotated_wnids(folder).values())))
        return names or class_folders(folder)

    def read(self, part: str) -> FileImages | None:
        """The `train` or `test` images, with ids relative to `place`. None where there is no such folder."""
        folder = self.train if part == "train" else self.test
        if folder is None:
            return None
        if _is_flat(folder, self.known):
            images = read_annotated(folder, self.class_names, self.known.side)
        elif self.known.classes and all(name.isdecimal() for name in class_folders(folder)):
            images = read_class_folders(folder, list(map(str, range(self.known.class_count))), self.known.side)
        else:
            images = read_class_folders(folder, self.class_names, self.known.side)
        if folder == self.place:
            return images
        return replace(images, root=self.place, ids=[f"{folder.name}/{file}" for file in images.ids])


def _is_flat(folder: Path, known: KnownSet) -> bool:
    """Whether this is a `val` folder of the ImageNet family that nobody has sorted into classes."""
    return (
        known.name in ("imagenet", "tiny_imagenet")
        and "val" in folder.absolute().name.lower()
        and all(name == "images" for name in class_folders(folder))
        and any(image_files(folder))
    )


def _is_part(folder: Path, known: KnownSet) -> bool:
    """Whether `folder` holds labelled images that could be this set's."""
    if known.name == "folder":
        return any(any(image_files(child)) for child in subfolders(folder))
    names = {*known.classes.split(), "0"}
    return _is_flat(folder, known) or any(
        (child.name in names or WNID.fullmatch(child.name)) and any(image_files(child)) for child in subfolders(folder)
    )
