"""Turns values into byte codes on the CPU. Its twin on a GPU is kernels/codes.cu."""

import math
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpusel._backend.base import Cuts, infinity_bits
from gpusel._backend.cpu_code_loops import (
    CACHE_LINE_BYTES,
    GROUP_ROWS,
    N_SLOTS,
    TILE_ROWS,
    TREE_SIZE,
    CutIndex,
    Tile,
    index_cuts,
    write_codes,
)
from gpusel._backend.cpu_instructions import SQUARE
from gpusel._backend.cpu_threads import Threaded, even_spans
from gpusel._types import Array, Ints

# A thread takes a panel of the values at a time. Its size changes no result.
PANEL_COLUMNS = 128  # Their index stays in the cache.
PANEL_ROWS = 2**15
_MIN_PANEL_ROWS = 2**11  # Indexing a column's cuts costs as much as coding a thousand rows.


class CpuCodes(Threaded):
    """The CPU backend's coding of values. `Backend` describes each method."""

    def apply_cuts(
        self, values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int = 0
    ) -> None:
        if values.size == 0:
            return
        n_rows, n_columns = values.shape
        positions = positions.astype(np.int32)
        strips = [slice(left, left + PANEL_COLUMNS) for left in range(0, n_columns, PANEL_COLUMNS)]
        for_all_threads = min(math.ceil(self.n_threads / len(strips)), n_rows // _MIN_PANEL_ROWS)
        row_spans = even_spans(n_rows, max(math.ceil(n_rows / PANEL_ROWS), for_all_threads))

        def write(panel: tuple[slice, slice]) -> None:
            rows, columns = panel
            own_cuts = Cuts(cuts.edges[columns], cuts.counts[columns])
            _write_panel(values[panel], own_cuts, codes, positions[columns], first_row + rows.start)

        self._map(write, list(product(row_spans, strips)))


def bit_patterns(values: Array) -> Array:
    """Return the bit patterns, read-only, so that one compiled variant serves any input."""
    bits = values.view(f"i{values.itemsize}")
    bits.flags.writeable = False
    return bits


def _write_panel(values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int) -> None:
    n_rows, n_columns = values.shape
    memory, strides = _flat_memory(values)
    tile = Tile(
        keys=np.zeros((SQUARE, TILE_ROWS), memory.dtype),
        slots=np.zeros(TILE_ROWS, np.uint32),
        codes=np.zeros(TILE_ROWS, np.uint8),
        unsettled=np.zeros(TILE_ROWS, np.uint32),
    )
    write_codes(
        memory,
        strides,
        n_rows,
        infinity_bits(values.dtype),
        _cut_index(cuts, values.dtype),
        codes,
        positions,
        first_row,
        tile,
        _next_tile(n_columns, *strides, values.itemsize),
    )


def _flat_memory(values: Array) -> tuple[Ints, tuple[int, int]]:
    """Return all memory from the first value to the last, and the values' strides in it.

    So one compiled variant serves every layout, and is vectorised where a stride is 1.
    """
    size = values.itemsize
    if any(stride < 0 or stride % size for stride in values.strides) or not values.flags.aligned:
        values = values.copy()
    n_rows, n_columns = values.shape
    row_stride, column_stride = (stride // size for stride in values.strides)
    last = (n_rows - 1) * row_stride + (n_columns - 1) * column_stride
    return bit_patterns(as_strided(values, (last + 1,), (size,))), (row_stride, column_stride)


def _cut_index(cuts: Cuts, value_type: np.dtype[Any]) -> CutIndex:
    key_type = np.dtype(f"i{value_type.itemsize}")
    n_columns = len(cuts.counts)
    trees = np.empty((n_columns, TREE_SIZE), np.int64)
    ranges = np.empty((n_columns, 2, 3), np.int64)
    first_bins = np.zeros((n_columns, N_SLOTS), np.uint8)
    index = CutIndex(trees, ranges, first_bins)
    scratch = np.empty(TREE_SIZE, np.int64)
    largest_key = np.iinfo(key_type).max
    index_cuts(cuts.edges, cuts.counts, largest_key, value_type.kind == "i", index, scratch)
    return CutIndex(trees.astype(key_type, copy=False), ranges.astype(key_type), first_bins)


@lru_cache(maxsize=8)
def _next_tile(n_columns: int, row_stride: int, column_stride: int, itemsize: int) -> Ints:
    """Return a cell in each cache line of the second tile, spread over the groups of the first.

    Fetching them bit by bit lets the wait for memory overlap with the searches.
    """
    rows = np.arange(TILE_ROWS, 2 * TILE_ROWS) * row_stride
    columns = np.arange(n_columns) * column_stride
    outer, inner = (rows, columns) if row_stride > column_stride else (columns, rows)
    in_each_line = np.append(inner[:: CACHE_LINE_BYTES // itemsize], inner[-1])
    places = (outer[:, None] + in_each_line).ravel()
    n_groups = n_columns * TILE_ROWS // GROUP_ROWS
    return places[np.arange(n_groups) * len(places) // n_groups]
