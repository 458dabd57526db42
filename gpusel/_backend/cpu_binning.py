"""Cuts and byte codes, in Numba. Its twin on a GPU is kernels/binning.cu.

Values arrive as their bit patterns, and become *keys*: integers that sort as the values do. So
every comparison is exact, and both backends agree. `infinity` is the bit pattern of +inf in the
values' type, or 0 for integers.
"""

import numpy as np

from gpusel._backend.base import CUTS_PER_COLUMN, MISSING_CODE, MISSING_KEY, Cuts, infinity_bits
from gpusel._backend.cpu_threads import Threaded
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

# These suit the loops to the CPU, and change no result.
_CACHED_ROWS = 512  # Of a C-ordered table, while they are turned into columns.
TILE_ROWS = 256
TILE_COLUMNS = 16  # A cache line of each row of a C-ordered table.
_MAX_CUTS_COUNTED = 64  # Up to here, comparing with all cuts in SIMD beats a binary search.

_LARGEST_KEY = 2**63 - 1
_FLOAT32_INFINITY = 0x7F800000


class CpuBinning(Threaded):
    """The CPU backend's binning. `Backend` describes each method."""

    def find_cuts(self, sample: Array, max_bins: Ints, open_ended: bool) -> Cuts:
        n_rows, n_columns = sample.shape
        cuts = Cuts(np.zeros((n_columns, CUTS_PER_COLUMN), np.int64), np.zeros(n_columns, np.int32))
        infinity = infinity_bits(sample.dtype)
        max_bins = max_bins.astype(np.int32)

        def cut(span: slice) -> None:
            columns = np.empty((span.stop - span.start, n_rows), sample.dtype)
            for first in range(0, n_rows, _CACHED_ROWS):
                rows = slice(first, first + _CACHED_ROWS)
                columns[:, rows] = sample[rows, span].T
            columns.sort(axis=1)
            own_cuts = Cuts(cuts.edges[span], cuts.counts[span])
            scratch = np.empty((2, n_rows), np.int64)
            find_cuts(_bits(columns), infinity, max_bins[span], open_ended, own_cuts, scratch)

        self._in_pieces(cut, n_columns, sample.size)
        return cuts

    def apply_cuts(
        self, values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int = 0
    ) -> None:
        bits = _bits(values)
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


def _bits(values: Array) -> Array:
    """Return the bit patterns, read-only, so that one compiled variant serves any input."""
    bits = values.view(f"i{values.itemsize}")
    bits.flags.writeable = False
    return bits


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
    """Write the `cuts` of a sorted columns x rows `sample`, as `Backend.find_cuts` describes.

    `scratch` is 2 x rows.
    """
    distinct_keys = scratch[0]
    counts = scratch[1]
    for column in range(len(sample)):
        n_present = 0
        n_distinct = 0
        for row in range(sample.shape[1]):
            key = _order_key(sample[column, row], infinity)
            if key == MISSING_KEY:
                continue
            if n_distinct == 0 or key != distinct_keys[n_distinct - 1]:
                distinct_keys[n_distinct] = key
                counts[n_distinct] = 0
                n_distinct += 1
            counts[n_distinct - 1] += 1
            n_present += 1

        # A value's position is the mean of its two mid-ranks, among rows and among distinct
        # values. It is scaled to a whole number, so that no rounding can move a cut.
        n_bins = max_bins[column]
        edges = cuts.edges[column]
        has_outer_bins = open_ended and 0 < n_distinct <= n_bins - 2
        bin_width = 4 * n_present * n_distinct
        n_cuts = 0
        rows_below = 0
        bin_end = 0
        for rank in range(n_distinct):
            among_rows = (2 * rows_below + counts[rank]) * n_distinct
            among_values = (2 * rank + 1) * n_present
            position = (among_rows + among_values) * n_bins
            if n_distinct <= n_bins or position >= bin_end:
                if rank > 0 or has_outer_bins:
                    edges[n_cuts] = distinct_keys[rank]
                    n_cuts += 1
                bin_end = (position // bin_width + 1) * bin_width
            rows_below += counts[rank]
        if has_outer_bins and distinct_keys[n_distinct - 1] < _LARGEST_KEY:
            edges[n_cuts] = distinct_keys[n_distinct - 1] + 1
            n_cuts += 1
        cuts.counts[column] = n_cuts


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
