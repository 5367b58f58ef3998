"""Reading a run's metrics.csv."""

import csv
from math import isfinite
from pathlib import Path

from robustvit.errors import InputError, first_line
from robustvit.results.run import METRICS, metric_rows

Curves = dict[str, list[tuple[int, float]]]


def read_curves(run: Path) -> Curves:
    """For each metric, its last finite value in each epoch. Epochs count from 1."""
    path = run / METRICS
    values: dict[str, dict[int, float]] = {}
    try:
        for row in metric_rows(path):
            epoch = int(float(row.pop("epoch"))) + 1
            for name, text in row.items():
                if text and isfinite(float(text)):
                    values.setdefault(name, {})[epoch] = float(text)
    except (OSError, ValueError, KeyError, TypeError, OverflowError, csv.Error) as error:
        raise InputError(f"{path} is missing or damaged: {first_line(error)}") from error
    return {name: list(by_epoch.items()) for name, by_epoch in values.items()}
