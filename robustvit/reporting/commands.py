"""The commands on the page. Each runs in the folder that the page was written to."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from robustvit.results.command import with_flags


class Command(NamedTuple):
    """`lacks_folder` if the one that its relative paths start from was not recorded, or is not on this machine."""

    line: str
    lacks_folder: bool = False


def command_for(folder: Path, stored: str, ran_in: str | None, moved: Mapping[str, Path | None]) -> Command:
    """A stored command, as it is to be run from `folder`.

    It steps into the folder that it first ran in, where its data, masks and code are found as they were typed.

    Args:
        moved: Flags to drop, and flags whose files now lie at these paths, relative to `folder`.
    """
    if not stored.startswith("robustvit "):
        # A call from Python.
        return Command(stored)
    here = folder.resolve()
    there = Path(ran_in).resolve() if ran_in and os.access(ran_in, os.X_OK) else None
    flags = {flag: os.path.relpath(here / path, there or here) if path else None for flag, path in moved.items()}
    line = with_flags(stored, flags)
    if there is None or there == here:
        return Command(line, lacks_folder=there is None)
    # Without -P, a shell would take `..` to mean the folder that holds a link to this one.
    return Command(f"(cd -P {shlex.quote(os.path.relpath(there, here))} && {line})")
