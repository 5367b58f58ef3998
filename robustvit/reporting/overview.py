"""Comparing whatever runs and evaluations a folder holds, within each data set, scale and threat model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from robustvit.reporting.charts import MOST_SERIES
from robustvit.reporting.survey import Evaluation, Run
from robustvit.reporting.tables import Cell, Chart, Measured, Row, Table
from robustvit.specs.fraction import Fraction

T = TypeVar("T", Run, Evaluation)
RUNS_IN_A_CHART = 7
_CURVES = {
    "val/clean_accuracy": ("Clean validation accuracy", "%"),
    "val/robust_accuracy": ("Validation accuracy under PGD-10", "%"),
    "train/epoch_loss": ("Training loss", ""),
}


def _grouped(items: Iterable[T], trait: Callable[[T], object]) -> dict[str, list[T]]:
    """By a title that gives the data set, the scale and the trait."""
    groups = defaultdict(list)
    for item in items:
        groups[f"{_setting(item)}, {trait(item)}"].append(item)
    return groups


def _setting(item: Run | Evaluation) -> str:
    return f"{item.data}, {item.scale} scale" if item.scale else item.data


def _pieces(items: list[T], most: int) -> list[list[T]]:
    count = -(-len(items) // most)
    return [items[len(items) * piece // count : len(items) * (piece + 1) // count] for piece in range(count)]


def accuracy_tables(evaluations: Iterable[Evaluation]) -> Iterator[Table]:
    """A row for each model and a column for each suite, with a chart of clean against robust accuracy."""
    attacked = (each for each in evaluations if each.report.threat)
    for title, group in _grouped(attacked, lambda each: each.report.threat).items():
        rows: dict[str, dict[str, Cell]] = defaultdict(dict)
        for each in group:
            figures, suite, source = each.figures, f"Suite {each.report.suite}", (each.path.as_posix(),)
            row = rows[f"{each.name}, in {each.path}" if suite in rows[each.name] else each.name]
            row.setdefault("Clean", Cell(figures["Clean accuracy"], sources=source))
            row[suite] = Cell(figures["Robust accuracy"], sources=source)
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        yield Table(
            "accuracy",
            title,
            None,
            ("data", "model"),
            dict.fromkeys(columns, "percent"),
            [Row((_setting(group[0]), name), cells) for name, cells in rows.items()],
            charts=list(_trade_off(group)),
        )


def _trade_off(group: list[Evaluation]) -> Iterator[Chart]:
    """Of one suite, so that a weak attack cannot make one model look better than another."""
    suites = Counter(each.report.suite for each in group)
    suite = "adaptive" if "adaptive" in suites else suites.most_common(1)[0][0]
    for piece in _pieces([each for each in group if each.report.suite == suite], MOST_SERIES):
        chart = Chart("Clean against robust accuracy", "points", "Clean (%)", f"Robust, suite {suite} (%)", {})
        for each in piece:
            figures = each.figures
            chart.add(each.name, figures["Clean accuracy"].value, figures["Robust accuracy"])
        yield chart


def eps_charts(evaluations: Iterable[Evaluation]) -> Iterator[Chart]:
    """For the models that one suite has met at more than one eps."""

    def protocol(each: Evaluation) -> str:
        threat = each.report.threat
        assert threat is not None
        return f"suite {each.report.suite}, {'L-inf' if threat.norm == 'linf' else 'L2'} at {threat.resolution} px"

    for title, group in _grouped((each for each in evaluations if each.report.threat), protocol).items():
        points: dict[str, dict[float, Measured]] = defaultdict(dict)
        for each in group:
            report = each.report
            assert report.threat is not None
            accuracies = {0.0: report.clean_accuracy, report.threat.eps: report.robust_accuracy or 0.0}
            accuracies |= {Fraction(eps): accuracy for eps, accuracy in report.curve.items()}
            factor, unit = (255, "eps, in 1/255") if report.threat.norm == "linf" else (1, "eps")
            points[each.name] |= {eps * factor: Measured.share(at, report.samples) for eps, at in accuracies.items()}
        curves = list({each.name: each for each in group if len(points[each.name]) > 2}.values())
        for piece in _pieces(curves, RUNS_IN_A_CHART):
            chart = Chart(title, "lines", unit, "Robust accuracy (%)", {})
            for each in piece:
                for eps, accuracy in sorted(points[each.name].items()):
                    chart.add(each.name, eps, accuracy)
            yield chart


def learning_charts(runs: Iterable[Run]) -> Iterator[tuple[str, list[Chart]]]:
    for title, group in _grouped(runs, lambda run: run.threat).items():
        for piece in _pieces(group, RUNS_IN_A_CHART):
            charts = []
            for metric, (heading, unit) in _CURVES.items():
                chart = Chart(heading, "lines", "Epoch", unit, {})
                for run in piece:
                    for epoch, value in run.curves.get(metric, []):
                        chart.add(run.name, epoch, Measured(100 * value if unit else value))
                charts += [chart] if chart.series else []
            if charts:
                yield title, charts
