"""One self-contained HTML page about a folder of runs."""

import base64
import hashlib
import io
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from PIL import Image
from tqdm import tqdm

from robustvit import __version__
from robustvit.errors import InputError
from robustvit.files import write_text
from robustvit.reporting import certificates, conditions, corruptions, figures, formats, overview, verdicts
from robustvit.reporting.charts import chart_svg, choose_styles
from robustvit.reporting.commands import command_for
from robustvit.reporting.conditions import Conditions
from robustvit.reporting.evaluations import StoredEvaluation, StoredResult
from robustvit.reporting.survey import Survey, survey
from robustvit.reporting.tables import Chart
from robustvit.results.pictures import CORRUPTIONS_PICTURE, EXAMPLES_PICTURE
from robustvit.text import printable, valid_text

log = logging.getLogger(__name__)
PAGE = "report.html"
# Keeps the page small enough to send. The threats share them.
MOST_EXAMPLES, MOST_GRIDS = 40, 8


class _Example(NamedTuple):
    """`width` is in CSS pixels, and the least at which the picture's text can be read."""

    evaluation: StoredEvaluation
    source: str
    width: int


def write_page(folder: Path, own_images: bool = False) -> Path:
    """Write report.html about all that lies in `folder`, at any depth, and return its path.

    The page is made to be passed on, so it holds the user's `own_images` only on request.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: give the one that holds your runs")
    found = survey(folder)
    if not (found.runs or found.evaluations or found.tables or found.certificates):
        raise InputError(found.problems[0] if found.problems else f"{folder} holds no runs, evaluations or tables")

    # In every section, the threat that was measured most often comes first.
    by_threat = conditions.grouped(found.evaluations.values(), lambda each: each.conditions.threat).values()
    found.evaluations = {each.path: each for group in sorted(by_threat, key=len, reverse=True) for each in group}
    pictured = [each for each in found.evaluations.values() if (each.folder / EXAMPLES_PICTURE).exists()]
    shown = [each for each in pictured if own_images or each.data.is_public]
    examples = _examples(shown, found.problems)
    drawn = (each for each in found.evaluations.values() if (each.folder / CORRUPTIONS_PICTURE).exists())
    allowed = (each for each in drawn if own_images or each.data.is_public)
    grids = {each.path: _picture(each, CORRUPTIONS_PICTURE, found.problems) for each in islice(allowed, MOST_GRIDS)}
    problems = list(_problems(folder, found))
    for problem in problems:
        log.warning(printable(problem))
    # Where the folder lies is nothing to the page's readers.
    problems = [problem.replace(str(folder.absolute()), folder.absolute().name) for problem in problems]
    hides_images = len(shown) < len(pictured)
    page = _render(folder, found, problems=problems, examples=examples, grids=grids, hides_images=hides_images)
    write_text(folder / PAGE, valid_text(page))
    return folder / PAGE


def _render(folder: Path, found: Survey, **parts: Any) -> str:
    evaluations = list(found.evaluations.values())
    rankings = verdicts.rankings(evaluations)
    accuracy = list(overview.accuracy_tables([*evaluations, *found.recorded], rankings))
    eps, learning = list(overview.eps_charts(evaluations)), list(overview.learning_charts(found.runs.values()))
    proven = [(each, certificates.radius_chart(each.report)) for each in found.certificates.values()]
    queries = list(overview.query_charts(evaluations))
    # Lines first, as they have the most need of different colours.
    panels = [*(charts for *_, charts in learning), *([chart] for chart in [*eps, *queries])]
    panels += [[chart] for _, chart in proven]
    panels += [table.charts for table in found.tables.values()]
    panels += [[chart] for table in accuracy for chart in table.charts]
    styles = choose_styles(panels)
    known = found.runs.keys() | found.evaluations.keys() | found.certificates.keys()

    def anchor(home: Path, source: Path | str = "") -> str | None:
        path = Path(os.path.normpath(home / source))
        return f"at-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}" if path in known else None

    with tqdm(desc="Drawing", total=sum(map(len, panels)), unit=" charts", delay=2, leave=False) as progress:

        def drawn(chart: Chart) -> str:
            progress.update()
            return _embedded(chart_svg(chart, styles), "svg+xml")

        return _template().render(
            found=found,
            drawn=drawn,
            styles=styles,
            anchor=anchor,
            title=folder.resolve().name,
            written=f"robustvit {__version__} on {date.today():%d %B %Y}",
            here=Path(),
            rankings=rankings,
            notes=_notes([*evaluations, *found.certificates.values()]),
            accuracy=accuracy,
            table_commands={
                file: command_for(folder, table.command, table.working_directory, {})
                for file, table in found.tables.items()
            },
            by_class=overview.worst_cases(each for each in evaluations if each.report.per_class),
            eps=eps,
            queries=queries,
            corrupted=[each for each in evaluations if "corruptions" in each.report.summary],
            distances=[each for each in evaluations if each.report.least_change],
            proven=proven,
            learning=learning,
            suites={each.conditions.suite: each.suite for each in [*evaluations, *found.recorded]},
            by_run=conditions.grouped(evaluations, lambda each: each.run.path if each.run else None),
            **parts,
        )


@cache
def _template() -> jinja2.Template:
    """It can call on the modules that put results into words."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    modules = (certificates, conditions, corruptions, figures, formats, verdicts)
    environment.globals |= {module.__name__.rpartition(".")[2]: module for module in modules}
    return environment.get_template("page.html")


def _notes(results: list[StoredResult[Any]]) -> dict[str, list[StoredResult[Any]]]:
    """Each warning and assumption once, with the results that it concerns."""
    notes = defaultdict(list)
    for each in results:
        for note in figures.notes(each.report):
            notes[note].append(each)
    return notes


def _problems(folder: Path, found: Survey) -> Iterator[str]:
    yield from (f"Left out: {problem}" for problem in found.problems)
    for path, run in found.runs.items():
        if not run.record.finished:
            yield f"{folder / path} is an unfinished run: {run.progress}."
    results: list[StoredResult[Any]] = [*found.evaluations.values(), *found.certificates.values()]
    for each in results:
        if each.weights and each.weights.state == "replaced":
            yield f"{folder / each.path} is of former weights: {each.weights.file.name} has changed. Measure it again."


def _examples(evaluations: list[StoredEvaluation], problems: list[str]) -> dict[Conditions, list[_Example]]:
    examples, by_threat = defaultdict(list), overview.worst_cases(evaluations)
    for key, group in by_threat.items():
        for each in group[: max(1, MOST_EXAMPLES // len(by_threat))]:
            if picture := _picture(each, EXAMPLES_PICTURE, problems):
                examples[key].append(picture)
    return examples


def _picture(evaluation: StoredEvaluation, name: str, problems: list[str]) -> _Example | None:
    try:
        with Image.open(evaluation.folder / name, formats=["png"]) as picture:
            picture.save(webp := io.BytesIO(), "webp", method=1)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        problems.append(f"{evaluation.folder / name} is damaged")
        return None
    return _Example(evaluation, _embedded(webp.getvalue(), "webp"), round(0.8 * picture.width))


def _embedded(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
