"""Sums of a response over one column's bins, and what is made of them on the host.

A histogram is an array of vectors x slots. It has a *slot* for each bin, and a last one for missing
values. Its vectors are the `N_ROWS` in each slot, their `WEIGHTS` and `VARIANCES`, which both
average 1 for a row, and from `FIRST_OUTPUT` on the sums of each output of the response.
"""

import math

import numpy as np

from gpusel._backend.host import compiled, inner
from gpusel._screens.tails import TINY
from gpusel._types import Floats

N_ROWS, WEIGHTS, VARIANCES, FIRST_OUTPUT = range(4)

# The highest degree of a smooth effect. It is a judgement: degree 4 follows two bumps or an S, and
# the tests of bins see what is rougher.
MAX_DEGREE = 4

# A polynomial is dropped if the lower ones leave no more than this share of its variance. It is
# then mostly rounding, as where a column has too few values for that degree.
_MIN_NEW_SHARE = 1e-10


def histograms_of(sums: Floats, sizes: Floats) -> Floats:
    """Return histograms from their `sums` and `sizes`. All three are histograms x vectors x slots.

    The sizes are the numbers of rows. Unless all rows are alike, their weights and variances
    follow, on any scale.
    """
    histograms = np.empty((len(sums), FIRST_OUTPUT + sums.shape[1], sums.shape[2]))
    if sizes.shape[1] > 1:
        totals = sizes.sum(axis=2, keepdims=True, dtype=float)
        sizes = sizes * (totals[:, :1] / totals)
    histograms[:, :FIRST_OUTPUT] = sizes
    histograms[:, FIRST_OUTPUT:] = sums
    return histograms


def bin_ranks(weights: Floats) -> Floats:
    """Return the mid-rank of each bin, from -0.5 to 0.5, given the bins' `weights`.

    The slots are the last axis of both arrays. Missing values, in the last slot, get a rank of 0.
    """
    present = weights[..., :-1]
    total = np.maximum(present.sum(axis=-1, keepdims=True), TINY)
    ranks = np.zeros(weights.shape)
    ranks[..., :-1] = (np.cumsum(present, axis=-1) - present / 2) / total - 0.5
    return ranks


@inner
def sum_of(values: Floats) -> float:
    """Return the sum of a vector. Numba takes much longer to compile NumPy's own."""
    total = 0.0
    for value in values:
        total += value
    return total


@inner
def count_filled(n_rows: Floats) -> int:
    """Return the number of slots that hold any row."""
    n_filled = 0
    for n_in_slot in n_rows:
        n_filled += n_in_slot > 0
    return n_filled


@compiled()
def merge_bins(fine: Floats, max_bins: int, coarse: Floats) -> int:
    """Write a histogram with neighbouring bins merged to the first slots of `coarse`.

    The result is the number of those slots. The new bins are even in the mean of two ranks, among
    rows and among filled bins, so that one frequent value cannot use them all up.
    """
    n_rows = fine[N_ROWS, :-1]
    n_present = sum_of(n_rows)
    n_filled = count_filled(n_rows)
    n_bins = min(n_filled, max_bins)
    for vector in range(len(fine)):
        for slot in range(n_bins):
            coarse[vector, slot] = 0
        coarse[vector, n_bins] = fine[vector, -1]

    rows_below = 0.0
    filled_below = 0
    for slot in range(len(n_rows)):
        if n_rows[slot] == 0:
            continue
        among_rows = (rows_below + n_rows[slot] / 2) / n_present
        among_bins = (filled_below + 0.5) / n_filled
        even_bin = int((among_rows + among_bins) / 2 * max_bins)
        new_slot = even_bin if n_filled > max_bins else filled_below
        for vector in range(len(fine)):
            coarse[vector, new_slot] += fine[vector, slot]
        rows_below += n_rows[slot]
        filled_below += 1
    return n_bins + 1


@compiled()
def write_rank_polynomials(weights: Floats, counts: Floats, n_bins: int, out: Floats) -> None:
    """Write polynomials of the ranks of the first `n_bins` slots to `out`, as degrees x slots.

    They are of degree 1 and up. Each has a mean of 0 by the `weights`, and they are orthonormal by
    the `counts`. Without ties, they are Legendre's. One that needs more distinct values than there
    are is 0, and so are all in the slots that follow.
    """
    total_count = sum_of(counts[:n_bins]) + TINY
    total_weight = sum_of(weights[:n_bins]) + TINY
    for degree in range(MAX_DEGREE):
        # The last polynomial times the rank is better conditioned than a power of the rank.
        values = out[degree]
        below = 0.0
        weighted_sum = 0.0
        for slot in range(n_bins):
            rank = (below + counts[slot] / 2) / total_count - 0.5
            values[slot] = rank * out[degree - 1, slot] if degree else rank
            below += counts[slot]
            weighted_sum += weights[slot] * values[slot]
        mean = weighted_sum / total_weight
        whole_square = _inner_product(values, values, counts, n_bins)

        for slot in range(len(counts)):
            values[slot] = values[slot] - mean if slot < n_bins else 0.0
        for lower in range(degree):
            overlap = _inner_product(values, out[lower], counts, n_bins)
            for slot in range(n_bins):
                values[slot] -= overlap * out[lower, slot]

        square = _inner_product(values, values, counts, n_bins)
        scale = 1 / math.sqrt(square) if square > _MIN_NEW_SHARE * whole_square + TINY else 0.0
        for slot in range(n_bins):
            values[slot] *= scale


@inner
def _inner_product(first: Floats, second: Floats, counts: Floats, n_bins: int) -> float:
    total = 0.0
    for slot in range(n_bins):
        total += counts[slot] * first[slot] * second[slot]
    return total
