"""From codes to the bits of splits, in Numba. Its twin on a GPU is kernels/combinations.cu.

A *pass* reads the codes of SIDE_BY_SIDE columns at each row, and makes one byte of them, which has
a bit for each of up to 8 splits.
"""

import numpy as np

from gpusel._backend.base import WORD_ROWS
from gpusel._backend.cpu_instructions import bits_of_bytes
from gpusel._backend.host import compiled
from gpusel._types import Ints

# These suit the loops to the CPU, and change no result.
SIDE_BY_SIDE = 4  # Columns, which share the reading of a row's number and the writing of its byte.
BATCH_WORDS = 64  # Their bytes are all written before any is read, as a read would have to wait.


@compiled()
def pack_pass(
    bits: Ints,
    slots: Ints,
    table: Ints,
    sources: Ints,
    masks: Ints,
    rows: Ints,
    borders: Ints,
    words: tuple[int, int],
    row_bytes: Ints,
) -> None:
    """Fill a span of `words` in ``bits[slots]``, as `Backend.pack_splits` describes.

    `masks` is SIDE_BY_SIDE x codes: what each code of each source adds to its row's byte.
    `row_bytes` is scratch space for the rows of BATCH_WORDS words.
    """
    first = table[sources[0]]
    second = table[sources[1]]
    third = table[sources[2]]
    fourth = table[sources[3]]
    for start in range(words[0], words[1], BATCH_WORDS):
        end = min(start + BATCH_WORDS, words[1])
        own_rows = rows[borders[start] : borders[end]]
        for place in range(len(own_rows)):
            row = np.uint32(own_rows[place])
            row_bytes[place] = (
                masks[0, first[row]]
                | masks[1, second[row]]
                | masks[2, third[row]]
                | masks[3, fourth[row]]
            )

        own_borders = borders[start:]
        for bit in range(len(slots)):
            packed = bits[slots[bit], start:]
            for word in range(end - start):
                n_rows = own_borders[word + 1] - own_borders[word]
                found = bits_of_bytes(row_bytes, own_borders[word] - own_borders[0], bit)
                packed[word] = found if n_rows == WORD_ROWS else found & ((1 << n_rows) - 1)
