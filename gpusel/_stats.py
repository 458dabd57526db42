"""General statistics behind the decisions: tests, corrections and intervals, on the host."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from gpusel._types import Floats, Ints, Mask

# What counts as a fall over time: the level of its tests, and its least size as a share of the
# starting value. Both are judgements, which trade missed falls against needless warnings.
# `benchmarks.cautions` counts the needless ones.
_FALL_TEST_LEVEL = 0.04
_MIN_RELATIVE_FALL = 0.2


def binomial_tails(hits: Ints, n_trials: Ints | int) -> tuple[Floats, Floats]:
    """Return P(B >= hits) and P(B <= hits), where B counts heads in `n_trials` fair tosses.

    Both have the shape of `hits`. `n_trials` is one number, or one for each count of hits.
    """
    upper_tail = stats.binom.sf(hits - 1, n_trials, 0.5)
    lower_tail = stats.binom.cdf(hits, n_trials, 0.5)
    return upper_tail, lower_tail


def chance_of_reaching(needed_hits: int, *, hits: int, n_trials: int, max_trials: int) -> float:
    """Return the chance of at least `needed_hits` in `max_trials`, after `hits` in `n_trials`.

    The rate of hits has a flat prior, so the hits that are still to come are beta-binomial.
    """
    n_remaining = max_trials - n_trials
    n_misses = n_trials - hits
    sufficient_hits = np.arange(max(needed_hits - hits, 0), n_remaining + 1)
    return float(stats.betabinom.pmf(sufficient_hits, n_remaining, hits + 1, n_misses + 1).sum())


def paired_t_tails(differences: Floats) -> tuple[Floats, Floats]:
    """Return the p-values of a paired t-test, as evidence for a mean above 0 and for one below 0.

    `differences` has shape (n_trials, n_columns), and NaN is skipped. Both results have shape
    (n_columns,). The side on which a column's mean lies gets the two-sided p-value, and the other
    side gets 1. A column of zeros counts as below.
    """
    count = np.isfinite(differences).sum(axis=0)
    mean = np.nansum(differences, axis=0) / count
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.nansum((differences - mean) ** 2, axis=0) / (count - 1)
        t_statistic = np.where(variance == 0, np.inf, np.abs(mean) / np.sqrt(variance / count))
    p_values = np.where(count > 1, 2 * special.stdtr(count - 1, -t_statistic), 1.0)

    above = np.where(mean > 0, p_values, 1.0)
    below = np.where(mean > 0, 1.0, p_values)
    return above, below


def q_values(p_values: Floats) -> Floats:
    """Return the smallest false discovery rate at which Benjamini-Hochberg passes each p-value."""
    return stats.false_discovery_control(p_values)


def q_values_among(p_values: Floats, n_tests: int) -> Floats:
    """Return the `q_values` of some p-values among `n_tests`, whose others all count as 1."""
    if not len(p_values):
        return p_values
    return np.minimum(q_values(p_values) * (n_tests / len(p_values)), 1)


def benjamini_hochberg(p_values: Floats, alpha: float) -> Mask:
    """Return which p-values pass Benjamini-Hochberg at a false discovery rate of `alpha`."""
    return q_values(p_values) <= alpha


def holm(p_values: Floats) -> Floats:
    """Return Holm's adjusted p-values, in the order of the one-dimensional `p_values`.

    Each is the smallest chance of any false selection (the family-wise error rate) at which that
    p-value passes.
    """
    order = np.argsort(p_values)
    n_remaining = np.arange(len(order), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * n_remaining)
    return np.minimum(adjusted, 1)


def simes(p_values: Floats, shares: Floats) -> Floats:
    """Return one p-value for each unit from its several tests, by the weighted rule of Simes.

    `p_values` is tests x units. `shares` are the tests' parts of the error level, one for each test
    or one for each p-value. A p-value is divided by the shares of all tests that do at least as
    well, and the smallest quotient stands. So tests that agree pool their shares, where by
    Bonferroni's rule all shares but one would be lost. The rule holds for tests that are
    independent or positively dependent (Benjamini and Hochberg, 1997).
    """
    order = np.argsort(p_values, axis=0)
    shares = np.broadcast_to(shares.reshape(len(p_values), -1), p_values.shape)
    pooled_shares = np.take_along_axis(shares, order, axis=0).cumsum(axis=0)
    quotients = np.take_along_axis(p_values, order, axis=0) / pooled_shares
    return np.minimum(quotients.min(axis=0), 1)


class ErrorLevel(NamedTuple):
    """The error rate that a user accepts.

    Attributes
    ----------
    level : float
        The rate, between 0 and 1.
    is_fdr : bool
        True for a false discovery rate, which is the expected share of noise in the selection.
        False for a family-wise error rate, which is the chance that any noise is selected.
    """

    level: float
    is_fdr: bool

    def adjusted(self, p_values: Floats) -> Floats:
        """Return the p-values adjusted for their number, by Benjamini-Hochberg or by Holm."""
        if self.is_fdr and len(p_values):
            return q_values(p_values)
        return holm(p_values)

    def cutoff(self, p_values: Floats) -> float:
        """Return an unadjusted p-value that separates those which pass from the others."""
        n_passing = int((self.adjusted(p_values) <= self.level).sum())
        if self.is_fdr:
            return self.level * max(n_passing, 1) / max(len(p_values), 1)
        return self.level / max(len(p_values) - n_passing, 1)


def medians(history: Floats, lower: bool = False) -> Floats:
    """Return each column's median over the trials that it was in, or NaN if there were none.

    `history` has shape (n_trials, n_columns), with NaN where a column was not in a trial. With
    `lower`, an even count gives the lower of its two middle values, and not their mean.
    """
    n_columns = history.shape[1]
    columns = np.arange(n_columns)
    counts = np.isfinite(history).sum(axis=0)

    # NaN sorts last. The extra row of it gives a history without trials something to index.
    ascending = np.sort(np.vstack([history, np.full(n_columns, np.nan)]), axis=0)
    low = ascending[(counts - 1) // 2, columns]
    high = ascending[counts // 2, columns]
    return low if lower else (low + high) / 2


def stability_index(selections: Mask) -> float:
    """Return the stability index of Nogueira, Sechidis and Brown (2018).

    `selections` has shape (n_repeats, n_columns). The index is 1 if all repeats agree, even on
    selecting everything or nothing, and about 0 if they agree only by chance.
    """
    selected_share = selections.mean()
    variance_by_chance = selected_share * (1 - selected_share)
    if not variance_by_chance:
        return 1.0
    return float(1 - selections.var(axis=0, ddof=1).mean() / variance_by_chance)


def standard_errors(by_fold: Floats) -> Floats:
    """Return the standard errors of the means along the last axis, which has two or more folds."""
    n_folds = by_fold.shape[-1]
    return by_fold.std(axis=-1, ddof=1) / n_folds**0.5


def standard_error(by_fold: Floats) -> float:
    """Return the standard error of the mean of one value per fold, or NaN for a single fold."""
    return float(standard_errors(by_fold)) if len(by_fold) > 1 else np.nan


def half_width(error: Any, n_folds: int, held_out_per_trained: float | None = None) -> Any:
    """Return the half-width of a 95% t interval for a mean over folds.

    `error` is the plain standard error over the folds, or an array of them. Folds share their
    training rows, so it is too small, and gets the correction of Nadeau and Bengio (2003).
    `held_out_per_trained` is the ratio of held-out rows to training rows in a fold. By default it
    is that of folds which divide the rows among them.
    """
    if held_out_per_trained is None:
        held_out_per_trained = 1 / max(n_folds - 1, 1)
    t_quantile = special.stdtrit(n_folds - 1, 0.975)
    return t_quantile * error * (1 + n_folds * held_out_per_trained) ** 0.5


def falls_significantly(skills: Floats) -> bool:
    """Return whether a series of scores falls significantly, and by more than a fifth.

    `skills` has one score per fold, in time order, on a scale where 0 means no skill. It is
    regressed on a linear trend, and on a step at each fold, with a one-sided test of the slope. The
    steps share one level, by Bonferroni's correction.
    """
    if len(skills) < 3 or skills.max() <= 0 or not np.ptp(skills):
        return False

    times = np.arange(len(skills))
    if _falls_along(1.0 * times, skills, _FALL_TEST_LEVEL):
        return True
    step_level = _FALL_TEST_LEVEL / len(skills)
    return any(_falls_along(1.0 * (times >= step), skills, step_level) for step in times[1:])


def _falls_along(predictor: Floats, skills: Floats, level: float) -> bool:
    """Return whether the skills clearly fall along a `predictor` that rises from 0."""
    line = stats.linregress(predictor, skills, alternative="less")
    fall = -line.slope * predictor[-1]
    return bool(line.pvalue < level and fall > _MIN_RELATIVE_FALL * line.intercept > 0)
