"""The kinds of job. A job's folder is named by a hash of what it computes, so tables share it and find it again."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
import yaml

from robustvit.config.settings import Settings
from robustvit.errors import InputError, decoding
from robustvit.evaluation.choices import DataChoice, ModelChoice
from robustvit.evaluation.request import evaluate_into
from robustvit.files import read_json, write_json, write_text
from robustvit.models.build import build, published_spec
from robustvit.models.checkpoint import read_checkpoint
from robustvit.models.prepared import prepared_weights
from robustvit.reporting.curves import read_curves
from robustvit.reporting.evaluations import SUITE
from robustvit.reporting.figures import by_key
from robustvit.reporting.runs import validation_threat
from robustvit.reporting.tables import Measured
from robustvit.reproduction.stand_ins import shifted_stand_ins
from robustvit.results.run import BEST, CONFIG, LAST, METRICS
from robustvit.results.store import REPORT, Store, read_report, read_rows
from robustvit.threats.fraction import Fraction
from robustvit.training.config import read_config
from robustvit.training.folder import require_resumable
from robustvit.training.run import fit

FORMAT = 1
FINISHED = "finished.json"
Figures = dict[str, Measured]


class Images(NamedTuple):
    """Images that a job reads. `part` is train, test, corruptions or shift. `root` is one that its config gives."""

    name: str
    part: str
    root: str | None = None


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """`after` is the training whose best checkpoint the job needs."""

    folder: Path
    title: str
    after: "Training | None" = None
    images: tuple[Images, ...] = ()

    @property
    def needs(self) -> list["Training"]:
        return [self.after] if self.after else []

    @abstractmethod
    def run(self) -> None:
        """Do the work, or go on with it."""

    @abstractmethod
    def figures(self) -> Figures | None:
        """The results by name, or None if the job is not finished. A damaged result raises InputError."""

    def check_files(self) -> None:  # noqa: B027 (a job need have none)
        """Raise InputError unless what the job goes on from, or once finished what it hands on, can be read."""

    def warnings(self) -> list[str]:
        return []

    def _finish(self, **results: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(self.folder / FINISHED, FORMAT, results)

    def _finished(self, key: str) -> Any:
        if not (path := self.folder / FINISHED).exists():
            return None
        stored = read_json(path, FORMAT)
        with decoding(path):
            return stored[key]


@dataclass(frozen=True, kw_only=True)
class Training(Job):
    """`settings` say what is computed, and `local` where and how, which is no part of the job's identity."""

    settings: dict[str, Any]
    local: dict[str, Any] = field(default_factory=dict)

    def flags(self) -> list[tuple[str, Any]]:
        start = {"model.pretrained": str((self.after.folder / BEST).absolute())} if self.after else {}
        return [*self.settings.items(), *self.local.items(), *start.items()]

    def run(self) -> None:
        config = read_config(Settings(flags=self.flags()))
        fit(config, self.folder, resume=self.folder / LAST)
        self._finish(metrics=sorted(read_curves(self.folder)))

    def figures(self) -> Figures | None:
        """The validation metrics of the last epoch."""
        if (metrics := self._finished("metrics")) is None:
            return None
        last = {name: points[-1][1] for name, points in read_curves(self.folder).items()}
        if sorted(last) != metrics:
            raise InputError(f"{self.folder / METRICS} is damaged: it has lost metrics")
        try:
            threat = _validation_threat((self.folder / CONFIG).read_bytes())
        except (OSError, yaml.YAMLError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder / CONFIG} is missing or damaged") from error
        figures, images = {}, int(last.get("val/images", 0))
        for condition, attacked in {"val/clean": None, "val/robust": threat}.items():
            if (name := f"{condition}_accuracy") in last:
                figures[name] = Measured.share(last[name], images, attacked)
            if (name := f"{condition}_loss") in last:
                figures[name] = Measured(last[name], None, images, attacked)
        return figures

    def check_files(self) -> None:
        finished = (self.folder / FINISHED).exists()
        if finished or (self.folder / LAST).exists():
            read_checkpoint(self.folder / (BEST if finished else LAST))
        require_resumable(self.folder)


@cache
def _validation_threat(config: bytes) -> str:
    return str(validation_threat(yaml.safe_load(config)))


@dataclass(frozen=True, kw_only=True)
class EvaluationJob(Job):
    """A suite on the checkpoint of `after`, or else on the published weights of `model`."""

    model: str
    suite: dict[str, Any]
    options: dict[str, Any]
    root: str | None
    stand_ins: bool
    batch_size: int

    def run(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(self.folder / SUITE, yaml.safe_dump(self.suite, sort_keys=False))
        name, part, _ = self.images[-1]
        options: dict[str, Any] = self.options | {"eps": self.options["eps"] and Fraction(self.options["eps"])}
        root = self.root
        if self.stand_ins and part != "test":
            root = str(shifted_stand_ins(self.folder / "stand-ins", part))
        if self.after:
            model = ModelChoice(factory=self.after.settings["model"].get("factory"))
        else:
            model = ModelChoice(self.model, prepared_weights(self.model, True, self.root))
        evaluate_into(
            self.after.folder / BEST if self.after else None,
            self.folder,
            model=model,
            # Tiny-ImageNet's own stand-ins serve as the clean images of the corrupted ones.
            data=DataChoice(name, self.root if part == "corruptions" else root),
            shifted_root=root,
            suite=str(self.folder / SUITE),
            batch_size=self.batch_size,
            **options,
        )

    def figures(self) -> Figures | None:
        return by_key(read_report(self.folder, per_class=False)) if (self.folder / REPORT).exists() else None

    def by_image(self, figure: str) -> dict[str, float] | None:
        """Each image's part in what `figures` gives under this name, or None if images have no such part."""
        rows = read_rows(self.folder)
        if figure in ("clean", "robust"):
            return {row.id: getattr(row, figure) for row in rows}
        if figure not in read_report(self.folder, per_class=False).attacks:
            return None
        # A chunk that had no need of an escalation stage stands at its final accuracy.
        return {row.id: fmean(repeats) for row in rows if (repeats := row.attacks.get(figure, [row.robust or 0]))}

    def check_files(self) -> None:
        for _ in Store(self.folder).parts():
            pass

    def warnings(self) -> list[str]:
        return read_report(self.folder, per_class=False).warnings


@dataclass(frozen=True, kw_only=True)
class ParameterCount(Job):
    """Of a timm model as published, with its own head."""

    model: str

    def run(self) -> None:
        with torch.device("meta"):
            self._finish(parameters=sum(weight.numel() for weight in build(published_spec(self.model)).parameters()))

    def figures(self) -> Figures | None:
        count = self._finished("parameters")
        return None if count is None else {"parameters": Measured(count)}
