from itertools import product

import numpy as np
import pytest
from scipy import stats

from robustvit.results.seeds import over_seeds, paired_difference


def test_with_one_seed_or_equal_seeds_it_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).random((2, 5000)) < 0.4
    expected = stats.ttest_rel(first * 1.0, second * 1.0).confidence_interval()
    for seeds in (1, 3):
        interval = paired_difference(np.tile(first * 1.0 - second, (seeds, 1)))[1]
        assert interval == pytest.approx(tuple(expected), abs=0.0002)


def test_where_only_seeds_differ_it_is_their_t_interval():
    by_seed = np.array([1.0, 2.5, 3.0])
    expected = stats.ttest_1samp(by_seed, 0).confidence_interval()
    assert over_seeds(by_seed.tolist(), (by_seed.mean(), by_seed.mean())) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seed_spread", [0, 0.05, 0.3])
def test_it_covers_a_true_difference_of_zero(seed_spread):
    generator, covered = np.random.default_rng(0), []
    for _ in range(500):
        ease = generator.normal(size=300) + 0.5 * generator.normal(size=(2, 1, 300))
        correct = ease + seed_spread * generator.normal(size=(2, 3, 1)) + 0.5 * generator.normal(size=(2, 3, 300)) > 0.5
        low, high = paired_difference(correct[0] * 1.0 - correct[1])[1]
        covered.append(low <= 0 <= high)
    assert 0.92 < np.mean(covered) < 0.995


def paired(gained, lost, images):
    return paired_difference(np.array([[1.0] * gained + [-1.0] * lost + [0.0] * (images - gained - lost)]))[1]


def test_a_paired_difference_is_covered_when_few_images_change_sides():
    images, counts = 200, list(product(range(16), range(8)))
    intervals = np.array([paired(*each, images) for each in counts])
    for gain, loss in product((0.001, 0.005, 0.01, 0.015, 0.02, 0.025), (0, 0.001, 0.005)):
        outcomes = [(*each, images - sum(each)) for each in counts]
        chances = stats.multinomial.pmf(outcomes, images, [gain, loss, 1 - gain - loss])
        assert chances[(intervals[:, 0] <= gain - loss) & (gain - loss <= intervals[:, 1])].sum() >= 0.95


def test_with_many_it_is_near_the_paired_t_interval_and_it_stays_within_bounds():
    expected = stats.ttest_1samp([1] * 120 + [-1] * 80 + [0] * 800, 0).confidence_interval()
    assert paired(120, 80, 1000) == pytest.approx(tuple(expected), abs=0.001)
    assert 0 < paired(10, 0, 10)[0] < paired(10, 0, 10)[1] == 1
    assert paired(1, 0, 1) == (-1, 1)
