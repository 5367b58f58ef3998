"""robustvit reproduce"""

from dataclasses import asdict, dataclass
from pathlib import Path

from robustvit.config.parser import Special, call_with_flags
from robustvit.data.known import squash
from robustvit.reporting.formats import print_table, write_table
from robustvit.reporting.tables import ScaleName
from robustvit.reproduction.collect import collect
from robustvit.reproduction.images import describe, images_needed, is_downloaded, require_images
from robustvit.reproduction.jobs import Job
from robustvit.reproduction.layouts import read_layout, read_scale, table_names
from robustvit.reproduction.plan import PlannedRows, Planner, in_order
from robustvit.reproduction.tracking import log_tables
from robustvit.reproduction.work import require_no_failures, sound_figures, work_through
from robustvit.specs.errors import InputError, require_range
from robustvit.training.options import WandbConfig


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
        "names": {"nargs": "+", "help": "Such as reit-table4 or lightweight-figure10. reit is a whole paper."},
        "--dry-run": {"action": "store_true", "help": "List the jobs and their data, and do nothing."},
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
) -> None:
    """Run whatever is not yet done of the jobs behind the papers' tables and figures, and show those.

    Args:
        scale: paper is the printed recipe, pocket is for a laptop, and smoke only checks that everything runs.
        index: Run only this job of the dry run's list, and what it needs. No tables are written.
        out: Each scale gets a folder in here.
        model: Only the rows of these models, between commas.
        method: Only the rows of these methods, between commas.
    """
    layouts = {name: read_layout(name) for name in table_names(names)}
    folder = Path(out).expanduser() / scale
    local = {f"wandb.{key}": value for key, value in asdict(wandb).items() if value is not None}
    planner = Planner(read_scale(scale), folder, data.root, local)
    whole = {name: planner.plan(layout) for name, layout in layouts.items()}
    chosen = _filtered(whole, {"--data.name": data.name, "--model": model, "--method": method})
    cells = (cell for rows in chosen.values() for row in rows.values() for cell in row.values())
    jobs = dict(enumerate(in_order(job for cell in cells for job in cell.jobs)))
    if index is not None:
        require_range("--index", index, 0, len(jobs) - 1)
        jobs = {index: jobs[index]}
    pending = [job for job in jobs.values() if sound_figures(job) is None]
    if dry_run:
        _list(jobs, pending, planner)
        return

    if not planner.stand_ins:
        require_images([job for job in in_order(pending) if sound_figures(job) is None], data.root)
    failures = work_through(list(jobs.values()), folder)
    if index is None:
        home = folder / "tables"
        # The files hold every row, so that a filter never takes results out of them.
        tables = [collect(name, layouts[name], whole[name], planner, home) for name in chosen]
        for table in tables:
            write_table(home, table)
            print_table(collect(table.name, layouts[table.name], chosen[table.name], planner, home))
        log_tables(tables, wandb, home)
        print(f"\nMarkdown, CSV and LaTeX are in {home}. For a page to share: robustvit report {folder}")
    require_no_failures(failures)


def _filtered(tables: dict[str, PlannedRows], filters: dict[str, str | None]) -> dict[str, PlannedRows]:
    for position, (flag, words) in enumerate(filters.items()):
        if words is None:
            continue
        known = {_plain(labels[position]): labels[position] for rows in tables.values() for labels in rows}
        wanted = {_plain(word): word for word in words.split(",")}
        if strangers := wanted.keys() - known.keys():
            choices = ", ".join(filter(None, known.values()))
            raise InputError(f"no row has {flag} {wanted[min(strangers)]!r}: choose from {choices}")
        tables = {
            name: {labels: row for labels, row in rows.items() if _plain(labels[position]) in wanted}
            for name, rows in tables.items()
        }
    return {name: rows for name, rows in tables.items() if rows}


def _plain(label: str) -> str:
    """
    >>> _plain("SMART+ T=3") == _plain("smart_plus T=3")
    True
    """
    return squash(label.replace("+", "plus"))


def _list(jobs: dict[int, Job], pending: list[Job], planner: Planner) -> None:
    to_do, width = {job.folder for job in pending}, max(len(job.title) for job in jobs.values())
    for index, job in jobs.items():
        print(f"{index:4}  {'to do' if job.folder in to_do else 'done ':5}  {job.title:{width}}  {job.folder}")
    print(f"\n{len(jobs)} jobs at {planner.scale.name} scale, {len(pending)} to do")
    for images, count in images_needed(pending).items():
        source = f"from {planner.root}" if planner.root else "downloaded" if is_downloaded(images) else "no --data.root"
        print(f"{count} read {describe(images)}: {'generated stand-ins' if planner.stand_ins else source}")
