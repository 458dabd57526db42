"""From codes to sums and to values, in Numba; the twin of kernels/histograms.cu."""

import numpy as np

from gpusel._backend.base import N_CODES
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
def bin_sums_of_view(
    table: Ints, sources: Ints, rows: Ints | None, offsets: Ints, values: Array, sums: Floats
) -> None:
    """Do as `bin_sums`, but read only `rows`, and add each where its code's offset points.

    `offsets` is fours x (4 x N_CODES), and `sums` is fours x values x (4 x PADDED_CODES). Both are
    flat, so that the loop needs few enough registers.
    """
    for four in range(len(sums)):
        first = table[sources[SIDE_BY_SIDE * four]]
        second = table[sources[SIDE_BY_SIDE * four + 1]]
        third = table[sources[SIDE_BY_SIDE * four + 2]]
        fourth = table[sources[SIDE_BY_SIDE * four + 3]]
        offset_of = offsets[four]
        for value in range(len(values)):
            added = values[value]
            out = sums[four, value]
            for place in range(len(added)):
                row = np.uint64(place) if rows is None else np.uint64(np.uint32(rows[place]))
                term = np.float64(added[place])
                first_offset = offset_of[first[row]]
                second_offset = offset_of[N_CODES + np.int64(second[row])]
                third_offset = offset_of[2 * N_CODES + np.int64(third[row])]
                fourth_offset = offset_of[3 * N_CODES + np.int64(fourth[row])]
                out[first_offset] += term
                out[second_offset] += term
                out[third_offset] += term
                out[fourth_offset] += term


@compiled()
def look_up(
    values: Array,
    slots: Ints,
    table: Ints,
    sources: Ints,
    rows: Ints,
    by_slot: Array,
    recoding: Ints,
    by_code: Array,
) -> None:
    """A `recoding` without entries stands for none. `by_code` is scratch space for N_CODES."""
    last_slot = by_slot.shape[1] - 1
    for column in range(len(sources)):
        for code in range(N_CODES):
            slot = np.int64(recoding[column, code]) if recoding.shape[1] else code
            by_code[code] = by_slot[column, min(slot, last_slot)]
        codes = table[sources[column]]
        out = values[slots[column]]
        for row in range(len(rows)):
            out[row] = by_code[codes[np.uint32(rows[row])]]
