"""Measures how alike rows are: within groups, along time, or as neighbours in a file.

A column's *span* is the number of its rows that count as one independent row.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpusel._backend.base import MAX_ROWS
from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable, centred
from gpusel._types import Array, Floats, Ints, Mask

# All of these are judgements. `benchmarks.promises` guards them with grouped and drifting noise.

# The pairs of rows behind a correlation, which give it a standard error of about 0.006.
_SAMPLED_PAIRS = 2**15
# A correlation counts only if it is above this value, and this many standard errors above 0.
_MIN_CORRELATION = 0.03
_MIN_STANDARD_ERRORS = 4
# Each lag of an autocorrelation is this many times the one before, so long spans need few lags.
_LAG_GROWTH = 1.4

# Periods are sought on at most this many evenly spaced rows, as a recurrence above this value.
_MAX_ROWS_FOR_PERIODS = 4096
_MIN_RECURRENCE = 0.95

# These change no result: the columns that are read at a time, and what keeps a divisor above 0.
_BLOCK_COLUMNS = 256
_TINY = 1e-300

_ROW_BITS = MAX_ROWS.bit_length()


@dataclass(frozen=True)
class GroupOrder:
    """The rows sorted by group. Within a group they keep their order, which may be that of time."""

    rows: Ints
    starts: Ints  # Of each group, in `rows`.
    sizes: Ints  # Of each group.

    @classmethod
    def of(cls, groups: Ints) -> "GroupOrder":
        """Return the order of rows whose `groups` are numbered from 0."""
        sizes = np.bincount(groups)
        # Sorting each group and row as one number is many times as fast as a stable argsort.
        keys = groups.astype(np.int64) << _ROW_BITS
        keys |= np.arange(len(groups))
        keys.sort()
        keys &= MAX_ROWS
        return cls(keys, np.cumsum(sizes) - sizes, sizes)


def pair_correlations(values: Array, n_pairs: float | None = None) -> Floats:
    """Return each column's correlation between the two rows of a pair.

    `values` is columns x 2k, and centred. It holds the first rows of k pairs, and then their second
    rows. If pairs may repeat, `n_pairs` is the number of distinct ones. The result is 0 unless the
    correlation is positive and clear of chance.
    """
    half = values.shape[1] // 2
    cross_products = to_host((values[:, :half] * values[:, half:]).sum(axis=1)).astype(float)
    squares = to_host((values * values).sum(axis=1)).astype(float)
    correlations = 2 * cross_products / (squares + _TINY)

    threshold = max(_MIN_CORRELATION, _MIN_STANDARD_ERRORS / (n_pairs or half) ** 0.5)
    return correlations * (correlations > threshold)


def group_correlations(
    table: BinnedTable, order: GroupOrder, rng: np.random.Generator, n_drawn: int = _SAMPLED_PAIRS
) -> Floats:
    """Return each column's intraclass correlation, from random pairs of rows that share a group."""
    pairs_by_group = order.sizes * (order.sizes - 1.0)  # Each pair counts in both orders.
    n_pairs = pairs_by_group.sum()
    if not n_pairs:
        return np.zeros(table.n_columns)

    drawn_groups = rng.choice(len(order.sizes), n_drawn, p=pairs_by_group / n_pairs)
    sizes = order.sizes[drawn_groups]
    starts = order.starts[drawn_groups]
    firsts = rng.integers(sizes)
    seconds = (firsts + rng.integers(1, sizes)) % sizes
    rows = order.rows[np.concatenate([starts + firsts, starts + seconds])]
    return _column_correlations(table, np.arange(table.n_columns), rows, min(n_drawn, n_pairs / 2))


def group_spans(table: BinnedTable, order: GroupOrder, rng: np.random.Generator) -> Floats:
    """Return each column's span within groups, which is Kish's design effect.

    That is 1 + (rows per group - 1) x the intraclass correlation.
    """
    others_in_group = order.sizes @ (order.sizes - 1.0) / len(order.rows)  # The mean over rows.
    return 1 + others_in_group * group_correlations(table, order, rng)


def run_spans(table: BinnedTable, order: Ints, rng: np.random.Generator) -> Floats:
    """Return each column's span along the rows in `order`: its integrated autocorrelation time.

    That is twice the area under the autocorrelation, by the trapezoid rule, up to the first lag at
    which it falls to chance. Stopping there gives a periodic column, such as the hour, a span below
    its period. Runs much longer than the period would make its shadow a mere relabelling, which
    predicts as well as the column itself.
    """
    n_rows = len(order)
    spans = np.zeros(table.n_columns)
    last_correlations: Floats = np.ones(table.n_columns)
    last_lag = 0
    lag = 1
    while lag <= n_rows // 2 and last_correlations.any():
        if n_rows <= _SAMPLED_PAIRS:
            firsts = np.arange(n_rows - lag)
        else:
            firsts = rng.integers(n_rows - lag, size=_SAMPLED_PAIRS)
        rows = order[np.concatenate([firsts, firsts + lag])]

        still_correlated = np.flatnonzero(last_correlations)
        correlations = np.zeros(table.n_columns)
        correlations[still_correlated] = _column_correlations(table, still_correlated, rows)
        spans += (last_correlations + correlations) * (lag - last_lag)

        last_correlations = correlations
        last_lag = lag
        lag = max(lag + 1, int(lag * _LAG_GROWTH))
    return spans


def periodic_and_monotone(table: BinnedTable, columns: Ints) -> tuple[Mask, Mask]:
    """Return which of `columns` repeat after a fixed time, and which only rise or only fall.

    The rows must be in time order. A periodic column, such as the day of the year, first becomes
    unlike itself as the lag grows, and at some later lag is almost the same again.
    """
    rows = np.arange(0, table.n_rows, math.ceil(table.n_rows / _MAX_ROWS_FOR_PERIODS))
    periodic = np.zeros(len(columns), bool)
    monotone = np.zeros(len(columns), bool)
    for first in range(0, len(columns), _BLOCK_COLUMNS):
        block = slice(first, first + _BLOCK_COLUMNS)
        values = to_host(centred(table.gather(columns[block], rows)))

        recurrence = _recurrence(values)
        has_been_negative = np.minimum.accumulate(recurrence, axis=1) < 0
        periodic[block] = (has_been_negative & (recurrence > _MIN_RECURRENCE)).any(axis=1)

        changes = np.diff(values)
        monotone[block] = (changes >= 0).all(axis=1) | (changes <= 0).all(axis=1)
    return periodic, monotone


def _column_correlations(
    table: BinnedTable, columns: Ints, rows: Ints, n_pairs: float | None = None
) -> Floats:
    """Return the columns' `pair_correlations`. `rows` holds the pairs' firsts, then seconds."""
    blocks = np.array_split(columns, math.ceil(len(columns) / _BLOCK_COLUMNS))
    return np.concatenate(
        [pair_correlations(centred(table.gather(block, rows)), n_pairs) for block in blocks]
    )


def _recurrence(values: Floats) -> Floats:
    """Return how alike centred columns x rows are to themselves, as columns x lags.

    The lags go up to two thirds of the rows. This is the autocorrelation, found by FFT and scaled
    by the squares of just the rows that overlap, so it is 1 where the values are the same again.
    """
    n_rows = values.shape[1]
    lags = np.arange(2 * n_rows // 3)
    # Padding to twice the length keeps the lagged rows from wrapping round.
    cross_products = np.fft.irfft(np.abs(np.fft.rfft(values, 2 * n_rows)) ** 2)[:, lags]
    # Entry k holds the squares of the first k + 1 rows and those of the last k + 1.
    squares = np.cumsum(values**2, axis=1) + np.cumsum(values[:, ::-1] ** 2, axis=1)
    return 2 * cross_products / np.maximum(squares[:, n_rows - 1 - lags], _TINY)
