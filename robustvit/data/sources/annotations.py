"""The tables that label the flat `val` folders of Tiny-ImageNet and ImageNet."""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from robustvit.data.archives import read_members
from robustvit.data.directories import image_files
from robustvit.data.images import FileImages
from robustvit.errors import InputError, first_line

WNID = re.compile(r"n\d{8}")
DEVKIT_FILES = ("meta.mat", "ILSVRC2012_validation_ground_truth.txt")
# Kaggle keeps its table this many folders above ILSVRC/Data/CLS-LOC/val.
LEVELS_UP = 4


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _read_rows(table: Path) -> dict[str, str]:
    """Rows that start with an image's name and its wnid, whatever stands between them."""
    return dict(re.findall(rf"^\W*(\w+)(?:\.\w+)?\W+({WNID.pattern})", read_text(table), re.MULTILINE))


def _read_devkit(devkit: Path) -> dict[str, str]:
    """The devkit numbers its classes in an order of its own, which meta.mat maps to wnids."""
    from scipy.io import loadmat

    archived = read_members(devkit, DEVKIT_FILES.__contains__) if devkit.is_file() else None
    try:
        meta, truth = (archived[name] if archived else (devkit / "data" / name).read_bytes() for name in DEVKIT_FILES)
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        wnid_of = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return {f"ILSVRC2012_val_{row:08d}": wnid_of[int(number)] for row, number in enumerate(truth.split(), 1)}
    except Exception as error:  # scipy has no one error for a damaged file.
        raise InputError(f"{devkit} is not a whole ImageNet devkit: {first_line(error)}") from error


_TABLES: dict[str, Callable[[Path], dict[str, str]]] = {
    "val_annotations.txt": _read_rows,
    "LOC_val_solution.csv": _read_rows,
    "ILSVRC2012_devkit_t12": _read_devkit,
    "ILSVRC2012_devkit_t12.tar.gz": _read_devkit,
}


def annotated_wnids(folder: Path) -> dict[str, str]:
    """The wnid of each image under `folder`, by relative path, from the nearest table in or above it."""
    places = (folder, *folder.absolute().parents[:LEVELS_UP])
    table = next((place / name for place in places for name in _TABLES if (place / name).exists()), None)
    if table is None:
        raise InputError(f"{folder} has no class folders, and none of {', '.join(_TABLES)} lies beside it")
    wnid_of = _TABLES[table.name](table)
    try:
        return {file: wnid_of[PurePosixPath(file).stem] for file in image_files(folder)}
    except KeyError as error:
        raise InputError(f"{table} has no label for the image {error} in {folder}") from None


def read_annotated(folder: Path, class_names: Sequence[str], side: int | None) -> FileImages:
    """The images of a flat folder, in the order that they would have in class folders."""
    label_of = {name: label for label, name in enumerate(class_names)}
    wnids = annotated_wnids(folder)
    for file, wnid in wnids.items():
        if wnid not in label_of:
            raise InputError(f"{folder / file} is labelled {wnid}, which is not one of the {len(label_of)} classes")
    ids = sorted(wnids, key=wnids.__getitem__)
    return FileImages(np.array([label_of[wnids[file]] for file in ids], dtype=np.int64), ids, side, folder)
