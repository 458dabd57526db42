"""Turns importances into p-values, with the shadows of all trials as their null distribution."""

from collections.abc import Iterator

import numpy as np

from gpusel._methods.shadow_pool import comparable_shadows, count_alike
from gpusel._plan import Outcome, Plan
from gpusel._stats import medians
from gpusel._types import Floats, Ints, Mask

# A power law is fitted to the highest quarter of the shadows that the model used, within these
# bounds on their number. They are judgements: fewer tell little of the exponent, and more reach
# into the body of the distribution. tests/run/test_decide.py checks the tail on four known laws.
_USED_SHADOWS_PER_TAIL_SHADOW = 4
_MIN_TAIL_SHADOWS = 8
_MAX_TAIL_SHADOWS = 30

# These guard the arithmetic: against overflow, and against a whole count that rounds down.
_MAX_LOG_EXCESS = 100
_ROUNDING_SLACK = 1e-9


class ShadowTail:
    """The chance that one shadow reaches a given importance.

    For most importances, the shadows that reach them are counted. Among the highest shadows, and
    past them, the chance follows a power law, which is the heaviest of the usual tails. Its
    exponent is uncertain, so the chance is the predictive one: if `k` shadows exceed the tail's
    start by logarithms that add up to `s`, another exceeds it by `x` with chance `(1 + x / s)**-k`.

    Parameters
    ----------
    shadows : array of shape (n_shadows,)
        The importances of the comparable shadows of all trials.
    n_alike : int
        How many of them are about as flexible as the column. Only those stand a fair chance of
        reaching it, so they are the size of the sample.
    counted_as : int, optional
        If given, no power law is fitted, and the counts are scaled up to a sample of this size.
    """

    def __init__(self, shadows: Floats, n_alike: int, counted_as: int | None = None) -> None:
        self._ascending = np.sort(shadows, axis=None)
        self._sample_size = counted_as or n_alike
        self._count_weight = self._sample_size / n_alike

        # The power law starts at one shadow, and is fitted to the `_n_tail` shadows above it.
        self._n_tail = 0 if counted_as else _tail_size(n_used=int((shadows > 0).sum()))
        tail = self._ascending[-self._n_tail - 1 :]
        self._tail_start = tail[0]
        self._tail_probability = (self._n_tail + 1) / (n_alike + 1)
        self._total_log_excess = 0.0
        if self._n_tail >= _MIN_TAIL_SHADOWS:
            self._total_log_excess = np.log(tail / self._tail_start).sum()
        self._has_power_law = bool(self._total_log_excess)

    def p_values(self, importances: Floats) -> Floats:
        """Return the chance that a shadow reaches each of the `importances`."""
        n_reaching = len(self._ascending) - np.searchsorted(self._ascending, importances)
        p_values = (self._count_weight * n_reaching + 1) / (self._sample_size + 1)

        if self._has_power_law:
            log_excess = np.log(np.maximum(importances / self._tail_start, 1))
            chance_within_tail = (1 + log_excess / self._total_log_excess) ** -self._n_tail
            by_power_law = self._tail_probability * chance_within_tail
            # As long as any shadow reaches an importance, the power law may not undercut the count.
            by_count = np.where(n_reaching > 0, p_values, 0)
            p_values = np.where(log_excess > 0, np.maximum(by_power_law, by_count), p_values)
        return np.minimum(p_values, 1)

    def importance_for(self, p_value: float) -> float:
        """Return the importance that must be exceeded for this p-value, by inverting `p_values`.

        It is NaN if the shadows are too few for any importance to get so small a p-value.
        """
        allowed_weight = p_value * (self._sample_size + 1) - 1 + _ROUNDING_SLACK
        n_allowed_above = int(allowed_weight // self._count_weight)
        is_in_tail = self._has_power_law and p_value < self._tail_probability
        if n_allowed_above < 0 and not is_in_tail:
            return np.nan

        rank = min(max(n_allowed_above, 0) + 1, len(self._ascending))
        by_count = self._ascending[-rank]
        if not is_in_tail:
            return float(by_count)

        relative_excess = (self._tail_probability / p_value) ** (1 / self._n_tail) - 1
        log_excess = min(self._total_log_excess * relative_excess, _MAX_LOG_EXCESS)
        by_power_law = self._tail_start * np.exp(log_excess)
        return float(max(by_count, by_power_law))


def _tail_size(n_used: int) -> int:
    """Return how many shadows the power law is fitted to, if `n_used` have any importance."""
    wanted = max(n_used // _USED_SHADOWS_PER_TAIL_SHADOW, _MIN_TAIL_SHADOWS)
    return min(n_used - 1, wanted, _MAX_TAIL_SHADOWS)


class PooledShadows:
    """Collects the shadows of all trials, as a null distribution for each flexibility of column.

    `flexibilities` has shape (n_columns,). With `follows_tail`, p-values go on along a power law
    past the highest shadow. Without it, shadows are only counted.
    """

    def __init__(self, flexibilities: Ints, follows_tail: bool = True) -> None:
        self._column_flexibilities = flexibilities
        self._follows_tail = follows_tail
        self._shadow_importances = np.empty(0)
        self._shadow_flexibilities = np.empty(0, int)

    def add(self, plan: Plan, outcome: Outcome) -> None:
        """Add the shadows of a finished trial to the pool."""
        flexibilities = self._column_flexibilities[list(plan.probes)]
        self._shadow_importances = np.append(self._shadow_importances, outcome.probes)
        self._shadow_flexibilities = np.append(self._shadow_flexibilities, flexibilities)

    def p_values(self, history: Floats) -> Floats:
        """Return the chance that one shadow reaches each column's median importance.

        `history` has shape (n_trials, n_columns), and the result (n_columns,). A column without
        trials or shadows gets 1. With `follows_tail`, the median is the lower one.

        A noise column's median is no likelier to be high than one shadow is. A mean would not do:
        where most importances are 0, one lucky trial would lift it above nearly every shadow.
        """
        median_importances = medians(history, lower=self._follows_tail)
        p_values = np.ones(len(self._column_flexibilities))
        for columns, null_distribution in self._null_distributions():
            measured = columns & np.isfinite(median_importances)
            p_values[measured] = null_distribution.p_values(median_importances[measured])
        return p_values

    def importances_for(self, p_value: float) -> Floats:
        """Return the importance that each column must exceed for this p-value.

        The result has shape (n_columns,), with NaN where the shadows are too few to allow it.
        """
        importances = np.full(len(self._column_flexibilities), np.nan)
        for columns, null_distribution in self._null_distributions():
            importances[columns] = null_distribution.importance_for(p_value)
        return importances

    def _null_distributions(self) -> Iterator[tuple[Mask, ShadowTail]]:
        """Yield a mask of the columns of each flexibility that has shadows, and their null."""
        counted_as = None if self._follows_tail else len(self._shadow_importances)
        comparisons = comparable_shadows(self._column_flexibilities, self._shadow_flexibilities)
        for columns, compared in comparisons:
            flexibility = self._column_flexibilities[columns][0]
            n_alike = count_alike(self._shadow_flexibilities, flexibility)
            if n_alike:
                yield columns, ShadowTail(self._shadow_importances[compared], n_alike, counted_as)
