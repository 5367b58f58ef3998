"""The job that certifies a smoothed model."""

from collections.abc import Iterator
from dataclasses import asdict
from math import inf, prod
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from robustvit.errors import InputError
from robustvit.evaluation.image_sets import ImageSets
from robustvit.evaluation.job import Chunk, Job
from robustvit.evaluation.measure import CHUNK_VALUES
from robustvit.evaluation.opened_model import OpenedModel
from robustvit.evaluation.smoothing import RISK, Smoothing, certify_chunk
from robustvit.evaluation.victim import Victim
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
from robustvit.seeding import seeded

# A kill loses at most one chunk, so a chunk has no more than these images, and about these draws.
CHUNK_IMAGES, CHUNK_DRAWS = 64, 2**17
TIMED_IMAGES = 32
# Smoothing that costs more accuracy than this is worth a warning.
LARGE_LOSS = 0.2
UNUSED_TO_NOISE = (
    "The model is much less accurate under this noise than without it, so little can be proven. "
    "Train it with --objective=gaussian at this sigma, or certify at a smaller one."
)
ONE_ANSWER = "The smoothed model gives the same answer to every image, so its radii are no sign of robustness."


class Certification(Job[CertifiedPart, Certificate]):
    store_type = CertificateStore
    shorter = "certify fewer images with --samples, or take fewer --draws"

    def __init__(
        self, victim: Victim, opened: OpenedModel, sets: ImageSets, command: str, smoothing: Smoothing
    ) -> None:
        if victim.multi_label:
            raise InputError("a certificate is for one class for each image, and these images have many labels")
        if victim.batch_dependent:
            raise InputError(
                "the model's answer for an image depends on the rest of its batch, so its draws are not independent "
                "and prove nothing: give its normalisation layers running statistics"
            )
        super().__init__(victim, opened, sets, command)
        self.smoothing = smoothing

    def _title(self) -> str:
        return f"Certifying at sigma {self.smoothing.sigma:g}"

    def _settings(self) -> dict[str, Any]:
        chunk = len(self._split(len(self.clean.images))[0])
        return asdict(self.smoothing) | {
            "resolution": self.sets.side,
            "chunk": chunk,
            "thresholds": self.opened.thresholds,
        }

    def _seconds(self, images: int) -> float:
        size = min(self.victim.batch_size, TIMED_IMAGES)
        first, _ = self._read(self.clean, range(min(size, len(self.clean.images))))
        batch = first[torch.arange(size) % len(first)].to(self.victim.device)
        return pass_seconds(self.victim, batch) * images * self.smoothing.expected_passes

    def _split(self, images: int) -> list[range]:
        length = max(1, min(CHUNK_IMAGES, CHUNK_DRAWS // self.smoothing.draws, CHUNK_VALUES // prod(self.sets.shape)))
        return [range(first, min(first + length, images)) for first in range(0, images, length)]

    def _measure(self, chunk: Chunk, folder: Path | None) -> CertifiedPart:
        """Its random numbers depend on no other chunk."""
        images, labels = (each.to(self.victim.device) for each in self._read(chunk.found, chunk.rows))
        ids = [chunk.found.images.ids[row] for row in chunk.rows]
        with seeded(int(np.random.SeedSequence([self.sets.seed, chunk.number]).generate_state(1)[0])):
            return certify_chunk(self.victim, self.smoothing, images, labels, ids)

    def _summarise(self, parts: Iterator[CertifiedPart]) -> Certificate:
        smoothing, chunks = self.smoothing, list(parts)
        images = [image for part in chunks for image in part.images]
        inconclusive = list(dict.fromkeys(reason for part in chunks for reason in part.inconclusive))
        broken_at = [inf if image.broken_at is None else image.broken_at for image in images]
        attacked = {at: fmean(each > at for each in broken_at) for at in smoothing.radii}
        proven = {at: fmean(image.radius > at for image in images) for at in smoothing.radii}
        plain, answers = fmean(image.plain for image in images), {image.prediction for image in images} - {None}
        signs = {
            UNUSED_TO_NOISE: plain - proven[0] > LARGE_LOSS,
            ONE_ANSWER: len(answers) == 1 < len({image.label for image in images}),
        }
        return Certificate(
            sigma=smoothing.sigma,
            draws=smoothing.draws,
            risk=RISK,
            seed=self.sets.seed,
            samples=len(images),
            largest_radius=smoothing.largest_radius,
            plain_accuracy=plain,
            abstained=fmean(image.prediction is None for image in images),
            mean_radius=fmean(image.radius for image in images),
            proven=proven,
            attacked=attacked if smoothing.attack and not inconclusive else {},
            passes=sum(part.passes for part in chunks),
            warnings=[text for text, is_seen in signs.items() if is_seen and len(images) >= FEWEST_IMAGES],
            inconclusive=inconclusive,
            radii=_radii(images),
        )

    def _read_result(self, folder: Path) -> Certificate:
        certificate = read_certificate(folder)
        certificate.radii = _radii(read_certified_images(folder))
        return certificate


def _radii(images: list[CertifiedImage]) -> torch.Tensor:
    return torch.tensor([image.radius for image in images])
