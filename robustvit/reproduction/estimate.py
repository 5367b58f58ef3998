"""How long the jobs will take. The first few models are timed, and the rest follow from their operations."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import log
from pathlib import Path
from typing import NamedTuple

import torch

from robustvit.config.settings import Settings
from robustvit.data.known import PHOTO_SIZE, known_set
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError
from robustvit.evaluation.cost import expected_passes
from robustvit.models.build import new_classifier
from robustvit.models.checkpoint import read_checkpoint
from robustvit.models.encoders import model_to_harden
from robustvit.models.timing import pass_operations
from robustvit.reproduction.evaluation_job import Evaluation
from robustvit.reproduction.jobs import Job, Training
from robustvit.results.run import LAST
from robustvit.seeding import seeded
from robustvit.training.config import FitConfig, read_config
from robustvit.training.estimate import Pace, measure_pace, training_seconds

# Training and test images, known without opening or downloading a set.
SET_SIZES = {
    "cifar10": (50_000, 10_000),
    "cifar100": (50_000, 10_000),
    "imagenette": (9_469, 3_925),
    "tiny_imagenet": (100_000, 10_000),
    "imagenet": (1_281_167, 50_000),
}
# In test sets: 15 corruptions at 5 severities, and the three shifted sets, each beside the clean one.
SUITE_SIZES = {"test": 1, "robustbench": 1, "corruptions": 76, "shift": 3}
TIMING_SECONDS = 20
# Loading, checking, saving and drawing.
JOB_SECONDS = 3


class _Sizes(NamedTuple):
    train: int
    test: int
    classes: int
    side: int


def job_seconds(jobs: Sequence[Job]) -> dict[Path, float]:
    """By folder."""
    estimator = _Estimator()
    return {job.folder: JOB_SECONDS + estimator.seconds(job) for job in jobs}


class _Estimator:
    def __init__(self) -> None:
        self._timing_ends = time.monotonic() + TIMING_SECONDS
        self._opened: dict[tuple[str, str | None], _Sizes] = {}
        self._paces: dict[str, Pace] = {}

    def seconds(self, job: Job) -> float:
        if isinstance(job, Training):
            return self._training(job)
        # A job that neither trains nor evaluates is short.
        return self._evaluation(job) if isinstance(job, Evaluation) else 0

    def _training(self, job: Training) -> float:
        config, steps_done = job.config(), 0
        with suppress(InputError):
            steps_done = read_checkpoint(job.folder / LAST).step
        whole = self._sizes(config.data).train
        held_out = min(config.data.validation_images, whole // 10)
        images = min(whole - held_out, config.data.train_images or whole)
        return training_seconds(config, self._pace(config), images, held_out, steps_done)

    def _evaluation(self, job: Evaluation) -> float:
        test, suite = job.datasets[0], job.read_suite()
        published = {"model.name": job.model, "data.name": test.name, "data.root": test.root}
        config = job.after.config() if job.after else read_config(Settings(flags=published.items()))
        sizes = self._sizes(config.data)
        images = min(sizes.test, job.options["samples"] or sizes.test) * SUITE_SIZES[suite.images]
        is_random = config.reit is not None and job.options["reit"] is not None
        passes = expected_passes(suite, images, sizes.classes, is_random, repeats=job.options["repeats"])
        return passes * self._pace(config).validation_pass

    def _sizes(self, data: DataSpec) -> _Sizes:
        known = known_set(data.name)
        if known.name in SET_SIZES:
            return _Sizes(*SET_SIZES[known.name], known.class_count, known.side or PHOTO_SIZE)
        if (key := (known.name, data.root)) not in self._opened:
            found = open_dataset(data, labelled=False)
            counts = len(found.train) + len(found.validation), len(found.test or ())
            self._opened[key] = _Sizes(*counts, len(found.class_names), found.native_size)
        return self._opened[key]

    def _pace(self, config: FitConfig) -> Pace:
        sizes = self._sizes(config.data)
        side, names = config.data.size or sizes.side, tuple(map(str, range(sizes.classes)))
        build = partial(new_classifier, config.model, names, side, config.reit)
        # Neither an encoder nor a factory's model can be built without its weights, to count its operations.
        needs_weights = config.model.factory or not config.objective.trains_head
        if needs_weights and not config.model.factory:
            build = partial(model_to_harden, replace(config.model, pretrained=True), (), needs_classes=False)
        model = replace(config.model, pretrained=False, weights_key=None)
        if (key := repr((model, sizes.classes, side, config.reit, config.optimizer.name))) not in self._paces:
            with seeded(0):
                if not self._paces or needs_weights or time.monotonic() < self._timing_ends:
                    images = torch.rand(config.data.batch_size, 3, side, side)
                    self._paces[key] = measure_pace(config, build(), images)
                else:
                    with torch.device("meta"):
                        operations = pass_operations(build().eval(), torch.empty(1, 3, side, side))
                    nearest = min(self._paces.values(), key=lambda pace: abs(log(pace.operations / operations)))
                    self._paces[key] = nearest.scaled_to(operations)
        return self._paces[key]
