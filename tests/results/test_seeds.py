import numpy as np
import pytest
from scipy import stats

from robustvit.results.seeds import mean_and_interval


def test_with_one_seed_or_equal_seeds_it_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).random((2, 50)) < 0.4
    expected = stats.ttest_rel(first * 1.0, second * 1.0).confidence_interval()
    for seeds in (1, 3):
        assert mean_and_interval(np.tile(first * 1.0 - second, (seeds, 1)))[1] == pytest.approx(tuple(expected))


def test_where_only_seeds_differ_it_is_their_t_interval():
    by_seed = np.array([1.0, 2.5, 3.0])
    expected = stats.ttest_1samp(by_seed, 0).confidence_interval()
    assert mean_and_interval(np.tile(by_seed[:, None], (1, 20)))[1] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seed_spread", [0, 0.05, 0.3])
def test_it_covers_a_true_difference_of_zero(seed_spread):
    generator, covered = np.random.default_rng(0), []
    for _ in range(500):
        ease = generator.normal(size=300) + 0.5 * generator.normal(size=(2, 1, 300))
        correct = ease + seed_spread * generator.normal(size=(2, 3, 1)) + 0.5 * generator.normal(size=(2, 3, 300)) > 0.5
        low, high = mean_and_interval(correct[0] * 1.0 - correct[1])[1]
        covered.append(low <= 0 <= high)
    assert 0.92 < np.mean(covered) < 0.995
