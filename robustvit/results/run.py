"""The files in a run's folder."""

import csv
import io
from pathlib import Path

CONFIG, METRICS, BEST, LAST = "config.yaml", "metrics.csv", "best.ckpt", "last.ckpt"


def metric_rows(path: Path) -> list[dict[str, str]]:
    """Without the half of a last line that a killed or running writer can leave."""
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig").rpartition("\n")[0])))
