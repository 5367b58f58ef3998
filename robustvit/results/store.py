"""An evaluation's folder: report.json, images.jsonl, and the finished chunks of one that is still under way."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from robustvit.errors import InputError, decoding
from robustvit.files import atomic_path, read_json
from robustvit.migrations import evaluation as migrate
from robustvit.results.chunks import ChunkStore
from robustvit.results.distances import minimum_distances
from robustvit.results.report import Report, wilson_interval
from robustvit.results.rows import Part, Row
from robustvit.results.summary import add_classes, withhold
from robustvit.threats import named_threat
from robustvit.threats.fraction import Fraction

# Of report.json and its rows.
REPORT_FORMAT = 3
REPORT, ROWS, REQUEST = "report.json", "images.jsonl", "request.json"
_NOT_STORED = ("adversarial", "make_adversarial", "saved_adversarial", "distances", "positions")
_REPORT, _ROW = TypeAdapter(Report), TypeAdapter(Row)


def read_report(folder: Path, per_class: bool = True) -> Report:
    """The report of a finished evaluation, with no value that an evaluation cannot have given.

    Args:
        per_class: Whether to read the rows for the classes' figures, where the report is too old to hold them.
    """
    plain = read_json(folder / REPORT, REPORT_FORMAT, 2, 1)
    with decoding(folder / REPORT):
        if plain["format"] < REPORT_FORMAT:
            plain = migrate.report(plain)
        threat = named_threat(**plain["threat"]) if plain["threat"] else None
        report = _REPORT.validate_python(plain | {"threat": threat})
        _require_whole(report)
        if not report.class_names:
            # JSON has made text of the indices.
            report.per_class = {int(label): figures for label, figures in report.per_class.items()}
            for figures in report.per_class.values():
                if not report.multi_label:
                    figures["broken_into"] = {int(label): images for label, images in figures["broken_into"].items()}
        if report.least_change and (folder / ROWS).exists():
            report.distances = minimum_distances(_clean_rows(folder, report.samples))
    if plain["format"] == 1 and per_class and (folder / ROWS).exists():
        add_classes(report, _clean_rows(folder, report.samples))
    if report.inconclusive and report.robust_accuracy is not None:
        withhold(report)
    return report


def _require_whole(report: Report) -> None:
    figures = (report.robust_accuracy, report.robust_interval, report.every_draw_accuracy)
    has_headline = report.threat is not None and report.upper_bound is None
    has_details = report.attacks.keys() == report.attack_details.keys()
    if not has_details or any((each is not None) != has_headline for each in figures):
        raise ValueError("it lacks figures of its attacks")
    # A random model's figures come from different draws, so either may be the higher by chance.
    robust, clean = report.correct_under_attack or 0, report.clean_accuracy
    if any(each.startswith("The model is random") for each in report.warnings):
        robust, clean = wilson_interval(robust, report.samples)[0], report.clean_interval[1]
    if robust > clean:
        raise ValueError("its robust accuracy is above its clean accuracy")
    if report.upper_bound is not None and report.conclusive:
        raise ValueError("it lacks the reason why it is inconclusive")
    if not report.source or not (report.threat or "clean" in report.sets):
        raise ValueError("it lacks its source or its clean set")
    for eps in report.curve:
        Fraction(eps)


def _clean_rows(folder: Path, samples: int) -> list[Row]:
    if len(rows := list(islice(read_rows(folder), samples))) < samples:
        raise InputError(f"{folder / ROWS} is damaged: it has lost rows")
    return rows


def read_rows(folder: Path) -> Iterator[Row]:
    """One row for each image, in the format that the report beside them declares."""
    read_json(folder / REPORT, REPORT_FORMAT, 2, 1)
    with (folder / ROWS).open("rb") as lines:
        for number, line in enumerate(lines, 1):
            with decoding(f"{folder / ROWS}, line {number}"):
                row = _ROW.validate_python(json.loads(line))
            yield row


def read_request(folder: Path) -> dict[str, Any]:
    """What was asked of the evaluation in `folder`. Empty if there is none."""
    return Store(folder).request


class Store(ChunkStore[Part]):
    """The folder of one evaluation."""

    job, request_file, result_file, parts_folder = "evaluation", REQUEST, REPORT, "unfinished"
    part_type = TypeAdapter(Part)

    def finish(self, result: Report) -> None:
        with atomic_path(self.folder / ROWS) as scratch, scratch.open("w", encoding="utf-8") as lines:
            lines.writelines(json.dumps(vars(row)) + "\n" for part in self.parts() for row in part.rows)
        plain = {key: value for key, value in vars(result).items() if key not in _NOT_STORED}
        threat = result.threat.plain() if result.threat else None
        self.close(
            REPORT_FORMAT, plain | {"threat": threat, "conclusive": result.conclusive, "queries": result.queries}
        )
