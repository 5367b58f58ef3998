"""How long the jobs will take. The first few are timed, and the rest follow from their operations."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from robustvit.config.settings import Settings
from robustvit.data.catalogue import Splits, open_dataset
from robustvit.data.images import ArrayImages
from robustvit.data.known import PHOTO_SIZE, known_set
from robustvit.data.spec import DataSpec
from robustvit.errors import InputError
from robustvit.evaluation.cost import expected_passes
from robustvit.evaluation.suites import Suite
from robustvit.models.build import build
from robustvit.models.checkpoint import read_checkpoint
from robustvit.models.spec import ModelSpec
from robustvit.models.timing import pass_operations
from robustvit.reproduction.jobs import EvaluationJob, Job, Training
from robustvit.results.run import LAST
from robustvit.seeding import seeded
from robustvit.strategies import Objective
from robustvit.training.config import FitConfig, read_config
from robustvit.training.cost import Pace, rehearse, training_seconds

# Training and test images, known without opening or downloading a set.
SET_SIZES = {
    "cifar10": (50_000, 10_000),
    "cifar100": (50_000, 10_000),
    "imagenette": (9_469, 3_925),
    "tiny_imagenet": (100_000, 10_000),
    "imagenet": (1_281_167, 50_000),
}
# Beside the test set: 15 corruptions at 5 severities, and the three shifted sets.
FURTHER_SETS = {"test": 0, "corruptions": 75, "shift": 2}
REHEARSING_SECONDS = 20
# Loading, checking, saving and drawing.
JOB_SECONDS = 3


class _Facts(NamedTuple):
    train: int
    test: int
    classes: int
    side: int


def job_seconds(jobs: Sequence[Job]) -> dict[Path, float]:
    """By folder. A job that neither trains nor evaluates is short."""
    paces = _Paces()
    seconds = {job.folder: float(JOB_SECONDS) for job in jobs}
    for job in jobs:
        if isinstance(job, Training):
            seconds[job.folder] += _training(job, paces)
        elif isinstance(job, EvaluationJob):
            seconds[job.folder] += _evaluation(job, paces)
    return seconds


def _training(job: Training, paces: "_Paces") -> float:
    config = paces.config(job)
    whole = paces.facts(config.data).train
    held_out = min(config.data.validation_images, whole // 10)
    images = min(whole - held_out, config.data.train_images or whole)
    return training_seconds(config, paces.of(config), images, held_out, _steps_done(job))


def _steps_done(job: Training) -> int:
    try:
        return read_checkpoint(job.folder / LAST).step
    except InputError:
        return 0


def _evaluation(job: EvaluationJob, paces: "_Paces") -> float:
    name, suite = job.images[0].name, Suite.model_validate(job.suite)
    untrained = {"model.name": job.model, "data.name": name, "data.root": job.root, "objective": "nat"}
    config = paces.config(job.after) if job.after else read_config(Settings(flags=untrained.items()))
    _, whole, classes, _ = paces.facts(config.data)
    images = min(whole, job.options["samples"] or whole) * (1 + FURTHER_SETS[suite.images])
    random = config.reit is not None and job.options["reit"] is not None
    passes = expected_passes(suite, images, classes, random, repeats=job.options["repeats"])
    return passes * paces.of(config).validation_pass


class _Paces:
    """Rehearses each kind of training for as long as there is time, and then scales the nearest rehearsal."""

    def __init__(self) -> None:
        self._until = time.monotonic() + REHEARSING_SECONDS
        self._configs: dict[Path, FitConfig] = {}
        self._opened: dict[tuple[str, str | None], _Facts] = {}
        self._operations: dict[str, int] = {}
        self._rehearsed: dict[str, tuple[FitConfig, Pace]] = {}

    def config(self, job: Training) -> FitConfig:
        if job.folder not in self._configs:
            self._configs[job.folder] = read_config(Settings(flags=job.flags()))
        return self._configs[job.folder]

    def facts(self, data: DataSpec) -> _Facts:
        known = known_set(data.name)
        if known.name in SET_SIZES:
            return _Facts(*SET_SIZES[known.name], known.class_count, known.side or PHOTO_SIZE)
        if (key := (known.name, data.root)) not in self._opened:
            found = open_dataset(DataSpec(*key, stand_ins=data.stand_ins))
            sizes = len(found.train) + len(found.validation), len(found.test or ())
            self._opened[key] = _Facts(*sizes, len(found.class_names), found.native_size)
        return self._opened[key]

    def of(self, config: FitConfig) -> Pace:
        _, _, classes, side = self.facts(config.data)
        size, names = config.data.size or side, tuple(map(str, range(classes)))
        spec = config.model.spec(names, size)
        kind = repr((spec, size, type(config.objective), config.objective.attack_steps, config.optimizer.name))
        # A factory's model cannot be built without its weights, to count its operations.
        is_due = not self._rehearsed or config.model.factory or time.monotonic() < self._until
        if kind not in self._rehearsed and is_due:
            shape = 2 * config.data.batch_size, side, side, 3
            noise = ArrayImages.of(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), [0] * shape[0])
            self._rehearsed[kind] = config, rehearse(config, Splits(names, side, size, noise, noise, noise, ""))
        if kind in self._rehearsed:
            return self._rehearsed[kind][1]

        if repr(spec) not in self._operations:
            self._operations[repr(spec)] = _operations(spec)
        operations = self._operations[repr(spec)]
        other, pace = min(self._rehearsed.values(), key=lambda each: abs(np.log(each[1].pass_operations / operations)))
        growth = operations / pace.pass_operations
        return replace(
            pace,
            image=pace.image * growth * _step_passes(config) / _step_passes(other),
            validation_pass=pace.validation_pass * growth,
            pass_operations=operations,
        )


def _operations(spec: ModelSpec) -> int:
    with seeded(0), torch.device("meta"):
        return pass_operations(build(spec).eval(), torch.empty(1, 3, spec.image_size, spec.image_size))


def _step_passes(config: FitConfig) -> int:
    """An objective that keeps `Objective.loss` trains on one batch, and the others on a clean one too."""
    return 2 * config.objective.attack_steps + (3 if type(config.objective).loss is Objective.loss else 7)
