"""From codes to sums and to values, in Numba; the twin of kernels/histograms.cu."""

import numpy as np

from gpusel._backend.host import compiled
from gpusel._types import Array, Floats, Ints

SIDE_BY_SIDE = 4  # columns, so that no addition waits for the one before it
PADDED_CODES = 296  # or the columns' histograms would compete for the same cache lines
_TILE = 4096  # rows, whose codes stay cached while the values take turns


@compiled()
def bin_sums(table: Ints, sources: Ints, values: Array, sums: Floats) -> None:
    """`sources` come in fours, and `sums` is fours x values x 4 x PADDED_CODES."""
    for four in range(len(sums)):
        at = SIDE_BY_SIDE * four
        for first in range(0, values.shape[1], _TILE):
            a, b = table[sources[at], first:], table[sources[at + 1], first:]
            c, d = table[sources[at + 2], first:], table[sources[at + 3], first:]
            for value in range(len(values)):
                added, out = values[value, first : first + _TILE], sums[four, value]
                for row in range(len(added)):
                    term = np.float64(added[row])
                    out[0, a[row]] += term
                    out[1, b[row]] += term
                    out[2, c[row]] += term
                    out[3, d[row]] += term


@compiled()
def look_up(table: Ints, sources: Ints, rows: Ints, by_code: Array, found: Array) -> None:
    for column in range(len(sources)):
        codes, own, out = table[sources[column]], by_code[column], found[column]
        for row in range(len(rows)):
            out[row] = own[codes[np.uint32(rows[row])]]
