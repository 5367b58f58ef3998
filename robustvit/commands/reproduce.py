"""robustvit reproduce"""

import logging
import math
import shlex
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from robustvit.config.parser import Special, call_with_flags
from robustvit.durations import read_span, spell_cost, spell_span, time_limit
from robustvit.errors import InputError, require_range
from robustvit.reporting.formats import print_table, write_table
from robustvit.reporting.tables import ScaleName
from robustvit.reproduction.collect import collect
from robustvit.reproduction.cost import job_seconds
from robustvit.reproduction.downloads import Downloads
from robustvit.reproduction.filters import filtered
from robustvit.reproduction.images import describe, images_needed, is_downloaded, require_images
from robustvit.reproduction.jobs import Job, Training
from robustvit.reproduction.layouts import read_layout, read_scale, table_names
from robustvit.reproduction.own_tables import checked_plan
from robustvit.reproduction.plan import Planner, in_order, jobs_of, row_by_row
from robustvit.reproduction.records import record
from robustvit.reproduction.tracking import log_tables
from robustvit.reproduction.work import require_no_failures, sound_figures, work_through
from robustvit.training.options import WandbConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    """The images.

    Args:
        name: Only the rows of these data sets, between commas.
        root: The folder that holds the data sets. Without it, those that can be are downloaded.
    """

    name: str | None = None
    root: str | None = None


def run(argv: list[str]) -> None:
    special: Special = {
        "names": {
            "nargs": "+",
            "help": "Such as reit-table4 or lightweight-figure10. reit is a whole paper. Or your own .yaml file.",
        },
        "--dry-run": {"action": "store_true", "help": "List the jobs, their data and their time, and run none."},
    }
    call_with_flags(reproduce, argv, "reproduce", special)


def reproduce(
    names: list[str],
    dry_run: bool = False,
    scale: ScaleName = "paper",
    index: int | None = None,
    out: str = "runs/reproduce",
    model: str | None = None,
    method: str | None = None,
    data: Data = Data(),
    wandb: WandbConfig = WandbConfig(),  # noqa: B008 (frozen)
    budget: str | None = None,
    keep: str | None = None,
) -> None:
    """Run whatever is not yet done of the jobs behind the papers' tables and figures, or your own, and show those.

    Args:
        scale: paper is the printed recipe, pocket is for a laptop, and smoke only checks that everything runs.
        index: Run only this job of the dry run's list, and what it needs. No tables are written.
        out: Each scale gets a folder in here.
        model: Only the rows of these models, between commas.
        method: Only the rows of these methods, between commas.
        budget: Stop after this long, such as 25m or 1h30m. The same command goes on from there.
        keep: Also copy the finished jobs' figures, verdicts and configs, with no weights or images, to this folder.
    """
    allowed = math.inf if budget is None else read_span(budget)
    deadline = time.monotonic() + allowed
    layouts = {name: read_layout(name) for name in table_names(names)}
    folder = Path(out).expanduser() / scale
    local = {f"wandb.{key}": value for key, value in asdict(wandb).items() if value is not None}
    planner = Planner(read_scale(scale), folder, data.root, local)
    whole = {name: checked_plan(planner, layout) for name, layout in layouts.items()}
    filters = {"--data.name": data.name, "--model": model, "--method": method}
    chosen = filtered(whole, filters)
    jobs = dict(enumerate(in_order(jobs_of(*chosen.values()))))
    if index is not None:
        require_range("--index", index, 0, len(jobs) - 1)
        jobs = {index: jobs[index]}
    queue = list(jobs.values()) if budget is None or index is not None else row_by_row(jobs_of(*chosen.values()))
    pending = _unfinished(row_by_row(_unfinished(queue)))
    if dry_run:
        _list(jobs, _unfinished(queue), planner)
        print(_estimate(job_seconds(pending), scale))
        return

    words = [*names, f"--scale={scale}", *(f"{flag}={value}" for flag, value in filters.items() if value)]
    if not planner.stand_ins:
        require_images(pending, data.root, partial(Downloads.of_jobs(pending).require, data.root, shlex.join(words)))
    # At smoke scale the rehearsals would outlast the jobs.
    if pending and (scale != "smoke" or budget):
        seconds = job_seconds(pending)
        log.info(_estimate(seconds, scale))
        _require_room(pending[0], seconds[pending[0].folder], allowed, deadline - time.monotonic())
    with time_limit(deadline - time.monotonic()):
        failures = work_through(queue, folder)
    if keep is not None:
        record([job for job in row_by_row(queue) if sound_figures(job)], folder, Path(keep).expanduser() / scale)
    if index is None:
        home = folder / "tables"
        # The files hold every row, so that a filter never takes results out of them.
        tables = [collect(name, layouts[name], whole[name], planner, home) for name in chosen]
        for name, table in zip(chosen, tables, strict=True):
            write_table(home, table)
            print_table(collect(name, layouts[name], chosen[name], planner, home))
        log_tables(tables, wandb, home)
        print(f"\nMarkdown, CSV and LaTeX are in {home}. For a page to share: robustvit report {folder}")
    if left := [job for job in _unfinished(queue) if job.folder not in failures]:
        log.warning("The budget is spent, with %d of %d jobs left. The same command goes on.", len(left), len(queue))
    require_no_failures(failures)


def _unfinished(jobs: list[Job]) -> list[Job]:
    return [job for job in jobs if sound_figures(job) is None]


def _estimate(seconds: dict[Path, float], scale: ScaleName) -> str:
    shorter = "pick rows with --model and --method" + ", or try --scale pocket" * (scale == "paper")
    return spell_cost(sum(seconds.values()), shorter)


def _require_room(first: Job, seconds: float, allowed: float, left: float) -> None:
    """A job that is too long still gets further with each call, so only a budget that starts nothing is refused."""
    need = f"--budget {spell_span(allowed)} fits no job: the first, {first.title}, needs about {spell_span(seconds)}"
    if left <= 0:
        raise InputError(need)
    if seconds > left:
        kept = "every step" if isinstance(first, Training) else "each chunk of images"
        log.warning("%s. It starts all the same, and keeps %s that it finishes.", need, kept)


def _list(jobs: dict[int, Job], pending: list[Job], planner: Planner) -> None:
    to_do, width = {job.folder for job in pending}, max(len(job.title) for job in jobs.values())
    for index, job in jobs.items():
        print(f"{index:4}  {'to do' if job.folder in to_do else 'done ':5}  {job.title:{width}}  {job.folder}")
    print(f"\n{len(jobs)} jobs at {planner.scale.name} scale, {len(pending)} to do")
    for images, count in images_needed(pending).items():
        root = images.root or planner.root
        source = f"from {root}" if root else "downloaded" if is_downloaded(images) else "no --data.root"
        source = (
            "built in"
            if images.name == "digits"
            else "generated stand-ins"
            if planner.stand_ins and not root
            else source
        )
        print(f"{count} read {describe(images)}: {source}")
