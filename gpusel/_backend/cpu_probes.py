"""Shadows and probes in Numba; the twin of kernels/probes.cu, bit for bit."""

from typing import Any

import numpy as np

from gpusel._backend.base import PERMUTATION_KEYS
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

TILE = 1024
_u32 = np.uint32  # Numba widens every result, so each is cut back to 32 bits


@inner
def _scramble(value: Any, key: Any) -> Any:
    bits = _u32(_u32(value ^ key) * _u32(0x9E3779B1))
    bits = _u32(_u32(bits ^ (bits >> _u32(15))) * _u32(0x85EBCA6B))
    return _u32(bits ^ (bits >> _u32(13)))


@compiled(no_cpython_wrapper=True, forceinline=True)
def _feistel(cell: Any, keys: tuple[Any, ...], grid: tuple[int, int]) -> Any:
    """One step of the grid's permutation, written so that it vectorises."""
    shift, mask, height = _u32(grid[0] & 31), _u32((1 << grid[0]) - 1), _u32(grid[1])
    low, high = _u32(cell & mask), _u32(cell >> shift)
    for pair in range(PERMUTATION_KEYS // 2):
        low = _u32(_u32(low + _scramble(high, keys[2 * pair])) & mask)
        offset = _u32(_u32(_scramble(low, keys[2 * pair + 1]) >> _u32(16)) * height)
        high = _u32(high + _u32(offset >> _u32(16)))
        high = min(high, _u32(high - height))
    return _u32(_u32(high << shift) | low)


@compiled(inline="always")
def permute(cells: Ints, n_rows: int, keys: Ints, grid: tuple[int, int]) -> None:
    """Step each cell on until it lands on a row."""
    own = keys[0], keys[1], keys[2], keys[3], keys[4], keys[5]
    for at in range(len(cells)):
        cells[at] = _feistel(cells[at], own, grid)
    for at in range(len(cells)):
        while cells[at] >= n_rows:
            cells[at] = _feistel(cells[at], own, grid)


@compiled()
def gather_columns(
    design: Array,
    slots: Ints,
    table: Array,
    sources: Ints,
    rows: Ints,
    keys: Ints,
    view_rows: Ints,
    grid: tuple[int, int],
    tile: Ints,
) -> None:
    for column in range(len(slots)):
        source = table[sources[column]]
        for first in range(0, design.shape[1], TILE):
            out = design[slots[column], first : first + TILE]
            cells, given = tile[: len(out)], rows[first:]
            for at in range(len(out)):
                cells[at] = given[at] if len(rows) else first + at
            if keys.shape[1]:
                permute(cells, len(view_rows) or len(source), keys[column], grid)
            if len(view_rows):
                for at in range(len(out)):
                    cells[at] = view_rows[cells[at]]
            for at in range(len(out)):
                out[at] = source[cells[at]]


@compiled()
def uniform_column(
    column: Array, rows: Ints | None, keys: Ints, n_values: int, first: float, step: float
) -> None:
    for at in range(len(column)):
        row = _u32(at) if rows is None else _u32(rows[at])
        bits = _scramble(_scramble(row, keys[0]), keys[1])
        column[at] = first + ((np.int64(bits) * n_values) >> 32) * step
