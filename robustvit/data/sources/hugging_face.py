"""A Hugging Face image set: the parquet files of a hub snapshot, or the arrow files of `save_to_disk`.

Neither gives one image without reading many, so a part's images are written out once, unchanged, to the user's cache.
"""

import hashlib
import io
import json
import logging
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow
from PIL import Image
from pyarrow import ipc, parquet

from robustvit.data.archives import cache_folder, cached
from robustvit.data.directories import image_files, listed
from robustvit.data.sources.layouts import own_role, role_in, role_of
from robustvit.data.sources.listings import ListedImages, Listing, label_columns, named_column
from robustvit.data.spec import DataSpec
from robustvit.data.threads import progress
from robustvit.errors import InputError, first_line
from robustvit.imaging.decoding import FORMATS, set_up_pillow
from robustvit.text import as_text

log = logging.getLogger(__name__)

# Of the folders in the cache.
UNPACKED_VERSION = 1
ROWS_AT_ONCE = 64
# The `cache-*.arrow` files that `map` leaves beside these are no part of the set.
_SHARD = re.compile(r"\.parquet$|^data-\d+-of-\d+\.arrow$")
_NUMBERING = re.compile(r"-?\d+-of-(\d+).*|^\d+$")


@dataclass(frozen=True)
class _Columns:
    """Those of the images, labels and groups. `names` are a ClassLabel's, and empty for plain numbers or text."""

    image: str
    label: str | None
    group: str | None
    names: tuple[str, ...]


def find_shards(root: Path, spec: DataSpec) -> ListedImages | None:
    """None unless `root` is, or holds, a parquet or arrow file with a column of images."""
    if root.is_dir():
        place, paths = root, [root / file for file in image_files(root, _SHARD)]
    elif root.is_file() and _SHARD.search(root.name):
        place, paths = root.parent, [root]
    else:
        return None
    by_origin = defaultdict(list)
    for path in paths:
        name = _NUMBERING.sub("", path.stem) if path.suffix == ".parquet" else ""
        by_origin[(path.parent.relative_to(place) / name).as_posix()].append(path)
    columns = {origin: found for origin, shards in by_origin.items() if (found := _columns(shards[0], spec))}
    if not columns:
        return None

    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    key = hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16]
    home = cache_folder() / f"hugging-face-{UNPACKED_VERSION}" / key
    by_role: dict[str, Listing] = {}
    notes: list[str] = []
    first = None
    for role, origin in _origins(place, list(columns), notes).items():
        shards, shown = by_origin[origin], place.absolute().name if origin == "." else origin
        if root.is_dir():
            notes += _missing(shards)
        labels = _labels(shards, columns[origin])
        kept = {row: label for row, label in enumerate(labels) if label is not None}
        if len(kept) < len(labels):
            notes.append(f"{len(labels) - len(kept):,} of the images in {shown} have no label, and are left out.")
        if kept:
            files = partial(_files, home / role, shards, columns[origin].image, len(labels), list(kept))
            groups = _groups(shards, columns[origin].group, list(kept))
            by_role[role] = Listing(shown, list(kept.values()), groups, files)
            first = first or columns[origin]
    if first is None:
        cure = f"they have no column {spec.label}" if spec.label else "give their column as --data.label"
        raise InputError(f"the images in {root} have no labels: {cure}")
    used = {"images": first.image, "classes": first.label or ""}
    return ListedImages(place, paths, used, notes).with_parts(by_role, first.names)


def _origins(place: Path, origins: list[str], notes: list[str]) -> dict[str, str]:
    """The split to read for each role. A lone split with some other name is the whole set."""
    roles = {origin: role_in(reversed(Path(origin).parts)) or own_role(place) for origin in origins}
    chosen = {}
    for role in dict.fromkeys(filter(None, roles.values())) or [None]:
        candidates = [origin for origin in origins if roles[origin] == role]
        best = [origin for origin in candidates if role_of(Path(origin).name).plain] or candidates
        if len(best) > 1:
            raise InputError(f"{place} holds several sets ({listed(best)}): give the folder of one as --data.root")
        chosen[role or "train"] = best[0]
    if unused := [origin for origin in origins if origin not in chosen.values()]:
        notes.append(f"Some splits under {place} are not used: {listed(unused)}.")
    return chosen


def _missing(shards: list[Path]) -> list[str]:
    totals = {int(found[1]) for shard in shards if (found := _NUMBERING.search(shard.stem)) and found[1]}
    if len(totals) > 1:
        raise InputError(f"{shards[0].parent} holds the files of two saves, such as {shards[0].name}: remove the older")
    lacking = [total for total in totals if total > len(shards)]
    return [f"Only {len(shards)} of the {total} files like {shards[0]} are there." for total in lacking]


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    try:
        with shard.open("rb") as file:
            yield parquet.ParquetFile(file) if shard.suffix == ".parquet" else ipc.open_stream(file)
    except (pyarrow.ArrowException, OSError, KeyError, json.JSONDecodeError) as error:
        cure = "download it again, and in a git clone run `git lfs pull`"
        raise InputError(f"{shard} is truncated or damaged ({first_line(error)}): {cure}") from error


def _columns(shard: Path, spec: DataSpec) -> _Columns | None:
    with _opened(shard) as reader:
        schema = reader.schema_arrow if shard.suffix == ".parquet" else reader.schema
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features") or {}
    kinds = {name: feature.get("_type") for name, feature in features.items() if isinstance(feature, dict)}
    images = [
        field.name
        for field in schema
        if pyarrow.types.is_struct(field.type)
        and field.type.get_field_index("bytes") >= 0
        and kinds.get(field.name, "Image") == "Image"
    ]
    if not images:
        return None
    image = next((name for name in images if name in ("image", "img")), images[0])
    class_labels = [name for name, kind in kinds.items() if kind == "ClassLabel"]
    labels = sorted(label_columns(schema.names, spec), key=lambda name: name not in class_labels)
    if not labels and spec.label is None:
        if len(class_labels) > 1:
            raise InputError(f"{shard} has several columns of classes ({listed(class_labels)}): give --data.label")
        labels = class_labels
    label, group = next(iter(labels), None), named_column(schema.names, spec.group)
    names = [as_text(str(name)) for name in features[label]["names"]] if label in class_labels else []
    # ImageNet has two cranes.
    counts = Counter(names)
    distinct = (f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names))
    return _Columns(image, label, group, tuple(distinct))


def _cells(shard: Path, column: str) -> Iterator[Any]:
    with _opened(shard) as reader:
        for batch in reader.iter_batches(ROWS_AT_ONCE, columns=[column]) if shard.suffix == ".parquet" else reader:
            yield from batch.column(column).to_pylist()


def _labels(shards: list[Path], columns: _Columns) -> list[str | None]:
    """Each row's class name, or None. A ClassLabel of -1 is how the hub withholds a test set's labels."""
    if columns.label is None:
        return []
    labels: list[str | None] = []
    for shard in shards:
        for row, cell in enumerate(_cells(shard, columns.label)):
            if cell is None or (columns.names and cell == -1):
                labels.append(None)
            elif not isinstance(cell, int | str) or (columns.names and cell not in range(len(columns.names))):
                raise InputError(f"row {row} of {shard} has the {columns.label} {cell!r:.40}, which is not one class")
            else:
                labels.append(columns.names[int(cell)] if columns.names else as_text(str(cell)))
    return labels


def _groups(shards: list[Path], column: str | None, rows: list[int]) -> list[str]:
    if column is None:
        return []
    cells = [cell for shard in shards for cell in _cells(shard, column)]
    return ["" if cells[row] is None else str(cells[row]) for row in rows]


def _files(folder: Path, shards: list[Path], column: str, count: int, rows: list[int]) -> tuple[Path, list[str]]:
    try:
        cached(folder, partial(_unpack, shards, column, count))
    except OSError as error:
        cure = "set XDG_CACHE_HOME to a folder with room"
        raise InputError(f"the images cannot be unpacked to {folder} ({first_line(error)}): {cure}") from error
    return folder.parent, [f"{folder.name}/{row}.image" for row in rows]


def _unpack(shards: list[Path], column: str, count: int, folder: Path) -> None:
    size = sum(shard.stat().st_size for shard in shards)
    if size > shutil.disk_usage(folder.parent).free:
        raise OSError(f"they need {size / 1e9:.1f} GB")
    log.info("Unpacking %s images (%.0f MB), once, into %s", f"{count:,}", size / 1e6, folder.parents[1])
    folder.mkdir()
    set_up_pillow()
    contents = (_content(cell, row, shard) for shard in shards for row, cell in enumerate(_cells(shard, column)))
    for row, content in enumerate(progress(contents, "Unpacking", count)):
        (folder / f"{row}.image").write_bytes(content)


def _content(cell: Any, row: int, shard: Path) -> bytes:
    """A cell holds a file's bytes, or only its path if the set was made from local files."""
    try:
        file = None if cell["bytes"] else shard.parent / cell["path"]
        Image.open(file or io.BytesIO(cell["bytes"]), formats=FORMATS).close()
        return file.read_bytes() if file else cell["bytes"]
    except Exception as error:  # Each of Pillow's decoders fails in its own way, and so does an empty cell.
        where = f" ({cell['path']})" if cell and cell.get("path") else ""
        raise InputError(f"row {row} of {shard} holds no image that can be read{where}: filter it out") from error
