"""The interquartile mean of a variant's scores, and two intervals of it."""

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 10_000
CONFIDENCE = 0.95
_MOST_AT_ONCE = 2_000_000  # resampled scores in memory


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of `[..., seeds, bodies]` without its lowest and its highest quarter.

    A quarter is rounded down to whole scores.
    """
    ranked = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ranked.shape[-1] // 4
    return ranked[..., cut : ranked.shape[-1] - cut].mean(-1)


def interval_over_seeds(scores: np.ndarray) -> tuple[float, float]:
    """Return Student's interval of the interquartile mean of `[seeds, bodies]`.

    Only the seeds are taken to be independent, since one run gives the scores on all bodies. The
    standard error is that of a trimmed mean: the outer quarters are clipped to the scores that are
    kept, and the spread of the seeds' means is divided by the share that is kept.
    """
    seeds = len(scores)
    cut = scores.size // 4
    kept = np.sort(scores, axis=None)[cut : scores.size - cut]
    clipped_means = scores.clip(kept[0], kept[-1]).mean(axis=1)
    standard_error = clipped_means.std(ddof=1) / np.sqrt(seeds) * scores.size / kept.size
    degrees_of_freedom = min(seeds, kept.size) - 1
    margin = stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * standard_error
    return float(kept.mean() - margin), float(kept.mean() + margin)


def stratified_interval(scores: np.ndarray) -> tuple[float, float]:
    """Return the percentile interval of the interquartile mean of `[seeds, bodies]`.

    Each body's seeds are drawn again with replacement, independently of the other bodies', as in
    Agarwal et al. (2021).
    """
    rng = np.random.default_rng(0)
    seeds, bodies = scores.shape
    ranked = np.sort(scores, axis=0)  # so that the order of the seeds changes nothing
    means = []
    batches = 1 + RESAMPLES * scores.size // _MOST_AT_ONCE
    for batch in np.array_split(np.arange(RESAMPLES), batches):
        drawn = rng.integers(seeds, size=(len(batch), seeds, bodies))
        means.append(interquartile_mean(ranked[drawn, np.arange(bodies)]))
    low, high = np.quantile(np.concatenate(means), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def mean_interval(samples: np.ndarray) -> tuple[float, float]:
    """Return Student's interval of the mean of two or more samples."""
    margin = (
        stdtrit(len(samples) - 1, (1 + CONFIDENCE) / 2)
        * samples.std(ddof=1)
        / np.sqrt(len(samples))
    )
    return float(samples.mean() - margin), float(samples.mean() + margin)
