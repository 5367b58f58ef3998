"""An attack that sees the model's scores, and no gradient."""

import torch

from robustvit.attacks.blocks import sweeps
from robustvit.attacks.queries import Queries
from robustvit.attacks.square import FIRST_AREA, LAST_AREA, with_random_square
from robustvit.threats import Linf

FIRST_GRID = 4


def score_search(queries: Queries) -> None:
    """Change one square of the best point at a time, and keep the change if the margin rises."""
    images, threat = queries.images, queries.threat
    if len(index := queries.active):
        stripes = torch.randn_like(images[index, :, :1]).sign().expand_as(images[index])
        queries.within(threat.of(index).step(images[index], stripes, images[index], threat.eps), index)
    for number, block in enumerate(sweeps(images.shape[1:], FIRST_GRID)):
        if not len(index := queries.active):
            return
        points, clean, part = queries.best[index], images[index], (slice(None), *block)
        if isinstance(threat, Linf):
            points[part] = clean[part] + torch.where((points - clean)[part].mean((2, 3), keepdim=True) > 0, -1, 1)
        else:
            area = FIRST_AREA * (LAST_AREA / FIRST_AREA) ** (number / queries.limit)
            points = with_random_square(points, clean, threat.of(index), area)
        queries.within(points, index)
