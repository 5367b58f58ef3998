"""What the folders under a user's root are meant as: classes, or the parts of a split."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

from robustvit.data.directories import IMAGE_SUFFIX, class_folders, image_files, listed
from robustvit.errors import InputError
from robustvit.text import as_text

# The words for each role. The held-out roles come in their order of preference as the test set.
ROLES = {
    "train": "train|training",
    "test": "test|testing",
    "eval": "eval|evaluation|holdout|heldout",
    "val": "val|valid|validation",
    "dev": "dev",
}
# Alone under the root, a folder of any other name only wraps the set.
_BARE_PART = re.compile("|".join(ROLES[role] for role in ("train", "test", "val")), re.IGNORECASE)
_FILLER = "(set|split|data|dataset|images?|imgs?|photos|pictures|pics|files)*"
_ANY_PICTURE = re.compile(
    rf"{IMAGE_SUFFIX.pattern}|\.(dng|cr[23]|nef|arw|orf|raf|rw2|hif|jxl|jp2|p[bn]m|dcm|psd|svg|tga|exr)$", re.IGNORECASE
)


class Role(NamedTuple):
    """A `plain` name says nothing else. Others, such as seg_train and toy_train, may also be the name of a class."""

    name: str | None
    plain: bool


@lru_cache(4096)
def role_of(name: str) -> Role:
    """
    >>> [tuple(role_of(name)) for name in ("Training Data", "segTest", "oval")]
    [('train', True), ('test', False), (None, False)]
    """
    words = [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    for role, spellings in ROLES.items():
        pattern = re.compile(f"{_FILLER}({spellings}){_FILLER}")
        if (plain := bool(pattern.fullmatch("".join(words)))) or any(map(pattern.fullmatch, words)):
            return Role(role, plain)
    return Role(None, False)


def role_in(names: Iterable[str]) -> str | None:
    """That of the first name which has one."""
    return next(filter(None, (role_of(name).name for name in names)), None)


def held_out_roles(roles: Collection[str]) -> list[str]:
    """The role that becomes the test part, then the one that becomes the validation part, then the unused.

    >>> held_out_roles({"train", "val", "eval", "test"})
    ['test', 'val', 'eval']
    """
    held_out = [role for role in ROLES if role != "train" and role in roles]
    return held_out[:1] + sorted(held_out[1:], key=lambda role: role == "eval")


def own_role(root: Path) -> str | None:
    """That of a root which is one part of a set. A name such as crash_test is the whole set's."""
    role = role_of(root.absolute().name)
    return role.name if role.plain else None


class PartFolders(NamedTuple):
    """The folders of classes under `place`. With no split, `place` itself is both `train` and `test`."""

    place: Path
    train: Path | None
    test: Path | None = None
    validation: Path | None = None


@dataclass(frozen=True)
class _Child:
    """A folder under the root, with the `classes` that it would have as a part, and the `home` in which they lie."""

    name: str
    role: Role
    home: Path
    classes: frozenset[str]

    @classmethod
    def at(cls, folder: Path) -> Self:
        role, home, names = role_of(folder.name), folder, class_folders(folder)
        # Archives often nest a part once more, as in seg_train/seg_train or train/images.
        if role.name and len(names) == 1:
            wraps = role_of(names[0]).name == role.name or re.fullmatch(_FILLER, names[0].lower())
            if wraps and (inner := class_folders(folder / names[0])):
                home, names = folder / names[0], inner
        return cls(folder.name, role, home, frozenset(map(as_text, names)))

    @property
    def rank(self) -> tuple[int, bool, int]:
        return list(ROLES).index(str(self.role.name)), not self.role.plain, len(self.name)


def find_parts(place: Path) -> PartFolders | None:
    """None where `place` has no folder of images."""
    children = [_Child.at(place / name) for name in class_folders(place)]
    if not children:
        return None
    if len(children) == 1 and not _BARE_PART.fullmatch(children[0].name):
        return find_parts(place / children[0].name) or PartFolders(place, place, place)
    if parts := _split(place, children):
        return parts
    if all(child.role.plain for child in children) and len({child.role for child in children}) > 1:
        raise InputError(f"{place / children[0].name} holds loose images: put them in one folder for each class")
    return PartFolders(place, place, place)


def _split(place: Path, children: list[_Child]) -> PartFolders | None:
    """The parts among `children`, or None if they look more like classes."""
    candidates = sorted((child for child in children if child.role.name and child.classes), key=attrgetter("rank"))
    if not candidates:
        return None
    first, *others = candidates
    held_out = [child for child in others if child.role.name != first.role.name and child.classes & first.classes]
    # A test folder of unknown classes is a mistake to point out, unless another folder can do its job.
    held_out = held_out or [child for child in others if child.role == Role("test", plain=True)]
    ordinary = sum(not child.role.plain for child in children if child is not first and child not in held_out)
    if held_out:
        # seg_train and seg_test are parts. Among many other folders, toy_train and test_tube are classes.
        is_split = any(child.role.plain for child in held_out) or (len(first.classes) > 1 and ordinary <= 2)
    else:
        # Beside bus and car, train/{steam,diesel} is a class. Beside one stray folder, it is still a part.
        is_split = ordinary <= (1 if first.role.plain else 0)
    if not is_split:
        return None
    if first.role.name != "train":
        return PartFolders(place, None, first.home)
    # Of two folders with one role, the better comes last, and stays.
    homes = {str(child.role.name): child.home for child in reversed(held_out)}
    return PartFolders(place, first.home, *(homes[role] for role in held_out_roles(homes)[:2]))


def layout_warnings(place: Path, used: set[str], *, holds_classes: bool) -> list[str]:
    """Warnings for where the user may have meant something else. `used` has the paths of the images that are read."""
    found = []
    unused = Counter(file.partition("/")[0] for file in image_files(place, _ANY_PICTURE) if file not in used)
    if unused:
        where = listed([f"{count:,} in {name}" if (place / name).is_dir() else name for name, count in unused.items()])
        found.append(
            f"Some pictures under {place} are not used, as they lie outside the classes and parts that were found, "
            f"or are in a format that is not read: {where}."
        )
    if tables := [path.name for path in sorted(place.glob("*.csv")) if re.search("(?i)label|meta|train", path.stem)]:
        found.append(f"The folders give the classes. If {place / tables[0]} should, give it as --data.root.")
    if holds_classes:
        children = [_Child.at(place / name) for name in class_folders(place)]
        shared = frozenset.intersection(*(child.classes for child in children))
        if len(children) > 1 and len(shared) > 1:
            found.append(
                f"Each class in {place} has the folders {listed(sorted(shared))}. If these are the "
                "classes or the parts of a split, arrange them as train/<class> and test/<class>."
            )
        found += [
            f"{place / child.name} is taken for one class. If its folders are the classes, give it as --data.root."
            for child in children
            if child.role.name and len(child.classes - shared) > 1
        ]
    return found
