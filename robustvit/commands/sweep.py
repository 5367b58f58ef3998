"""robustvit sweep"""

from pathlib import Path

from robustvit.config.bundle import find_file
from robustvit.config.parser import Parser
from robustvit.config.settings import split_flags
from robustvit.errors import InputError
from robustvit.reporting.formats import print_table, write_table
from robustvit.reproduction.searches import read_search
from robustvit.reproduction.sweeps import plan_trials, sweep_table
from robustvit.reproduction.work import require_no_failures, work_through


def run(argv: list[str]) -> None:
    if {"-h", "--help"} & set(argv):
        _help_parser().print_help()
        return
    if not argv or argv[0].startswith("-"):
        raise InputError("give the sweep file first, such as configs/sweeps/reit_intensity.yaml")
    path, flags = find_file(argv[0]), split_flags(argv[1:])
    folder = Path(dict(flags).get("out", f"runs/sweep-{path.stem}")).expanduser()
    search = read_search(path)
    trials = plan_trials(search, [(key, value) for key, value in flags if key != "out"], folder)
    failures = work_through([job for _, job in trials], folder)
    table = sweep_table(path.stem, search, trials)
    write_table(folder, table)
    print_table(table)
    print(f"\nThe table and its plot are in {folder}. For a page to share: robustvit report {folder}")
    require_no_failures(failures)


def _help_parser() -> Parser:
    parser = Parser(
        prog="robustvit sweep",
        usage="robustvit sweep FILE [--out DIR] [--config MORE] [--section.key=value]",
        description="Run a W&B sweep file's grid or random search, with no account. The same command goes on where it "
        "stopped. Further flags, such as --data.root, go to each trial's `fit`.",
    )
    parser.add_argument("file", metavar="FILE", help="Such as configs/sweeps/reit_intensity.yaml.")
    parser.add_argument("--out", metavar="DIR", help="The folder for the trials. Default: runs/sweep-NAME.")
    return parser
