"""The compiled loops that turn values into byte codes.

Values arrive as their bit patterns, and become *keys*: integers that sort as the values do. A bin's
*top* is the largest key in it, so a key's code is the number of tops below it.

The cost hardly depends on the number of cuts. Two shifts take a key to its *slot*, and a table
gives the first bin that reaches into that slot. One SIMD comparison with the next few tops then
settles the code. If the key is above them all, a search tree does. Slots sort as keys do, so the
code is exact either way.
"""

from typing import Any, NamedTuple

import numpy as np

from gpusel._backend.base import CUTS_PER_COLUMN, MISSING_CODE
from gpusel._backend.cpu_instructions import SQUARE, WINDOW, count_below, prefetch, transpose_square
from gpusel._backend.host import compiled, inner
from gpusel._types import Ints

# These suit the loops to the CPU, and change no result.
TILE_ROWS = 256
GROUP_ROWS = 8  # They go to the tree together, and prefetch one line of the next tile.
CACHE_LINE_BYTES = 64
N_SLOTS = 1024  # With 253 cuts, a uniform or normal column has at most three in a slot.

_MISSING_SLOT = N_SLOTS - 1

# A tree lies level after level. The children of entry n start at WINDOW * (n + 1), and it equals
# the last of them. The leaves are the tops, with padding for a window that starts at the last one.
_INNER_LEVELS = 3
_FIRST_LEAF = WINDOW + WINDOW**2 + WINDOW**3
TREE_SIZE = _FIRST_LEAF + CUTS_PER_COLUMN + WINDOW


class CutIndex(NamedTuple):
    """The cuts of some columns, laid out for quick searches.

    Slots evenly divide two ranges of keys, on either side of the widest gap among the cuts. In a
    column of floats with both signs, that gap holds the many keys of numbers that are nearly 0.
    """

    trees: Ints  # columns x TREE_SIZE
    ranges: Ints  # columns x 2 x (lowest key, highest key, bits that a slot ignores)
    first_bins: Ints  # columns x N_SLOTS, of uint8


class Tile(NamedTuple):
    """Scratch space for TILE_ROWS cells of one column, which must start as zeros."""

    keys: Ints  # SQUARE x TILE_ROWS, as so many neighbouring columns are read together.
    slots: Ints
    codes: Ints
    unsettled: Ints  # The first row of each group that needs the tree.


@inner
def _slot_in(key: Any, lowest: Any, highest: Any, shift: int) -> Any:
    """Return a key's slot in one range. All keys above the range share one more slot.

    The casts and the mask keep 32-bit keys in 32-bit lanes of SIMD registers.
    """
    as_key = type(key)
    shift &= np.iinfo(key).bits - 1
    inside = as_key(max(key, lowest) >> shift)
    above = as_key((highest >> shift) + 1)
    return as_key((above if key > highest else inside) - as_key(lowest >> shift))


@inner
def _key_as_float(integer: int) -> Any:
    """Return the key of the nearest float. Its scale is logarithmic, which suits skewed counts."""
    magnitude = np.float64(abs(np.float64(integer))).view(np.int64)
    return -magnitude if integer < 0 else magnitude


@inner
def _write_range(lowest: int, highest: int, max_slots: int, entries: Ints) -> None:
    shift = 0
    while np.uint64((highest >> shift) - (lowest >> shift)) >= max_slots - 1:
        shift += 1
    entries[0] = lowest
    entries[1] = highest
    entries[2] = shift


@compiled()
def index_cuts(
    edges: Ints, counts: Ints, largest_key: int, is_integer: bool, index: CutIndex, scratch: Ints
) -> None:
    """Fill an `index` of int64, whose `first_bins` must start as zeros.

    `scratch` is as long as a tree.
    """
    for column in range(len(counts)):
        n_cuts = counts[column]
        tree = index.trees[column]
        tops = scratch  # On the scale of the slots.
        for cut in range(TREE_SIZE - _FIRST_LEAF):
            top = edges[column, cut] - 1 if cut < n_cuts else largest_key
            tree[_FIRST_LEAF + cut] = top
            tops[cut] = _key_as_float(top) if is_integer else top
        for entry in range(_FIRST_LEAF - 1, -1, -1):
            tree[entry] = tree[WINDOW * (entry + 2) - 1]

        # A slot can settle a few tops. So the ranges leave out two at either end and two in the
        # gap, which may be those around a far value with a bin of its own, such as 0 or -999.
        first = min(2, n_cuts // 2)
        last = max(first, n_cuts - 3)
        before_gap = first
        widest = np.uint64(0)
        for cut in range(first, last - 2):
            width = np.uint64(tops[cut + 3]) - np.uint64(tops[cut])
            if width > widest:
                widest = width
                before_gap = cut
        low = index.ranges[column, 0]
        high = index.ranges[column, 1]
        low_slots = _MISSING_SLOT * (before_gap + 1) // (n_cuts + 2)
        _write_range(tops[first], tops[before_gap], low_slots, low)
        _write_range(tops[min(before_gap + 3, last)], tops[last], _MISSING_SLOT - low_slots, high)

        first_bins = index.first_bins[column]
        for cut in range(n_cuts):
            slot = _slot_in(tops[cut], low[0], low[1], low[2])
            slot += _slot_in(tops[cut], high[0], high[1], high[2])
            first_bins[np.uint64(slot)] += 1
        n_below = 0
        for slot in range(_MISSING_SLOT):
            n_in_slot = first_bins[slot]
            first_bins[slot] = n_below
            n_below += n_in_slot
        first_bins[_MISSING_SLOT] = MISSING_CODE


@compiled()
def write_codes(
    memory: Ints,
    strides: tuple[int, int],
    n_rows: int,
    infinity: int,
    index: CutIndex,
    codes: Ints,
    positions: Ints,
    first_row: int,
    tile: Tile,
    next_tile: Ints,
) -> None:
    """Write the codes of some columns to ``codes[positions, first_row:]``.

    A value's bits are in `memory`, at its row and column times the `strides`. `infinity` is the
    bit pattern of +inf, or 0 for integers. The trees, ranges and keys have the type of `memory`.
    `next_tile` has a place to prefetch for each group of a tile, counted from the tile's start.
    """
    row_stride, column_stride = strides
    all_keys, slots, found, unsettled = tile
    as_key = all_keys.dtype.type
    magnitude_bits = np.iinfo(all_keys.dtype).max
    missing_key = as_key(np.iinfo(all_keys.dtype).min)

    # Unsigned indices spare Numba its check for negative ones.
    for top in range(0, n_rows, TILE_ROWS):
        height = min(TILE_ROWS, n_rows - top)
        n_groups = np.uint64(0)
        n_rows_read = 0
        for column in range(len(positions)):
            out = codes[positions[column], first_row + top :]
            for row in range(0, height, CACHE_LINE_BYTES):
                prefetch(out, row)

            start = top * row_stride + column * column_stride
            if column % SQUARE == 0:
                has_squares = column_stride == 1 and column + SQUARE <= len(positions)
                n_rows_read = height - height % SQUARE if has_squares else 0
                for row in range(0, n_rows_read, SQUARE):
                    transpose_square(memory, start + row * row_stride, row_stride, all_keys, row)
            keys = all_keys[column % SQUARE]
            for row in range(n_rows_read, height):
                keys[np.uint64(row)] = memory[np.uint64(start + row * row_stride)]

            # The ranges are read before the loop, or it would not be vectorised.
            ranges = index.ranges[column]
            low = (ranges[0, 0], ranges[0, 1], ranges[0, 2])
            high = (ranges[1, 0], ranges[1, 1], ranges[1, 2])
            if infinity:
                for row in range(height):
                    magnitude = as_key(keys[row] & magnitude_bits)
                    key = as_key(-magnitude) if keys[row] < 0 else magnitude
                    slot = as_key(_slot_in(key, *low) + _slot_in(key, *high))
                    is_missing = magnitude > as_key(infinity)
                    keys[row] = missing_key if is_missing else key
                    slots[row] = as_key(_MISSING_SLOT) if is_missing else slot
            elif np.iinfo(keys.dtype).bits == 64:  # This is always so, but spares the compiler.
                for row in range(height):
                    key = as_key(_key_as_float(keys[row]))
                    slot = _slot_in(key, *low) + _slot_in(key, *high)
                    slots[row] = _MISSING_SLOT if keys[row] == missing_key else slot

            tree = index.trees[column]
            first_bins = index.first_bins[column]
            n_unsettled = 0
            for group in range(0, height, GROUP_ROWS):
                prefetch(memory, top * row_stride + next_tile[n_groups])
                n_groups += np.uint64(1)
                all_counts = 0
                for member in range(GROUP_ROWS):
                    at = np.uint64(group + member)
                    first_bin = first_bins[slots[at]]
                    count = count_below(tree, _FIRST_LEAF + first_bin, keys[at])
                    found[at] = first_bin + count
                    all_counts |= count
                unsettled[np.uint64(n_unsettled)] = group
                n_unsettled += all_counts >= WINDOW

            for number in range(n_unsettled):
                for member in range(GROUP_ROWS):
                    at = np.uint64(unsettled[number] + member)
                    found[at] = _search(tree, keys[at]) | MISSING_CODE * (keys[at] == missing_key)

            for row in range(height):
                out[row] = found[row]


@inner
def _search(tree: Ints, key: int) -> int:
    """Return the number of a tree's leaves below `key`."""
    first = 0
    for _ in range(_INNER_LEVELS):
        first = WINDOW * (first + count_below(tree, first, key) + 1)
    return first + count_below(tree, first, key) - _FIRST_LEAF
