"""The interquartile mean and its interval, against hand arithmetic and scipy."""

import numpy as np
import pytest
from scipy import stats
from support import SEED

from gnnpolicy.comparison.statistics import (
    interquartile_mean,
    interval_over_seeds,
    stratified_interval,
)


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


@pytest.mark.parametrize("seeds", [2, 3, 5, 12])
def test_on_one_body_the_interval_over_seeds_is_that_of_a_trimmed_mean(seeds):
    scores = np.random.default_rng(SEED).normal(size=seeds)
    kept = np.sort(scores)[seeds // 4 : seeds - seeds // 4]
    winsorised = stats.mstats.winsorize(scores, (0.25, 0.25))
    error = stats.sem(winsorised) * seeds / len(kept)
    expected = stats.t.interval(0.95, len(kept) - 1, stats.trim_mean(scores, 0.25), error)
    assert interval_over_seeds(scores[:, None]) == pytest.approx(expected)


@pytest.mark.parametrize(("seeds", "bodies", "shared"), [(3, 1, 0), (5, 4, 0), (5, 12, 0.8)])
def test_the_interval_over_seeds_holds_the_truth_though_a_seed_moves_all_bodies(
    seeds, bodies, shared
):
    rng, trials = np.random.default_rng(SEED), 1000
    scores = shared**0.5 * rng.normal(size=(trials, seeds, 1))
    scores = scores + (1 - shared) ** 0.5 * rng.normal(size=(trials, seeds, bodies))
    lows, highs = np.array([interval_over_seeds(trial) for trial in scores]).T
    assert 0.9 < np.mean((lows < 0) & (highs > 0)) < 0.98
