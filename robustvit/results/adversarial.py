"""A folder of adversarial PNGs, and the index that says what each is."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from robustvit.errors import InputError, decoding
from robustvit.files import exclusive, read_json, scratch_folder, write_json
from robustvit.results.report import SavedExamples

FORMAT = 1
INDEX = "index.json"
LONGEST_WORD = 40


@dataclass(frozen=True)
class Entry:
    """An image that was right until attacked. It has no `file` if no 8-bit example of it fooled the model.

    Attributes:
        position: Among the evaluation's rows.
        distance: Of the PNG from the image, or with `from_rounded`, from the image rounded to 8 bits.
    """

    position: int
    id: str
    label: str
    file: str | None = None
    prediction: str | None = None
    distance: float | None = None
    from_rounded: bool = False


_ENTRIES = TypeAdapter(list[Entry])


def file_name(position: int, label: str, image_id: str) -> str:
    """The position alone makes it unique, on any file system.

    >>> file_name(7, "../Café au lait", "test/猫/a b.JPG"), file_name(8, "猫", "..")
    ('000007-Cafe_au_lait-a_b.png', '000008.png')
    """
    texts = label, re.sub(r"(?s).*[/\\]|\.\w+$", "", image_id)
    letters = (unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode() for text in texts)
    words = ("_".join(re.findall("[A-Za-z0-9]+", text))[:LONGEST_WORD] for text in letters)
    return "-".join(filter(None, [f"{position:06}", *words])) + ".png"


class PngFolder:
    """As `claimed_pngs` hands it out. A PNG that has been deleted counts as not yet made."""

    def __init__(self, folder: Path, evaluation: str | None, entries: list[Entry]) -> None:
        self.folder, self._evaluation = folder, evaluation
        self.entries = {each.position: each for each in entries if each.file is None or (folder / each.file).exists()}

    def add(self, made: list[tuple[Entry, bytes]]) -> None:
        with scratch_folder(self.folder) as scratch:
            for entry, png in made:
                if entry.file:
                    (scratch / entry.file).write_bytes(png)
                    (scratch / entry.file).replace(self.folder / entry.file)
                self.entries[entry.position] = entry
        images = [asdict(self.entries[position]) for position in sorted(self.entries)]
        write_json(self.folder / INDEX, FORMAT, {"evaluation": self._evaluation, "images": images}, indent=1)

    def counts(self) -> SavedExamples:
        entries = self.entries.values()
        return {
            "folder": str(self.folder),
            "saved": sum(each.file is not None for each in entries),
            "lost": sum(each.file is None for each in entries),
            "from_rounded": sum(each.from_rounded for each in entries),
        }


def png_folder(given: str | Path | None) -> Path | None:
    """The folder that a user named, unless it holds files of theirs."""
    if given is None:
        return None
    if not str(given):
        raise InputError("save_adversarial is empty: give a folder, or leave it out")
    folder = Path(given).expanduser()
    if folder.exists() and not (folder.is_dir() and ((folder / INDEX).exists() or not _contents(folder))):
        raise InputError(f"{folder} is in use: give save_adversarial a new or empty folder")
    return folder


@contextmanager
def claimed_pngs(folder: Path | None, request: dict[str, Any] | None) -> Iterator[PngFolder | None]:
    """Hold `folder` for the evaluation that `request` describes. With no request, it can never be resumed."""
    if folder is None:
        yield None
        return
    asked = {key: value for key, value in (request or {}).items() if key != "format"}
    evaluation = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest() if asked else None
    with exclusive(folder, "saving"):
        entries = []
        if (folder / INDEX).exists():
            stored = read_json(folder / INDEX, FORMAT)
            with decoding(folder / INDEX):
                earlier, entries = stored["evaluation"], _ENTRIES.validate_python(stored["images"])
            if (evaluation is None or earlier != evaluation) and (entries or _contents(folder)):
                raise InputError(f"{folder} holds the examples of another evaluation: give save_adversarial a new one")
        pngs = PngFolder(folder, evaluation, entries)
        pngs.add([])
        yield pngs


def _contents(folder: Path) -> bool:
    return any(not path.name.startswith(".") and path.name != INDEX for path in folder.iterdir())
