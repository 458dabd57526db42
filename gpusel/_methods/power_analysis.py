"""The statistics of PowerShap (Verhaeghe and others, 2022): p-values, effect sizes and power.

An *impact* is PowerShap's word for an importance: a column's mean absolute SHAP value in one trial.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gpusel._types import Floats

# These bounds keep the arithmetic finite, and lie far beyond any run that could be made.
_MAX_REQUIRED_TRIALS = 2**40
_MAX_NONCENTRALITY = 1e4


def percentile_p_values(impacts: Floats, probe_mean: Floats) -> Floats:
    """Return the share of each column's trials in which its impact is below the probe's mean.

    `impacts` has shape (n_trials, n_columns). `probe_mean` is one number, or one for each column.
    Trials that tie with it count by their mean rank. The result has shape (n_columns,).
    """
    n_below = (impacts < probe_mean).sum(axis=0)
    n_tied = (impacts == probe_mean).sum(axis=0)
    mean_rank_of_ties = np.where(n_tied > 0, (n_tied + 1) / 2, 0)
    return (n_below + mean_rank_of_ties) / len(impacts)


def effect_sizes(impacts: Floats, probe: Floats) -> Floats:
    """Return Cohen's d of the probe against each column, which is negative for a useful column.

    `impacts` has shape (n_trials, n_columns). `probe` has that shape too, or (n_trials,). The
    result has shape (n_columns,). It is NaN after one trial, and infinite for a difference without
    any variance. The two variances have different divisors because the published method's do.
    """
    difference = probe.mean(axis=0) - impacts.mean(axis=0)
    if len(probe) < 2:
        return np.full_like(difference, np.nan)
    pooled_deviation = np.sqrt((impacts.var(axis=0, ddof=1) + probe.var(axis=0)) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(difference == 0, 0.0, difference / pooled_deviation)


def t_test_power(effect_size: ArrayLike, n_trials: ArrayLike, alpha: float) -> Floats:
    """Return the power of a one-sample, lower-tail t-test, from the noncentral t distribution.

    `effect_size` and `n_trials` are broadcast against each other.
    """
    degrees_of_freedom = np.subtract(n_trials, 1.0)
    noncentrality = np.multiply(effect_size, np.sqrt(n_trials))
    noncentrality = np.clip(noncentrality, -_MAX_NONCENTRALITY, _MAX_NONCENTRALITY)
    critical_value = special.stdtrit(degrees_of_freedom, alpha)
    power = special.nctdtr(degrees_of_freedom, noncentrality, critical_value)

    # SciPy gives NaN far out in either tail, where the power is plainly 0 or 1.
    is_far_out = np.isnan(power) & ~np.isnan(noncentrality + critical_value)
    return np.where(is_far_out, noncentrality < critical_value, power)


def required_trials(effect_size: Floats, alpha: float, power: float) -> Floats:
    """Return the fewest trials, from 2 up, with which that t-test has `power` for each effect.

    `effect_size` and the result have shape (n_columns,). The result is infinite where no number of
    trials is enough, as for any effect size that is not negative.
    """
    is_useful = effect_size < 0
    effects = effect_size[is_useful]

    # Double the trials until they are enough, which brackets each answer.
    too_few = np.ones(len(effects))
    enough = np.full(len(effects), 2.0)
    lacks_power = np.ones(len(effects), bool)
    while lacks_power.any():
        powers = t_test_power(effects[lacks_power], enough[lacks_power], alpha)
        lacks_power[lacks_power] = powers < power
        tried = enough[lacks_power]
        too_few[lacks_power] = tried
        enough[lacks_power] = np.where(tried < _MAX_REQUIRED_TRIALS, 2 * tried, np.inf)
        lacks_power &= np.isfinite(enough)

    # Then bisect each bracket, until its ends are neighbours.
    while True:
        unsettled = np.flatnonzero(np.isfinite(enough) & (enough - too_few > 1))
        if not unsettled.size:
            break
        middle = (too_few[unsettled] + enough[unsettled]) // 2
        has_power = t_test_power(effects[unsettled], middle, alpha) >= power
        enough[unsettled[has_power]] = middle[has_power]
        too_few[unsettled[~has_power]] = middle[~has_power]

    required = np.full(len(effect_size), np.inf)
    required[is_useful] = enough
    return required
