"""One name for each model, data set and suite throughout a page, and never one name for two."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, TypeVar

from robustvit.reporting.conditions import grouped
from robustvit.reporting.evaluations import StoredEvaluation, StoredResult
from robustvit.reporting.runs import StoredRun
from robustvit.reporting.tables import Table, source_paths

Result = TypeVar("Result", bound=StoredResult[Any])


def unique_names(things: Iterable[tuple[Hashable, Sequence[str]]]) -> list[str]:
    """For each (identity, names), the first of its names that nothing else has, or else its last.

    >>> unique_names([(1, ["a", "x/a"]), (2, ["a", "y/a"]), (3, ["b", "x/b"]), (3, ["b", "x/b"])])
    ['x/a', 'y/a', 'b', 'b']
    """
    things, meanings = list(things), defaultdict(set)
    for identity, names in things:
        for name in names:
            meanings[name].add(identity)
    return [next((name for name in names if len(meanings[name]) == 1), names[-1]) for _, names in things]


def _with_hash(name: str, noun: str, digest: str) -> tuple[str, list[str]]:
    return digest, [name, f"{name} ({noun} {digest[:4]})", f"{name} ({noun} {digest[:12]})"]


def path_ends(path: PurePath) -> list[str]:
    """Its last part, its last two, and so on. The rest is of no use to a reader, and may name its owner."""
    return [PurePath(*path.parts[-length:]).as_posix() for length in range(1, len(path.parts) + 1)] or ["."]


def name_runs(
    runs: dict[Path, StoredRun], evaluations: dict[Path, StoredEvaluation], tables: dict[Path, Table]
) -> dict[Path, StoredRun]:
    """A run goes by its folder, and a job of `reproduce` or `sweep` by the first row of the tables that is its own."""
    run_of = {path: each.run.path for path, each in evaluations.items() if each.run and not each.variant}
    rows: dict[Path, tuple[str, str | None]] = {}
    for source, row, scale in _row_names(tables):
        rows.setdefault(run_of.get(source, source), (row, scale))
    has_several_scales = len({scale for _, scale in rows.values() if scale}) > 1

    # Only the runs of one data set ever meet.
    choices = defaultdict[str, dict[Path, list[str]]](dict)
    for path, run in runs.items():
        row, scale = rows.get(path, ("", None))
        if row and scale and has_several_scales:
            row += f", {scale} scale"
        by_row = [row, f"{row}, seed {run.record.seed}", f"{row} ({run.name})"]
        choices[run.data.title][path] = by_row if row else [run.name]
    names: dict[Path, str] = {}
    for group in choices.values():
        names |= dict(zip(group, unique_names(group.items()), strict=True))
    return {
        path: replace(run, name=names[path] if run.record.finished else f"{names[path]}, unfinished")
        for path, run in runs.items()
    }


def _row_names(tables: dict[Path, Table]) -> Iterator[tuple[Path, str, str | None]]:
    for file, table in tables.items():
        names = defaultdict(set)
        for row in table.rows:
            # A sweep's table has no scale, and its labels are the values of settings.
            labels = zip(table.labels[1:], row.labels[1:], strict=True)
            name = " ".join(label if table.scale else f"{key}={label}" for key, label in labels).strip()
            for cell in row.cells.values():
                # A mean has a source for each seed, and a difference twice as many.
                if len(cell.sources) == (cell.ours.seeds if cell.ours and cell.ours.seeds else 1):
                    for source in source_paths(file, cell):
                        names[source].add(name)
        # Rows that share a source are named after what they read from it, such as a corruption.
        yield from ((source, found.pop(), table.scale) for source, found in names.items() if len(found) == 1)


def name_results(folder: Path, results: Sequence[Result], runs: dict[Path, StoredRun]) -> list[Result]:
    """After their runs, or else their files or models, and apart wherever their weights differ."""
    places = [(folder / path).resolve() for path in runs]
    for each in results:
        if each.weights and not each.weights.run:
            places.append(_place(each.weights.file))
    ends = dict(zip(places, unique_names((place, path_ends(place)) for place in places), strict=True))

    def renamed(each: Result) -> Result:
        if each.weights and each.weights.run:
            run = runs[each.weights.run.path]
            return replace(each, name=run.name + each.variant, weights=replace(each.weights, run=run))
        if each.weights:
            return replace(each, name=ends[_place(each.weights.file)] + each.variant)
        # A model's name can hold a path, as hf:/home/me/model does.
        return replace(each, name=re.sub(r"(^|:)/.*/(?=.)", r"\1", each.report.source["model"]) + each.variant)

    named: dict[Path, Result] = {}
    for group in grouped(map(renamed, results), lambda each: each.data.title).values():
        names = unique_names(_with_hash(each.name, "weights", each.report.source["weights_sha256"]) for each in group)
        named |= {each.path: replace(each, name=name) for each, name in zip(group, names, strict=True)}
    return [named[each.path] for each in results]


def _place(checkpoint: Path) -> Path:
    return checkpoint.parent if checkpoint.suffix == ".ckpt" else checkpoint


def name_conditions(evaluations: Sequence[StoredEvaluation]) -> list[StoredEvaluation]:
    """With the same words in their conditions exactly where the data, the test images or the suite are the same."""
    hashes = _image_hashes(evaluations)
    # A user's folder can move, and its path can get other images.
    first_seen: dict[str, StoredEvaluation] = {}
    firsts = [first_seen.setdefault(digest, each) for each, digest in zip(evaluations, hashes, strict=True)]
    titles = unique_names(
        _with_hash(first.data.title, "images", digest) if each.data.is_own else ("", [each.data.title])
        for each, first, digest in zip(evaluations, firsts, hashes, strict=True)
    )
    # The title is there so that only the samples of one data set are told apart.
    samples = unique_names(
        _with_hash(f"{title}\n{first.conditions.images}", "set", digest)
        for title, first, digest in zip(titles, firsts, hashes, strict=True)
    )
    suites = unique_names(
        (each.suite.identity, [each.suite.title, f"{each.suite.title} ({each.suite.identity})"]) for each in evaluations
    )
    return [
        replace(each, conditions=each.conditions._replace(data=title, images=sample.rpartition("\n")[2], suite=suite))
        for each, title, sample, suite in zip(evaluations, titles, samples, suites, strict=True)
    ]


def _image_hashes(evaluations: Sequence[StoredEvaluation]) -> list[str]:
    """For each, a hash of its test images.

    The first release stored only the hash that later ones call `sample_sha256`, which covers few of the pixels. It
    serves for all, except where their full hashes show that it stands for several sets.
    """
    sources = [each.report.source for each in evaluations]
    full = defaultdict(set)
    for source in sources:
        full[source.get("sample_sha256")].add(source["images_sha256"])
    pairs = ((source.get("sample_sha256"), source["images_sha256"]) for source in sources)
    return [sample if sample and len(full[sample]) == 1 else images for sample, images in pairs]
