"""The uncertainty of a score that depends both on the training seed and on the test images."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import NormalDist, fmean, variance

import numpy as np

from robustvit.results.report import Interval


def over_seeds(by_seed: Sequence[float], for_images: Interval, counted: float = 0) -> Interval:
    """The 95% interval of the seeds' mean, for new seeds and new images. Every interval over seeds is this one.

    Student's margin over the seeds widens `for_images`, the interval that covers the images alone, so that the few
    seeds are not trusted like the many images.

    Args:
        counted: The part of the variance between seeds that `for_images` covers already.
    """
    if len(by_seed) < 2:
        return for_images
    mean, (low, high) = fmean(by_seed), for_images
    margin = _students_margin(max(variance(by_seed) - counted, 0), len(by_seed))
    return mean - hypot(mean - low, margin), mean + hypot(high - mean, margin)


def paired_difference(differences: np.ndarray) -> tuple[float, Interval]:
    """The mean of (seeds, images) differences of scores in [0, 1], and its 95% interval.

    >>> [round(end, 4) for end in paired_difference(np.zeros((1, 1000)))[1]]
    [-0.0048, 0.0048]
    """
    (seeds, images), mean = differences.shape, float(differences.mean())
    if images < 2:
        return mean, (-1.0, 1.0)
    by_seed, by_image = differences.mean(1), differences.mean(0)
    # Seeds and images are crossed random effects. What neither explains shows in the variance of both.
    residuals = differences - by_seed[:, None] - by_image + mean
    residual_variance = np.square(residuals).sum() / (max(seeds - 1, 1) * (images - 1))
    low, high = over_seeds(by_seed.tolist(), _for_images(by_image), counted=residual_variance / images)
    return mean, (float(max(low, -1)), float(min(high, 1)))


def _students_margin(sample_variance: float, count: int) -> float:
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(count - 1, 0.975)) * sqrt(sample_variance / count)


def _for_images(differences: np.ndarray) -> Interval:
    """The paired t interval. That vanishes when no image changes sides, so it is never narrower than Tango's (1998)."""
    images, net = len(differences), differences.sum()
    margin = _students_margin(differences.var(ddof=1), images)
    # Shares of draws or seeds count as the whole images that have the same sum and sum of squares.
    changed = max(np.square(differences).sum(), abs(net))
    gained, lost = (changed + net) / 2, (changed - net) / 2
    return (
        min(net / images - margin, -_upper_end(lost, gained, images)),
        max(net / images + margin, _upper_end(gained, lost, images)),
    )


def _upper_end(gained: float, lost: float, images: int) -> float:
    """The largest difference that the score test accepts, with half an image of slack for counts that move in steps."""
    from scipy.optimize import brentq  # Slow to import.

    deviations = NormalDist().inv_cdf(0.975)

    def excess(delta: float) -> float:
        linear = (2 * images - gained + lost) * delta - gained - lost
        # The likeliest share of lost images, if the difference is delta.
        share = (sqrt(max(linear**2 + 8 * images * lost * delta * (1 - delta), 0)) - linear) / (4 * images)
        variance = images * (2 * share + delta * (1 - delta))
        return images * delta - (gained - lost) - 0.5 - deviations * sqrt(max(variance, 0))

    return 1.0 if excess(1) <= 0 else brentq(excess, (gained - lost) / images, 1)
