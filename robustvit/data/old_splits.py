"""Holding images out, and keeping a folder's training images out of its evaluation."""

import hashlib
import logging
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np

from robustvit.data.images import FileImages, ImageSet
from robustvit.data.threads import scan
from robustvit.errors import InputError, require_format
from robustvit.text import as_text

log = logging.getLogger(__name__)
Images = TypeVar("Images", bound=ImageSet)

SPLIT_VERSION = 1
MOST_REPEATS, FEWEST_TO_LEARN_FROM = 10, 10


def copies_warning(files: Sequence[Path], place: object, originals: Sequence[Path], their_place: object) -> list[str]:
    """If any held-out files have the bytes of one of the `originals`. Only files of a shared size are read."""
    ours, theirs = _sizes(files), _sizes(originals)
    shared = set(ours.values()) & set(theirs.values())
    marks, original_marks = (
        list(scan(_fingerprint, [path for path, size in sizes.items() if size in shared], "Comparing"))
        for sizes in (ours, theirs)
    )
    count = sum(map(set(original_marks).__contains__, marks))
    fault = f"of the {len(files):,} images in {place} are copies of images in {their_place}, so they flatter the model"
    return [f"{count:,} {fault}."] if count else []


def _sizes(paths: Sequence[Path]) -> dict[Path, int]:
    sizes = {}
    for path in paths:
        # An evaluation does not need the training files, so a link to one may be broken.
        with suppress(OSError):
            sizes[path] = path.stat().st_size
    return sizes


def _fingerprint(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error


def _fingerprints(images: FileImages) -> dict[str, str]:
    paths = [images.path(index) for index in range(len(images))]
    return dict(zip(images.ids, scan(_fingerprint, paths, "Fingerprinting"), strict=True))


def record_split(train: FileImages, test: FileImages, class_names: Sequence[str], photos: bool) -> dict[str, Any]:
    """Plain data that knows each image of both parts by its path and by its bytes."""
    return {
        "version": SPLIT_VERSION,
        "class_names": list(class_names),
        "photos": photos,
        "train": _fingerprints(train),
        "test": _fingerprints(test),
    }


def recorded_copies(split: dict[str, Any]) -> int:
    """How many of the recorded test images have the bytes of a training image."""
    return sum(map(set(split["train"].values()).__contains__, split["test"].values()))


def unseen_images(
    images: FileImages, class_names: Sequence[str], split: dict[str, Any], warn: Callable[[str], None] = log.warning
) -> FileImages:
    """The recorded test images that are still there, with labels among the recorded classes.

    A folder with none of them is a new collection. It gives all that match no training image in name or in bytes.
    """
    require_format("the checkpoint's data split", split["version"], SPLIT_VERSION)
    marks = list(_fingerprints(images).values())
    trained_marks = set(split["train"].values())
    tested = {name: mark for name, mark in split["test"].items() if mark not in trained_marks}
    tested_marks = set(tested.values())
    trained_stems = {_stem(name) for name in (*split["train"], *split["test"]) if name not in tested}
    stems = list(map(_stem, images.ids))
    # A training image that was converted or edited has other bytes, and is known by its name alone.
    unseen = [
        row
        for row, mark in enumerate(marks)
        if mark not in trained_marks and (mark in tested_marks or stems[row] not in trained_stems)
    ]
    if not unseen:
        raise InputError(f"{images.root} holds only images that this checkpoint was trained on")

    origins = _match_recorded({row: (stems[row], marks[row]) for row in unseen}, tested)
    changed = sum(marks[row] != tested[name] for row, name in origins.items())
    if changed == len(origins):
        warn(
            f"No test image that the checkpoint recorded is in {images.root} unchanged. Of its {len(images):,} images, "
            f"the {len(unseen):,} that match no training image in name or in bytes are scored. A training image that "
            "was both renamed and saved anew cannot be recognised, and would flatter the model."
        )
        return _labelled(images, unseen, {}, class_names, split, warn)
    total = len(split["test"])
    for count, fate in (
        (total - len(tested), "are copies of training images, and are left out"),
        (len(tested) - len(origins), "are gone, so the figures are for the rest"),
        (changed, "have changed since training, and are scored as they are now"),
    ):
        if count:
            warn(f"{count:,} of the {total:,} recorded test images {fate}.")
    return _labelled(images, sorted(origins), origins, class_names, split, warn)


def distinct_texts(names: Sequence[str]) -> tuple[str, ...]:
    """Class names as they are compared. Two spellings on disk may be one name."""
    return tuple(dict.fromkeys(map(as_text, names)))


def _stem(name: str) -> str:
    return as_text(name.rpartition(".")[0])


def _match_recorded(files: Mapping[int, tuple[str, ...]], recorded: dict[str, str]) -> dict[int, str]:
    """The recorded name of each (stem, fingerprint) that has one: by both, else by bytes, else by name."""
    origins: dict[int, str] = {}
    missing: dict[str, tuple[str, ...]] = {name: (_stem(name), mark) for name, mark in recorded.items()}
    for key in (slice(0, 2), slice(1, 2), slice(0, 1)):
        free: dict[tuple[str, ...], list[int]] = {}
        for row, file in files.items():
            if row not in origins:
                free.setdefault(file[key], []).append(row)
        for name, file in list(missing.items()):
            if rows := free.get(file[key]):
                origins[rows.pop(0)] = name
                del missing[name]
    return origins


def _labelled(
    images: FileImages,
    rows: list[int],
    origins: dict[int, str],
    class_names: Sequence[str],
    split: dict[str, Any],
    warn: Callable[[str], None],
) -> FileImages:
    """An image has its folder's class. Where the checkpoint has no such class, it keeps the one recorded for it."""
    label_of = {name: label for label, name in enumerate(distinct_texts(split["class_names"]))}
    # In a recorded path, the class follows the folders that all paths share, such as train.
    depth = len(PurePosixPath(posixpath.commonpath([*split["train"], *split["test"]])).parts)
    labels, moves = [], set()
    for row in rows:
        now = as_text(class_names[images.labels[row]])
        before = as_text(origins[row].split("/")[depth]) if row in origins else now
        if (scored := now if now in label_of else before) not in label_of:
            raise InputError(f"{images.root} has the class {now!r}, which this checkpoint was not trained on")
        if before != now and before in label_of:
            moves.add((before, now, scored))
        labels.append(label_of[scored])
    for before, now, scored in sorted(moves):
        warn(f"Test images that were recorded under {before} now lie under {now}. They are scored as {scored}.")
    return replace(images.subset(rows), labels=np.array(labels, dtype=np.int64))
