"""Where a run's metrics go: metrics.csv, and W&B."""

import csv
import io
import logging
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from robustvit.errors import InputError, first_line
from robustvit.files import write_text
from robustvit.results.run import metric_rows
from robustvit.training.options import WandbConfig

log = logging.getLogger(__name__)


class MetricsCsv(Logger):
    """One row for each log call. Unlike Lightning's CSV logger, it keeps the rows from before a resume."""

    def __init__(self, path: Path, first_step: int) -> None:
        self.path = path
        self._columns = ["step", "epoch"]
        # Later rows are of steps that the checkpoint does not hold, and that will run again.
        self._rewrite([row for row in self._stored_rows() if int(row["step"]) < first_step])

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def version(self) -> None:
        return None

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """config.yaml holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step, **metrics}
        if row.keys() <= set(self._columns):
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns).writerow(row)
        else:
            self._rewrite([*self._stored_rows(), row])

    def _stored_rows(self) -> list[dict[str, Any]]:
        return metric_rows(self.path) if self.path.exists() else []

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self._columns = list(dict.fromkeys([*self._columns, *(column for row in rows for column in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns)
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())


def wandb_mode(config: WandbConfig) -> str:
    """Online only if the user has asked for it, in one way or another."""
    mode = config.mode or os.environ.get("WANDB_MODE") or ("online" if "WANDB_SWEEP_ID" in os.environ else "offline")
    if mode != "disabled" and find_spec("wandb") is None:
        log.warning("wandb is not installed, so the metrics go to metrics.csv alone")
        return "disabled"
    return mode


def start_wandb(config: WandbConfig, mode: Any, folder: Path, resolved_config: dict[str, Any]) -> WandbLogger:
    if mode != "online":
        # wandb reports its own errors over the network, even when offline.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        run = wandb.init(
            project=config.project,
            entity=config.entity,
            group=config.group,
            name=folder.resolve().name,
            dir=folder,
            mode=mode,
            config=resolved_config,
            reinit="create_new",
            # Capturing the console would log every frame of the progress bar.
            settings=wandb.Settings(console="off", silent=mode != "online"),
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B cannot start ({first_line(error)}): run `wandb login`, or --wandb.mode=offline"
        ) from error
    run.define_metric("*", step_metric="trainer/global_step")
    return WandbLogger(experiment=run, save_dir=folder)
