"""Checksums of cells, made where the cells are. Checkpoints store them, so they never change."""

import numpy as np

from gpusel._backend.containers import array_module, is_device_array, widened
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

_CHUNK_CELLS = 2**21
_SALT, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


def scrambled(cells: Array, salts: Array) -> Array:
    if cells.dtype.kind == "f":
        cells = array_module(cells).where(cells != cells, np.nan, widened(cells))
    return _mixed(cells.view(np.uint64), salts)


def _mixed(bits: Array, salts: Array) -> Array:
    bits = bits + salts * _SALT
    bits = (bits ^ (bits >> _HALF)) * _MIXER
    return (bits ^ (bits >> _HALF)) * _MIXER


def column_sums(values: Array, row_numbers: Ints) -> Array:
    """Sums, modulo 2**64, of each cell's bits scrambled with its row number."""
    xp, step = array_module(values), max(1, _CHUNK_CELLS // values.shape[1])
    sums = xp.zeros(values.shape[1], np.uint64)
    if not is_device_array(values):
        _add_sums(values, row_numbers.astype(np.uint64), values.dtype.kind == "f", sums)
        return sums
    for first in range(0, len(values), step):
        numbers = xp.asarray(row_numbers[first : first + step], np.uint64)[:, None]
        sums += scrambled(values[first : first + step], numbers).sum(axis=0)
    return sums


_mixed_cell = inner(_mixed)


@inner
def _bits(cell: Array, is_float: bool) -> Array:
    wide: Array = np.float64(cell if cell == cell else np.nan)
    return np.float64(wide).view(np.uint64) if is_float else np.uint64(cell)


@compiled()
def _add_sums(values: Array, numbers: Ints, is_float: bool, sums: Ints) -> None:
    """In the order of memory."""
    n_rows, n_columns = values.shape
    if abs(values.strides[0]) > abs(values.strides[1]):
        for row in range(n_rows):
            for column in range(n_columns):
                sums[column] += _mixed_cell(_bits(values[row, column], is_float), numbers[row])
    else:
        for column in range(n_columns):
            total = sums[column]
            for row in range(n_rows):
                total += _mixed_cell(_bits(values[row, column], is_float), numbers[row])
            sums[column] = total
