"""Which images a result is of, and whether they may be passed on."""

from pathlib import Path
from typing import NamedTuple

from robustvit.data.known import known_set
from robustvit.data.spec import FROM_PYTHON


class DataSet(NamedTuple):
    """`root` is that of a user's own folder. `is_own` data is known by its images alone, as no name pins it down."""

    title: str
    root: str | None
    is_own: bool
    is_public: bool


def data_set(name: str, root: str | None, generated: bool) -> DataSet:
    known = known_set(name)
    if generated:
        return DataSet(f"generated stand-ins for {known.name}", None, is_own=False, is_public=True)
    if known.name == FROM_PYTHON:
        return DataSet("images given from Python", None, is_own=True, is_public=False)
    if known.own:
        return DataSet(f"folder {Path(root or '').name or root}", root, is_own=True, is_public=False)
    # Anyone's photos can be laid out as ImageNet is.
    return DataSet(known.name, None, is_own=False, is_public=root is None or known.side is not None)
