"""Jobs, and a training as one. A job's folder is named by a hash of what it computes, so tables share it."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from robustvit.config.files import read_yaml
from robustvit.config.settings import Settings
from robustvit.errors import FormatError, InputError, decoding
from robustvit.files import read_json, write_json
from robustvit.models.checkpoint import read_checkpoint
from robustvit.models.config import ModelConfig
from robustvit.reporting.tables import Measured
from robustvit.reproduction.datasets import Dataset
from robustvit.results.run import BEST, CONFIG, LAST, METRICS, read_curves, read_run
from robustvit.training.config import FitConfig, read_config
from robustvit.training.folder import require_resumable
from robustvit.training.run import fit

FORMAT = 1
FINISHED = "finished.json"
Figures = dict[str, Measured]
J = TypeVar("J", bound="Job")
MIRRORED = (
    "Warning: Trained on mirrored images, which was the default until version 0.2.0. Set data.flip to train every row "
    "alike."
)


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """Work that can be resumed, and that ends in figures.

    Attributes:
        after: The training whose best checkpoint the job needs.
        file_digests: Of the user's code and other files that the job's settings name.
    """

    folder: Path
    title: str
    after: "Training | None" = None
    datasets: tuple[Dataset, ...] = ()
    file_digests: dict[str, str] = field(default_factory=dict)

    @property
    def needs(self) -> list["Training"]:
        return [self.after] if self.after else []

    @abstractmethod
    def run(self) -> None:
        """Do the work, or go on with it, in a folder that exists."""

    @abstractmethod
    def read_figures(self) -> Figures | None:
        """The results by name, or None if the job is not finished. A damaged result raises InputError."""

    def figures(self) -> Figures | None:
        """None if the job is unfinished or damaged."""
        try:
            return self.read_figures()
        except FormatError:
            raise
        except InputError:
            return None

    def published_weights(self) -> str | None:
        """The name of the model whose published weights the job reads."""
        return None

    def require_packages(self) -> None:  # noqa: B027 (a job need have none)
        """Raise InputError if the job needs an extra that is not installed."""

    def check_files(self) -> None:  # noqa: B027 (a job need have none)
        """Raise InputError unless what the job goes on from, or once finished what it hands on, can be read."""

    def notes(self) -> list[str]:
        """What a reader must know beside a finished job's figures."""
        return []

    def inconclusive(self) -> list[str]:
        """Why a finished job has no robust figure."""
        return []

    def _store(self, **results: Any) -> None:
        write_json(self.folder / FINISHED, FORMAT, results)

    def _stored(self, key: str, default: Any = None) -> Any:
        """None if the job is not finished. A key with no `default` must be there."""
        if not (path := self.folder / FINISHED).exists():
            return None
        stored = read_json(path, FORMAT)
        with decoding(path):
            return stored[key] if default is None else stored.get(key, default)


@dataclass(frozen=True, kw_only=True)
class Training(Job):
    """`settings` say what is computed, and `local` where and how, which is no part of the folder's name.

    Attributes:
        config_digest: The same for every spelling of the settings. Shipped tables have one spelling, and no digest.
    """

    settings: dict[str, Any]
    local: dict[str, Any] = field(default_factory=dict)
    config_digest: str | None = None

    def config(self) -> FitConfig:
        """A new one each time, as strategies hold state."""
        # On several devices Lightning would start the whole command again for each of them.
        flags = [*self.settings.items(), *self.local.items(), ("trainer.devices", 1)]
        if self.after:
            flags += [("model.pretrained", str((self.after.folder / BEST).absolute())), ("model.weights_key", None)]
        return read_config(Settings(flags=flags, origin=f"the settings to {self.title}"))

    def run(self) -> None:
        fit(self.config(), self.folder, resume=self.folder / LAST)
        self._store(metrics=sorted(read_curves(self.folder)), **self._further_results())

    def _further_results(self) -> dict[str, Any]:
        """What a subclass works out once the run has ended, to be stored with it."""
        return {}

    def last_validation(self) -> dict[str, float]:
        curves = read_curves(self.folder)
        if self._stored("metrics") not in (None, sorted(curves)):
            raise InputError(f"{self.folder / METRICS} is damaged: it has lost metrics")
        last_epoch, _ = curves.get("val/images", [(0, 0)])[-1]
        # A curve skips values that are not finite, and an earlier epoch's must not stand in for one.
        return {name: points[-1][1] for name, points in curves.items() if points[-1][0] == last_epoch}

    def read_figures(self) -> Figures | None:
        if not (self.folder / FINISHED).exists():
            return None
        last = self.last_validation()
        try:
            threat = str(read_run(self.folder).threat)
        except OSError as error:
            raise InputError(f"{error.filename} is missing") from error
        figures, images = {}, int(last.get("val/images", 0))
        for condition, attacked in {"val/clean": None, "val/robust": threat}.items():
            if (name := f"{condition}_accuracy") in last:
                figures[name] = Measured.share(last[name], images, attacked)
            if (name := f"{condition}_loss") in last:
                figures[name] = Measured(last[name], None, images, attacked)
        return figures

    def published_weights(self) -> str | None:
        model = self.settings["model"]
        is_published = not (self.after or model.get("factory")) and str(model.get("pretrained", True)).lower() == "true"
        return model.get("name", ModelConfig.name) if is_published else None

    def check_files(self) -> None:
        if (self.folder / FINISHED).exists():
            read_checkpoint(self.folder / BEST)
        elif (self.folder / LAST).exists():
            read_checkpoint(self.folder / LAST)
        require_resumable(self.folder)

    def notes(self) -> list[str]:
        if not any(each.known.own for each in self.datasets) or self.config().data.flip is not None:
            return []
        stored = read_yaml(self.folder / CONFIG)["data"]
        return [MIRRORED] if stored["augment"] and stored.get("flip", True) else []


def unfinished(jobs: Iterable[J]) -> list[J]:
    return [job for job in jobs if job.figures() is None]


def with_dependencies(jobs: Iterable[Job]) -> list[Job]:
    """Once each, and each straight after the trainings that it needs, so that a short budget finishes whole rows."""
    found: dict[Path, Job] = {}
    for job in jobs:
        for each in [*with_dependencies(job.needs), job]:
            found.setdefault(each.folder, each)
    return list(found.values())


def trainings_first(jobs: Iterable[Job]) -> list[Job]:
    """The same jobs, in the order in which parallel workers seldom wait for each other."""
    return sorted(with_dependencies(jobs), key=lambda job: (not isinstance(job, Training), job.after is not None))
