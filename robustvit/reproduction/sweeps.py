"""A sweep's trials as jobs, and their results as a table."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustvit.config.settings import Settings
from robustvit.data.catalogue import open_dataset
from robustvit.data.spec import LATER_KEYS, STAND_INS, DataSpec
from robustvit.errors import InputError
from robustvit.reporting.seeds import mean_of
from robustvit.reporting.tables import Cell, Chart, Measured, Table, TableRow, Unit
from robustvit.reproduction.jobs import Figures, Training, fingerprint
from robustvit.reproduction.searches import Metric, Search
from robustvit.reproduction.work import sound_figures
from robustvit.threats.fraction import Fraction
from robustvit.training.config import read_config

Trials = list[tuple[dict[str, Any], Training]]
_KEY = "The figures are of each trial's last epoch, on images held out from training. Robust is under PGD-10."
# Luck, which is averaged over and never chosen.
_SEEDS = ("seed_everything", "data.split_seed")
_LATER_SWITCHES = [(name, None) for name in ("budget", "recovery", "batch_statistics", "head_first")]
_SHOWN = ("val/clean_accuracy", "val/robust_accuracy")


def plan_trials(search: Search, more: list[tuple[str, str]], folder: Path) -> Trials:
    """Each distinct trial with its training. `more` are flags for `fit`. A bad value or missing data is refused."""
    if swept := [key for key, _ in more if key in search.each_parameter()]:
        raise InputError(f"--{swept[0]} is what the sweep varies: change its values in the file")
    given = [*search.fit_flags(), *more]
    trials, images = {}, set()
    for values in search.trials():
        # As an agent does, so that a value means the same here and there.
        pairs = [*given, *((key, str(value)) for key, value in values.items())]
        settings = Settings([file for key, file in pairs if key == "config"], [p for p in pairs if p[0] != "config"])
        config = read_config(settings)
        if config.trainer.devices not in ("auto", 1):
            raise InputError("each trial runs on one device: for more, start the same sweep once on each")
        name = f"trial-{fingerprint(_identity(config.resolved))}"
        title = "train with " + " ".join(f"--{key}={value}" for key, value in values.items())
        job = Training(folder=folder / name, title=title, settings=settings.values, local={"trainer.devices": 1})
        trials[name] = values, job
        if sound_figures(job) is None:
            images.add(config.data)
    for spec in {(spec.name, spec.root): spec for spec in images}.values():
        open_dataset(spec)
    return list(trials.values())


def _identity(resolved: dict[str, Any]) -> dict[str, Any]:
    """Less the settings that 0.1.0 lacked, where they are not used, so that its trials are found again."""
    unused: dict[str, dict[str, Any]] = {"model": {"factory": None}, "data": LATER_KEYS}
    named = {key: value for key, value in resolved.items() if key != "wandb" and (key, value) not in _LATER_SWITCHES}
    for section, keys in unused.items():
        named[section] = {key: value for key, value in named[section].items() if (key, value) not in keys.items()}
    return named


def sweep_table(name: str, search: Search, trials: Trials) -> Table:
    """Trials that differ only by seed are one row, which stays empty until they are all done."""
    varied = [key for key in trials[0][0] if len({str(values[key]) for values, _ in trials}) > 1] or [*trials[0][0]]
    keys = [key for key in varied if key not in _SEEDS]
    families = defaultdict(list)
    for values, job in sorted(trials, key=lambda trial: _number(str(trial[0][(keys or varied)[0]])) or 0):
        families[tuple(str(values[key]) for key in keys)].append((values, job))
    columns = list(dict.fromkeys([search.metric.name, *_SHOWN]))
    rows, stand_ins = [], False
    for family in families.values():
        values, data = family[0][0], family[0][1].settings.get("data") or {}
        labels = [f"{values[key]:g}" if isinstance(values[key], float) else str(values[key]) for key in keys]
        figures, sources = [sound_figures(job) or {} for _, job in family], tuple(job.folder.name for _, job in family)
        cells = {column: Cell(_mean(figures, column), sources=sources) for column in columns}
        rows.append(TableRow((data.get("name", DataSpec.name), *labels), cells))
        stand_ins |= bool(data.get("stand_ins") and not data.get("root"))
    units: dict[str, Unit] = {column: "percent" if column.endswith("accuracy") else "number" for column in columns}
    table = Table(name, f"Sweep {name}", None, ("data", *keys), units, rows)
    # Trials compete, and share a line of the plot, only within one threat model.
    groups = [[row for row in block if row.cells[columns[0]].ours] for block in table.blocks()]
    groups = [group for group in groups if group]
    winners = [_winner(table, group, search.metric) for group in groups if keys]
    charts = [_chart(table, groups, position, columns[0]) for position in range(1, len(table.labels)) if groups]
    return replace(table, notes=[_KEY, *[STAND_INS] * stand_ins, *winners], charts=charts)


def _mean(seeds: list[Figures], column: str) -> Measured | None:
    return mean_of([each[column] for each in seeds]) if all(column in each for each in seeds) else None


def _score(row: TableRow, metric: str) -> Measured:
    ours = row.cells[metric].ours
    assert ours is not None
    return ours


def _winner(table: Table, rows: list[TableRow], metric: Metric) -> str:
    best = (max if metric.goal == "maximize" else min)(rows, key=lambda row: _score(row, metric.name).value)
    values = ", ".join(f"{key}={label}" for key, label in zip(table.labels[1:], best.labels[1:], strict=True))
    first, *others = best.cells[metric.name].sources
    place = f"by the mean of {len(others) + 1} seeds" if others else f"in {first}"
    return f"Best on {_setting(best, metric.name)}: {values}, {place}"


def _setting(row: TableRow, metric: str) -> str:
    return ", ".join(filter(None, (row.labels[0], _score(row, metric).threat)))


def _chart(table: Table, groups: list[list[TableRow]], position: int, metric: str) -> Chart:
    key, rows = table.labels[position], [row for group in groups for row in group]
    numbers = [number for row in rows if (number := _number(row.labels[position])) is not None]
    numeric, y_label = len(numbers) == len(rows), metric + " (%)" * metric.endswith("accuracy")
    chart = Chart(
        f"Against {key}", "bars" if not numeric else "lines" if len(table.labels) == 2 else "points", key, y_label, {}
    )
    for at, row in enumerate(rows):
        chart.add(_setting(row, metric), numbers[at] if numeric else row.labels[position], _score(row, metric))
    return chart


def _number(text: str) -> float | None:
    try:
        return float(Fraction(text))
    except InputError:
        return None
