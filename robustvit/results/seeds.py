"""The uncertainty of a score that depends both on the training seed and on the test images."""

from math import hypot, sqrt

import numpy as np
from scipy import optimize, stats

from robustvit.results.report import Interval


def mean_and_interval(scores: np.ndarray) -> tuple[float, Interval]:
    """The mean of (seeds, images) scores, or of paired differences, and its 95% interval for new seeds and images.

    Seeds and images are crossed random effects. Each adds its own Student's margin, so that the few seeds are not
    trusted like the many images. With one seed, the interval covers the images alone.
    """
    (seeds, images), mean = scores.shape, float(scores.mean())
    by_seed, by_image = scores.mean(1), scores.mean(0)
    margins = [stats.t.ppf(0.975, images - 1) * stats.sem(by_image)]
    if seeds > 1:
        residual = np.square(scores - by_seed[:, None] - by_image + mean).sum() / ((seeds - 1) * (images - 1))
        # The residual's share of the spread between seeds is in the images' margin already.
        between_seeds = max(by_seed.var(ddof=1) - residual / images, 0)
        margins.append(stats.t.ppf(0.975, seeds - 1) * sqrt(between_seeds / seeds))
    margin = hypot(*margins)
    return mean, (mean - margin, mean + margin)


def paired_difference(differences: np.ndarray) -> tuple[float, Interval]:
    """As `mean_and_interval`, for (seeds, images) differences of scores in [0, 1].

    Student's margin vanishes when no image changes sides, so the interval is never narrower than Tango's (1998).

    >>> [round(end, 4) for end in paired_difference(np.zeros((1, 1000)))[1]]
    [-0.0048, 0.0048]
    """
    by_image = differences.mean(0)
    if len(by_image) < 2:
        return float(by_image[0]), (-1.0, 1.0)
    mean, (low, high) = mean_and_interval(differences)
    # Shares of draws or seeds count as the whole images that have the same sum and sum of squares.
    net = by_image.sum()
    changed = max(np.square(by_image).sum(), abs(net))
    gained, lost = (changed + net) / 2, (changed - net) / 2
    low, high = min(low, -_upper_end(lost, gained, len(by_image))), max(high, _upper_end(gained, lost, len(by_image)))
    return mean, (float(max(low, -1)), float(min(high, 1)))


def _upper_end(gained: float, lost: float, images: int) -> float:
    """The largest difference that the score test accepts, with half an image of slack for counts that move in steps."""
    deviations = stats.norm.ppf(0.975)

    def excess(delta: float) -> float:
        linear = (2 * images - gained + lost) * delta - gained - lost
        # The likeliest share of lost images, if the difference is delta.
        share = (sqrt(max(linear**2 + 8 * images * lost * delta * (1 - delta), 0)) - linear) / (4 * images)
        variance = images * (2 * share + delta * (1 - delta))
        return images * delta - (gained - lost) - 0.5 - deviations * sqrt(max(variance, 0))

    return 1.0 if excess(1) <= 0 else optimize.brentq(excess, (gained - lost) / images, 1)
