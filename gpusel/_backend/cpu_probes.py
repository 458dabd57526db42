"""Shadows and probes, in Numba. Its twin on a GPU, kernels/probes.cu, gives the same bits.

A shadow reads its source through a keyed permutation of the rows. That is a Feistel network on the
grid of `permutation_grid`, repeated until it lands on a row, so it needs no sort and no memory.
"""

from typing import Any

import numpy as np

from gpusel._backend.base import PERMUTATION_KEYS
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

TILE = 1024  # Rows that are permuted together. It changes no result.
_u32 = np.uint32  # Numba widens every result, so each is cut back to 32 bits.


@inner
def _scramble(value: Any, key: Any) -> Any:
    """Hash 32 bits. The multipliers are the golden ratio's, and one of MurmurHash3's."""
    bits = _u32(_u32(value ^ key) * _u32(0x9E3779B1))
    bits = _u32(_u32(bits ^ (bits >> _u32(15))) * _u32(0x85EBCA6B))
    return _u32(bits ^ (bits >> _u32(13)))


@compiled(no_cpython_wrapper=True, forceinline=True)
def _feistel(cell: Any, keys: tuple[Any, ...], grid: tuple[int, int]) -> Any:
    """Return the cell of the grid that this one moves to. It is written so that it vectorises."""
    shift = _u32(grid[0] & 31)
    mask = _u32((1 << grid[0]) - 1)
    height = _u32(grid[1])
    low = _u32(cell & mask)
    high = _u32(cell >> shift)
    for pair in range(PERMUTATION_KEYS // 2):
        low = _u32(_u32(low + _scramble(high, keys[2 * pair])) & mask)
        offset = _u32(_u32(_scramble(low, keys[2 * pair + 1]) >> _u32(16)) * height)
        high = _u32(high + _u32(offset >> _u32(16)))
        high = min(high, _u32(high - height))  # Modulo the height, as a negative one wraps round.
    return _u32(_u32(high << shift) | low)


@compiled(inline="always")
def permute(cells: Ints, n_rows: int, keys: Ints, grid: tuple[int, int]) -> None:
    """Replace each row number in `cells` by its image under the permutation of `n_rows` rows."""
    key_tuple = (keys[0], keys[1], keys[2], keys[3], keys[4], keys[5])
    for place in range(len(cells)):
        cells[place] = _feistel(cells[place], key_tuple, grid)
    for place in range(len(cells)):
        while cells[place] >= n_rows:
            cells[place] = _feistel(cells[place], key_tuple, grid)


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
    """Fill ``design[slots]``, as `Backend.gather_columns` describes.

    `rows`, `keys` and `view_rows` without entries stand for None. `tile` is scratch space.
    """
    for column in range(len(slots)):
        source = table[sources[column]]
        for first in range(0, design.shape[1], TILE):
            out = design[slots[column], first : first + TILE]
            source_rows = tile[: len(out)]
            wanted_rows = rows[first:]
            for place in range(len(out)):
                source_rows[place] = wanted_rows[place] if len(rows) else first + place
            if keys.shape[1]:
                permute(source_rows, len(view_rows) or len(source), keys[column], grid)
            if len(view_rows):
                for place in range(len(out)):
                    source_rows[place] = view_rows[source_rows[place]]
            for place in range(len(out)):
                out[place] = source[source_rows[place]]


@compiled()
def uniform_column(
    column: Array, rows: Ints | None, keys: Ints, n_values: int, first: float, step: float
) -> None:
    """Fill `column` with ``first + k * step``, where a hash of the row's number picks k."""
    for place in range(len(column)):
        row = _u32(place) if rows is None else _u32(rows[place])
        bits = _scramble(_scramble(row, keys[0]), keys[1])
        column[place] = first + ((np.int64(bits) * n_values) >> 32) * step
