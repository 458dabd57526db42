"""Finds cuts, in Numba. Its twin on a GPU is kernels/binning.cu.

Values arrive as their bit patterns, and become *keys*: integers that sort as the values do. So
every comparison is exact, and both backends agree. `infinity` is the bit pattern of +inf in the
values' type, or 0 for integers.

A sorted column is described by its `starts`: the first row of each distinct value, and then the
row after the last. A *rank* numbers the distinct values, from 0.
"""

import numpy as np

from gpusel._backend.base import CUTS_PER_COLUMN, MISSING_KEY, Cuts, infinity_bits
from gpusel._backend.cpu_codes import bit_patterns
from gpusel._backend.cpu_threads import Threaded
from gpusel._backend.fine_cuts import (
    COARSEST_GRID,
    EVERY_GRID,
    FINE,
    FINEST_GRID,
    LANDMARK,
    MAX_SPIKES,
    MIN_REPEATS,
    ONE_VALUE,
    OUTERMOST_VALUES,
    TAIL_DIVISOR,
    TAIL_GROWTH,
)
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

# These suit the loops to the CPU, and change no result.
_CACHED_ROWS = 512  # Of a C-ordered table, while they are turned into columns.
_LEAP = 64  # Neighbouring values that a loop passes at once, where none of them needs a look.

_LARGEST_KEY = 2**63 - 1
_FLOAT32_INFINITY = 0x7F800000
_RANK_BITS = 32


class CpuBinning(Threaded):
    """The CPU backend's binning. `Backend` describes each method."""

    def find_cuts(self, sample: Array, max_bins: Ints, open_ended: bool) -> Cuts:
        n_rows, n_columns = sample.shape
        cuts = Cuts(
            edges=np.zeros((n_columns, CUTS_PER_COLUMN), np.int64),
            counts=np.zeros(n_columns, np.int32),
            marks=np.zeros((n_columns, CUTS_PER_COLUMN), np.uint8),
            n_repeated=np.zeros(n_columns, np.int32),
        )
        infinity = infinity_bits(sample.dtype)
        max_bins = max_bins.astype(np.int32)

        def cut(span: slice) -> None:
            columns = np.empty((span.stop - span.start, n_rows), sample.dtype)
            for first in range(0, n_rows, _CACHED_ROWS):
                rows = slice(first, first + _CACHED_ROWS)
                columns[:, rows] = sample[rows, span].T
            columns.sort(axis=1)
            _find_cuts(
                bit_patterns(columns),
                infinity,
                max_bins[span],
                open_ended,
                Cuts(*(field[span] for field in cuts)),
                np.empty(n_rows + 1, np.int32),
                np.zeros(n_rows + 1, np.uint8),
                np.empty(MAX_SPIKES, np.int64),
            )

        self._in_pieces(cut, n_columns, sample.size)
        return cuts


@compiled()
def _find_cuts(
    sample: Ints,
    infinity: int,
    max_bins: Ints,
    open_ended: bool,
    cuts: Cuts,
    starts: Ints,
    marks: Ints,
    spikes: Ints,
) -> None:
    """Write the `cuts` of a sorted columns x rows `sample`, as `Backend.find_cuts` describes.

    The last three arguments are scratch space. `marks` comes as zeros, and gets the mark of the cut
    just below each rank. Its entry after the last rank is for a cut just above all values.
    """
    for column in range(len(sample)):
        values = sample[column]
        n_distinct = _list_starts(values, infinity, starts)
        if n_distinct == 0:
            continue
        cuts.n_repeated[column] = _count_repeated(starts, n_distinct)
        _mark_even_cuts(starts, n_distinct, max_bins[column], open_ended, marks)
        if max_bins[column] == FINE:
            _mark_ends(starts, n_distinct, open_ended, marks)
            _mark_spikes(starts, n_distinct, spikes, marks)

        n_cuts = 0
        first_in_bin = 0
        rank = -1
        while rank < n_distinct:
            rank = _next_marked(marks, rank + 1, n_distinct)
            mark = marks[rank]
            marks[rank] = 0
            if rank == first_in_bin + 1:
                is_repeated = starts[rank] - starts[first_in_bin] >= MIN_REPEATS
                if is_repeated or not open_ended:
                    cuts.marks[column, n_cuts] |= ONE_VALUE
            first_in_bin = rank

            edge = _order_key(values[starts[min(rank, n_distinct - 1)]], infinity)
            if rank == n_distinct:
                if mark == 0 or edge == _LARGEST_KEY:
                    break
                edge += 1
            cuts.edges[column, n_cuts] = edge
            n_cuts += 1
            cuts.marks[column, n_cuts] = mark
        cuts.counts[column] = n_cuts


@inner
def _order_key(bits: int, infinity: int) -> int:
    if infinity == 0:
        return bits
    magnitude = bits & (2**31 - 1 if infinity == _FLOAT32_INFINITY else _LARGEST_KEY)
    key = -magnitude if bits < 0 else magnitude
    return MISSING_KEY if magnitude > infinity else key


@inner
def _list_starts(values: Ints, infinity: int, starts: Ints) -> int:
    """Fill `starts`, and return the number of distinct values.

    Missing floats are sorted last, and missing integers first.
    """
    end = len(values)
    while end > 0 and _order_key(values[end - 1], infinity) == MISSING_KEY:
        end -= 1

    # Unsigned indices spare Numba its check for negative ones, and let it use SIMD.
    n_distinct = 0
    previous = MISSING_KEY
    for first in range(0, end, _LEAP):
        stop = min(first + _LEAP, end)
        n_new = np.int64(_order_key(values[first], infinity) != previous)
        for row in range(np.uint64(first + 1), np.uint64(stop)):
            before = values[row - np.uint64(1)]
            n_new += _order_key(values[row], infinity) != _order_key(before, infinity)

        if n_new == stop - first:
            for step in range(stop - first):
                starts[np.uint64(n_distinct + step)] = first + step
            n_distinct += stop - first
        elif n_new:
            for row in range(first, stop):
                key = _order_key(values[np.uint64(row)], infinity)
                starts[np.uint64(n_distinct)] = row
                n_distinct += key != previous
                previous = key
        previous = _order_key(values[stop - 1], infinity)
    starts[n_distinct] = end
    return n_distinct


@inner
def _count_repeated(starts: Ints, n_distinct: int) -> int:
    n_repeated = 0
    for rank in range(np.uint64(n_distinct)):
        n_repeated += starts[rank + np.uint64(1)] - starts[rank] > 1
    return n_repeated


@inner
def _next_marked(marks: Ints, rank: int, n_distinct: int) -> int:
    """Return the first rank from `rank` on that has a mark, or else `n_distinct`."""
    marks_are_sparse = n_distinct > _LEAP * CUTS_PER_COLUMN
    while marks_are_sparse and rank + _LEAP <= n_distinct:
        any_mark = 0
        for step in range(_LEAP):
            any_mark |= marks[np.uint64(rank + step)]
        if any_mark:
            break
        rank += _LEAP
    while rank < n_distinct and marks[np.uint64(rank)] == 0:
        rank += 1
    return rank


@inner
def _position(starts: Ints, n_distinct: int, rank: int) -> int:
    """Return the mean of a value's two mid-ranks, among the rows and among the distinct values.

    It is scaled to a whole number below 4 x rows x distinct values, so no rounding can move a cut.
    """
    first_row = np.int64(starts[0])
    among_rows = np.int64(starts[np.uint64(rank)]) + starts[np.uint64(rank + 1)] - 2 * first_row
    n_present = starts[np.uint64(n_distinct)] - first_row
    return int(among_rows * n_distinct + (2 * rank + 1) * n_present)


@inner
def _mark_even_cuts(
    starts: Ints, n_distinct: int, max_bins: int, open_ended: bool, marks: Ints
) -> None:
    """Mark the cuts of `max_bins` even bins, or for fine cuts, those of each grid."""
    is_fine = max_bins == FINE
    n_bins = FINEST_GRID if is_fine else max_bins
    if open_ended and n_distinct + 2 <= n_bins:
        outer_mark = _grids_with_room(n_distinct + 2) if is_fine else EVERY_GRID
        marks[0] = outer_mark
        marks[n_distinct] = outer_mark
    if n_distinct <= n_bins:
        for rank in range(1, n_distinct):
            marks[rank] = _grids_with_room(n_distinct) if is_fine else EVERY_GRID

    bin_width = 4 * np.int64(starts[n_distinct] - starts[0]) * n_distinct
    current_bin = _position(starts, n_distinct, 0) * n_bins // bin_width
    bins_are_wide = n_distinct > _LEAP * n_bins
    rank = 1
    while rank < n_distinct:
        bin_end = (current_bin + 1) * bin_width
        while bins_are_wide and rank + _LEAP < n_distinct:
            if _position(starts, n_distinct, rank + _LEAP) * n_bins >= bin_end:
                break
            rank += _LEAP
        while rank < n_distinct and _position(starts, n_distinct, rank) * n_bins < bin_end:
            rank += 1
        if rank < n_distinct:
            next_bin = _position(starts, n_distinct, rank) * n_bins // bin_width
            marks[rank] |= _grids_that_part(current_bin, next_bin) if is_fine else EVERY_GRID
            current_bin = next_bin
            rank += 1


@inner
def _grids_with_room(n_bins: int) -> int:
    """Return the flags of the grids that have at least so many bins."""
    flags = 0
    grid = FINEST_GRID
    while grid >= max(n_bins, COARSEST_GRID):
        flags |= grid
        grid //= 2
    return flags


@inner
def _grids_that_part(one_bin: int, other_bin: int) -> int:
    """Return the flags of the grids in which two bins of the finest grid lie apart."""
    flags = 0
    grid = FINEST_GRID
    while grid >= COARSEST_GRID:
        flags |= grid * (one_bin != other_bin)
        one_bin >>= 1
        other_bin >>= 1
        grid //= 2
    return flags


@inner
def _mark_ends(starts: Ints, n_distinct: int, open_ended: bool, marks: Ints) -> None:
    """Mark the cuts in the tails, and those on both sides of each outermost repeated value."""
    depth = 1 if open_ended else TAIL_GROWTH
    while depth * TAIL_DIVISOR <= n_distinct:
        marks[depth] |= LANDMARK
        marks[n_distinct - depth] |= LANDMARK
        depth *= TAIL_GROWTH

    for depth in range(min(OUTERMOST_VALUES, n_distinct)):
        for rank in (depth, n_distinct - 1 - depth):
            if starts[rank + 1] - starts[rank] >= MIN_REPEATS:
                marks[rank] |= LANDMARK * (rank > 0)
                marks[rank + 1] |= LANDMARK * (rank + 1 < n_distinct)


@inner
def _mark_spikes(starts: Ints, n_distinct: int, spikes: Ints, marks: Ints) -> None:
    """Mark the cuts on both sides of each spike.

    `spikes` gets the highest scores, falling. A score is a value's count less that of its rarer
    neighbour, with the rank in its low bits to break ties.
    """
    for place in range(MAX_SPIKES):
        spikes[place] = 0
    end = n_distinct - OUTERMOST_VALUES
    for first in range(OUTERMOST_VALUES, end, _LEAP):
        stop = min(first + _LEAP, end)
        n_copies = starts[stop] - starts[first] - (stop - first)
        if n_copies + 1 < MIN_REPEATS:
            continue
        for rank in range(first, stop):
            count = starts[rank + 1] - starts[rank]
            rarer = min(starts[rank] - starts[rank - 1], starts[rank + 2] - starts[rank + 1])
            score = (np.int64(count - rarer) << _RANK_BITS) + rank
            if count < MIN_REPEATS or count <= rarer or score < spikes[MAX_SPIKES - 1]:
                continue
            place = MAX_SPIKES - 1
            while place > 0 and spikes[place - 1] < score:
                spikes[place] = spikes[place - 1]
                place -= 1
            spikes[place] = score

    for place in range(MAX_SPIKES):
        if spikes[place]:
            rank = spikes[place] & (2**_RANK_BITS - 1)
            marks[rank] |= LANDMARK
            marks[rank + 1] |= LANDMARK
