"""Logging tables and their charts to W&B."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robustvit.reporting.formats import records
from robustvit.reporting.tables import Chart, Table
from robustvit.training.loggers import start_wandb, wandb_mode
from robustvit.training.options import WandbConfig


def log_tables(tables: Sequence[Table], config: WandbConfig, folder: Path) -> None:
    """One run, with each table under its name and each of its charts under NAME-chart1 and so on."""
    if (mode := wandb_mode(config)) == "disabled":
        return
    summary = {"scale": tables[0].scale, "tables": [table.name for table in tables]}
    with start_wandb(config, mode, folder, summary).experiment as run:
        import wandb

        entries: dict[str, Any] = {}
        for table in tables:
            entries[table.name] = wandb.Table(*records(table))  # type: ignore[arg-type]
            for number, chart in enumerate(table.charts, 1):
                entries[f"{table.name}-chart{number}"] = _plot(chart, f"{table.heading}: {chart.title}")
        run.log(entries)


def _plot(chart: Chart, title: str) -> Any:
    import wandb

    if chart.kind == "bars":
        bars = [[f"{x}, {name}", y] for name, points in chart.series.items() for x, y in points]
        return wandb.plot.bar(wandb.Table(["bar", chart.y_label], bars), "bar", chart.y_label, title=title)
    rows = [[name, x, y] for name, points in chart.series.items() for x, y in points]
    table = wandb.Table(["series", chart.x_label, chart.y_label], rows)
    return wandb.plot.line(table, chart.x_label, chart.y_label, stroke="series", title=title)
