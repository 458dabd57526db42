"""Finds columns of few values that repeat together, as a customer's age, region and plan do.

No one of them tells the customers apart, but together they do, and with room to spare: any one of
them follows from the others. Columns that are merely correlated do not go so far.
"""

import numpy as np

from gpusel._backend.base import N_CODES
from gpusel._backend.checksums import scrambled
from gpusel._backend.containers import to_host
from gpusel._backend.fine_cuts import FINEST_GRID
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._table.binned import BinnedTable
from gpusel._types import Floats, Ints

# All of these are judgements. `benchmarks.promises` guards them with panels of several kinds.

_MIN_COLUMNS = 4
_MIN_ROWS_PER_VALUE = 4  # A column with fewer in the mean is not one of few values.

# A column is a suspect if this share of the probed rows agree in it with their most similar row.
_MIN_SHARE_OF_MATCHES = 0.7
# Rows must agree in all suspects this many times as often as if those were independent.
_MIN_PAIRS_OVER_CHANCE = 10
# Where they agree in all others, they must agree in each one, by this value of Cohen's kappa.
_MIN_KAPPA = 0.95
# A column follows from another one, or from a sum of others, up to this share of its variation.
_MAX_UNEXPLAINED_SHARE = 1e-3

# Budgets of time.
_MAX_COLUMNS = 64
_MAX_ROWS = 2**16
_N_PROBED_ROWS = 24
_SAMPLED_PAIRS = 4096


def joint_key(table: BinnedTable) -> Ints | None:
    """Return the positions of columns that together tell groups of rows apart, if there are any.

    `table` must show its stored codes.
    """
    assert table.n_bins is not None
    has_ties = table.n_bins <= min(FINEST_GRID, table.n_rows / _MIN_ROWS_PER_VALUE)
    if table.key_sizes is not None:
        has_ties |= table.key_sizes > 0
    columns = np.flatnonzero(has_ties & ~table.constant)
    if len(columns) < _MIN_COLUMNS:
        return None
    columns = columns[np.argsort(-table.n_bins[columns], kind="stable")[:_MAX_COLUMNS]]

    rng = np.random.default_rng(0)
    codes = to_host(table.gather(columns, _searched_rows(table, columns[0])))
    shares = np.array([np.bincount(each, minlength=N_CODES) for each in codes]) / codes.shape[1]
    kept = _shared_with_most_similar_rows(codes, shares, rng)
    kept = kept[_not_derived(codes[kept], rng)]
    kept = kept[_following_from_the_others(codes[kept], (shares[kept] ** 2).sum(axis=1))]
    return np.sort(columns[kept]) if len(kept) else None


def hashes_of(codes: Ints) -> Ints:
    """Return a hash of each cell of columns x rows `codes`. Their sum is a hash of the row."""
    salts = np.arange(1, len(codes) + 1, dtype=np.uint64)[:, None]
    by_code = scrambled(np.arange(N_CODES, dtype=np.int64)[None], salts)
    return np.take_along_axis(by_code, codes, axis=1)


def _searched_rows(table: BinnedTable, column: int) -> Ints | None:
    """Return None for all rows, or else those that are lowest in one column.

    Those hold whole groups if the column is fixed in a group, which a random sample would not.
    """
    if table.n_rows <= _MAX_ROWS:
        return None
    codes = to_host(table.gather(np.array([column])))[0]
    highest_code = np.searchsorted(np.bincount(codes).cumsum(), _MAX_ROWS)
    return np.flatnonzero(codes <= highest_code)[:_MAX_ROWS]


def _shared_with_most_similar_rows(codes: Ints, shares: Floats, rng: np.random.Generator) -> Ints:
    """Return the columns in which most rows agree with the row that is most like them.

    A match counts for more, the rarer its value is. `shares` is columns x codes.
    """
    n_columns, n_rows = codes.shape
    probes = rng.integers(n_rows, size=_N_PROBED_ROWS)
    surprises = -np.log2(np.take_along_axis(shares, codes[:, probes], axis=1))
    half_bits = np.ceil(2 * surprises).astype(np.uint8)

    similarities = np.zeros((_N_PROBED_ROWS, n_rows), np.uint16)
    for column in range(n_columns):
        is_match = codes[column] == codes[column, probes, None]
        similarities += is_match.view(np.uint8) * half_bits[column, :, None]
    similarities[np.arange(_N_PROBED_ROWS), probes] = 0

    agrees = codes[:, probes] == codes[:, similarities.argmax(axis=1)]
    return np.flatnonzero(agrees.mean(axis=1) >= _MIN_SHARE_OF_MATCHES)


def _not_derived(codes: Ints, rng: np.random.Generator) -> Ints:
    """Return the columns that are no function of one earlier column, nor a sum of earlier ones.

    A band of ages, or the last of some dummies, follows from other columns without any groups.
    """
    first, second = codes[:, rng.integers(codes.shape[1], size=(2, _SAMPLED_PAIRS))].swapaxes(0, 1)
    differences = first.astype(float) - second
    _, independent = gram_schmidt(differences @ differences.T, min_share=_MAX_UNEXPLAINED_SHARE)

    agrees = (differences == 0).astype(float)
    agree_in_both = agrees @ agrees.T
    implies = agree_in_both >= (1 - _MAX_UNEXPLAINED_SHARE) * agree_in_both.diagonal()[:, None]
    is_implied = np.triu(implies, 1).any(axis=0)
    return independent[~is_implied[independent]]


def _following_from_the_others(codes: Ints, chances: Floats) -> Ints:
    """Return columns of which each follows from the others, by dropping those that do not.

    `chances` are those that two random rows agree in each column.
    """
    kept = np.arange(len(codes))
    hashes = hashes_of(codes)
    n_pairs = codes.shape[1] ** 2 / 2
    while len(kept) >= _MIN_COLUMNS:
        of_rows = hashes[kept].sum(axis=0)
        n_equal = _n_equal_pairs(of_rows)
        if n_equal < _MIN_PAIRS_OVER_CHANCE * n_pairs * chances[kept].prod():
            break

        n_equal_without = np.array([_n_equal_pairs(of_rows - hashes[each]) for each in kept])
        agreements = n_equal / np.maximum(n_equal_without, 1)
        kappas = (agreements - chances[kept]) / (1 - chances[kept])
        if kappas.min() >= _MIN_KAPPA:
            return kept
        kept = kept[kappas > (kappas.min() + _MIN_KAPPA) / 2]
    return kept[:0]


def _n_equal_pairs(hashes: Ints) -> float:
    in_order = np.sort(hashes)
    starts = np.flatnonzero(in_order[1:] != in_order[:-1]) + 1
    counts = np.diff(starts, prepend=0, append=len(hashes))
    return float(counts @ (counts - 1)) / 2
