"""One self-contained HTML page about a folder of runs."""

import base64
import hashlib
import io
import logging
import os
from collections import defaultdict
from datetime import date
from pathlib import Path

import jinja2
from PIL import Image
from tqdm import tqdm

from robustvit import __version__
from robustvit.reporting.charts import chart_png
from robustvit.reporting.formats import worded_blocks
from robustvit.reporting.overview import accuracy_tables, eps_charts, learning_charts
from robustvit.reporting.survey import Evaluation, Survey, survey
from robustvit.reporting.tables import Chart
from robustvit.results.pictures import EXAMPLES_PICTURE
from robustvit.specs.errors import InputError
from robustvit.specs.files import write_text

log = logging.getLogger(__name__)
PAGE = "report.html"
# Keeps the page small enough to send. The first few are open, and the rest take a click.
MOST_EXAMPLES, OPEN_EXAMPLES = 40, 3


def write_page(folder: Path) -> Path:
    """Write report.html about all that lies in `folder`, at any depth, and return its path."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: give the one that holds your runs")
    found = survey(folder)
    if not (found.runs or found.evaluations or found.tables):
        raise InputError(found.faults[0] if found.faults else f"{folder} holds no runs, evaluations or tables")
    examples = _examples(folder, found)
    for fault in found.faults:
        log.warning("Left out: %s", fault)

    evaluations = list(found.evaluations.values())
    warnings, by_run = defaultdict(list), defaultdict(list)
    for each in evaluations:
        by_run[each.run and each.run.path].append(each)
        for warning in each.report.warnings:
            warnings[warning].append(each)

    with tqdm(desc="Drawing", unit=" charts", delay=2, leave=False) as progress:

        def drawn(charts: list[Chart]) -> str:
            progress.update(len(charts))
            return _embedded(chart_png(charts), lossless=True)

        def anchor(home: Path, source: Path | str = "") -> str | None:
            path = Path(os.path.normpath(home / source))
            known = path in found.runs or path in found.evaluations
            return f"at-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}" if known else None

        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.globals |= {"drawn": drawn, "anchor": anchor, "blocks": worded_blocks}
        page = environment.get_template("page.html").render(
            title=folder.resolve().name,
            written=f"robustvit {__version__} on {date.today():%d %B %Y}",
            found=found,
            here=Path(),
            warnings=warnings,
            by_run=by_run,
            accuracy=list(accuracy_tables(evaluations)),
            eps=list(eps_charts(evaluations)),
            learning=list(learning_charts(found.runs.values())),
            examples=examples,
            open_examples=OPEN_EXAMPLES,
        )
    write_text(folder / PAGE, page)
    return folder / PAGE


def _examples(folder: Path, found: Survey) -> list[tuple[Evaluation, str]]:
    """For each model, the picture of the evaluation that left it the least accuracy."""
    pictured = [each for each in found.evaluations.values() if (folder / each.path / EXAMPLES_PICTURE).exists()]
    chosen: dict[str, Evaluation] = {}
    for each in pictured:
        rivals = chosen.get(each.name, each), each
        chosen[each.name] = min(rivals, key=lambda one: (one.report.robust_accuracy, one.report.suite != "adaptive"))
    examples = []
    for each in list(chosen.values())[:MOST_EXAMPLES]:
        path = folder / each.path / EXAMPLES_PICTURE
        try:
            examples.append((each, _embedded(path.read_bytes(), lossless=False)))
        except OSError:
            found.faults.append(f"{path} is damaged")
    return examples


def _embedded(png: bytes, lossless: bool) -> str:
    Image.open(io.BytesIO(png), formats=["png"]).save(webp := io.BytesIO(), "webp", lossless=lossless, method=1)
    return f"data:image/webp;base64,{base64.b64encode(webp.getvalue()).decode()}"
