"""Shadows and probes in Numba; the twin of kernels/probes.cu, bit for bit."""

from typing import Any

import numpy as np

from gpusel._backend.base import PERMUTATION_KEYS
from gpusel._backend.host import compiled
from gpusel._types import Array, Ints

_TILE = 1024
_u32 = np.uint32  # Numba widens every result, so each is cut back to 32 bits


@compiled(inline="always")
def _scramble(value: Any, key: Any) -> Any:
    bits = _u32(_u32(value ^ key) * _u32(0x9E3779B1))
    bits = _u32(_u32(bits ^ (bits >> _u32(15))) * _u32(0x85EBCA6B))
    return _u32(bits ^ (bits >> _u32(13)))


@compiled()
def _feistel(cells: Ints, keys: Ints, low_bits: int, n_high: int) -> None:
    """One step of the grid's permutation for every cell, written so that it vectorises."""
    shift, mask, height = _u32(low_bits & 31), _u32((1 << low_bits) - 1), _u32(n_high)
    for pair in range(PERMUTATION_KEYS // 2):
        low_key, high_key = keys[2 * pair], keys[2 * pair + 1]
        for at in range(len(cells)):
            high = _u32(cells[at] >> shift)
            low = _u32(_u32(cells[at] + _scramble(high, low_key)) & mask)
            offset = _u32(_u32(_u32(_scramble(low, high_key) >> _u32(16)) * height) >> _u32(16))
            high = _u32(high + offset)
            high = min(high, _u32(high - height))
            cells[at] = _u32(high << shift) | low


@compiled()
def _permute(cells: Ints, n_rows: int, keys: Ints, low_bits: int, n_high: int) -> None:
    """Step each cell on until it lands on a row."""
    _feistel(cells, keys, low_bits, n_high)
    for at in range(len(cells)):
        while cells[at] >= n_rows:
            _feistel(cells[at : at + 1], keys, low_bits, n_high)


@compiled()
def gather_columns(
    start: int,
    stop: int,
    design: Array,
    slots: Ints,
    table: Array,
    sources: Ints,
    rows: Ints,
    keys: Ints,
    low_bits: int,
    n_high: int,
) -> None:
    n_rows = table.shape[1]
    tile = np.empty(_TILE, np.uint32)
    for column in range(start, stop):
        source = table[sources[column]]
        for first in range(0, design.shape[1], _TILE):
            out = design[slots[column], first : first + _TILE]
            cells = tile[: len(out)]
            for at in range(len(out)):
                cells[at] = rows[first + at] if len(rows) else first + at
            if keys.size:
                _permute(cells, n_rows, keys[column], low_bits, n_high)
            for at in range(len(out)):
                out[at] = source[cells[at]]


@compiled()
def distinct_numbers(numbers: Ints, below: int, keys: Ints, low_bits: int, n_high: int) -> None:
    """`numbers` arrives counting from 0."""
    for first in range(0, len(numbers), _TILE):
        _permute(numbers[first : first + _TILE], below, keys, low_bits, n_high)


@compiled()
def uniform_column(
    column: Array, rows: Ints | None, keys: Ints, n_values: int, first: float, step: float
) -> None:
    for at in range(len(column)):
        row = _u32(at) if rows is None else _u32(rows[at])
        bits = _scramble(_scramble(row, keys[0]), keys[1])
        column[at] = first + ((np.int64(bits) * n_values) >> 32) * step
