"""The statistics behind the decisions: plain functions over SciPy."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from gpusel._types import Floats, Ints, Mask

_MOST_TRIALS = 2**40


def binomial_tails(hits: Ints, n_trials: Ints | int) -> tuple[Floats, Floats]:
    """P(B >= hits) and P(B <= hits) for a fair coin tossed `n_trials` times."""
    return stats.binom.sf(hits - 1, n_trials, 0.5), stats.binom.cdf(hits, n_trials, 0.5)


def chance_of_rate(hits: Ints, n_trials: int, rate: float) -> Floats:
    """The chance, from a flat prior, that the true hit rate is above `rate`."""
    return special.betainc(n_trials - hits + 1, hits + 1, 1 - rate)


def chance_of_count(hits: int, n_trials: int, needed: int, of_trials: int) -> float:
    """The chance, from a flat prior, of having `needed` hits after `of_trials` trials."""
    left = of_trials - n_trials
    more = np.arange(max(needed - hits, 0), left + 1)
    return float(stats.betabinom.pmf(more, left, hits + 1, n_trials - hits + 1).sum())


def paired_t_tails(differences: Floats) -> tuple[Floats, Floats]:
    """Two-sided p-values of each column's mean (NaN skipped), as evidence for above and below 0.

    The side that the mean does not lie on gets 1. A column of zeros counts as below.
    """
    count = np.isfinite(differences).sum(axis=0)
    mean = np.nansum(differences, axis=0) / count
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.nansum((differences - mean) ** 2, axis=0) / (count - 1)
        t = np.where(variance == 0, np.inf, np.abs(mean) / np.sqrt(variance / count))
    p_value = np.where(count > 1, 2 * special.stdtr(count - 1, -t), 1.0)
    return np.where(mean > 0, p_value, 1.0), np.where(mean > 0, 1.0, p_value)


def q_values(p_values: Floats) -> Floats:
    """The smallest alpha at which Benjamini-Hochberg passes each p-value."""
    return stats.false_discovery_control(p_values)


def benjamini_hochberg(p_values: Floats, alpha: float) -> Mask:
    return q_values(p_values) <= alpha


def percentile_p_values(impacts: Floats, probe_mean: Floats) -> Floats:
    """PowerShap's p-value: the share of each column's trials that lie below the probe's mean."""
    below = (impacts < probe_mean).sum(axis=0)
    tied = (impacts == probe_mean).sum(axis=0)
    return (below + np.where(tied > 0, (tied + 1) / 2, 0)) / len(impacts)


def effect_sizes(impacts: Floats, probe: Floats) -> Floats:
    """PowerShap's effect size: negative for a useful column, infinite without any variance.

    The two variances have different divisors because the published method's do.
    """
    gap = probe.mean(axis=0) - impacts.mean(axis=0)
    if len(probe) < 2:
        return np.full_like(gap, np.nan)
    spread = np.sqrt((impacts.var(axis=0, ddof=1) + probe.var(axis=0)) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(gap == 0, 0.0, gap / spread)


def t_test_power(effect_size: ArrayLike, n_trials: ArrayLike, alpha: float) -> Floats:
    """Power of the one-sample, lower-tail t-test."""
    freedom = np.subtract(n_trials, 1.0)
    shift = np.clip(np.multiply(effect_size, np.sqrt(n_trials)), -1e4, 1e4)
    critical = special.stdtrit(freedom, alpha)
    power = special.nctdtr(freedom, shift, critical)
    # SciPy gives NaN far out in either tail, where the answer is plain.
    return np.where(np.isnan(power) & ~np.isnan(shift + critical), shift < critical, power)


def required_trials(effect_size: Floats, alpha: float, power: float) -> Floats:
    """The smallest trial count of at least 2 that reaches `power`; infinite where none does."""
    useful = effect_size < 0
    effect = effect_size[useful]
    too_few, enough = np.ones(len(effect)), np.full(len(effect), 2.0)
    short = np.ones(len(effect), bool)
    while short.any():
        short[short] = t_test_power(effect[short], enough[short], alpha) < power
        too_few[short] = enough[short]
        enough[short] = np.where(enough[short] < _MOST_TRIALS, 2 * enough[short], np.inf)
        short &= np.isfinite(enough)
    while (wide := np.flatnonzero(np.isfinite(enough) & (enough - too_few > 1))).size:
        middle = (too_few[wide] + enough[wide]) // 2
        reached = t_test_power(effect[wide], middle, alpha) >= power
        enough[wide[reached]], too_few[wide[~reached]] = middle[reached], middle[~reached]
    required = np.full(len(effect_size), np.inf)
    required[useful] = enough
    return required


def stability_index(selections: Mask) -> float:
    """Nogueira's index over repeats x columns; 1 also where all select everything, or nothing."""
    by_chance = selections.mean() * (1 - selections.mean())
    return float(1 - selections.var(axis=0, ddof=1).mean() / by_chance) if by_chance else 1.0
