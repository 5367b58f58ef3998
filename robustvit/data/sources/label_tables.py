"""Images in flat folders, labelled by CSV files as Kaggle, Roboflow and Hugging Face's imagefolder lay them out."""

import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from robustvit.data.directories import image_files, listed
from robustvit.data.sources.csv_files import LabelTable, read_rows
from robustvit.data.sources.file_names import FileNames
from robustvit.data.sources.layouts import own_role, role_in, role_of
from robustvit.data.sources.listings import ListedImages, Listing
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError

_TABLE = re.compile(r"\.[ct]sv$", re.IGNORECASE)
# Kaggle's lists the test images with made-up labels.
_SUBMISSION = re.compile("submission", re.IGNORECASE)


class _Found(NamedTuple):
    """A table, with the `role` that its path gives it, and the images in its `folder` under the set's place."""

    table: LabelTable
    role: str | None
    folder: Path
    names: FileNames


class _Entry(NamedTuple):
    label: str
    role: str
    group: str
    table: LabelTable
    line: int


def find_tables(root: Path, spec: DataSpec) -> ListedImages | None:
    """None unless `root` is a CSV that names images, or holds one."""
    paths = _table_paths(root)
    place = root
    if paths == [root]:
        # A table may lie in a folder of annotations, beside that of the images.
        place = root.parent if any(image_files(root.parent)) else root.absolute().parent.parent
    if not (tables := _read(place, paths, spec)):
        return None
    entries, notes = _entries(place, tables)
    if not entries:
        raise InputError(f"{tables[0].table.path} has no labels: give it a column named {spec.label or 'label'}")
    parts: dict[str, dict[str, _Entry]] = defaultdict(dict)
    # By name, so that sorting a table's rows changes no run.
    for file, entry in sorted(entries.items()):
        parts[entry.role][file] = entry
    by_role = {role: _listing(place, part) for role, part in parts.items()}
    if root.is_dir() and (unlisted := [file for file in image_files(place) if file not in entries]):
        notes.append(f"{len(unlisted):,} images under {place} have no label, and are left out: {listed(unlisted, 3)}.")
    spellings = defaultdict(list)
    for name in sorted({entry.label for entry in entries.values()}):
        spellings[name.casefold()].append(name)
    if twins := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        notes.append(f"Labels that differ only in case are taken as separate classes: {listed(twins, 3)}.")
    first = next(iter(entries.values())).table
    columns = {"images": first.header[first.image], "classes": "" if first.label is None else first.header[first.label]}
    return ListedImages(place, [found.table.path for found in tables], columns, notes).with_parts(by_role)


def require_no_table(root: Path) -> None:
    """Where `find_tables` found none, say what is wrong with any CSV that is there."""
    if not (paths := _table_paths(root)):
        return
    if len(rows := read_rows(paths[0])) < 2:
        fault = "has no rows below its header" if rows else "is empty"
        raise InputError(f"{paths[0]} {fault}: list each image and its label")
    raise InputError(f"no column of {paths[0]} names images that lie in or beside its folder")


def _table_paths(root: Path) -> list[Path]:
    if root.is_dir():
        return [root / file for file in image_files(root, _TABLE) if not _SUBMISSION.search(Path(file).name)]
    if root.is_file() and root.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{root} is a workbook: save its sheet as a CSV, and give that")
    return [root] if root.is_file() and root.suffix.lower() in (".csv", ".tsv", ".txt") else []


def _read(place: Path, paths: list[Path], spec: DataSpec) -> list[_Found]:
    """The tables that name images, those of the training images first."""
    names_in = cache(lambda folder: FileNames(image_files(place / folder)))
    tables = []
    for path in paths:
        inside = path.absolute().relative_to(place.absolute())
        role = role_in([path.stem, *reversed(inside.parent.parts)]) or own_role(place)
        folder = inside.parent if names_in(inside.parent) else Path()
        if table := LabelTable.read(path, partial(names_in(folder).find, role=role), spec):
            tables.append(_Found(table, role, folder, names_in(folder)))
    # Beside train.csv, a table of no part lists the whole set again, or something else.
    if any(found.role == "train" for found in tables):
        tables = [found for found in tables if found.role]
    return sorted(tables, key=lambda found: found.role not in ("train", None))


def _entries(place: Path, tables: list[_Found]) -> tuple[dict[str, _Entry], list[str]]:
    """Each labelled image by its path from `place`, and notes on the rows that have no label."""
    entries: dict[str, _Entry] = {}
    notes, like = [], None
    for table, table_role, folder, names in tables:
        labels = table.labels(like)
        if like is None and any(labels):
            like = table
        if blank := labels.count(None):
            notes.append(f"{blank:,} of the {len(labels):,} rows of {table.path} have no label, and are left out.")
        for (line, cells), label, group in zip(table.rows, labels, table.groups, strict=True):
            if label is None:
                continue
            cell = cells[table.image]
            role = table_role if table.split is None else role_of(cells[table.split]).name
            # A split column may deal out images that lie in any folder.
            files = names.find(cell, role) or (names.find(cell) if table.split is not None else [])
            if not files:
                raise InputError(f"{table.at(line)} names {cell!r}, but {place / folder} has no such image")
            if len(files) > 1:
                raise InputError(f"{table.at(line)} names {cell!r}, which may be {listed(files, 3)}: give its path")
            entry = _Entry(label, role or "train", group, table, line)
            earlier = entries.setdefault((folder / files[0]).as_posix(), entry)
            if (earlier.label, earlier.role) != (entry.label, entry.role):
                raise InputError(
                    f"{cell} is {earlier.label} ({earlier.role}) on {earlier.table.at(earlier.line)}, and {label} "
                    f"({entry.role}) on {table.at(line)}: an image can have one class and one part"
                )
    return entries, notes


def _listing(place: Path, entries: dict[str, _Entry]) -> Listing:
    paths = dict.fromkeys(entry.table.path for entry in entries.values())
    origin = " and ".join(path.absolute().relative_to(place.absolute()).as_posix() for path in paths)
    labels, groups = [entry.label for entry in entries.values()], [entry.group for entry in entries.values()]
    return Listing(origin, labels, groups, lambda: (place, list(entries)))
