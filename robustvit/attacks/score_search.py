"""An attack that sees the model's scores, and no gradient."""

from itertools import chain, count, islice

import torch
from torch import Tensor

from robustvit.attacks.blocks import sweeps
from robustvit.attacks.queries import Queries
from robustvit.attacks.square import FIRST_AREA, LAST_AREA, with_random_square
from robustvit.threats import Linf

FIRST_GRID = 4
# An image's scores are flat once more than this many of its queries, and more than this share of them, were ties.
FEW_TIES, FEW_TIES_SHARE = 20, 0.5


def score_search(queries: Queries) -> None:
    """As Square (Andriushchenko et al. 2020): from stripes, change one square at a time, and keep it if that helps.

    It leaves the images whose scores are flat, as after rounding, which are then still `active`.
    """
    images, threat = queries.images, queries.threat
    if len(index := queries.active):
        stripes = torch.randn_like(images[index, :, :1]).sign().expand_as(images[index])
        queries.within(threat.of(index).step(images[index], stripes, images[index], threat.eps), index)
    if isinstance(threat, Linf):
        _flip_blocks(queries)
        return
    for number in count():
        if not len(index := _guided(queries)):
            return
        area = FIRST_AREA * (LAST_AREA / FIRST_AREA) ** (number / queries.limit)
        queries.within(with_random_square(queries.best[index], images[index], threat.of(index), area), index)


def _guided(queries: Queries) -> Tensor:
    index = queries.active
    return index[queries.ties[index] <= (FEW_TIES_SHARE * queries.spent[index]).clamp_min(FEW_TIES)]


def _flip_blocks(queries: Queries) -> None:
    """The largest blocks are tried both ways, as they may still hold stripes, which lean neither way."""
    shape = queries.images.shape[1:]
    largest = list(islice(sweeps(shape, FIRST_GRID), shape[0] * FIRST_GRID**2))
    tries = [(block, sign) for block in largest for sign in (1, -1)]
    for block, sign in chain(tries, ((block, None) for block in sweeps(shape, 2 * FIRST_GRID))):
        if not len(index := _guided(queries)):
            return
        points, clean, part = queries.best[index], queries.images[index], (slice(None), *block)
        opposite = torch.where((points - clean)[part].mean((2, 3), keepdim=True) > 0, -1, 1)
        points[part] = clean[part] + (opposite if sign is None else sign)
        queries.within(points, index)
