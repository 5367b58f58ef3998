"""robustvit prepare"""

import shlex
from itertools import takewhile
from pathlib import Path
from typing import Any, cast, get_args

from robustvit.config.parser import Parser
from robustvit.config.settings import Settings, split_flags
from robustvit.data.known import known_set
from robustvit.errors import InputError
from robustvit.reporting.tables import ScaleName
from robustvit.reproduction.downloads import Downloads
from robustvit.reproduction.filters import filtered
from robustvit.reproduction.layouts import read_layout, read_scale, table_names
from robustvit.reproduction.own_tables import checked_plan
from robustvit.reproduction.plan import Planner, in_order, jobs_of
from robustvit.training.config import read_config

_FILTERS = ("data.name", "model", "method")
Flags = list[tuple[str, str]]


def run(argv: list[str]) -> None:
    if {"-h", "--help"} & set(argv):
        _help_parser().print_help()
        return
    tables = list(takewhile(lambda word: not word.startswith("-"), argv))
    pairs = split_flags(argv[len(tables) :])
    flags = [(key, value) for key, value in pairs if key != "out"]
    if len(flags) == len(pairs) or not (tables or flags):
        raise InputError("give --config FILE or the names of tables, and --out DIR")
    out = Path(dict(pairs)["out"]).expanduser()
    if out.is_file():
        raise InputError(f"--out must be a folder, and {out} is a file")

    verb, found_by = ("reproduce", _for_tables(tables, flags, out)) if tables else ("fit", _for_run(flags, out))
    kept = [(key, value) for key, value in flags if key not in found_by]
    words = [*tables, *(f"--{key}={value}" for key, value in [*kept, *found_by.items()])]
    print(f"All is in {out}. With no network, run:\nrobustvit {verb} {shlex.join(words)}")


def _for_run(flags: Flags, out: Path) -> dict[str, Any]:
    """Returns the flags that find what was packed."""
    files = [value for key, value in flags if key == "config"]
    config = read_config(Settings(files, [(key, value) for key, value in flags if key != "config"]))
    supplies = Downloads.of_run(config)
    model = supplies.pack(config.data.root, out)
    if supplies.images and known_set(config.data.name).name != "folder":
        # A file of weights is found in the root.
        return {"data.root": out} | {key: model[key] for key in model.keys() - {"model.pretrained"}}
    # A folder of classes is its own root, and built-in images take none.
    return ({"data.root": out / "folder"} if supplies.images else {}) | model


def _for_tables(tables: list[str], flags: Flags, out: Path) -> dict[str, Any]:
    given = dict(flags)
    known = ("scale", "data.root", *_FILTERS)
    if strangers := given.keys() - known:
        raise InputError(f"tables take --{', --'.join(known)} and --out, not --{min(strangers)}")
    if (scale := given.get("scale", "paper")) not in get_args(ScaleName):
        raise InputError(f"--scale must be {' or '.join(get_args(ScaleName))}, not {scale!r}")
    # With a root, even the smoke scale plans for real images.
    planner = Planner(read_scale(cast(ScaleName, scale)), out, str(out))
    whole = {name: checked_plan(planner, read_layout(name)) for name in table_names(tables)}
    chosen = filtered(whole, {f"--{key}": given.get(key) for key in _FILTERS})
    Downloads.of_jobs(in_order(jobs_of(*chosen.values()))).pack(given.get("data.root"), out)
    return {"data.root": out}


def _help_parser() -> Parser:
    parser = Parser(
        prog="robustvit prepare",
        usage="robustvit prepare (--config FILE [--section.key=value] | TABLE... [--scale SCALE]) --out DIR",
        description="Put the weights and data that an experiment or some tables need into one folder, so that they run "
        "with no network. An experiment takes fit's flags, and tables take reproduce's filters.",
    )
    parser.add_argument("--out", metavar="DIR", help="The folder. What it already holds is kept.")
    parser.add_argument("--data.root", metavar="DIR", help="Copy the data sets from here. Default: download them.")
    return parser
