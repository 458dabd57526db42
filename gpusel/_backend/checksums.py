"""Checksums of a table's columns, computed on the device that holds the table.

Checkpoints store them, so the way in which they are computed must never change.
"""

import numpy as np

from gpusel._backend.containers import array_module, is_device_array, widened
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

_CHUNK_CELLS = 2**21  # bounds the temporary arrays on a GPU, and changes no checksum

# The hash adds a multiple of the salt, and then twice folds the high half of the bits onto the
# low half and multiplies. The multipliers are odd, so no step loses information.
_SALT_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_MIX_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_HALF_WIDTH = np.uint64(32)


def scrambled(cells: Array, salts: Array) -> Array:
    """Return a uint64 hash of each cell with its salt. `salts` are uint64, and are broadcast.

    The cells are floats or 64-bit integers. Floats are hashed as float64, and all NaNs alike.
    """
    if cells.dtype.kind == "f":
        cells = array_module(cells).where(cells != cells, np.nan, widened(cells))
    return _hash_bits(cells.view(np.uint64), salts)


def _hash_bits(bits: Array, salts: Array) -> Array:
    bits = bits + salts * _SALT_MULTIPLIER
    bits = (bits ^ (bits >> _HALF_WIDTH)) * _MIX_MULTIPLIER
    return (bits ^ (bits >> _HALF_WIDTH)) * _MIX_MULTIPLIER


def column_sums(values: Array, row_numbers: Ints) -> Array:
    """Return a uint64 checksum for each column of `values`, which is rows x columns.

    It is the sum, modulo 2**64, of the cells' hashes, each salted with its row number. So the
    checksums of blocks of rows add up to that of the whole table.
    """
    xp = array_module(values)
    chunk_rows = max(1, _CHUNK_CELLS // values.shape[1])
    sums = xp.zeros(values.shape[1], np.uint64)
    if not is_device_array(values):
        _add_hashes(values, row_numbers.astype(np.uint64), values.dtype.kind == "f", sums)
        return sums

    for first in range(0, len(values), chunk_rows):
        chunk = slice(first, first + chunk_rows)
        salts = xp.asarray(row_numbers[chunk], np.uint64)[:, None]
        sums += scrambled(values[chunk], salts).sum(axis=0)
    return sums


_hash_cell = inner(_hash_bits)


@inner
def _cell_bits(cell: Array, is_float: bool) -> Array:
    """Return the 64 bits of one cell that `scrambled` would hash."""
    wide: Array = np.float64(cell if cell == cell else np.nan)
    return np.float64(wide).view(np.uint64) if is_float else np.uint64(cell)


@compiled()
def _add_hashes(values: Array, salts: Ints, is_float: bool, sums: Ints) -> None:
    """Add each column's hashes to `sums`, visiting the cells in the order of memory."""
    n_rows, n_columns = values.shape
    is_row_major = abs(values.strides[0]) > abs(values.strides[1])
    if is_row_major:
        for row in range(n_rows):
            for column in range(n_columns):
                sums[column] += _hash_cell(_cell_bits(values[row, column], is_float), salts[row])
    else:
        for column in range(n_columns):
            total = sums[column]
            for row in range(n_rows):
                total += _hash_cell(_cell_bits(values[row, column], is_float), salts[row])
            sums[column] = total
