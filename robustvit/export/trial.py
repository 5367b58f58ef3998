"""The test images that an export is measured on, and attacks on them that an image file can hold."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from robustvit.attacks.pgd import ascend
from robustvit.data.catalogue import TestSet
from robustvit.data.images import ImageSet
from robustvit.errors import InputError
from robustvit.export.graph import Graph
from robustvit.models.spec import is_unnamed
from robustvit.threats import Threat

BATCH_SIZE = 16
# Draws of a random model behind each gradient (EOT).
DRAWS = 8


@dataclass(frozen=True)
class Trial:
    """`images` labelled as the model labels them, a `threat` that has a resolution, and the `device` for attacks."""

    images: ImageSet
    threat: Threat
    device: torch.device

    @classmethod
    def of(
        cls, test: TestSet, class_names: Sequence[str], samples: int | None, threat: Threat, device: torch.device
    ) -> Self:
        """A seeded sample, with its classes matched to the model's by name."""
        images = test.images.sample(samples or len(test.images), seed=0)
        if is_unnamed(class_names) and len(class_names) == len(test.class_names):
            class_names = test.class_names
        names = [test.class_names[label] for label in images.labels]
        if strangers := set(names) - set(class_names):
            raise InputError(f"the images' class {min(strangers)} is not one of the model's, such as {class_names[0]}")
        return cls(replace(images, labels=np.array([class_names.index(name) for name in names])), threat, device)

    def batches(self, task: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Images and labels. The images are rounded to 8 bits, as a file holds them."""
        assert self.threat.resolution is not None
        with tqdm(total=len(self.images), desc=task, unit=" images", leave=False, disable=None) as bar:
            for rows in torch.arange(len(self.images)).split(BATCH_SIZE):
                images = self.images.read(rows.numpy(), self.threat.resolution)
                yield images.mul(255).round() / 255, torch.from_numpy(self.images.labels)[rows]
                bar.update(len(rows))


class FileAttack:
    """Attacks the PyTorch model behind a graph, as an exported file has no gradients."""

    def __init__(self, graph: Graph, trial: Trial) -> None:
        self.model = copy.deepcopy(graph.classifier).requires_grad_(False).to(trial.device)
        self.threat, self.device = trial.threat, trial.device
        self.draws = DRAWS if graph.noise_size else 1

    def __call__(self, images: Tensor, labels: Tensor, steps: int) -> Tensor:
        """FGSM if `steps` is 1, and else PGD. From 8-bit images to 8-bit images that are still within eps."""
        images, labels, threat = images.to(self.device), labels.to(self.device), self.threat
        start = images if steps == 1 else threat.random_start(images)
        size = threat.eps if steps == 1 else threat.eps / 4
        found = ascend(self.model, images, labels, threat, start=start, steps=steps, step_size=size, draws=self.draws)
        # Towards the clean image, in any norm. The factor keeps 7.99999 levels from falling to 7.
        levels = ((found - images) * 255 * (1 + 1e-4)).trunc()
        return ((images * 255).round() + levels).cpu() / 255
