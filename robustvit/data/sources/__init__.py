"""Finding a set's images: under the user's root, in the cache, in scikit-learn, or made up."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robustvit.data.archives import download
from robustvit.data.holdout import hold_out
from robustvit.data.images import ArrayImages
from robustvit.data.known import PHOTO_SIZE, KnownSet, known_set, squash
from robustvit.data.sources.base import Source
from robustvit.data.sources.cifar import ARCHIVE_SUFFIXES, CifarFiles
from robustvit.data.sources.folders import ImageFolders
from robustvit.data.sources.hugging_face import find_shards
from robustvit.data.sources.label_tables import find_tables, require_no_table
from robustvit.data.sources.layouts import role_of
from robustvit.data.sources.unlabelled import UnlabelledFolder
from robustvit.data.spec import FROM_PYTHON, DataSpec
from robustvit.errors import InputError

DEEPEST_SET = 4
STAND_IN_COUNTS = {"train": 80, "test": 20}


@dataclass(frozen=True)
class BuiltIn(Source):
    """Images that need no files of the user's."""

    place: str
    parts: dict[str, ArrayImages]
    class_names: tuple[str, ...] = ()

    def read(self, part: str) -> ArrayImages | None:
        return self.parts.get(part)


def find_source(spec: DataSpec) -> Source:
    known = known_set(spec.name)
    if known.name == FROM_PYTHON:
        raise InputError(
            "this run's images were given from Python: give --data.name and --data.root, or to train on, "
            "resume it with robustvit.fit"
        )
    if known.name == "digits":
        if spec.root is not None:
            raise InputError(f"data.root is {spec.root}, but the digits need no files: give --data.name too")
        return _digits(known)
    if spec.root is not None:
        return _search(known, Path(spec.root).expanduser(), spec)
    if spec.stand_ins:
        return _stand_ins(known)
    if known.url is None:
        raise InputError(f"data.name {known.name} needs --data.root, the folder that holds the images")
    return _search(known, download(known.name, known.url, known.md5), spec)


def find_training_source(spec: DataSpec, labelled: bool) -> Source:
    """Unless it must be `labelled`, a user's folder that is no set of classes is taken as loose images."""
    if labelled or spec.root is None or not known_set(spec.name).own:
        return find_source(spec)
    with suppress(InputError):
        if len((source := find_source(spec)).class_names) > 1:
            return source
    return UnlabelledFolder.at(Path(spec.root).expanduser()) or find_source(spec)


def _search(known: KnownSet, root: Path, spec: DataSpec) -> Source:
    find = _find_own if known.own and not spec.exact_folder_names else ImageFolders.at
    try:
        for place in _places(known, root, DEEPEST_SET):
            if source := CifarFiles.at(place, known) or find(place, known, spec):
                return source
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from error
    if not root.exists():
        cause = "does not exist"
    elif root.is_file():
        cause = "is a file that must be unpacked first"
    else:
        cause = "holds no labelled images" if known.own else f"holds no {known.title} files"
    raise InputError(f"data.root {root} {cause}: {known.advice}")


def _find_own(root: Path, known: KnownSet, spec: DataSpec) -> Source | None:
    """Class folders come first, so that a table which is saved beside them changes no label."""
    try:
        folders = ImageFolders.at(root, known, spec)
    except InputError:
        # Such as train and test folders of loose images, which a table would explain.
        if source := find_shards(root, spec) or find_tables(root, spec):
            return source
        raise
    names = folders.class_names if folders else ()
    if len(names) > 1 and spec.label is None:
        return folders
    if source := find_shards(root, spec):
        return source
    has_classes = len(names) > 1 or not all(map(_is_wrapper, names))
    if has_classes and spec.label is None:
        return folders
    if source := find_tables(root, spec):
        return source
    if not has_classes:
        require_no_table(root)
    return folders


def _is_wrapper(name: str) -> bool:
    """Whether a folder's name says only that it holds images, or a part of them."""
    return role_of(name).name is not None or bool(re.search("(?i)image|img|photo|pic|data|file|jpe?g|png", name))


def _places(known: KnownSet, root: Path, depth: int) -> Iterator[Path]:
    """The root, then whatever inside it is named like the set. A folder sorts before its archive."""
    yield root
    if depth and known.folders and root.is_dir():
        endings = "|".join(map(squash, ARCHIVE_SUFFIXES))
        for child in sorted(root.iterdir()):
            if re.fullmatch(f"({known.folders})({endings})?", squash(child.name)):
                yield from _places(known, child, depth - 1)


def _digits(known: KnownSet) -> BuiltIn:
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = np.round(digits.images * 255 / 16).astype(np.uint8)
    images = ArrayImages.of(grey[..., None].repeat(3, axis=3), digits.target)
    # One test split whatever the split_seed, so that no setting can turn a training image into a test image.
    train, test = hold_out(images, 360, seed=0)
    return BuiltIn("scikit-learn", {"train": train, "test": test}, known.class_names)


def _stand_ins(known: KnownSet) -> BuiltIn:
    generator = np.random.default_rng(0)
    side = known.side or PHOTO_SIZE
    parts = {
        part: ArrayImages.of(
            generator.integers(256, size=(count, side, side, 3), dtype=np.uint8),
            np.arange(count) % known.class_count,
            f"{part}/",
        )
        for part, count in STAND_IN_COUNTS.items()
    }
    class_names = known.class_names or tuple(f"class{label:03d}" for label in range(known.class_count))
    return BuiltIn("generated stand-ins, not real images", parts, class_names)
