"""The uncertainty of a score that depends both on the training seed and on the test images."""

from math import hypot, sqrt

import numpy as np
from scipy import stats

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
