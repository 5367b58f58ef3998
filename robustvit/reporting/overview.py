"""Comparing whatever runs and evaluations a folder holds, within each data set, scale and threat model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from robustvit.config.bundle import RECORDED
from robustvit.reporting.charts import MOST_SERIES
from robustvit.reporting.evaluations import StoredEvaluation
from robustvit.reporting.figures import CLEAN, EVERY_DRAW, MAJORITY, ROBUST
from robustvit.reporting.names import image_hashes, told_apart
from robustvit.reporting.runs import StoredRun
from robustvit.reporting.seeds import merged_seeds
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow
from robustvit.results.pictures import eps_axis
from robustvit.threats.fraction import Fraction

T = TypeVar("T", StoredRun, StoredEvaluation)
Item = TypeVar("Item")
RUNS_IN_A_CHART = 7
_CURVES = {
    "val/clean_accuracy": ("Clean validation accuracy", "%"),
    "val/robust_accuracy": ("Validation accuracy under PGD-10", "%"),
    "val/noisy_accuracy": ("Validation accuracy under Gaussian noise", "%"),
    "train/epoch_loss": ("Training loss", ""),
}


def _grouped(items: Iterable[T], trait: Callable[[T], object]) -> dict[str, list[T]]:
    """By a title that gives the data set, the scale and the trait."""
    groups = defaultdict(list)
    for item in items:
        groups[f"{_setting(item)}, {trait(item)}"].append(item)
    return groups


def _setting(item: StoredRun | StoredEvaluation) -> str:
    return f"{item.data}, {item.scale} scale" if item.scale else item.data


def _pieces(items: list[Item], most: int) -> list[list[Item]]:
    count = -(-len(items) // most)
    return [items[len(items) * piece // count : len(items) * (piece + 1) // count] for piece in range(count)]


def _by_images(group: list[StoredEvaluation]) -> dict[str, list[StoredEvaluation]]:
    """By a title for the test images, the most first. A seed draws other images, but is in an evaluation's name."""
    seeds, samples = defaultdict(list), defaultdict(list)
    for each in sorted(group, key=lambda each: -each.report.samples):
        seeds[each.report.samples, each.report.seed].append(each)
    for (count, _), rivals in seeds.items():
        titles = told_apart(((f"{count:,} images", images) for images in image_hashes(rivals)), "set ")
        for each, title in zip(rivals, titles, strict=True):
            samples[title].append(each)
    return samples


def accuracy_tables(evaluations: Iterable[StoredEvaluation]) -> Iterator[Table]:
    """A row for each model and its test images, a column for each suite, and a chart of clean against robust."""
    attacked = (each for each in evaluations if each.report.threat)
    for title, group in _grouped(attacked, lambda each: each.report.threat).items():
        suites = Counter(each.suite.title for each in group)
        leading = "adaptive" if "adaptive" in suites else suites.most_common(1)[0][0]
        samples = {images: merged_seeds(sample) for images, sample in _by_images(group).items()}
        rows: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
        for images, each in [(key, each) for key, sample in samples.items() for each in sample]:
            figures, suite, source = each.figures, f"Suite {each.suite.title}", (each.path.as_posix(),)
            row = rows[f"{each.name}, in {each.path}" if suite in rows[each.name, images] else each.name, images]
            row.setdefault("Clean", Cell(figures[CLEAN], sources=source))
            if MAJORITY in figures:
                row["Majority baseline"] = Cell(figures[MAJORITY])
            row[suite] = Cell(figures[ROBUST], sources=source)
            if EVERY_DRAW in figures and each.suite.title == leading:
                row[f"{suite}, on every draw"] = Cell(figures[EVERY_DRAW], sources=source)
        columns = sorted({column for row in rows.values() for column in row})
        yield Table(
            "accuracy",
            title,
            None,
            ("data", "model", "images"),
            dict.fromkeys(columns, "percent"),
            [
                TableRow((_setting(group[0]), name, images * (len(samples) > 1)), row)
                for (name, images), row in rows.items()
            ],
            charts=list(_trade_off(samples, leading)),
        )


def _trade_off(samples: dict[str, list[StoredEvaluation]], suite: str) -> Iterator[Chart]:
    """Of one suite and one set of images, so that neither can make one model look better than another."""
    models = {
        images: {each.name: each for each in reversed(group) if each.suite.title == suite}
        for images, group in samples.items()
    }
    # The user's own models decide, or a recorded one could have the chart to itself.
    images = max(models, key=lambda images: sum(not name.endswith(RECORDED) for name in models[images]))
    for piece in _pieces(list(reversed(models[images].values())), MOST_SERIES):
        chart = Chart(
            f"Clean against robust accuracy: suite {suite}, {images}", "points", "Clean (%)", "Robust (%)", {}
        )
        for each in piece:
            chart.add(each.name, each.figures[CLEAN].value, each.figures[ROBUST])
        yield chart


def eps_charts(evaluations: Iterable[StoredEvaluation]) -> Iterator[Chart]:
    """For the models that one suite has met at more than one eps, on the same images."""

    def protocol(each: StoredEvaluation) -> str:
        threat = each.report.threat
        assert threat is not None
        return f"suite {each.suite.title}, {threat.title}" + f" at {threat.resolution} px" * bool(threat.resolution)

    for title, group in _grouped((each for each in evaluations if each.report.threat), protocol).items():
        for images, sample in _by_images(group).items():
            curves = _eps_curves(sample)
            factor, unit = eps_axis(eps for points in curves.values() for eps in points)
            for piece in _pieces(list(curves), RUNS_IN_A_CHART):
                chart = Chart(f"{title}, {images}", "lines", unit, "Robust accuracy (%)", {})
                for name in piece:
                    for eps, accuracy in sorted(curves[name].items()):
                        chart.add(name, eps * factor, Measured.share(accuracy, sample[0].report.samples))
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


def learning_charts(runs: Iterable[StoredRun]) -> Iterator[tuple[str, list[Chart]]]:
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
