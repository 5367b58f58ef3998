"""The test images that an export is checked on, and attacks on them that an image file can hold."""

import copy
import logging
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from robustvit.attacks.pgd import ascend, pgd
from robustvit.data.eval_sets import open_test_set
from robustvit.data.images import ImageSet
from robustvit.data.spec import DataSpec
from robustvit.evaluation.classes import match_classes
from robustvit.evaluation.image_sets import NamedSet
from robustvit.models.checkpoint import Header
from robustvit.models.classifier import Classifier
from robustvit.threats import Threat

log = logging.getLogger(__name__)
BATCH_SIZE = 16
# Draws of a random model behind each gradient (EOT).
DRAWS = 8


@dataclass(frozen=True)
class Sample:
    """`images` labelled as the models label them, the `threat` of the attacks, and the `device` that they run on."""

    images: ImageSet
    threat: Threat
    device: torch.device

    @classmethod
    def of_runs(
        cls, runs: Sequence[Header], data: DataSpec, count: int | None, threat: Threat, device: torch.device
    ) -> Self:
        """A seeded sample of the images that none of the runs has seen."""
        card = runs[-1].card
        test = open_test_set(data, reduce(operator.or_, (run.card.seen for run in runs)), card.preprocess)
        images = test.images.sample(count or len(test.images), seed=0)
        for assumption in (*test.assumptions, *card.assumptions("classes")):
            log.warning(assumption)
        named = NamedSet("clean", images, test.class_names)
        classes = match_classes(named, card.classes, len(runs[-1].spec.class_names))
        outputs = classes.positions if classes.keep is None else np.array(classes.keep)
        return cls(replace(images, labels=outputs[images.labels]), threat, device)

    def batches(self, task: str) -> Iterator[ImageSet]:
        with tqdm(total=len(self.images), desc=task, unit=" images", leave=False, disable=None) as bar:
            for start in range(0, len(self.images), BATCH_SIZE):
                yield (batch := self.images.subset(range(len(self.images))[start : start + BATCH_SIZE]))
                bar.update(len(batch))


def read_for(model: Classifier, images: ImageSet) -> Tensor:
    """As the model's card frames them, and rounded to 8 bits, as a file holds them."""
    return images.read(range(len(images)), model.card.preprocess).mul(255).round() / 255


class EightBitAttack:
    """Attacks the PyTorch model behind an export. Its examples can be saved as PNGs, and are still within eps."""

    def __init__(self, model: Classifier, sample: Sample) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False).to(sample.device)
        self.threat, self.device = sample.threat, sample.device
        self.draws = 1 if model.spec.reit is None else DRAWS

    def __call__(self, images: Tensor, labels: Tensor, steps: int) -> Tensor:
        """FGSM if `steps` is 1, and else PGD."""
        images, labels = images.to(self.device), labels.to(self.device)
        threat = self.threat.fitted((0, *images.shape[1:]))
        if steps == 1:
            found = ascend(
                self.model, images, labels, threat, start=images, steps=1, step_size=threat.eps, draws=self.draws
            )
        else:
            found = pgd(self.model, images, labels, threat, steps, self.draws)
        # Towards the clean image, in any norm. The factor keeps 7.99999 levels from falling to 7.
        levels = ((found - images) * 255 * (1 + 1e-4)).trunc()
        return ((images * 255).round() + levels).cpu() / 255
