"""From codes to the bits of splits, in Numba. Its twin on a GPU is kernels/combinations.cu.

A *pass* reads the codes of SIDE_BY_SIDE columns at each row, and makes one byte of them, which has
a bit for each of up to 8 splits. Unsigned indices spare a test for negative ones.
"""

import numpy as np

from gpusel._backend.base import N_CODES, WORD_ROWS
from gpusel._backend.cpu_instructions import bits_of_bytes
from gpusel._backend.host import compiled
from gpusel._types import Ints

SIDE_BY_SIDE = 4  # Columns, which share the reading of a row's number and the writing of its byte.


@compiled()
def read_sides(table: Ints, sources: Ints, masks: Ints, rows: Ints, row_bytes: Ints) -> None:
    """Write a byte for each of the `rows`. The flat `masks` has each source's bits, by code."""
    first = table[sources[0]]
    second = table[sources[1]]
    third = table[sources[2]]
    fourth = table[sources[3]]
    for place in range(len(rows)):
        row = np.uint32(rows[place])
        row_bytes[place] = (
            masks[first[row]]
            | masks[second[row] + N_CODES]
            | masks[third[row] + 2 * N_CODES]
            | masks[fourth[row] + 3 * N_CODES]
        )


@compiled()
def read_one_column(codes: Ints, masks: Ints, rows: Ints, row_bytes: Ints) -> None:
    """Do as `read_sides`, where one column's splits leave no room for another's."""
    for place in range(len(rows)):
        row_bytes[place] = masks[codes[np.uint32(rows[place])]]


@compiled()
def pack_sides(row_bytes: Ints, borders: Ints, slots: Ints, first_word: int, bits: Ints) -> None:
    """Write each bit of the `row_bytes` to its row of ``bits[slots, first_word:]``.

    The bytes begin at the first of the `borders`, and have room for WORD_ROWS more at their end.
    """
    for word in range(len(borders) - 1):
        start = borders[word] - borders[0]
        n_rows = borders[word + 1] - borders[word]
        kept = -1 if n_rows == WORD_ROWS else (1 << n_rows) - 1
        for bit in range(len(slots)):
            packed = bits_of_bytes(row_bytes, start, bit) & kept
            bits[np.uint32(slots[bit]), np.uint64(first_word + word)] = packed
