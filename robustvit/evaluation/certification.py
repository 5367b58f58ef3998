"""Certifying a model on a set of images, one chunk at a time, in memory or into a folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from math import inf, prod
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch

from robustvit.durations import spell_cost
from robustvit.errors import InputError, require_range
from robustvit.evaluation.choices import OpenedModel
from robustvit.evaluation.crops import read_cropped
from robustvit.evaluation.identity import ImageHashes, behaviour, hash_images, in_terms_of
from robustvit.evaluation.image_sets import ImageSets, match_classes
from robustvit.evaluation.job import library_versions
from robustvit.evaluation.measure import CHUNK_VALUES
from robustvit.evaluation.progress import Meter
from robustvit.evaluation.smoothing import RISK, Smoothing, certify_images
from robustvit.evaluation.victim import RANDOMNESS_IMAGES, Victim
from robustvit.models.state import Loan, borrowed
from robustvit.models.timing import pass_seconds
from robustvit.results.certificate import (
    Certificate,
    CertificateStore,
    CertifiedImage,
    CertifiedPart,
    read_certificate,
    read_certified_images,
)
from robustvit.results.chance import FEWEST_IMAGES
from robustvit.results.report import Source
from robustvit.seeding import seeded

log = logging.getLogger(__name__)
# A kill loses at most one chunk, so a chunk has no more than these images, and about these draws.
CHUNK_IMAGES, CHUNK_DRAWS = 64, 2**17
# Smoothing that costs more accuracy than this is worth a warning.
LARGE_LOSS = 0.2
UNUSED_TO_NOISE = (
    "The model is much less accurate under this noise than without it, so little can be proven. "
    "Train it with --objective=gaussian at this sigma, or certify at a smaller one."
)
ONE_ANSWER = "The smoothed model gives the same answer to every image, so its radii are no sign of robustness."
NO_GRADIENT = "The model has no gradient, so the attacked accuracy is probably far too high. The proofs hold."


@dataclass(frozen=True)
class Settings:
    """`side` is that at which the images get their noise, or None for their own."""

    smoothing: Smoothing
    side: int | None
    seed: int
    batch_size: int
    command: str

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**32 - 1)
        require_range("batch_size", self.batch_size, 1)


@contextmanager
def prepared(opened: OpenedModel, sets: ImageSets, settings: Settings, device: torch.device) -> Iterator["Certifier"]:
    """Borrow the model, and try it on the first few images."""
    with borrowed(opened.model, device) as loan, Meter() as meter:
        yield Certifier(opened, loan, meter, sets, settings)


class Certifier:
    def __init__(self, opened: OpenedModel, loan: Loan, meter: Meter, sets: ImageSets, settings: Settings) -> None:
        self.opened, self.sets, self.settings = opened, sets, settings
        self.found = next(iter(sets))
        self.images, self.size = self.found.images, settings.side or sets.clean.native_size
        self.crop = None if self.images.side else opened.crop
        self.first_images = self._read(range(min(RANDOMNESS_IMAGES, len(self.images))))
        with seeded(settings.seed):
            self.victim = Victim(loan, self.first_images, settings.batch_size, meter)
        if self.victim.batch_dependent:
            raise InputError(
                "the model's answer for an image depends on the rest of its batch, so its draws are not independent "
                "and prove nothing: give its normalisation layers running statistics"
            )
        self.victim.keep, _, self.positions = match_classes(self.found, opened.class_names, self.victim.outputs)
        self._examination = self.victim.passes

        by_memory = CHUNK_VALUES // prod(self.images.shape(self.size))
        length, count = max(1, min(CHUNK_IMAGES, CHUNK_DRAWS // settings.smoothing.draws, by_memory)), len(self.images)
        self.chunks = [range(first, min(first + length, count)) for first in range(0, count, length)]

    @cached_property
    def hashes(self) -> ImageHashes:
        return hash_images([self.found])

    def estimate(self, folder: Path | None) -> str:
        """For what `folder` lacks. It refuses one that holds another certification."""
        left = len(self.images)
        if folder:
            store = CertificateStore(folder)
            store.require_same(self._request(store))
            done = (chunk for number, chunk in enumerate(self.chunks) if store.finished or store.has_part(number))
            left -= sum(map(len, done))
        batch = self.first_images[torch.arange(min(self.settings.batch_size, 32)) % len(self.first_images)]
        with seeded(self.settings.seed):
            a_pass = pass_seconds(self.victim, batch.to(self.victim.device))
        seconds = a_pass * left * self.settings.smoothing.expected_passes
        return spell_cost(seconds, "certify fewer images with --samples, or take fewer --draws")

    def into(self, folder: Path) -> Certificate:
        """Write the results to `folder`, going on from whatever this same request has left there."""
        store = CertificateStore(folder)
        with store.claimed(self._request(store)):
            sigma, count = self.settings.smoothing.sigma, f"{len(self.images):,}"
            log.info("Certifying %s images at sigma %g, into %s", count, sigma, folder)
            if store.finished:
                certificate = read_certificate(folder)
                certificate.radii = _radii(read_certified_images(folder))
                return certificate
            parts = list(self._parts(store))
            certificate = self._summarise(parts)
            certificate.source = self._source()
            store.finish(certificate, [image for part in parts for image in part.images])
        return certificate

    def in_memory(self) -> Certificate:
        return self._summarise(list(self._parts(None)))

    def _parts(self, store: CertificateStore | None) -> Iterator[CertifiedPart]:
        for number, chunk in enumerate(self.chunks):
            if store and store.has_part(number):
                part = store.part(number)
            else:
                part = self._certify(number, chunk)
                if store:
                    store.save_part(number, part)
            yield part

    def _certify(self, number: int, chunk: range) -> CertifiedPart:
        """Its random numbers depend on no other chunk."""
        victim, smoothing, before = self.victim, self.settings.smoothing, self.victim.passes
        victim.meter.chunk(chunk.start, len(chunk), len(self.images), lambda _: len(chunk) * smoothing.expected_passes)
        images, ids = self._read(chunk).to(victim.device), [self.images.ids[row] for row in chunk]
        labels = torch.from_numpy(self.positions[self.images.labels[chunk]]).to(victim.device)
        with seeded(int(np.random.SeedSequence([self.settings.seed, number]).generate_state(1)[0])):
            return CertifiedPart(certify_images(victim, smoothing, images, labels, ids), victim.passes - before)

    def _read(self, rows: range) -> torch.Tensor:
        return read_cropped(self.images, rows, self.size, self.crop)

    def _summarise(self, parts: list[CertifiedPart]) -> Certificate:
        smoothing, images = self.settings.smoothing, [image for part in parts for image in part.images]
        broken_at = [inf if image.broken_at is None else image.broken_at for image in images]
        proven = {at: fmean(image.radius > at for image in images) for at in smoothing.radii}
        plain, answers = fmean(image.plain for image in images), {image.prediction for image in images} - {None}
        telling = len(images) >= FEWEST_IMAGES
        signs = {
            UNUSED_TO_NOISE: telling and plain - proven[0] > LARGE_LOSS,
            ONE_ANSWER: telling and len(answers) == 1 < len({image.label for image in images}),
            NO_GRADIENT: smoothing.attack and not self.victim.differentiable,
        }
        return Certificate(
            sigma=smoothing.sigma,
            draws=smoothing.draws,
            risk=RISK,
            seed=self.settings.seed,
            samples=len(images),
            largest_radius=smoothing.largest_radius,
            plain_accuracy=plain,
            abstained=fmean(image.prediction is None for image in images),
            mean_radius=fmean(image.radius for image in images),
            proven=proven,
            attacked={at: fmean(each > at for each in broken_at) for at in smoothing.radii if smoothing.attack},
            passes=self._examination + sum(part.passes for part in parts),
            warnings=self.sets.warnings + [text for text, seen in signs.items() if seen],
            versions=library_versions(),
            command=self.settings.command,
            radii=_radii(images),
        )

    def _source(self) -> Source:
        source = self.opened.source | {"data": self.sets.spec.name, "root": self.sets.spec.root}
        source |= {"images_sha256": self.hashes.content, "sample_sha256": self.hashes.sample}
        source |= {"crop": self.crop and asdict(self.crop), "resolution": self.settings.side}
        source |= {"batch_size": self.settings.batch_size, "device": str(self.victim.model_device)}
        return cast(Source, source)

    def _request(self, store: CertificateStore) -> dict[str, Any]:
        source = self._source()
        request: dict[str, Any] = {"model": [source["model"], source["weights_sha256"], source["reit"]]}
        request |= {"images": self.hashes.content, "resolution": self.settings.side, "crop": source["crop"]}
        request |= asdict(self.settings.smoothing) | {"seed": self.settings.seed, "chunk": len(self.chunks[0])}
        return in_terms_of(store.request, request | behaviour(self.victim))


def _radii(images: list[CertifiedImage]) -> torch.Tensor:
    return torch.tensor([image.radius for image in images])
