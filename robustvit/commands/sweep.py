"""robustvit sweep"""

import shlex
from dataclasses import replace
from pathlib import Path

from robustvit.config.bundle import find_file
from robustvit.config.flags import Overrides, call_with_flags


def run(argv: list[str]) -> None:
    call_with_flags(sweep, argv, "sweep")


def sweep(file: str, /, out: str | None = None, overrides: Overrides = ()) -> None:
    """Run a W&B sweep file's grid or random search, with no account. The same command goes on where it stopped.

    Args:
        file: Such as configs/sweeps/reit_intensity.yaml.
        out: The folder for the trials. Default: runs/sweep-NAME.
        overrides: Any flag of `fit`, such as --config or --data.root, goes to each trial.
    """
    from robustvit.reporting.formats import write_table
    from robustvit.reporting.terminal import print_table
    from robustvit.reproduction.runner import require_no_failures, run_jobs
    from robustvit.reproduction.sweep_files import read_sweep_file
    from robustvit.reproduction.sweeps import plan_trials, sweep_table

    path = find_file(file)
    folder = Path(out or f"runs/sweep-{path.stem}").expanduser()
    search = read_sweep_file(path)
    trials = plan_trials(search, overrides, folder)
    failures = run_jobs(trials, folder)
    command = shlex.join(["robustvit", "sweep", file, f"--out={folder}", *(f"--{k}={v}" for k, v in overrides)])
    table = replace(sweep_table(path.stem, search.metric, trials), command=command, working_directory=str(Path.cwd()))
    write_table(folder, table)
    print_table(table)
    print(f"\nThe table and its plot are in {folder}. For a page to share: robustvit report {folder}")
    require_no_failures(failures)
