"""How alike rows are: within groups, along time, or as neighbours in a file."""

from dataclasses import dataclass

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable, centred
from gpusel._types import Array, Floats, Ints, Mask

_PAIRS = 2**15  # pairs of rows behind each correlation
_FAINTEST_CORRELATION = 0.03
_CLEAR_OF_CHANCE = 4  # standard errors
_LAG_GROWTH = 1.4
_RECURRING = 0.95
_ROWS, _BLOCK_COLUMNS = 4096, 256


def likeness(values: Array, n_pairs: float | None = None) -> Floats:
    """The correlation between the two rows of a pair; 0 unless it is clear of chance.

    Each row of centred `values` holds the pairs' firsts, then their seconds.
    """
    half = values.shape[1] // 2
    products = values[:, :half] * values[:, half:], values * values
    shared, squares = (to_host(each.sum(axis=1)).astype(float) for each in products)
    found = 2 * shared / (squares + 1e-300)
    return found * (found > max(_FAINTEST_CORRELATION, _CLEAR_OF_CHANCE / (n_pairs or half) ** 0.5))


def _of_columns(
    table: BinnedTable, columns: Ints, rows: Ints, n_pairs: float | None = None
) -> Floats:
    blocks = np.array_split(columns, -(-len(columns) // _BLOCK_COLUMNS))
    return np.concatenate([likeness(centred(table.gather(each, rows)), n_pairs) for each in blocks])


def periodic_and_monotone(table: BinnedTable, columns: Ints) -> tuple[Mask, Mask]:
    """Which repeat after a fixed time, as the day of the year does, and which go only one way."""
    step, (periodic, monotone) = -(-table.n_rows // _ROWS), np.zeros((2, len(columns)), bool)
    for start in range(0, len(columns), _BLOCK_COLUMNS):
        span = slice(start, start + _BLOCK_COLUMNS)
        values = to_host(centred(table.gather(columns[span], np.arange(0, table.n_rows, step))))
        again, steps = _recurrence(values), np.diff(values)
        has_turned = np.minimum.accumulate(again, axis=1) < 0
        periodic[span] = (has_turned & (again > _RECURRING)).any(axis=1)
        monotone[span] = (steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)
    return periodic, monotone


def _recurrence(values: Floats) -> Floats:
    """For each lag up to two thirds of the rows: 1 where the values are the same again."""
    n_rows = values.shape[1]
    lags = np.arange(2 * n_rows // 3)
    products = np.fft.irfft(np.abs(np.fft.rfft(values, 2 * n_rows)) ** 2)[:, lags]
    squares = np.cumsum(values**2, axis=1) + np.cumsum(values[:, ::-1] ** 2, axis=1)
    return 2 * products / np.maximum(squares[:, n_rows - 1 - lags], 1e-300)


@dataclass(frozen=True)
class GroupOrder:
    """The rows sorted by group, and by time within it."""

    rows: Ints
    starts: Ints
    sizes: Ints

    @classmethod
    def of(cls, groups: Ints) -> "GroupOrder":
        sizes = np.bincount(groups)
        return cls(np.argsort(groups, kind="stable"), np.cumsum(sizes) - sizes, sizes)


def group_spans(
    table: BinnedTable, groups: Ints, order: GroupOrder, rng: np.random.Generator
) -> Floats:
    """The design effect: 1 + (rows per group - 1) x the correlation within groups."""
    n_pairs = (order.sizes * (order.sizes - 1.0)).sum()
    if not n_pairs:
        return np.ones(table.n_columns)
    group = rng.choice(len(order.sizes), _PAIRS, p=order.sizes * (order.sizes - 1.0) / n_pairs)
    size, start = order.sizes[group], order.starts[group]
    first = rng.integers(size)
    second = (first + rng.integers(1, size)) % size
    rows = order.rows[np.concatenate([start + first, start + second])]
    within = _of_columns(table, np.arange(table.n_columns), rows, min(_PAIRS, n_pairs / 2))
    return 1 + n_pairs / len(groups) * within


def run_spans(table: BinnedTable, order: Ints, rng: np.random.Generator) -> Floats:
    """Integrated autocorrelation up to its first fall to chance.

    Stopping there gives a periodic column, such as the hour, a span below its period. Runs much
    longer than the period would make its shadow a mere relabelling, which predicts as well as it.
    """
    n_rows = len(order)
    spans = np.zeros(table.n_columns)
    previous: Floats = spans + 1
    lag, last_lag = 1, 0
    while lag <= n_rows // 2 and previous.any():
        below = n_rows - lag
        first = np.arange(below) if n_rows <= _PAIRS else rng.integers(below, size=_PAIRS)
        correlation, still = np.zeros(len(spans)), np.flatnonzero(previous)
        correlation[still] = _of_columns(table, still, order[np.concatenate([first, first + lag])])
        spans += (previous + correlation) * (lag - last_lag)
        previous, last_lag, lag = correlation, lag, max(lag + 1, int(lag * _LAG_GROWTH))
    return spans
