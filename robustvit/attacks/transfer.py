"""Examples that are made on one model, a surrogate, to fool another."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.margin import class_margins, targeted_margin
from robustvit.attacks.momentum_pgd import momentum_pgd
from robustvit.attacks.pgd import Model, cross_entropy
from robustvit.threats import Threat

STEPS, TARGETS = 10, 4
SMALLEST_SCALE = 0.85
CANDIDATES = 2 + TARGETS


def with_input_diversity(model: Model) -> Model:
    """`model`, shown each batch shrunk by a random share and placed at random (Xie et al. 2019)."""

    def forward(images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        scale = SMALLEST_SCALE + (1 - SMALLEST_SCALE) * torch.rand(()).item()
        rows, columns = max(1, round(scale * height)), max(1, round(scale * width))
        top, left = (int(torch.randint(room + 1, ())) for room in (height - rows, width - columns))
        shrunk = F.interpolate(images, (rows, columns), mode="bilinear")
        return model(F.pad(shrunk, (left, width - columns - left, top, height - rows - top), mode="replicate"))

    return forward


def transfer_examples(
    surrogate: Model, images: Tensor, labels: Tensor, threat: Threat, batch_size: int
) -> Iterator[Tensor]:
    """Up to `CANDIDATES` examples for each image. All go on past the surrogate's boundary.

    Input diversity helps between undefended models, and hinders between robust ones, so there are both kinds.
    """
    attack = partial(momentum_pgd, images=images, labels=labels, threat=threat, steps=STEPS, batch_size=batch_size)
    yield attack(surrogate, start=images, loss=cross_entropy)[0]
    yield attack(with_input_diversity(surrogate), start=images, loss=cross_entropy, first_step=1.0, draws=2)[0]
    with torch.no_grad():
        margins = class_margins(surrogate(images), labels)
    for targets in margins.topk(min(TARGETS, margins.shape[1] - 1)).indices.T:
        yield attack(surrogate, start=images, loss=targeted_margin, target=torch.stack([labels, targets], 1))[0]
