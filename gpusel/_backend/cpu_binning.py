"""Finds cuts, in Numba. Its twin on a GPU is kernels/binning.cu.

Values arrive as their bit patterns, and become *keys*: integers that sort as the values do. So
every comparison is exact, and both backends agree. `infinity` is the bit pattern of +inf in the
values' type, or 0 for integers.
"""

import numpy as np

from gpusel._backend.base import CUTS_PER_COLUMN, MISSING_KEY, Cuts, infinity_bits
from gpusel._backend.cpu_codes import bit_patterns
from gpusel._backend.cpu_threads import Threaded
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

# This suits the loops to the CPU, and changes no result.
_CACHED_ROWS = 512  # Of a C-ordered table, while they are turned into columns.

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
            find_cuts(
                bit_patterns(columns), infinity, max_bins[span], open_ended, own_cuts, scratch
            )

        self._in_pieces(cut, n_columns, sample.size)
        return cuts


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
