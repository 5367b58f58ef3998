"""Randomized smoothing (Cohen et al. 2019) on one chunk of images: what it proves, and what an attack disproves."""

from dataclasses import dataclass
from math import ceil, floor, log2

import numpy as np
import torch
from scipy.special import betaincinv, ndtri
from torch import Tensor

from robustvit.attacks import smoothed
from robustvit.errors import InputError, require_range
from robustvit.evaluation.checks import sound_gradient
from robustvit.evaluation.judge import Judge
from robustvit.evaluation.verdict import MASKED_SMOOTHING
from robustvit.evaluation.victim import Victim
from robustvit.results.certificate import CertifiedImage, CertifiedPart
from robustvit.seeding import seeded
from robustvit.threats import L2

RISK = 0.001
# These choose a class, and the second kind confirm an attack's example. No draw serves twice.
SELECTION_DRAWS, VERDICT_DRAWS = 100, 400
# With fewer, even a unanimous vote leaves the bound at or below a half.
FEWEST_DRAWS, MOST_DRAWS = floor(-log2(RISK)) + 1, 10**8
# The radii that are reported lie this share of sigma apart, and go this many places beyond any proof.
RADIUS_STEP, RADII_BEYOND = 0.25, 2
# An image is attacked at about this many radii before it breaks.
USUAL_ATTACKS = 2.5
# Of a random model, in the checks for masked gradients.
CHECK_DRAWS = 4


def lower_bound(successes: np.ndarray, trials: np.ndarray | int) -> np.ndarray:
    """Clopper and Pearson's bound, which exceeds the true share with probability at most `RISK`.

    >>> lower_bound(np.array([0, 900, 1000]), 1000).round(4)
    array([0.    , 0.8675, 0.9931])
    """
    return np.where(successes > 0, betaincinv(np.maximum(successes, 1), trials - successes + 1, RISK), 0)


@dataclass(frozen=True)
class Smoothing:
    """Noise of deviation `sigma` on [0, 1] pixels, and the `draws` of it that estimate each image's vote."""

    sigma: float
    draws: int
    attack: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.sigma <= 10:
            raise InputError(f"sigma must be above 0 and at most 10, on [0, 1] pixels, such as 0.25, not {self.sigma}")
        if not isinstance(self.draws, int) or self.draws < FEWEST_DRAWS:
            raise InputError(
                f"{self.draws} draws can certify nothing at risk {RISK}: "
                f"give a whole number of at least {FEWEST_DRAWS}, such as 1000"
            )
        require_range("draws", self.draws, FEWEST_DRAWS, MOST_DRAWS)

    @property
    def largest_radius(self) -> float:
        """What a unanimous vote proves."""
        return self.sigma * float(ndtri(RISK ** (1 / self.draws)))

    @property
    def radii(self) -> list[float]:
        step = RADIUS_STEP * self.sigma
        return [float(f"{step * place:.6g}") for place in range(ceil(self.largest_radius / step) + RADII_BEYOND + 1)]

    @property
    def expected_passes(self) -> float:
        """For one image."""
        attacking = USUAL_ATTACKS * (smoothed.PASSES + SELECTION_DRAWS) + VERDICT_DRAWS
        return 1 + SELECTION_DRAWS + self.draws + attacking * self.attack


def votes(victim: Victim, images: Tensor, sigma: float, draws: int) -> Tensor:
    """How often each class wins under noise, shaped (N, classes). The noise is not clipped, as the proof needs."""
    counts = torch.zeros(len(images), victim.classes, dtype=torch.long, device=images.device)
    # A random model may toss one coin for a whole batch, and an image's draws must be independent.
    at_once = 1 if victim.random else max(1, victim.batch_size // len(images))
    for done in range(0, draws, at_once):
        copies = images.repeat(min(at_once, draws - done), 1, 1, 1)
        winners = victim.draw(copies + sigma * torch.randn_like(copies))[0].argmax(1).view(-1, len(images)).T
        counts.scatter_add_(1, winners, torch.ones_like(winners))
    return counts


def certify_chunk(
    victim: Victim, smoothing: Smoothing, images: Tensor, labels: Tensor, ids: list[str]
) -> CertifiedPart:
    before, inconclusive = victim.passes, []
    sigma, draws = smoothing.sigma, smoothing.draws
    victim.progress.stage("certifying")
    answers = victim.draw(images)[0].argmax(1)
    chosen = votes(victim, images, sigma, SELECTION_DRAWS).argmax(1)
    counts = votes(victim, images, sigma, draws)
    won = _count_of(counts, chosen)
    bounds = lower_bound(won, draws)
    radii = np.where((bounds > 0.5) & (chosen == labels).cpu().numpy(), sigma * ndtri(bounds.clip(0.5)), 0)

    broken_at = np.where(_outvoted(counts, labels, chosen), 0, np.inf)
    if smoothing.attack:
        victim.progress.stage("attacking")
        # The checks are about the gradient, so every image counts as right for them.
        with seeded(0):
            source = sound_gradient(Judge(victim, images, answers, L2(sigma), CHECK_DRAWS))
        _attack(victim, source or victim, smoothing, images, labels, radii, broken_at)
        if source is None and np.isinf(broken_at).any():
            inconclusive.append(MASKED_SMOOTHING)
    columns = (each.tolist() for each in (labels, answers == labels, chosen, won, bounds, radii, broken_at))
    certified = [
        CertifiedImage(name, label, right, answer if bound > 0.5 else None, count, radius, None if at == np.inf else at)
        for name, label, right, answer, count, bound, radius, at in zip(ids, *columns, strict=True)
    ]
    return CertifiedPart(certified, victim.passes - before, inconclusive)


def _attack(
    victim: Victim,
    source: Victim,
    smoothing: Smoothing,
    images: Tensor,
    labels: Tensor,
    proven: np.ndarray,
    broken_at: np.ndarray,
) -> None:
    """Fill in `broken_at` by the gradients of `source`. Each radius goes on from the last, and skips what is proven."""
    points, sigma = images.clone(), smoothing.sigma
    for radius in smoothing.radii[1:]:
        index = torch.from_numpy(np.flatnonzero(np.isinf(broken_at) & (proven < radius))).to(images.device)
        if not len(index):
            continue
        ball, clean = L2(radius), images[index]
        found = smoothed.smooth_attack(
            source, clean, labels[index], ball, start=points[index], sigma=sigma, batch_size=victim.batch_size
        )
        points[index] = ball.project(found, clean)
        challengers = votes(victim, points[index], sigma, SELECTION_DRAWS).argmax(1)
        if (hopeful := challengers != labels[index]).any():
            index, challengers = index[hopeful], challengers[hopeful]
            outvoted = _outvoted(votes(victim, points[index], sigma, VERDICT_DRAWS), labels[index], challengers)
            broken_at[index.cpu().numpy()[outvoted]] = radius


def _outvoted(counts: Tensor, labels: Tensor, challengers: Tensor) -> np.ndarray:
    """Whether each challenger, chosen on other draws, is likelier than the label beyond `RISK`."""
    theirs, ours = _count_of(counts, challengers), _count_of(counts, labels)
    return (lower_bound(theirs, theirs + ours) > 0.5) & (challengers != labels).cpu().numpy()


def _count_of(counts: Tensor, classes: Tensor) -> np.ndarray:
    return counts.gather(1, classes[:, None]).squeeze(1).cpu().numpy()
