"""One self-contained HTML page about a folder of runs."""

import base64
import hashlib
import io
import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import jinja2
from PIL import Image
from tqdm import tqdm

from robustvit import __version__
from robustvit.config.bundle import RECORDED, SHIPPED
from robustvit.errors import InputError
from robustvit.files import write_text
from robustvit.reporting.certificates import facts
from robustvit.reporting.charts import chart_svg, choose_looks
from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.figures import cautions, class_rows, figures, median_distance
from robustvit.reporting.formats import worded_blocks
from robustvit.reporting.overview import accuracy_tables, eps_charts, learning_charts
from robustvit.reporting.survey import Survey, survey
from robustvit.reporting.tables import Chart
from robustvit.results.pictures import EXAMPLES_PICTURE
from robustvit.text import valid_text

log = logging.getLogger(__name__)
PAGE = "report.html"
# Keeps the page small enough to send. The first few are open, and the rest take a click.
MOST_EXAMPLES, OPEN_EXAMPLES = 40, 3


class _Example(NamedTuple):
    """`width` is in CSS pixels, and the least at which the picture's text can be read."""

    evaluation: StoredEvaluation
    source: str
    width: int


def write_page(folder: Path) -> Path:
    """Write report.html about all that lies in `folder`, at any depth, and return its path."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: give the one that holds your runs")
    found = survey(folder)
    if not (found.runs or found.evaluations or found.tables or found.certificates):
        raise InputError(found.faults[0] if found.faults else f"{folder} holds no runs, evaluations or tables")
    examples, faults = _examples(folder, found), _faults(folder, found)
    for fault in faults:
        log.warning(fault)
    write_text(folder / PAGE, valid_text(_render(folder.resolve().name, found, examples, faults)))
    return folder / PAGE


def _render(title: str, found: Survey, examples: list[_Example], faults: list[str]) -> str:
    evaluations = list(found.evaluations.values())
    warnings, by_run = defaultdict(list), defaultdict(list)
    for each in evaluations:
        by_run[each.run and each.run.path].append(each)
        for warning in cautions(each.report):
            warnings[warning].append(each)

    compared = [*evaluations, *_recorded_beside(evaluations)]
    accuracy, eps = list(accuracy_tables(compared)), list(eps_charts(evaluations))
    learning = list(learning_charts(found.runs.values()))
    # Lines first, as they have the most need of different colours.
    panels = [*(charts for _, charts in learning), *([chart] for chart in eps)]
    panels += [[each.chart] for each in found.certificates.values()]
    panels += [table.charts for table in found.tables.values()]
    panels += [[chart] for table in accuracy for chart in table.charts]
    looks = choose_looks(panels)

    def anchor(home: Path, source: Path | str = "") -> str | None:
        path = Path(os.path.normpath(home / source))
        known = path in found.runs or path in found.evaluations
        return f"at-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}" if known else None

    with tqdm(desc="Drawing", total=sum(map(len, panels)), unit=" charts", delay=2, leave=False) as progress:

        def drawn(chart: Chart) -> str:
            progress.update()
            return _embedded(chart_svg(chart, looks), "svg+xml")

        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.globals |= {"drawn": drawn, "looks": looks, "anchor": anchor, "blocks": worded_blocks}
        environment.globals |= {"figures": figures, "class_rows": class_rows, "cautions": cautions}
        environment.globals |= {"median_distance": median_distance, "facts": facts}
        return environment.get_template("page.html").render(
            title=title,
            written=f"robustvit {__version__} on {date.today():%d %B %Y}",
            found=found,
            here=Path(),
            faults=faults,
            warnings=warnings,
            by_run=by_run,
            suites=sorted({each.suite for each in evaluations}, key=lambda suite: suite.title),
            by_class=[each for each in _leading(evaluations) if each.report.per_class],
            accuracy=accuracy,
            eps=eps,
            learning=learning,
            examples=examples,
            open_examples=OPEN_EXAMPLES,
        )


def _recorded_beside(evaluations: list[StoredEvaluation]) -> list[StoredEvaluation]:
    """The shipped results under a data set, threat and suite that the user has measured too, placed at their scale.

    Those of barely trained models serve a study, and are no yardstick.
    """

    def setting(each: StoredEvaluation) -> tuple[object, ...]:
        return each.data, each.report.threat, each.suite

    scales = {setting(each): each.scale for each in evaluations}
    own = {each.report.source["weights_sha256"] for each in evaluations}
    return [
        replace(
            each,
            name=f"{each.name}, {each.run.training} {RECORDED}",
            scale=scales[setting(each)],
            path=RECORDED / each.path,
        )
        for each in (survey(SHIPPED).evaluations.values() if scales else ())
        if each.run
        and each.report.beats_majority
        and setting(each) in scales
        and scales[setting(each)] in (None, each.scale)
        and each.report.source["weights_sha256"] not in own
    ]


def _faults(folder: Path, found: Survey) -> list[str]:
    faults = [f"Left out: {fault}" for fault in found.faults]
    for path, run in found.runs.items():
        if run.unfinished:
            faults.append(f"{folder / path} is an unfinished run: {run.unfinished}.")
    for path, each in found.evaluations.items():
        if each.weights and each.weights.state == "replaced":
            faults.append(f"{folder / path} is of former weights: {each.weights.file} has changed. Evaluate it again.")
    return faults


def _leading(evaluations: Iterable[StoredEvaluation]) -> list[StoredEvaluation]:
    """For each of the first models, the evaluation that left it the least accuracy, among those of most images."""
    rivals = defaultdict(list)
    for each in evaluations:
        if each.report.threat:
            rivals[each.name, each.data, each.scale].append(each)
    return [
        min(
            group, key=lambda each: (-each.report.samples, each.report.robust_accuracy, each.report.suite != "adaptive")
        )
        for group in list(rivals.values())[:MOST_EXAMPLES]
    ]


def _examples(folder: Path, found: Survey) -> list[_Example]:
    examples = []
    for each in _leading(
        each for each in found.evaluations.values() if (folder / each.path / EXAMPLES_PICTURE).exists()
    ):
        path = folder / each.path / EXAMPLES_PICTURE
        try:
            with Image.open(path, formats=["png"]) as picture:
                picture.save(webp := io.BytesIO(), "webp", method=1)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            found.faults.append(f"{path} is damaged")
        else:
            examples.append(_Example(each, _embedded(webp.getvalue(), "webp"), round(0.8 * picture.width)))
    return examples


def _embedded(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
