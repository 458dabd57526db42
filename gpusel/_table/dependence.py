"""Notices rows that are not independent, from their order."""

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.rows import RowData, target_scores
from gpusel._table.table import Table, centred
from gpusel._types import Array, Floats, Ints, Mask

_PAIRS = 2048
_MOST_COLUMNS = 256
_HARMFUL = 0.2  # the product of two autocorrelations, which here adds half to a variance
_CLEAR_OF_CHANCE = 4  # standard errors
_ROWS = 4096
_BLOCK_COLUMNS = 256
_RECURRING = 0.95


def drifting_with_target(table: Table, columns: Ints) -> Ints:
    """Those that are alike in neighbouring rows, as the target is, beyond what each explains.

    A file that is merely sorted by the target, or by a column, has none.
    """
    backend, n_rows, columns = table.backend, len(table.rows), columns[:_MOST_COLUMNS]
    first = np.random.default_rng(0).choice(n_rows - 1, min(n_rows - 1, _PAIRS), replace=False)
    steps, classes = np.diff(table.rows.target[:, 0]), table.rows.classes
    one_way = steps.min() >= 0 or steps.max() <= 0
    if not len(columns) or one_way or (classes and np.count_nonzero(steps) < len(classes[0])):
        return columns[:0]
    rows = backend.asarray(np.concatenate([first, first + 1]))
    values = centred(table.cells[backend.asarray(columns)[:, None], rows])
    scores = centred(target_scores(table.rows, rows, 1, backend).T)
    own, of_target = _autocorrelation(values, scores), _autocorrelation(scores, values)
    clear = np.minimum(own, of_target) > _CLEAR_OF_CHANCE / np.sqrt(len(first))
    return columns[clear & (own * of_target > _HARMFUL)]


def _autocorrelation(values: Array, beyond: Array) -> Floats:
    """Of what a line through `beyond` leaves. Each row holds the pairs' firsts, then seconds."""
    slopes = (values * beyond).sum(axis=1) / ((beyond * beyond).sum(axis=1) + 1e-300)
    left, half = values - slopes[:, None] * beyond, values.shape[1] // 2
    shared = (left[:, :half] * left[:, half:]).sum(axis=1)
    return to_host(2 * shared / ((left * left).sum(axis=1) + 1e-300))


def periodic_and_monotone(table: Table, columns: Ints) -> tuple[Mask, Mask]:
    """Which repeat after a fixed time, as the day of the year does, and which go only one way."""
    step, (periodic, monotone) = -(-len(table.rows) // _ROWS), np.zeros((2, len(columns)), bool)
    for start in range(0, len(columns), _BLOCK_COLUMNS):
        span = slice(start, start + _BLOCK_COLUMNS)
        values = to_host(centred(table.cells[:, ::step][table.backend.asarray(columns[span])]))
        likeness, steps = _likeness(values), np.diff(values)
        has_turned = np.minimum.accumulate(likeness, axis=1) < 0
        periodic[span] = (has_turned & (likeness > _RECURRING)).any(axis=1)
        monotone[span] = (steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)
    return periodic, monotone


def _likeness(values: Floats) -> Floats:
    """For each lag up to two thirds of the rows: 1 where the values are the same again."""
    n_rows = values.shape[1]
    lags = np.arange(2 * n_rows // 3)
    products = np.fft.irfft(np.abs(np.fft.rfft(values, 2 * n_rows)) ** 2)[:, lags]
    squares = np.cumsum(values**2, axis=1) + np.cumsum(values[:, ::-1] ** 2, axis=1)
    return 2 * products / np.maximum(squares[:, n_rows - 1 - lags], 1e-300)


def design_effect(rows: RowData, groups: Ints) -> float:
    """How many rows count as one, if a group's rows are all alike. Unusual targets weigh most."""
    sizes: Floats = np.bincount(rows.strata)[rows.strata] ** -1.0
    sizes = sizes if rows.weights is None else sizes * rows.weights
    return float((np.bincount(groups, sizes) ** 2).sum() / (sizes**2).sum())
