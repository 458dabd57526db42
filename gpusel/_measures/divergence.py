"""The divergence of two histograms, which is both the information value and the PSI."""

from typing import Any

import numpy as np
from scipy import special

from gpusel._types import Floats, Mask

# A population stability index above this is a major shift, by the credit scorers' convention.
MAJOR_SHIFT = 0.25
# The chance that a table without any shift shows one all the same. It is a judgement.
_SHIFT_LEVEL = 0.005


def divergence(one: Floats, n_one: Any, other: Floats, n_other: Any) -> Floats:
    """Return the sum over the last axis of ``(p - q) * log(p / q)``.

    `one` and `other` are the shares of so many rows. A bin that is empty on one side alone would
    make the sum infinite. It gets half a row there, or the other side's share if that is less.
    """
    one = one.clip(0)
    other = other.clip(0)
    filled_one = np.maximum(one, np.minimum(0.5 / n_one, other))
    filled_other = np.maximum(other, np.minimum(0.5 / n_other, one))
    is_used = filled_one > 0
    ratios = np.divide(filled_one, filled_other, out=np.ones(is_used.shape), where=is_used)
    return ((filled_one - filled_other) * np.log(ratios)).sum(axis=-1)


def stability_indices(
    shares: Floats, weights: Floats, n_rows: Floats, spans: Floats, n_columns: int
) -> tuple[Floats, Mask]:
    """Return each period's PSI against all earlier ones, and whether that is a clear, major shift.

    `shares` is periods x columns x slots, and both results are periods x columns. The periods have
    these `weights` and effective numbers of rows. The test allows for `n_columns` in the table, and
    for each column's `spans`: the rows that count as one.
    """
    weights = weights[:, None, None]
    n_rows = n_rows[:, None, None]
    weight_before = weights.cumsum(axis=0)[:-1]
    shares_before = (shares * weights).cumsum(axis=0)[:-1] / weight_before
    n_rows_before = weight_before**2 / (weights**2 / n_rows).cumsum(axis=0)[:-1]

    psi = np.zeros(shares.shape[:2])
    psi[1:] = divergence(shares[1:], n_rows[1:], shares_before, n_rows_before)

    # In small periods the PSI has a long tail, so the likelihood ratio tells whether it is chance.
    later, column = np.nonzero(psi[1:] > MAJOR_SHIFT)
    shares_of_both = np.array([shares[later + 1, column], shares_before[later, column]])
    sizes = np.array([n_rows[later + 1, 0], n_rows_before[later, 0]])
    counts = sizes * shares_of_both
    expected = sizes * counts.sum(axis=0) / sizes.sum(axis=0)
    statistics = 2 * special.rel_entr(counts, expected).sum(axis=(0, 2)) / spans[column]
    n_bins = shares.any(axis=0).sum(axis=-1)
    p_values = special.chdtrc(n_bins[column] - 1, statistics)

    is_shift = np.zeros(psi.shape, bool)
    is_shift[later + 1, column] = p_values * n_columns * len(shares) < _SHIFT_LEVEL
    return psi, is_shift
