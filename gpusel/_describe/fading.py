"""Finds columns whose effect on the target has vanished, or reversed, in the latest rows.

The rows are cut into stretches of time. A column's effect in a stretch is the covariance of the
target with what the column's bins meant for it in the early stretches. A t-test compares the late
stretches with the early ones. Its units are stretches, not rows, which allows for slow changes.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._describe.sample import Sample
from gpusel._screens.tails import TINY
from gpusel._types import Floats, Ints, Mask

# All of these are judgements, which trade missed changes against needless warnings.
# `benchmarks.cautions` counts the needless ones.
_N_STRETCHES = 20
_LATE_STRETCH_COUNTS = (3, 5, 8, 10)  # Each is tried as the number of stretches that are late.
_MIN_ROWS_PER_STRETCH = 10
_ERROR_LEVEL = 0.01  # over all the columns and all the counts
_MAX_REMAINING_SHARE = 0.25  # of the early effect
_REVERSAL_STANDARD_ERRORS = 3  # A late effect this far below 0 has reversed.
_PRIOR_ROWS = 10  # They shrink the mean of a small bin towards 0.
_MAX_TESTED_OUTPUTS = 8  # Each costs a histogram for every stretch.


class Fading(NamedTuple):
    """A column that has stopped working."""

    position: int
    is_reversed: bool
    late_share: float  # of the rows: the latest ones, in which the change is clearest


def fading_columns(sample: Sample, columns: Ints) -> list[Fading]:
    """Return those of the columns whose effect is gone in the latest of the sample's rows."""
    if not len(columns) or len(sample.rows.indices) < _N_STRETCHES * _MIN_ROWS_PER_STRETCH:
        return []
    weights, sums = _histograms_by_stretch(sample, columns)

    best_p_values = np.ones(len(columns))
    is_reversed = np.zeros(len(columns), bool)
    late_shares = np.zeros(len(columns))
    for n_late in _LATE_STRETCH_COUNTS:
        effects = _effects_by_stretch(weights, sums, n_late)
        early = effects[:-n_late]
        late = effects[-n_late:]

        p_values = _p_values_of_decline(early, late)
        is_clearer = (p_values < best_p_values) & _has_vanished(early, late)
        best_p_values[is_clearer] = p_values[is_clearer]
        late_shares[is_clearer] = n_late / _N_STRETCHES
        is_reversed[is_clearer] = _is_clearly_negative(late)[is_clearer]

    bonferroni_p_values = best_p_values * len(_LATE_STRETCH_COUNTS) * len(columns)
    return [
        Fading(int(columns[index]), bool(is_reversed[index]), float(late_shares[index]))
        for index in np.flatnonzero(bonferroni_p_values < _ERROR_LEVEL)
    ]


def _histograms_by_stretch(sample: Sample, columns: Ints) -> tuple[Floats, Floats]:
    """Return each slot's weight, and its sums of the target's ranks, centred within each stretch.

    The sums are stretches x outputs x columns x slots. The weights have 1 in place of the outputs.
    """
    n_rows = len(sample.rows.indices)
    outputs = sample.target.expected_in(sample.rows.indices)[:, :_MAX_TESTED_OUTPUTS]
    values = np.vstack([np.ones(n_rows), *map(sample.ranks, outputs.T)])

    borders = np.arange(_N_STRETCHES + 1) * n_rows // _N_STRETCHES
    stretches = [slice(start, stop) for start, stop in pairwise(borders)]
    histograms = np.array([sample.sums(columns, values, stretch) for stretch in stretches])
    weights = histograms[:, :1]
    sums = histograms[:, 1:]

    stretch_weights = weights.sum(axis=3, keepdims=True)
    return weights, sums - weights * sums.sum(axis=3, keepdims=True) / stretch_weights


def _effects_by_stretch(weights: Floats, sums: Floats, n_late: int) -> Floats:
    """Return stretches x columns: the covariance of the target with its early mean in each slot.

    An early stretch is left out of the means that it is scored with, or it would flatter itself.
    """
    is_early = (np.arange(_N_STRETCHES) < _N_STRETCHES - n_late)[:, None, None, None]

    def in_other_early_stretches(histograms: Floats) -> Floats:
        return (histograms * is_early).sum(axis=0) - histograms * is_early

    early_means = in_other_early_stretches(sums) / (in_other_early_stretches(weights) + _PRIOR_ROWS)
    stretch_weights = weights.sum(axis=3, keepdims=True)
    return (early_means * sums / stretch_weights).sum(axis=(1, 3))


def _p_values_of_decline(early: Floats, late: Floats) -> Floats:
    """Test each column for a lower late effect, by Student's one-sided two-sample t-test."""
    degrees_of_freedom = len(early) + len(late) - 2
    sum_of_squares = len(early) * early.var(axis=0) + len(late) * late.var(axis=0)
    pooled_variance = sum_of_squares / degrees_of_freedom
    standard_error = (pooled_variance * (1 / len(early) + 1 / len(late))) ** 0.5 + TINY
    change = late.mean(axis=0) - early.mean(axis=0)
    return special.stdtr(degrees_of_freedom, change / standard_error)


def _has_vanished(early: Floats, late: Floats) -> Mask:
    early_effect = early.mean(axis=0)
    return (early_effect > 0) & (late.mean(axis=0) < _MAX_REMAINING_SHARE * early_effect)


def _is_clearly_negative(effects: Floats) -> Mask:
    standard_error = (effects.var(axis=0, ddof=1) / len(effects)) ** 0.5
    return effects.mean(axis=0) < -_REVERSAL_STANDARD_ERRORS * standard_error
