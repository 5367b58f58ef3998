"""A sweep's trials as jobs, and their results as a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustvit.config.settings import Settings
from robustvit.data.known import known_set
from robustvit.data.spec import STAND_INS
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError
from robustvit.reporting.seeds import mean_of
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow, Unit
from robustvit.reproduction.collect import job_notes
from robustvit.reproduction.datasets import Dataset
from robustvit.reproduction.identity import TrainingIndex
from robustvit.reproduction.jobs import fingerprint, unfinished
from robustvit.reproduction.sweep_files import Metric, SweepFile
from robustvit.reproduction.trial import Trial
from robustvit.threats.fraction import Fraction
from robustvit.training.config import read_config

_KEY = "The figures are of each trial's last epoch, on images held out from training. Robust is under PGD-10."
# Luck, which is averaged over and never chosen.
_SEEDS = ("seed_everything", "data.split_seed")
_ALWAYS_SHOWN = ("val/clean_accuracy", "val/robust_accuracy")
# Rows that compete, each with its value of the sweep's metric.
Ranking = list[tuple[TableRow, Measured]]


def plan_trials(sweep: SweepFile, overrides: Sequence[tuple[str, str]], folder: Path) -> list[Trial]:
    """Each distinct trial. `overrides` are flags for `fit`. A bad value or missing data is refused."""
    if swept := [key for key, _ in overrides if key in sweep.each_parameter()]:
        raise InputError(f"--{swept[0]} is what the sweep varies: change its values in the file")
    index, trials = TrainingIndex(folder), {}
    for values in sweep.trials():
        # As an agent does, so that a value means the same here and there.
        pairs = [*sweep.fit_flags(), *overrides, *((key, str(value)) for key, value in values.items())]
        files = [value for key, value in pairs if key == "config"]
        config = read_config(settings := Settings(files, [(key, value) for key, value in pairs if key != "config"]))
        if config.trainer.devices not in ("auto", 1):
            raise InputError("each trial runs on one device: for more, start the same sweep once on each")
        if not config.objective.needs_labels:
            raise InputError("a sweep ranks by held-out accuracy or loss, which a run with no labels does not measure")
        dataset = Dataset(known_set(config.data.name).name, "train", config.data.root, config.data.is_generated)
        # The config shows a 1 also where the run is free to validate less often.
        always_validates = config.trainer.check_val_every_n_epoch == 1 and not config.may_validate_less
        named = config.resolved | {"wandb": None} | ({"always_validates": True} if always_validates else {})
        trial = Trial(
            folder=folder / f"trial-{fingerprint(named)}",
            title="train with " + " ".join(f"--{key}={value}" for key, value in values.items()),
            datasets=(dataset,),
            settings=settings.values,
            values=values,
        )
        trial = index.placed(trial)
        trials[trial.folder] = trial
    for pending in {trial.datasets: trial for trial in unfinished(trials.values())}.values():
        open_dataset(pending.config().data)
    return list(trials.values())


def sweep_table(name: str, metric: Metric, trials: list[Trial]) -> Table:
    """Trials that differ only by seed are one row, which stays empty until they are all done."""
    parameters = list(trials[0].values)
    varied = [key for key in parameters if len({str(trial.values[key]) for trial in trials}) > 1] or parameters
    keys = [key for key in varied if key not in _SEEDS]
    by_row = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: _number(str(trial.values[(keys or varied)[0]])) or 0):
        by_row[tuple(str(trial.values[key]) for key in keys)].append(trial)
    columns: dict[str, Unit] = {
        column: "percent" if column.endswith("accuracy") else "number" for column in (metric.name, *_ALWAYS_SHOWN)
    }
    # Trials compete, and share a line of the plot, only within one data set and threat model.
    rows, groups = [], defaultdict[str, Ranking](list)
    for seeds in by_row.values():
        labels = seeds[0].datasets[0].name, *(_label(seeds[0].values[key]) for key in keys)
        rows.append(row := TableRow(labels, {column: _cell(seeds, column) for column in columns}))
        if (score := row.cells[metric.name].ours) and not any(trial.gives_one_answer() for trial in seeds):
            groups[", ".join(filter(None, (labels[0], score.threat)))].append((row, score))
    table = Table(name, f"Sweep {name}", None, ("data", *keys), columns, rows)

    notes = [_KEY, STAND_INS] if any(trial.datasets[0].generated for trial in trials) else [_KEY]
    notes += job_notes([trial for trial in trials if trial.figures() is not None])
    if not (keys and groups):
        return replace(table, notes=notes)
    notes += [f"Best on {setting}: {_best(keys, group, metric)}" for setting, group in groups.items()]
    return replace(table, notes=notes, charts=[_chart(keys, key, groups, metric.name) for key in keys])


def _label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _cell(seeds: list[Trial], column: str) -> Cell:
    sources, figures = tuple(trial.folder.name for trial in seeds), [trial.figures() for trial in seeds]
    if len(found := [each[column] for each in figures if each and column in each]) == len(seeds):
        return Cell(mean_of(found), sources=sources)
    return Cell(sources=sources, inconclusive=None not in figures and any(trial.inconclusive() for trial in seeds))


def _best(keys: list[str], group: Ranking, metric: Metric) -> str:
    best, _ = (max if metric.is_maximised else min)(group, key=lambda scored: scored[1].value)
    values = ", ".join(f"{key}={label}" for key, label in zip(keys, best.labels[1:], strict=True))
    sources = best.cells[metric.name].sources
    return f"{values}, in {sources[0]}" if len(sources) == 1 else f"{values}, by the mean of {len(sources)} seeds"


def _chart(keys: list[str], key: str, groups: dict[str, Ranking], metric: str) -> Chart:
    position, y_label = 1 + keys.index(key), f"{metric} (%)" if metric.endswith("accuracy") else metric
    points = [(setting, row.labels[position], score) for setting, group in groups.items() for row, score in group]
    is_numeric = all(_number(label) is not None for _, label, _ in points)
    chart = Chart(f"Against {key}", "lines" if len(keys) == 1 else "points", key, y_label, {})
    for setting, label, score in points:
        chart.add(setting, float(Fraction(label)) if is_numeric else label, score)
    return chart if is_numeric else replace(chart, kind="bars")


def _number(text: str) -> float | None:
    try:
        return float(Fraction(text))
    except InputError:
        return None
