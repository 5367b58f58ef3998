"""The page's own tables and charts, which compare whatever runs and evaluations a folder holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import ceil
from pathlib import PurePath
from typing import TypeVar

from robustvit.reporting.charts import MOST_SERIES
from robustvit.reporting.conditions import Conditions, at_any_eps, grouped, threat_without_eps
from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.figures import CLEAN, EVERY_DRAW, MAJORITY, RIGHT_AND_STANDING, ROBUST
from robustvit.reporting.names import path_ends, unique_names
from robustvit.reporting.runs import StoredRun
from robustvit.reporting.seeds import seed_groups
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow
from robustvit.reporting.verdicts import Ranking
from robustvit.results.pictures import eps_axis
from robustvit.threats import Threat
from robustvit.threats.fraction import Fraction

Item = TypeVar("Item")
RUNS_IN_A_CHART = 7
_CURVES = {
    "val/clean_accuracy": ("Clean validation accuracy", "%"),
    "val/robust_accuracy": ("Validation accuracy under PGD-10", "%"),
    "val/noisy_accuracy": ("Validation accuracy under Gaussian noise", "%"),
    "val/robust_distance": ("Validation distance of the embeddings under PGD-10", ""),
    "train/epoch_loss": ("Training loss", ""),
}


def accuracy_tables(evaluations: Iterable[StoredEvaluation], rankings: Iterable[Ranking] = ()) -> Iterator[Table]:
    """A row for each model and its test images, a column for each suite, and a chart for the first of its rankings."""
    attacked = (each for each in evaluations if each.report.threat)
    ranked = grouped(rankings, lambda ranking: ranking.conditions.without("images", "suite"))
    for key, group in grouped(attacked, lambda each: each.conditions.without("images", "suite")).items():
        rows = _accuracy_rows(group)
        columns = sorted({column for row in rows.values() for column in row})
        samples = {images for _, images in rows}
        shared = key._replace(images=samples.pop()) if len(samples) == 1 else key
        yield Table(
            "accuracy",
            str(shared),
            None,
            ("data", "Model", "Images"),
            dict.fromkeys(columns, "percent"),
            [TableRow((key.data, name, "" if shared.images else images), row) for (name, images), row in rows.items()],
            charts=[chart for ranking in ranked.get(key, [])[:1] for chart in _trade_off(ranking)],
        )


def _accuracy_rows(group: list[StoredEvaluation]) -> dict[tuple[str, str], dict[str, Cell]]:
    """By name and images, the most images first."""
    rows: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for name, (first, *_), figures in seed_groups(sorted(group, key=lambda each: -each.report.samples)):
        images, suite, source = first.conditions.images, f"Robust, {first.conditions.suite}", (first.path.as_posix(),)
        row = rows[f"{name}, in {first.path}" if suite in rows[name, images] else name, images]
        row.setdefault("Clean", Cell(figures[CLEAN], sources=source))
        if MAJORITY in figures:
            row["Majority baseline"] = Cell(figures[MAJORITY])
        row[suite] = Cell(figures.get(ROBUST), sources=source, inconclusive=not first.report.conclusive)
        if EVERY_DRAW in figures:
            row[f"{suite}, on every draw"] = Cell(figures[EVERY_DRAW], sources=source)
    return rows


def _trade_off(ranking: Ranking) -> Iterator[Chart]:
    if len(ranking.ranked) < 2:
        return
    title = f"Clean against robust accuracy: {ranking.conditions.without('data', 'threat')}"
    for piece in _split_evenly(ranking.ranked, MOST_SERIES):
        chart = Chart(title, "points", "Clean (%)", "Robust (%)", {})
        for name, _, figures in piece:
            chart.add(name, figures[CLEAN].value, figures[ROBUST])
        yield chart


def eps_charts(evaluations: Iterable[StoredEvaluation]) -> Iterator[Chart]:
    """For the models that were met at more than one eps, under conditions that are otherwise the same."""

    def but_for_eps(each: StoredEvaluation) -> Conditions:
        assert each.report.threat is not None
        return each.conditions._replace(threat=at_any_eps(each.report.threat))

    # With a target or many labels, the clean accuracy is not where the curve starts.
    at_one_decision = (
        each for each in evaluations if ROBUST in each.figures and RIGHT_AND_STANDING not in each.figures
    )
    for key, group in grouped(at_one_decision, but_for_eps).items():
        assert key.threat is not None
        curves, title = _eps_curves(group), f"{threat_without_eps(key.threat)}: {key.without('threat')}"
        factor, unit = eps_axis(eps for points in curves.values() for eps in points)
        for piece in _split_evenly(list(curves), RUNS_IN_A_CHART):
            chart = Chart(title, "lines", unit, "Robust accuracy (%)", {})
            for name in piece:
                for eps, accuracy in sorted(curves[name].items()):
                    chart.add(name, eps * factor, Measured.share(accuracy, group[0].report.samples))
            yield chart


def _eps_curves(evaluations: list[StoredEvaluation]) -> dict[str, dict[float, float]]:
    """Where two evaluations met a model at the same eps, the lower accuracy counts."""
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for each in evaluations:
        report, points = each.report, curves[each.name]
        assert report.threat is not None
        accuracies = {0.0: report.clean_accuracy, report.threat.eps: report.robust_accuracy or 0.0}
        accuracies |= {float(Fraction(eps)): accuracy for eps, accuracy in report.curve.items()}
        points |= {eps: min(accuracy, points.get(eps, 1)) for eps, accuracy in accuracies.items()}
    return {name: points for name, points in curves.items() if len(points) > 2}


def query_charts(evaluations: Iterable[StoredEvaluation]) -> Iterator[Chart]:
    """What stands after so many queries."""
    for key, group in grouped(
        (each for each in evaluations if each.report.query_curve), lambda each: each.conditions
    ).items():
        for piece in _split_evenly(group, RUNS_IN_A_CHART):
            chart = Chart(str(key.without("suite")), "lines", "Queries for each image", "Robust accuracy (%)", {})
            for each in piece:
                for spent, share in each.report.query_curve.items():
                    chart.add(each.name, spent, Measured.share(share, each.report.samples))
            yield chart


def worst_cases(evaluations: Iterable[StoredEvaluation]) -> dict[Conditions, list[StoredEvaluation]]:
    """Under each threat, each model's largest evaluation and, of equals, the one that left it the least accuracy."""

    def rank(each: StoredEvaluation) -> tuple[int, float, bool]:
        return -each.report.samples, each.figures[ROBUST].value, each.suite.title != "adaptive"

    conclusive = (each for each in evaluations if ROBUST in each.figures)
    return {
        key: [min(same, key=rank) for same in grouped(group, lambda each: each.name).values()]
        for key, group in grouped(conclusive, lambda each: each.conditions.without("images", "suite")).items()
    }


def learning_charts(runs: Iterable[StoredRun]) -> Iterator[tuple[str, Threat, list[Chart]]]:
    """With the title of their data, and the threat that they were validated under."""
    groups = grouped(runs, lambda run: (run.data, run.record.threat))
    titles = unique_names(
        (data, [f"folder {end}" for end in path_ends(PurePath(data.root))] if data.root else [data.title])
        for data, _ in groups
    )
    for title, ((_, threat), group) in zip(titles, groups.items(), strict=True):
        for piece in _split_evenly(group, RUNS_IN_A_CHART):
            charts = []
            for metric, (heading, unit) in _CURVES.items():
                chart = Chart(heading, "lines", "Epoch", unit, {})
                for run in piece:
                    for epoch, value in run.curves.get(metric, []):
                        chart.add(run.name, epoch, Measured(100 * value if unit else value))
                if chart.series:
                    charts.append(chart)
            if charts:
                yield title, threat, charts


def _split_evenly(items: list[Item], most: int) -> list[list[Item]]:
    """As few as can be, and of about the same length."""
    count = ceil(len(items) / most)
    return [items[len(items) * piece // count : len(items) * (piece + 1) // count] for piece in range(count)]
