"""Byte codes in Numba; the twin of kernels/binning.cu. Values arrive as their bit patterns."""

import numpy as np

from gpusel._backend.base import MISSING_CODE, MISSING_KEY
from gpusel._backend.host import compiled
from gpusel._types import Array, Floats, Ints

_LARGEST_KEY = 2**63 - 1
_FLOAT32_INFINITY = 0x7F800000
SIDE_BY_SIDE = 4  # columns, so that no addition waits for the one before it
_HISTOGRAM_TILE = 2048
_PADDED_CODES = 296  # or the columns' histograms would compete for the same cache lines
_TILE = 256  # rows; a tile of a C-ordered block stays cached while its columns take turns


@compiled(inline="always")
def _order_key(bits: int, infinity: int) -> int:
    if infinity == 0:
        return bits
    magnitude = bits & (2**31 - 1 if infinity == _FLOAT32_INFINITY else _LARGEST_KEY)
    key = -magnitude if bits < 0 else magnitude
    return MISSING_KEY if magnitude > infinity else key


@compiled()
def find_cuts(
    start: int,
    stop: int,
    sample: Ints,
    infinity: int,
    max_bins: Ints,
    open_ended: bool,
    edges: Ints,
    counts: Ints,
) -> None:
    n_rows = sample.shape[1]
    values, ties = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    for column in range(start, stop):
        present = distinct = 0
        for row in range(n_rows):
            key = _order_key(sample[column, row], infinity)
            if key == MISSING_KEY:
                continue
            if distinct == 0 or key != values[distinct - 1]:
                values[distinct], ties[distinct] = key, 0
                distinct += 1
            ties[distinct - 1] += 1
            present += 1

        bins = max_bins[column]
        edge_bins = open_ended and 0 < distinct <= bins - 2
        bin_width = 4 * present * distinct
        count = below = bin_end = 0
        for rank in range(distinct):
            position = ((2 * below + ties[rank]) * distinct + (2 * rank + 1) * present) * bins
            if distinct <= bins or position >= bin_end:
                if rank > 0 or edge_bins:
                    edges[column, count] = values[rank]
                    count += 1
                bin_end = (position // bin_width + 1) * bin_width
            below += ties[rank]
        if edge_bins and values[distinct - 1] < _LARGEST_KEY:
            edges[column, count] = values[distinct - 1] + 1
            count += 1
        counts[column] = count


@compiled()
def apply_cuts(
    start: int,
    stop: int,
    values: Ints,
    infinity: int,
    edges: Ints,
    counts: Ints,
    positions: Ints,
    codes: Ints,
    first_row: int,
) -> None:
    keys, found = np.empty(_TILE, np.int64), np.empty(_TILE, np.uint64)
    for first in range(start, stop, _TILE):
        n_rows = min(_TILE, stop - first)
        for column in range(values.shape[1]):
            for row in range(n_rows):
                keys[row] = _order_key(values[first + row, column], infinity)
                found[row] = 0
            # All rows take each step of the binary search together, so none waits on a branch.
            cuts, span = edges[column], np.uint64(counts[column] + 1)
            while span > 1:
                half = span >> np.uint64(1)
                for row in range(n_rows):
                    found[row] += half * np.uint64(
                        cuts[found[row] + half - np.uint64(1)] <= keys[row]
                    )
                span -= half
            out = codes[positions[column], first_row + first :]
            for row in range(n_rows):
                out[row] = np.uint64(MISSING_CODE) if keys[row] == MISSING_KEY else found[row]


@compiled()
def bin_sums(
    start: int, stop: int, table: Ints, sources: Ints, maps: Ints, values: Array, sums: Floats
) -> None:
    """The twin of kernels/bin_sums.cu. A map of no rows stands for all rows in order."""
    n_values, n_rows = values.shape
    codes = np.zeros((SIDE_BY_SIDE, _HISTOGRAM_TILE), np.uint8)
    found = np.zeros((n_values, SIDE_BY_SIDE, _PADDED_CODES))
    last = sums.shape[3] - 1
    for at in range(len(maps) * (stop - start)):
        turn, first_column = at % len(maps), (start + at // len(maps)) * SIDE_BY_SIDE
        width = min(SIDE_BY_SIDE, len(sources) - first_column)
        for first in range(0, n_rows, _HISTOGRAM_TILE):
            size, rows = min(_HISTOGRAM_TILE, n_rows - first), maps[turn, first:]
            for column in range(width):
                own, tile = table[sources[first_column + column]], codes[column]
                if len(rows):
                    for row in range(size):
                        tile[row] = own[np.uint32(rows[row])]
                else:
                    own = own[first:]
                    for row in range(size):
                        tile[row] = own[row]
            for value in range(n_values):
                added, out = values[value, first:], found[value]
                for row in range(size):
                    term = np.float64(added[row])
                    for column in range(SIDE_BY_SIDE):
                        out[column, codes[column, row]] += term
        for value in range(n_values):
            for column in range(SIDE_BY_SIDE):
                out = found[value, column]
                if column < width:
                    for code in range(MISSING_CODE + 1):
                        sums[turn, first_column + column, value, min(code, last)] += out[code]
                for code in range(MISSING_CODE + 1):
                    out[code] = 0
