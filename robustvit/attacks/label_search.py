"""Attacks that see only the answer. Both hold a misclassified point outside the threat, and bring it nearer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from robustvit.attacks.blocks import sweeps
from robustvit.attacks.queries import Queries
from robustvit.threats import Ball, Linf
from robustvit.threats.l2 import unit_length

RANDOM_STARTS, FIRST_GRID = 6, 2
# As shares of the radius: how near to the boundary a start is brought, and the nearest that anything is.
START_TOLERANCE, FINEST_TOLERANCE = 0.05, 0.0007
# A block is worth about its share of the image. These multiples of that are the tolerance, and what a flip must gain.
TOLERANCE, LEAST_GAIN = 0.5, 0.3
# For L2: the probes behind each estimate of the boundary's normal, their size in pixel values, and their grid.
PROBES, PROBE_SIZE, PROBE_GRID = 50, 0.015, 12


def label_search(queries: Queries, guesses: Sequence[Tensor], others: Sequence[Tensor]) -> int:
    """Attack the `active` images. Returns how many of them had no misclassified point to start from.

    Args:
        guesses: Examples for the images from a surrogate, whose directions are tried first.
        others: Images that may get a wrong answer, for the images that nothing else is found for.
    """
    rays, images, index = _Rays(queries), queries.images, queries.active
    for guess in guesses:
        rays.offer((guess - images).sign() if rays.is_linf else guess - images)
    for _ in range(RANDOM_STARTS):
        rays.offer(torch.randn_like(images[:, :, :1, :1]).sign().expand_as(images), only_if_lost=bool(guesses))
    for other in others:
        rays.offer(other - images, only_if_lost=rays.is_linf or bool(guesses))
    if rays.is_linf:
        _flip_blocks(rays)
    else:
        _follow_normals(rays)
    return int((~queries.broken & rays.radii.isinf())[index].sum())


class _Rays:
    """For each image, a direction and the least radius along it that is known to be misclassified."""

    def __init__(self, queries: Queries) -> None:
        assert isinstance(queries.threat, Ball)
        self.queries, self.images, self.threat = queries, queries.images, queries.threat
        self.is_linf = isinstance(self.threat, Linf)
        self.directions = torch.ones_like(self.images)
        self.radii = self.images.new_full((len(self.images),), torch.inf)
        # With each pixel rounded at a place of its own, radii between two 8-bit levels differ too.
        self._dither = (torch.rand_like(self.images[:1]) - 0.5) * 0.998 / 255

    def offer(self, directions: Tensor, only_if_lost: bool = False) -> None:
        """Take each image's direction where it is misclassified nearer than the one held. Its length is its far end."""
        index = self.queries.active
        index = index[self.radii[index].isinf()] if only_if_lost else index
        if len(index):
            far = 1 if self.is_linf else self.threat.measure(directions[index]).flatten()
            self.try_out(directions[index], index, self.radii[index].clamp_max(far), START_TOLERANCE)

    def try_out(self, directions: Tensor, index: Tensor, radii: Tensor, tolerance: float) -> None:
        """Where that is misclassified, shrink the radius by growing steps, and then by bisection."""
        found = self._is_wrong(directions, index, radii)
        index, high = index[found], radii[found]
        self.directions[index], self.radii[index] = directions[found], high
        low, step = torch.zeros_like(high), 4 * tolerance
        while (going := torch.isin(index, self.queries.active) & (high - low > tolerance * high)).any():
            index, low, high = index[going], low[going], high[going]
            middle = torch.maximum((low + high) / 2, (1 - step) * high)
            is_wrong = self._is_wrong(self.directions[index], index, middle)
            low, high, step = low.where(is_wrong, middle), middle.where(is_wrong, high), 2 * step
            self.radii[index] = high

    def points(self, directions: Tensor, index: Tensor, radii: Tensor) -> Tensor:
        radii, directions = radii.view(-1, 1, 1, 1), self.threat.of(index).masked(directions)
        change = directions.clamp(-radii, radii) if self.is_linf else radii * unit_length(directions)
        return (self.images[index] + change + self._dither * (change != 0)).clamp(0, 1)

    def _is_wrong(self, directions: Tensor, index: Tensor, radii: Tensor) -> Tensor:
        """No radius is less than eps, where the point is made to lie within the threat."""
        points, is_inside = self.points(directions, index, radii.clamp_min(self.threat.eps)), radii <= self.threat.eps
        if is_inside.any():
            points[is_inside] = self.queries.admitted(points[is_inside], index[is_inside])
        return self.queries.anywhere(points, index) > 0


def _flip_blocks(rays: _Rays) -> None:
    """As RayS (Chen and Gu 2020), with squares for blocks, and a search for the radius that is no finer than needed."""
    for block in sweeps(rays.images.shape[1:], FIRST_GRID):
        if not len(index := rays.queries.active):
            return
        directions, part = rays.directions[index], (slice(None), *block)
        directions[part] = torch.where(directions[part].mean((2, 3), keepdim=True) > 0, -1.0, 1.0)
        share = directions[part].numel() / directions.numel()
        radii = rays.radii[index].clamp_max(1) * (1 - LEAST_GAIN * share)
        rays.try_out(directions, index, radii, max(TOLERANCE * share, FINEST_TOLERANCE))


def _follow_normals(rays: _Rays) -> None:
    """As GeoDA (Rahmati et al. 2020): the nearest point of a flat boundary lies along its normal."""
    queries, normals = rays.queries, torch.zeros_like(rays.images)
    while len(index := queries.active[rays.radii[queries.active].isfinite()]):
        boundary = rays.points(rays.directions[index], index, rays.radii[index])
        votes, noises = [], []
        for _ in range(min(PROBES, int(queries.limit - queries.spent[index].max()))):
            coarse = torch.randn_like(boundary[:, :, :PROBE_GRID, :PROBE_GRID])
            noise = PROBE_SIZE * F.interpolate(coarse, boundary.shape[2:], mode="bicubic")
            noises.append(rays.threat.of(index).masked(noise))
            votes.append(queries.anywhere((boundary + noises[-1]).clamp(0, 1), index).sign().view(-1, 1, 1, 1))
        mean = torch.stack(votes).mean(0)
        normals[index] += sum((vote - mean) * noise for vote, noise in zip(votes, noises, strict=True))
        for share in (1.0, 0.4, 0.15):
            if len(left := index[torch.isin(index, queries.active)]):
                turned = unit_length(rays.directions[left]).lerp(unit_length(normals[left]), share)
                rays.try_out(turned, left, rays.radii[left], START_TOLERANCE / 10)
