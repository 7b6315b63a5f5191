import math

import numpy as np
import pytest
from scipy import stats

from gpudep.nulls.permutation import permutation_null
from gpudep.nulls.resampling import Shuffles, draw_seed


def permutations(n, count, strata=None, first=0):
    return Shuffles.of(n, draw_seed(n), np.empty(0), strata).batch(slice(first, first + count))


def is_uniform(outcomes, kinds):
    counts = np.unique(outcomes, return_counts=True)[1]
    return len(counts) == kinds and 1e-4 < stats.chisquare(counts).pvalue < 1 - 1e-4


@pytest.mark.parametrize("n", [2, 3, 4, 5, 6, 7])
def test_every_permutation_of_a_few_items_is_equally_likely(n):
    assert is_uniform(permutations(n, 200_000) @ n ** np.arange(n), math.factorial(n))


@pytest.mark.parametrize("n", [32, 33, 36, 37, 49, 100])
def test_pairs_of_positions_are_uniform_in_larger_groups(n):
    drawn = permutations(n, 200_000)
    assert (np.sort(drawn[:500]) == np.arange(n)).all()
    for i, j in ((0, 1), (0, 6), (2, n - 1)):
        assert is_uniform(drawn[:, i] * n + drawn[:, j], n * (n - 1))
    assert is_uniform(np.linalg.det(np.eye(n)[drawn[:1000]]).round(), 2)


def test_strata_are_kept_and_shuffled_independently():
    strata = np.array([1, 0, 2, 1, 0, 1, 0])
    drawn = permutations(7, 20_000, strata)
    assert (strata[drawn] == strata).all()
    assert is_uniform(drawn @ 7 ** np.arange(7), 36)


def test_a_resample_depends_only_on_the_seed_and_its_number():
    np.testing.assert_array_equal(permutations(50, 9)[6:], permutations(50, 3, first=6))


def test_seeded_permutations_never_change():
    assert permutations(8, 1)[0].tolist() == [6, 4, 2, 1, 7, 0, 5, 3]
    assert permutations(1000, 1, first=5)[0, :5].tolist() == [13, 179, 168, 300, 326]


class FirstItem:
    """A statistic that is uniform on 0 to n - 1."""

    resample_seconds, resample_bytes = 1e-6, 8

    def __init__(self, observed):
        self.observed = observed

    def permuted(self, index):
        return index[:, 0] * 1.0


def test_the_p_value_counts_ties_and_the_observed_value():
    shuffles = Shuffles.of(10, (1, 2), np.empty(0))
    null = permutation_null(FirstItem(7 + 1e-14), shuffles, 99)
    assert null.pvalue == (1 + np.sum(null.distribution >= 7)) / 100


def test_stopping_early_keeps_the_level():
    nulls = [
        permutation_null(
            FirstItem(i % 200), Shuffles.of(200, (i, 0), np.empty(0)), 499, stop_early=True
        )
        for i in range(1000)
    ]
    for level in (0.05, 0.2, 0.5):
        assert np.mean([null.pvalue <= level for null in nulls]) == pytest.approx(level, rel=0.15)
    assert np.mean([null.n_resamples for null in nulls]) < 100
