"""The statistics behind the decisions: plain functions over SciPy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from gpusel._types import Floats, Ints, Mask

_MAX_TRIALS = 2**40
_MIN_IN_TAIL, _MAX_IN_TAIL = 8, 30


def binomial_tails(hits: Ints, n_trials: Ints | int) -> tuple[Floats, Floats]:
    """P(B >= hits) and P(B <= hits) for a fair coin tossed `n_trials` times."""
    return stats.binom.sf(hits - 1, n_trials, 0.5), stats.binom.cdf(hits, n_trials, 0.5)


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


def medians(history: Floats, lower: bool = False) -> Floats:
    """Of each column, over the trials that it was in; NaN if there were none."""
    rising = np.sort(np.vstack([history, np.full(history.shape[1], np.nan)]), axis=0)
    counts, columns = np.isfinite(history).sum(axis=0), np.arange(history.shape[1])
    low, high = rising[(counts - 1) // 2, columns], rising[counts // 2, columns]
    return low if lower else (low + high) / 2


def holm(p_values: Floats) -> Floats:
    """The smallest chance of any false selection at which each p-value passes."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


class ErrorLevel(NamedTuple):
    """What a user accepts: a chance of any noise, or a share of false selections."""

    level: float
    is_share: bool

    def adjusted(self, p_values: Floats) -> Floats:
        return q_values(p_values) if self.is_share and len(p_values) else holm(p_values)

    def cutoff(self, p_values: Floats) -> float:
        """A p-value that parts those which pass from the others."""
        n_passing = int((self.adjusted(p_values) <= self.level).sum())
        if self.is_share:
            return self.level * max(n_passing, 1) / max(len(p_values), 1)
        return self.level / max(len(p_values) - n_passing, 1)


class ShadowTail:
    """The chance that a shadow reaches an importance, from those of all trials.

    Among the highest, and past them, it follows a power law, the heaviest of the usual tails, and
    allows for how little they tell of its exponent. Only `n_alike` of them stand a fair chance.
    With `counted_as`, there is no such tail: those are only counted, as if there were so many.
    """

    def __init__(self, shadows: Floats, n_alike: int, counted_as: int = 0) -> None:
        self._rising, self._n_alike = np.sort(shadows, axis=None), counted_as or n_alike
        self._weight, n_used = self._n_alike / n_alike, 1 if counted_as else (shadows > 0).sum()
        self._n_top = min(n_used - 1, max(n_used // 4, _MIN_IN_TAIL), _MAX_IN_TAIL)
        top = self._rising[-self._n_top - 1 :]
        self._base, self._share = top[0], (self._n_top + 1) / (n_alike + 1)
        self._excess = np.log(top / top[0]).sum() if self._n_top >= _MIN_IN_TAIL else 0

    def p_values(self, importances: Floats) -> Floats:
        beaten_by = len(self._rising) - np.searchsorted(self._rising, importances)
        found = (self._weight * beaten_by + 1) / (self._n_alike + 1)
        if self._excess:
            lead = np.log(np.maximum(importances / self._base, 1))
            smooth = self._share * (1 + lead / self._excess) ** -self._n_top
            found = np.where(lead > 0, np.maximum(smooth, found * (beaten_by > 0)), found)
        return np.minimum(found, 1)

    def importance_for(self, p_value: float) -> float:
        """What must be exceeded for this p-value; NaN if too few shadows allow none."""
        in_tail = bool(self._excess) and p_value < self._share
        allowed = max(int((p_value * (self._n_alike + 1) - 1 + 1e-9) // self._weight), in_tail - 1)
        counted = self._rising[-min(allowed + 1, len(self._rising))] if allowed >= 0 else np.nan
        if not in_tail:
            return float(counted)
        lead = self._excess * ((self._share / p_value) ** (1 / self._n_top) - 1)
        return float(max(counted, self._base * np.exp(min(lead, 100))))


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
        enough[short] = np.where(enough[short] < _MAX_TRIALS, 2 * enough[short], np.inf)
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


def standard_error(by_fold: Floats) -> float:
    return float(by_fold.std(ddof=1) / len(by_fold) ** 0.5) if len(by_fold) > 1 else np.nan


def half_width(error: Any, n_folds: int, held_out_per_trained: float | None = None) -> Any:
    """Of a 95% interval, from a standard error over folds that share their training rows.

    The allowance for that is Nadeau and Bengio's (2003). By default the folds divide the rows.
    """
    overlap = 1 / max(n_folds - 1, 1) if held_out_per_trained is None else held_out_per_trained
    return special.stdtrit(n_folds - 1, 0.975) * error * (1 + n_folds * overlap) ** 0.5


def falls(skills: Floats) -> bool:
    """Whether they clearly fall, steadily or at one point, and by a fifth or more."""
    if len(skills) < 3 or skills.max() <= 0 or not np.ptp(skills):
        return False
    places = np.arange(len(skills))
    levels = [(places, 0.04), *((places >= first, 0.04 / len(skills)) for first in places[1:])]
    for pattern, level in levels:
        line = stats.linregress(1.0 * pattern, skills, alternative="less")
        if line.pvalue < level and -line.slope * pattern[-1] > 0.2 * line.intercept > 0:
            return True
    return False
