"""A black-box attack: random search with square patches, after Andriushchenko et al. (2020)."""

import math

import torch
from torch import Tensor

from robustvit.attacks.margin import clearly_wrong, margin
from robustvit.attacks.pgd import Model
from robustvit.threats import Threat

# The share of the image under a patch falls geometrically between these.
FIRST_AREA, LAST_AREA = 0.3, 0.003


@torch.no_grad()
def square_search(
    model: Model, images: Tensor, labels: Tensor, threat: Threat, queries: int, stop_early: bool = True
) -> Tensor:
    """The point of highest margin found for each image in `queries` calls of `model`, with no gradient."""
    stripes = _signs(images, images.shape[1], 1, images.shape[3]).expand_as(images)
    best = threat.step(images, stripes, images, threat.eps)
    best_margin = margin(model(best), labels)
    active = torch.arange(len(images), device=images.device)

    for query in range(1, queries):
        area = FIRST_AREA * (LAST_AREA / FIRST_AREA) ** (query / queries)
        proposal = with_random_square(best[active], images[active], threat.of(active), area)

        logits = model(proposal)
        margins = margin(logits, labels[active])
        # Ties are taken, so that the search keeps moving where the output is flat.
        better = margins >= best_margin[active]
        best[active[better]], best_margin[active[better]] = proposal[better], margins[better]
        if stop_early:
            active = active[~clearly_wrong(logits, labels[active])]
        if not len(active):
            break
    return best


def with_random_square(points: Tensor, images: Tensor, threat: Threat, area: float) -> Tensor:
    """Points with one random square, on this share of the image, pushed to a random colour."""
    _, channels, height, width = images.shape
    side = max(1, round(math.sqrt(area * height * width)))
    square = _band(images, height, side)[:, None, :, None] * _band(images, width, side)[:, None, None, :]
    return threat.jump(points, square * _signs(images, channels, 1, 1), images, area)


def _signs(images: Tensor, *shape: int) -> Tensor:
    return torch.randint(2, (len(images), *shape), device=images.device) * 2.0 - 1


def _band(images: Tensor, length: int, side: int) -> Tensor:
    """(N, length) masks, each with a run of `side` ones at a random place."""
    first = torch.randint(max(1, length - side + 1), (len(images), 1), device=images.device)
    offset = torch.arange(length, device=images.device) - first
    return (offset >= 0) & (offset < side)
