"""Finds columns that follow from the time alone."""

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.table import Table, centred
from gpusel._types import Floats, Ints, Mask

_ROWS = 4096
_BLOCK_COLUMNS = 256
_RECURRING = 0.95


def clocks(table: Table, columns: Ints) -> tuple[Mask, Mask]:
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
