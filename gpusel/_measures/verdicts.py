"""Tells from a column's ginis by period whether it still works.

A *run* is one or more neighbouring periods. A column has *failed* in a run if its gini there is
surely lower than in the other periods, and is all but gone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gpusel._findings import FADED, REVERSED, STEADY, UNSTEADY
from gpusel._measures.gini import PeriodGinis
from gpusel._screens.tails import TINY
from gpusel._types import Floats, Ints, Mask

# All of these are judgements, which trade missed changes against false alarms.
# `benchmarks.periods` counts both.

# The chance that any column of a steady table fails. Half is for the runs that end with the latest
# period, and half for all earlier ones.
_ERROR_LEVEL = 0.05
# A run with less information than so many events cannot fail. Its gini is far from normal.
_MIN_EVENTS = 20
_MAX_REMAINING_SHARE = 0.25  # of the gini in the other periods
_ERRORS_OF_AN_EFFECT = 2  # A gini that is so many standard errors above a line is surely above it.
# A reversed gini is below 0 by so many standard errors, and by this share of the usual gini.
_ERRORS_OF_A_REVERSAL = 3
_MIN_REVERSED_SHARE = 0.1

# The runs x columns that are tested at a time. It bounds memory, and changes no result.
_BLOCK_TESTS = 2**19


class Verdicts(NamedTuple):
    """What became of each column. Both masks are periods x columns, and mark at most one run."""

    over_time: NDArray[np.object_]
    has_failed: Mask  # The run that the verdict rests on.
    is_lower: Mask  # The run whose gini is most surely lower, whether or not it is gone.

    @classmethod
    def steady(cls, n_periods: int, n_columns: int) -> "Verdicts":
        no_runs = np.zeros((n_periods, n_columns), bool)
        return cls(np.full(n_columns, STEADY, object), no_runs, no_runs.copy())


class _Means(NamedTuple):
    """Weighted means of ginis, as runs x columns, with their standard errors."""

    gini: Floats
    error: Floats


def verdicts_of(ginis: PeriodGinis, tested: Ints, n_tests: int) -> Verdicts:
    """Return the verdicts on ginis of periods x columns. All but the `tested` ones are steady.

    The error level is shared out among `n_tests` columns.
    """
    n_periods, n_columns = ginis.gini.shape
    verdicts = Verdicts.steady(n_periods, n_columns)
    if n_periods < 2:
        return verdicts

    width = max(_BLOCK_TESTS // n_periods**2, 1)
    for first in range(0, len(tested), width):
        columns = tested[first : first + width]
        block = PeriodGinis(*(field[:, columns] for field in ginis))
        for of_all, of_block in zip(verdicts, _judge(block, _ERROR_LEVEL / n_tests), strict=True):
            of_all[..., columns] = of_block
    return verdicts


def _judge(ginis: PeriodGinis, level: float) -> Verdicts:
    """Return the verdicts on some columns, each of which is tested at this level."""
    n_periods, n_columns = ginis.gini.shape
    starts, stops = np.triu_indices(n_periods + 1, 1)
    is_part = stops - starts < n_periods
    starts = starts[is_part]
    stops = stops[is_part]
    is_latest = stops == n_periods
    inside, outside = _means_by_run(ginis, starts, stops)

    z_scores = (outside.gini - inside.gini) / np.hypot(inside.error, outside.error)
    n_alike = np.where(is_latest, is_latest.sum(), (~is_latest).sum())[:, None]
    is_lower = (z_scores > -special.ndtri(level / 2 / n_alike)) & (outside.gini > 0)
    line = _MAX_REMAINING_SHARE * outside.gini
    has_failed = is_lower & (inside.gini < np.maximum(line, _ERRORS_OF_AN_EFFECT * inside.error))

    # A run up to the latest period does not count if the column works again in its last part.
    # Those runs are in the order of their starts.
    sure_ginis = (inside.gini - _ERRORS_OF_AN_EFFECT * inside.error)[is_latest]
    best_of_last_parts = np.maximum.accumulate(sure_ginis[::-1])[::-1]
    has_failed[is_latest] &= best_of_last_parts <= line[is_latest]
    fails_now = has_failed[is_latest].any(axis=0)
    has_failed &= is_latest[:, None] == fails_now

    def clearest(is_among: Mask) -> Ints:
        return np.where(is_among, z_scores, -np.inf).argmax(axis=0)

    def periods_of_clearest(is_among: Mask) -> Mask:
        periods = np.arange(n_periods)[:, None]
        run = clearest(is_among)
        return (starts[run] <= periods) & (periods < stops[run]) & is_among.any(axis=0)

    reversal = np.maximum(_ERRORS_OF_A_REVERSAL * inside.error, _MIN_REVERSED_SHARE * outside.gini)
    is_reversed = (inside.gini < -reversal)[clearest(has_failed), np.arange(n_columns)]
    cases = [fails_now & is_reversed, fails_now, has_failed.any(axis=0)]
    over_time = np.select(cases, [REVERSED, FADED, UNSTEADY], STEADY).astype(object)
    return Verdicts(over_time, periods_of_clearest(has_failed), periods_of_clearest(is_lower))


def _means_by_run(ginis: PeriodGinis, starts: Ints, stops: Ints) -> tuple[_Means, _Means]:
    """Return the mean ginis within each run, and outside it."""
    weights = ginis.information
    summands = np.array([weights, weights * ginis.gini, weights**2 * ginis.null_variance])
    totals = np.pad(summands.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    inside = totals[:, stops] - totals[:, starts]
    outside = totals[:, starts] + (totals[:, -1:] - totals[:, stops])

    def means(weight: Floats, total: Floats, variance: Floats) -> _Means:
        is_large = weight >= _MIN_EVENTS
        weight = np.maximum(weight, TINY)
        return _Means(total / weight, np.where(is_large, variance**0.5 / weight + TINY, np.inf))

    return means(*inside), means(*outside)
