"""Byte codes in Numba; the twin of kernels/binning.cu. Values arrive as their bit patterns."""

import numpy as np

from gpusel._backend.base import MISSING_CODE, MISSING_KEY, Cuts
from gpusel._backend.host import compiled, inner
from gpusel._types import Ints

TILE_ROWS, TILE_COLUMNS = 256, 16  # a cache line of each row of a C-ordered table
_LARGEST_KEY = 2**63 - 1
_FLOAT32_INFINITY = 0x7F800000
_MAX_CUTS_COUNTED = 64  # up to here, comparing with all in SIMD beats a binary search


@inner
def _order_key(bits: int, infinity: int) -> int:
    if infinity == 0:
        return bits
    magnitude = bits & (2**31 - 1 if infinity == _FLOAT32_INFINITY else _LARGEST_KEY)
    key = -magnitude if bits < 0 else magnitude
    return MISSING_KEY if magnitude > infinity else key


@compiled()
def find_cuts(
    sample: Ints, infinity: int, max_bins: Ints, open_ended: bool, cuts: Cuts, scratch: Ints
) -> None:
    """Of sorted columns x rows. `scratch` is 2 x rows."""
    values, ties = scratch[0], scratch[1]
    for column in range(len(sample)):
        present = distinct = 0
        for row in range(sample.shape[1]):
            key = _order_key(sample[column, row], infinity)
            if key == MISSING_KEY:
                continue
            if distinct == 0 or key != values[distinct - 1]:
                values[distinct], ties[distinct] = key, 0
                distinct += 1
            ties[distinct - 1] += 1
            present += 1

        bins, edges = max_bins[column], cuts.edges[column]
        edge_bins = open_ended and 0 < distinct <= bins - 2
        bin_width = 4 * present * distinct
        count = below = bin_end = 0
        for rank in range(distinct):
            position = ((2 * below + ties[rank]) * distinct + (2 * rank + 1) * present) * bins
            if distinct <= bins or position >= bin_end:
                if rank > 0 or edge_bins:
                    edges[count] = values[rank]
                    count += 1
                bin_end = (position // bin_width + 1) * bin_width
            below += ties[rank]
        if edge_bins and values[distinct - 1] < _LARGEST_KEY:
            edges[count] = values[distinct - 1] + 1
            count += 1
        cuts.counts[column] = count


@compiled()
def apply_cuts(
    values: Ints,
    infinity: int,
    cuts: Cuts,
    positions: Ints,
    codes: Ints,
    first_row: int,
    tile: Ints,
) -> None:
    """`tile` and the edges have the values' type, and the edges past the last are its largest."""
    n_rows, n_columns = values.shape
    sign, found = 8 * values.itemsize - 1, tile[TILE_COLUMNS]
    magnitudes, missing = (1 << sign) - 1, -1 << sign
    for first in range(0, n_rows, TILE_ROWS):
        size = min(TILE_ROWS, n_rows - first)
        for left in range(0, n_columns, TILE_COLUMNS):
            width = min(TILE_COLUMNS, n_columns - left)
            for row in range(size):
                for column in range(width):
                    tile[np.uint64(column), np.uint64(row)] = values[
                        np.uint64(first + row), np.uint64(left + column)
                    ]
            for column in range(left, left + width):
                keys, edges, count = tile[column - left], cuts.edges[column], cuts.counts[column]
                for row in range(TILE_ROWS):
                    bits, found[row] = keys[row], 0
                    if infinity:
                        key = -(bits & magnitudes) if bits < 0 else bits
                        keys[row] = missing if bits & magnitudes > infinity else key
                span = count + 1 if count > _MAX_CUTS_COUNTED else 1
                for cut in range(0, count if span == 1 else 0, 4):
                    a, b, c, d = edges[cut], edges[cut + 1], edges[cut + 2], edges[cut + 3]
                    for row in range(TILE_ROWS):
                        key = keys[row]
                        found[row] += (a <= key) + (b <= key) + (c <= key) + (d <= key)
                # All rows take each step of the binary search together, so none waits on a branch.
                while span > 1:
                    half = span >> 1
                    for row in range(TILE_ROWS):
                        found[row] += half * (edges[np.uint64(found[row] + half - 1)] <= keys[row])
                    span -= half
                out = codes[positions[column], first_row + first :]
                for row in range(size):
                    out[row] = MISSING_CODE if keys[row] == missing else min(found[row], count)


@compiled()
def recode(codes: Ints, slots: Ints, recoding: Ints) -> None:
    for column in range(len(slots)):
        cells = codes[slots[column]]
        new_codes = recoding[column]
        for row in range(len(cells)):
            cells[row] = new_codes[cells[row]]
