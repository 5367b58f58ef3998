"""Sets that lie on disk as image files: with train and test folders, or as one folder of classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from robustvit.data.annotations import WNID, annotated_wnids, read_annotated, read_text
from robustvit.data.images import FileImages, ImageSet, class_folders, image_files, read_class_folders, subfolders
from robustvit.data.known import KnownSet
from robustvit.data.layouts import LAYOUT, Parts, Role, doubts, find_parts, role_of
from robustvit.data.splits import count_copies
from robustvit.specs.errors import InputError
from robustvit.specs.names import as_text

TRAIN_FOLDERS = ("train", "training")


@dataclass(frozen=True)
class ImageFolders:
    """Where a set's parts lie under `place`. A folder of classes with no split is both `train` and `test`."""

    known: KnownSet
    place: Path
    train: Path | None
    test: Path | None
    validation: Path | None = None

    @classmethod
    def at(cls, place: Path, known: KnownSet, layout: int = LAYOUT) -> "ImageFolders | None":
        if not place.is_dir():
            return None
        if known.name == "folder" and layout > 1:
            parts = find_parts(place)
            return cls(known, *parts) if parts else None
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
        if len(names) == 1 and (wrapped := cls.at(place / names[0], known, layout)):
            return wrapped
        if len(names) > 1 and {name.lower() for name in names} <= {*TRAIN_FOLDERS, *known.test_folders}:
            raise InputError(f"{place / names[0]} holds loose images: put them in one folder for each class")
        return cls(known, place, place, place)

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(as_text, self.names_on_disk)))

    @cached_property
    def names_on_disk(self) -> tuple[str, ...]:
        """The set's own list, so that a subset keeps its labels. Otherwise the sorted names on disk."""
        if names := self.known.class_names:
            return names
        if self.known.name == "tiny_imagenet" and (listing := self.place / "wnids.txt").is_file():
            names = tuple(sorted(set(WNID.findall(read_text(listing)))))
        folder = self.train or self.test or self.place
        if not names and _is_flat(folder, self.known):
            return tuple(sorted(set(annotated_wnids(folder).values())))
        return names or class_folders(folder)

    @property
    def is_split(self) -> bool:
        """Whether the test images have a folder of their own."""
        return self.test not in (None, self.train)

    def read(self, part: str) -> FileImages | None:
        """The `train`, `validation` or `test` images, with ids relative to `place`, or None if they have no folder."""
        folder = {"train": self.train, "validation": self.validation, "test": self.test}[part]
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
        prefix = folder.relative_to(self.place).as_posix()
        return replace(images, root=self.place, ids=[f"{prefix}/{file}" for file in images.ids])

    def training_warnings(self, *used: ImageSet | None) -> list[str]:
        """About a user's own folder, of which the `used` images are read."""
        parts = Parts(self.place, self.train, self.test, self.validation)
        found = doubts(parts, {file for images in used if images for file in images.ids})
        return found + _copies(self.validation, self.train) + self._test_copies()

    def test_warnings(self) -> list[str]:
        """About scoring all that lies in a user's test folder, or in a folder with no split."""
        if self.test is None:
            return []
        found = doubts(Parts(self.test, self.test, self.test), set(image_files(self.test))) + self._test_copies()
        if self.test == self.train and role_of(self.place.absolute().name) == Role("train", plain=True):
            found.append(f"All of {self.place} is scored, though its name says that these are training images.")
        return found

    def _test_copies(self) -> list[str]:
        return _copies(self.test, self.train) + _copies(self.test, self.validation)


def _copies(held_out: Path | None, seen: Path | None) -> list[str]:
    if held_out is None or seen in (None, held_out):
        return []
    files, originals = ([folder / file for file in image_files(folder)] for folder in (held_out, seen) if folder)
    count = count_copies(files, originals)
    fault = f"of the {len(files):,} images in {held_out} are copies of images in {seen}, so they flatter the model"
    return [f"{count:,} {fault}."] if count else []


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
