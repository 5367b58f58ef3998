"""Finding the image that a table's cell names, however the cell was typed or a spreadsheet changed it."""

import re
from collections import defaultdict
from collections.abc import Iterable

from robustvit.data.directories import IMAGE_SUFFIX
from robustvit.data.sources.layouts import role_in
from robustvit.text import as_text


class FileNames:
    """Images by their paths from one folder, and by each ending of these.

    >>> names = FileNames(["train/007.jpg", "test/007.jpg", "train/Cat.png"])
    >>> names.find("7", "test"), names.find(r"C:\\pets\\train\\cat.png"), names.find("dogs/cat.png")
    (['test/007.jpg'], ['train/Cat.png'], [])
    """

    def __init__(self, files: Iterable[str]) -> None:
        self._by_path, self._by_ending = defaultdict(list), defaultdict(list)
        for file in files:
            key = _key(as_text(file).split("/"))
            self._by_path[key].append(file)
            for start in range(len(key)):
                self._by_ending[key[start:]].append(file)

    def __bool__(self) -> bool:
        return bool(self._by_path)

    def find(self, cell: str, role: str | None = None) -> list[str]:
        """The files that fit best. `role` is that of the cell's table: Kaggle numbers each part's files anew."""
        parts = [part for part in re.split(r"[\\/]", cell) if part not in ("", ".", "..")] or [""]
        *folders, name = parts
        key = _key(parts)
        # The cell may lack a file's first folders, or have those of another machine before them.
        endings = (self._by_path.get(key[start:]) for start in range(1, len(key)))
        fits = {}
        for file in self._by_ending.get(key) or next(filter(None, endings), []):
            *its_folders, its_name = as_text(file).split("/")
            its_role = role_in(reversed(its_folders)) if role else None
            if folders or {role, its_role} != {"train", "test"}:
                same_name = name == its_name, name == IMAGE_SUFFIX.sub("", its_name)
                fits[file] = its_role == role, same_name, folders == its_folders
        best = max(fits.values(), default=None)
        return [file for file, fit in fits.items() if fit == best]


def _key(parts: list[str]) -> tuple[str, ...]:
    """Without case or extension. A spreadsheet drops a number's leading zeros, and pandas may add a decimal point."""
    *folders, name = map(str.casefold, parts)
    return *folders, re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", IMAGE_SUFFIX.sub("", name))
