"""robustvit prepare"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robustvit.config.flags import Overrides, call_with_flags
from robustvit.config.values import validated
from robustvit.errors import InputError
from robustvit.reproduction.options import ScaleName

_TABLE_FLAGS = ("scale", "data.root", "data.name", "model", "method")


def run(argv: list[str]) -> None:
    call_with_flags(prepare, argv, "prepare")


def prepare(tables: Sequence[str] = (), /, out: str | None = None, overrides: Overrides = ()) -> None:
    """Put the weights and data that an experiment or some tables need into one folder, to run them with no network.

    Args:
        tables: As for `reproduce`. For an experiment, give --config FILE instead.
        out: The folder. What it already holds is kept.
        overrides: For an experiment, any flag of `fit`. For tables, --scale and the filters of `reproduce`.
            The data sets are copied from --data.root, and without it downloaded.
    """
    if out is None or not (tables or overrides):
        raise InputError("give --config FILE or the names of tables, and --out DIR")
    folder = Path(out).expanduser()
    if folder.is_file():
        raise InputError(f"--out must be a folder, and {folder} is a file")
    found_by = _pack_tables(list(tables), dict(overrides), folder) if tables else _pack_experiment(overrides, folder)
    kept = [(key, value) for key, value in overrides if key not in found_by]
    words = [*tables, *(f"--{key}={value}" for key, value in [*kept, *found_by.items()])]
    print(f"The weights and data are in {folder}. With no network, run:")
    print(shlex.join(["robustvit", "reproduce" if tables else "fit", *words]))


def _pack_experiment(flags: Overrides, out: Path) -> dict[str, Any]:
    from robustvit.config.settings import Settings
    from robustvit.reproduction.packing import pack_run
    from robustvit.training.config import read_config

    files = [value for key, value in flags if key == "config"]
    return pack_run(read_config(Settings(files, [(key, value) for key, value in flags if key != "config"])), out)


def _pack_tables(names: list[str], flags: dict[str, str], out: Path) -> dict[str, Any]:
    from robustvit.reproduction.packing import pack_jobs
    from robustvit.reproduction.selection import Selection

    if unknown := flags.keys() - _TABLE_FLAGS:
        raise InputError(f"tables take --{', --'.join(_TABLE_FLAGS)} and --out, not --{min(unknown)}")
    scale = validated("--scale", flags.get("scale", "paper"), ScaleName)
    filters = flags.get("data.name"), flags.get("model"), flags.get("method")
    return pack_jobs(Selection(names, scale, out, flags.get("data.root"), filters).jobs(), out)
