"""Which way a user's own set is kept: in class folders, beside a CSV of labels, or as Hugging Face's files."""

import re
from pathlib import Path

from robustvit.data.folders import ImageFolders
from robustvit.data.hugging_face import find_shards
from robustvit.data.images import Source
from robustvit.data.known import KnownSet
from robustvit.data.label_tables import find_tables
from robustvit.data.layouts import role_of
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError


def find_own(root: Path, known: KnownSet, spec: DataSpec) -> Source | None:
    """Class folders come first, so that a table which is saved beside them changes no label."""
    try:
        folders = ImageFolders.at(root, known, spec)
    except InputError:
        # Such as train and test folders of loose images, which a table would explain.
        if source := find_shards(root) or find_tables(root):
            return source
        raise
    names = folders.class_names if folders else ()
    if len(names) > 1:
        return folders
    return find_shards(root) or (find_tables(root) if all(map(_is_wrapper, names)) else None) or folders


def _is_wrapper(name: str) -> bool:
    """Whether a folder's name says only that it holds images, or a part of them."""
    return role_of(name).name is not None or bool(re.search("(?i)image|img|photo|pic|data|file|jpe?g|png", name))
