"""Listing the images and the classes under a folder."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from robustvit.errors import InputError

IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[pg]m|avif|hei[cf])$", re.IGNORECASE)
HIDDEN = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "$Recycle.Bin", "System Volume Information", "lost+found")
# A file that marks its folder as a run, an evaluation, tables, an app or a virtual environment. These gather among a
# user's classes when the root is the working folder, and their charts and icons are no images of a set.
_WORK_FILE = re.compile(r"\.(run|evaluation)\.lock|examples\.npz|.*\.table\.json|offline\.js|pyvenv\.cfg")
ATTENTION_SUFFIX = "-attention.png"


def image_files(folder: Path, suffix: re.Pattern[str] = IMAGE_SUFFIX) -> Iterator[str]:
    """Relative paths of the images at any depth under `folder`, in a fixed order.

    Hidden files are passed over, and so are the pictures that this package wrote.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}")

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if any(map(_WORK_FILE.fullmatch, files)):
            folders.clear()
            continue
        visited.add(Path(parent).resolve())
        folders[:] = sorted(
            name for name in folders if not name.startswith(HIDDEN) and Path(parent, name).resolve() not in visited
        )
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names = [name for name in sorted(files) if suffix.search(name) and not name.startswith(HIDDEN)]
        if not all(name.endswith(ATTENTION_SUFFIX) for name in names):
            yield from (prefix + name for name in names)


def subfolders(root: Path) -> list[Path]:
    """The folders in `root` that are not hidden, sorted by name."""
    try:
        names = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
    except OSError as error:
        raise InputError(f"{root} cannot be listed: {error.strerror}") from error
    return [root / name for name in names if not name.startswith(HIDDEN)]


def class_folders(root: Path) -> tuple[str, ...]:
    """Sorted names of the folders in `root` that hold an image."""
    return tuple(folder.name for folder in subfolders(root) if any(image_files(folder)))


def in_label_order(names: Collection[str]) -> tuple[str, ...]:
    """Class names sorted as text, or by value if all are whole numbers.

    >>> in_label_order({"10", "9", "-1"}), in_label_order({"10", "9", "x"})
    (('-1', '9', '10'), ('10', '9', 'x'))
    """
    if all(name.removeprefix("-").isdecimal() for name in names):
        return tuple(sorted(sorted(names), key=int))
    return tuple(sorted(names))


def listed(names: Sequence[str], most: int = 12) -> str:
    """
    >>> listed(["ant", "bee", "cat"], most=2)
    'ant, bee and 1 more'
    """
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
