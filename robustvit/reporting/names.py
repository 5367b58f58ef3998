"""One name for each model, data set and suite throughout a page, and never one name for two."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.runs import GIVEN_TITLE, StoredRun
from robustvit.reporting.tables import Table


def told_apart(named: Iterable[tuple[str, str]], noun: str = "") -> list[str]:
    """Each name of a (name, hash), with the start of the hash if the name stands for several things.

    >>> told_apart([("a", "12345"), ("b", "12345"), ("a", "6789f")], "weights ")
    ['a (weights 1234)', 'b', 'a (weights 6789)']
    """
    pairs = list(named)
    meanings = defaultdict(set)
    for name, digest in pairs:
        meanings[name].add(digest)
    width = 4
    while any(len({digest[:width] for digest in each}) < len(each) for each in meanings.values()):
        width += 1
    return [f"{name} ({noun}{digest[:width]})" if len(meanings[name]) > 1 else name for name, digest in pairs]


def image_hashes(evaluations: list[StoredEvaluation]) -> list[str]:
    """For each, a hash of its test images.

    Reports of 0.1.0 hold only the hash that later ones call `sample_sha256`, which covers few of the pixels. It serves
    for all, except where their full hashes show that it stands for several sets.
    """
    sources = [each.report.source for each in evaluations]
    full = defaultdict(set)
    for source in sources:
        full[source.get("sample_sha256")].add(source["images_sha256"])
    pairs = ((source.get("sample_sha256"), source["images_sha256"]) for source in sources)
    return [sample if sample and len(full[sample]) == 1 else images for sample, images in pairs]


def source_paths(table_file: Path, sources: Iterable[str]) -> list[Path]:
    """A cell's sources, relative to the surveyed folder as `table_file` is."""
    return [Path(os.path.normpath(table_file.parent / source)) for source in sources]


def name_runs(
    runs: dict[Path, StoredRun], evaluations: dict[Path, StoredEvaluation], tables: dict[Path, Table]
) -> dict[Path, StoredRun]:
    """A job takes the name of its first row in the tables."""
    plain = {path: each.run.path for path, each in evaluations.items() if each.run and not each.variant}
    rows: dict[Path, str] = {}
    for source, name in _row_names(tables):
        rows.setdefault(plain.get(source, source), name)

    names = {path: run.name for path, run in runs.items()}
    # Only the jobs of one data set and scale ever meet.
    rivals = defaultdict(list)
    for run in runs.values():
        if run.job:
            rivals[run.data, run.scale].append((run, (rows.get(run.path, run.name), run.job)))
    for group in rivals.values():
        short = told_apart(pair for _, pair in group)
        uses = Counter(short)
        for (run, _), name in zip(group, short, strict=True):
            names[run.path] = name if uses[name] == 1 else run.path.as_posix()
    return {path: replace(run, name=names[path] + ", unfinished" * bool(run.unfinished)) for path, run in runs.items()}


def _row_names(tables: dict[Path, Table]) -> Iterator[tuple[Path, str]]:
    for file, table in tables.items():
        names = defaultdict(set)
        for row in table.rows:
            # A sweep's table has no scale, and its labels are the values of settings.
            labels = zip(table.labels[1:], row.labels[1:], strict=True)
            name = " ".join(label if table.scale else f"{key}={label}" for key, label in labels).strip()
            for cell in row.cells.values():
                # A mean has a source for each seed, and a difference twice as many.
                if len(cell.sources) == ((cell.ours and cell.ours.seeds) or 1):
                    for source in source_paths(file, cell.sources):
                        names[source].add(name)
        # Rows that share a source are named after what they read from it, such as a corruption.
        yield from ((source, found.pop()) for source, found in names.items() if len(found) == 1)


def name_evaluations(evaluations: list[StoredEvaluation], runs: dict[Path, StoredRun]) -> dict[Path, StoredEvaluation]:
    """After their runs, and apart wherever their weights, own images or suites differ."""
    suites = told_apart((each.suite.title, each.suite.fingerprint) for each in evaluations)
    rivals = defaultdict(list)
    for each, title, suite in zip(evaluations, _data_titles(evaluations), suites, strict=True):
        name = runs[each.weights.run.path].name + each.variant if each.weights and each.weights.run else each.name
        run, titled = each.run and runs[each.run.path], replace(each.suite, title=suite)
        rivals[each.data, each.scale].append(replace(each, name=name, run=run, data=title, suite=titled))

    named: dict[Path, StoredEvaluation] = {}
    for group in rivals.values():
        names = told_apart(((each.name, each.report.source["weights_sha256"]) for each in group), "weights ")
        named |= {each.path: replace(each, name=name) for each, name in zip(group, names, strict=True)}
    return {each.path: named[each.path] for each in evaluations}


def _data_titles(evaluations: list[StoredEvaluation]) -> list[str]:
    """The user's own data is known by its images alone: a folder can move, and its path can get other images."""
    first: dict[str, str] = {}
    titles = [
        (first.setdefault(images, each.data), images)
        if each.data.startswith(("folder ", GIVEN_TITLE))
        else (each.data, "")
        for each, images in zip(evaluations, image_hashes(evaluations), strict=True)
    ]
    return told_apart(titles, "images ")
