"""robustvit reproduce"""

import logging
import math
from dataclasses import asdict
from pathlib import Path

from robustvit.config.flags import call_with_flags
from robustvit.durations import read_span, time_limit
from robustvit.reproduction.options import ScaleName, TableData
from robustvit.training.options import WandbConfig

log = logging.getLogger(__name__)


def run(argv: list[str]) -> None:
    call_with_flags(reproduce, argv, "reproduce")


def reproduce(
    names: list[str],
    /,
    dry_run: bool = False,
    scale: ScaleName = "paper",
    index: int | None = None,
    out: str = "runs/reproduce",
    model: str | None = None,
    method: str | None = None,
    data: TableData = TableData(),  # noqa: B008 (frozen)
    wandb: WandbConfig = WandbConfig(),  # noqa: B008
    budget: str | None = None,
    keep: str | None = None,
) -> None:
    """Run whatever is not yet done of the jobs behind the papers' tables and figures, or your own, and show those.

    Args:
        names: Such as reit-table4 or lightweight-figure10. reit is a whole paper. Or your own .yaml file.
        dry_run: List the jobs, their data and their time, and run none.
        scale: paper is the printed recipe, pocket is for a laptop, and smoke only checks that everything runs.
        index: Run only this job of the dry run's list, and what it needs. No tables are written.
        out: Each scale gets a folder in here.
        model: Only the rows of these models, between commas.
        method: Only the rows of these methods, between commas.
        budget: Stop after this long, such as 25m or 1h30m. The same command goes on from there.
        keep: Also copy the finished jobs' figures, verdicts and configs, with no weights or images, to this folder.
    """
    seconds = None if budget is None else read_span(budget)
    with time_limit(seconds or math.inf):
        from robustvit.reproduction.jobs import unfinished
        from robustvit.reproduction.records import copy_records
        from robustvit.reproduction.runner import require_no_failures, run_jobs
        from robustvit.reproduction.selection import Selection
        from robustvit.reproduction.wandb_tables import log_tables

        local = {f"wandb.{key}": value for key, value in asdict(wandb).items() if value is not None}
        selection = Selection(names, scale, Path(out).expanduser(), data.root, (data.name, model, method), local)
        if dry_run:
            selection.print_jobs(index)
            return
        jobs = selection.jobs(index, by_row=budget is not None)
        selection.check_start(jobs, seconds)
        failures = run_jobs(jobs, selection.folder)
    if keep is not None:
        copy_records(jobs, selection.folder, Path(keep).expanduser() / scale)
    if index is None:
        home = selection.folder / "tables"
        log_tables(selection.write_tables(), wandb, home)
        print(f"\nMarkdown, CSV and LaTeX are in {home}. For a page to share: robustvit report {selection.folder}")
    if left := [job for job in unfinished(jobs) if job.folder not in failures]:
        log.warning("The budget is spent, with %d of %d jobs left. The same command goes on.", len(left), len(jobs))
    require_no_failures(failures)
