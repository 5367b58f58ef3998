"""A run's folder: keeping other runs out of it, and recording what it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from robustvit.errors import InputError
from robustvit.files import exclusive, write_text
from robustvit.results.run import BEST, CONFIG, LAST, METRICS, RUN, metric_rows


def holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (RUN, CONFIG, METRICS, LAST, BEST))


def require_free(out: Path, resume: Path | None) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, and {out} is a file")
    if holds_run(out) and (resume is None or resume.resolve() != (out / LAST).resolve()):
        raise InputError(f"{out} already holds a run: go on with it with --ckpt_path=last, or choose another --out")


def require_resumable(out: Path) -> None:
    """Refuse a run that has lost its checkpoints, as starting over would overwrite its metrics."""
    rows = metric_rows(out / METRICS) if (out / METRICS).exists() else []
    if any(float(row.get("epoch") or 0) for row in rows) and not ((out / LAST).exists() or (out / BEST).exists()):
        raise InputError(f"{out} has lost its {LAST} and {BEST}, so it cannot go on: start anew with another --out")


@contextmanager
def claim(out: Path, resume: Path | None, config: dict[str, Any]) -> Iterator[None]:
    """Keep other runs out of the folder, and give it a config if it has none."""
    with exclusive(out, "run"):
        require_free(out, resume)
        if not (out / CONFIG).exists():
            write_config(out, config)
        yield


def write_config(out: Path, config: dict[str, Any]) -> None:
    write_text(out / CONFIG, as_yaml(config))


def as_yaml(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
