"""Finding the image that a table's cell names, however the cell was typed or a spreadsheet changed it."""

import re
from collections import defaultdict
from collections.abc import Iterable

from robustvit.data.directories import IMAGE_SUFFIX
from robustvit.data.listings import role_in
from robustvit.text import as_text


class FileNames:
    """Images by their paths from one folder.

    >>> names = FileNames(["train/007.jpg", "test/007.jpg", "train/Cat.png"])
    >>> names.find("7", "test"), names.find(r"C:\\pets\\train\\cat.png"), names.find("dogs/cat.png")
    (['test/007.jpg'], ['train/Cat.png'], [])
    """

    def __init__(self, files: Iterable[str]) -> None:
        self._by_stem = defaultdict(list)
        for file in files:
            self._by_stem[_stem(as_text(file).rpartition("/")[2])].append(file)

    def __bool__(self) -> bool:
        return bool(self._by_stem)

    def find(self, cell: str, role: str | None = None) -> list[str]:
        """The files that fit best. `role` is that of the cell's table: Kaggle numbers each part's files anew."""
        *folders, name = [part for part in re.split(r"[\\/]", cell) if part not in ("", ".", "..")] or [""]
        fits = {}
        for file in self._by_stem.get(_stem(name), ()):
            *its_folders, its_name = as_text(file).split("/")
            pairs = list(zip(reversed(folders), reversed(its_folders), strict=False))
            if any(ours.casefold() != theirs.casefold() for ours, theirs in pairs):
                continue
            its_role = role_in(reversed(its_folders)) if role else None
            if folders or {role, its_role} != {"train", "test"}:
                same_name = name == its_name, name == IMAGE_SUFFIX.sub("", its_name)
                fits[file] = len(pairs), its_role == role, same_name, folders == its_folders
        best = max(fits.values(), default=None)
        return [file for file, fit in fits.items() if fit == best]


def _stem(name: str) -> str:
    """A spreadsheet drops a number's leading zeros, and pandas may add a decimal point."""
    stem = IMAGE_SUFFIX.sub("", name).casefold()
    return re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", stem)
