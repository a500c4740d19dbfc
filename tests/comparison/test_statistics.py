"""The interquartile mean and its interval, against hand arithmetic and scipy."""

import numpy as np
import pytest
from scipy import stats
from support import SEED

from gnnpolicy.comparison.statistics import interquartile_mean, stratified_interval


def test_the_outer_quarters_are_left_out():
    assert interquartile_mean(np.array([[900.0, 2, 3, 7], [-500, 1, 4, 8]])) == (2 + 3 + 4 + 7) / 4


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (3, 3), (5, 2), (3, 12)])
def test_it_is_scipys_trimmed_mean(shape):
    scores = np.random.default_rng(SEED).normal(size=(4, *shape))
    expected = [stats.trim_mean(one, 0.25, axis=None) for one in scores]
    assert interquartile_mean(scores) == pytest.approx(expected)


def test_three_seeds_on_one_body_give_their_range():
    # Each seed is drawn three times with a chance of 1/27, which is over 2.5%.
    assert stratified_interval(np.array([[5.0], [1.0], [2.0]])) == (1, 5)


def test_bodies_are_never_drawn_again():
    assert stratified_interval(np.tile([1.0, 10, 100, 1000], (3, 1))) == (55, 55)


def test_the_interval_is_scipys_with_a_sample_for_each_body():
    rng = np.random.default_rng(SEED)
    scores = rng.normal([0, 1, 2, 5], [1, 2, 1, 3], size=(8, 4))

    def iqm(*bodies, axis):
        return stats.trim_mean(np.concatenate(bodies, axis), 0.25, axis)

    low, high = stats.bootstrap(
        tuple(scores.T), iqm, method="percentile", random_state=rng
    ).confidence_interval
    assert stratified_interval(scores) == pytest.approx((low, high), abs=0.04 * (high - low))
    assert stratified_interval(scores[::-1]) == stratified_interval(scores)
