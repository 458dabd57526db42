"""Turns values into byte codes, in Numba. Its twin on a GPU is kernels/codes.cu."""

import numpy as np

from gpusel._backend.base import CUTS_PER_COLUMN, MISSING_CODE, Cuts, infinity_bits
from gpusel._backend.cpu_threads import Threaded
from gpusel._backend.host import compiled
from gpusel._types import Array, Ints

# These suit the loops to the CPU, and change no result.
TILE_ROWS = 256
TILE_COLUMNS = 16  # A cache line of each row of a C-ordered table.
_MAX_CUTS_COUNTED = 64  # Up to here, comparing with all cuts in SIMD beats a binary search.


class CpuCodes(Threaded):
    """The CPU backend's coding of values. `Backend` describes each method."""

    def apply_cuts(
        self, values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int = 0
    ) -> None:
        bits = bit_patterns(values)
        infinity = infinity_bits(values.dtype)
        positions = positions.astype(np.int32)
        is_edge = np.arange(CUTS_PER_COLUMN) < cuts.counts[:, None]
        edges = np.where(is_edge, cuts.edges.astype(bits.dtype), np.iinfo(bits.dtype).max)
        padded_cuts = Cuts(edges, cuts.counts)

        def write(span: slice) -> None:
            tile = np.zeros((TILE_COLUMNS + 1, TILE_ROWS), bits.dtype)
            apply_cuts(
                bits[span], infinity, padded_cuts, positions, codes, first_row + span.start, tile
            )

        self._in_pieces(write, len(values), values.size)


def bit_patterns(values: Array) -> Array:
    """Return the bit patterns, read-only, so that one compiled variant serves any input."""
    bits = values.view(f"i{values.itemsize}")
    bits.flags.writeable = False
    return bits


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
    """Write the codes of rows x columns `values` to ``codes[positions, first_row:]``.

    A code is the number of cuts at or below the value. The edges have the values' type, and those
    past the last cut are its largest. `tile` is scratch space of that type too, with TILE_ROWS
    entries for each of TILE_COLUMNS and for one more.
    """
    n_rows, n_columns = values.shape
    sign_bit = 8 * values.itemsize - 1
    magnitude_bits = (1 << sign_bit) - 1
    missing_key = -1 << sign_bit
    n_below = tile[TILE_COLUMNS]
    for top in range(0, n_rows, TILE_ROWS):
        height = min(TILE_ROWS, n_rows - top)
        for left in range(0, n_columns, TILE_COLUMNS):
            # Unsigned indices spare Numba its check for negative ones.
            width = min(TILE_COLUMNS, n_columns - left)
            for row in range(height):
                for column in range(width):
                    bits = values[np.uint64(top + row), np.uint64(left + column)]
                    tile[np.uint64(column), np.uint64(row)] = bits

            for column in range(left, left + width):
                keys = tile[column - left]
                edges = cuts.edges[column]
                n_cuts = cuts.counts[column]
                for row in range(TILE_ROWS):
                    bits = keys[row]
                    n_below[row] = 0
                    if infinity:
                        key = -(bits & magnitude_bits) if bits < 0 else bits
                        keys[row] = missing_key if bits & magnitude_bits > infinity else key

                # Few cuts are counted, four at a time. Then no span is left to search.
                span = n_cuts + 1 if n_cuts > _MAX_CUTS_COUNTED else 1
                for cut in range(0, n_cuts if span == 1 else 0, 4):
                    a = edges[cut]
                    b = edges[cut + 1]
                    c = edges[cut + 2]
                    d = edges[cut + 3]
                    for row in range(TILE_ROWS):
                        key = keys[row]
                        n_below[row] += (a <= key) + (b <= key) + (c <= key) + (d <= key)

                # All rows take each step of the binary search together, so none waits on a branch.
                while span > 1:
                    half = span >> 1
                    for row in range(TILE_ROWS):
                        edge = edges[np.uint64(n_below[row] + half - 1)]
                        n_below[row] += half * (edge <= keys[row])
                    span -= half

                out = codes[positions[column], first_row + top :]
                for row in range(height):
                    is_missing = keys[row] == missing_key
                    out[row] = MISSING_CODE if is_missing else min(n_below[row], n_cuts)
