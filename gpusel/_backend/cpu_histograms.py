"""From codes to sums and to values, in Numba. Its twin on a GPU is kernels/histograms.cu.

A histogram is the float64 sums of float32 values by code. Each sum adds its rows in their order, or
else is exact, so it is the same to the last bit however its codes are stored.
"""

import numpy as np

from gpusel._backend.base import MISSING_CODE, N_CODES
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Floats, Ints

# These suit the loops to the CPU, and change no result.
SIDE_BY_SIDE = 4  # Columns, so that no addition waits for the one before it.
PADDED_CODES = 296  # Without padding, the columns' histograms would compete for cache lines.
_TILE = 4096  # Rows, whose codes stay cached while the values take turns.
_MAX_VALUES_THROUGH_A_VIEW = 2  # With more, it is quicker to copy a few columns out first.

# A float64 has so many times as many significant values as a float32.
_HEADROOM = 2.0 ** (53 - 24)


def histograms(
    table: Ints,
    sources: Ints,
    rows: Ints | None,
    recoding: Ints | None,
    values: Array,
    n_slots: int,
    is_exact: bool,
) -> Floats:
    """Return sources x k x `n_slots` sums of k x rows `values`, with the missing codes last.

    `sources` come in fours. Where `is_exact` says that no sum is rounded, the order of the terms
    cannot matter, and a coarse bin is simply the sum of its fine ones. Otherwise each row is added
    straight into its coarse bin, which takes about half as long again.
    """
    n_fours = len(sources) // SIDE_BY_SIDE
    sums = np.zeros((n_fours, len(values), SIDE_BY_SIDE, PADDED_CODES))
    if recoding is not None and is_exact:
        fine_sums = np.zeros_like(sums)
        _add_rows(table, sources, rows, None, values, fine_sums)
        _add_fine_bins(fine_sums, recoding, sums)
    else:
        _add_rows(table, sources, rows, recoding, values, sums)
    if n_slots <= MISSING_CODE:
        sums[..., n_slots - 1] += sums[..., MISSING_CODE]
    return sums[..., :n_slots].swapaxes(1, 2).reshape(len(sources), len(values), n_slots)


def sums_are_exact(values: Array) -> bool:
    """Tell whether float64 holds every partial sum of each row of float32 `values` exactly.

    All values are multiples of the last bit of the smallest, and no sum exceeds that of all sizes.
    Counts pass this test, and so do the responses of classes.
    """
    for row in values:
        sizes = np.abs(row)
        smallest = sizes.min(where=sizes > 0, initial=np.inf)
        if not sizes.sum(dtype=np.float64) < _HEADROOM * float(smallest):
            return False
    return True


def _add_rows(
    table: Ints,
    sources: Ints,
    rows: Ints | None,
    recoding: Ints | None,
    values: Array,
    sums: Floats,
) -> None:
    """Add `values` to `sums`, which is fours x values x 4 x PADDED_CODES, by the quickest loop."""
    if rows is None and recoding is None:
        _bin_sums(table, sources, values, sums)
    elif len(values) > _MAX_VALUES_THROUGH_A_VIEW:
        copied = table[sources] if rows is None else np.empty((len(sources), len(rows)), np.uint8)
        places = np.arange(len(sources), dtype=np.int32)
        if rows is not None:
            _copy_rows(table, sources, rows, copied)
        if recoding is not None:
            recode(copied, places, recoding)
        _bin_sums(copied, places, values, sums)
    else:
        offsets = None
        if recoding is not None:
            starts = np.arange(len(sources), dtype=np.uint16) % SIDE_BY_SIDE * PADDED_CODES
            offsets = (starts[:, None] + recoding).reshape(len(sums), -1)
        flat_sums = sums.reshape(len(sums), len(values), -1)
        _bin_sums_of_view(table, sources, rows, offsets, values, flat_sums)


@compiled()
def _bin_sums(table: Ints, sources: Ints, values: Array, sums: Floats) -> None:
    """Read all rows of the table, with their codes as they are stored."""
    for four in range(len(sums)):
        for start in range(0, values.shape[1], _TILE):
            first = table[sources[SIDE_BY_SIDE * four], start:]
            second = table[sources[SIDE_BY_SIDE * four + 1], start:]
            third = table[sources[SIDE_BY_SIDE * four + 2], start:]
            fourth = table[sources[SIDE_BY_SIDE * four + 3], start:]
            for value in range(len(values)):
                added = values[value, start : start + _TILE]
                out = sums[four, value]
                for row in range(len(added)):
                    term = np.float64(added[row])
                    out[0, first[row]] += term
                    out[1, second[row]] += term
                    out[2, third[row]] += term
                    out[3, fourth[row]] += term


@inner
def _offset(offsets: Ints | None, four: int, column: int, code: int) -> Array:
    """Return where one of a four's columns has the sum for this code."""
    if offsets is None:
        return np.uint64(column * PADDED_CODES + np.int64(code))
    return np.uint64(offsets[four, np.uint64(column * N_CODES + np.int64(code))])


@compiled()
def _bin_sums_of_view(
    table: Ints, sources: Ints, rows: Ints | None, offsets: Ints | None, values: Array, sums: Floats
) -> None:
    """Read only `rows`, and add each where the offset of its code points.

    `offsets` is fours x (4 x N_CODES), and `sums` is fours x values x (4 x PADDED_CODES). Both are
    flat, so that the loop needs few enough registers.
    """
    for four in range(len(sums)):
        first = table[sources[SIDE_BY_SIDE * four]]
        second = table[sources[SIDE_BY_SIDE * four + 1]]
        third = table[sources[SIDE_BY_SIDE * four + 2]]
        fourth = table[sources[SIDE_BY_SIDE * four + 3]]
        for value in range(len(values)):
            added = values[value]
            out = sums[four, value]
            for place in range(len(added)):
                row = np.uint64(place) if rows is None else np.uint64(np.uint32(rows[place]))
                term = np.float64(added[place])
                first_offset = _offset(offsets, four, 0, first[row])
                second_offset = _offset(offsets, four, 1, second[row])
                third_offset = _offset(offsets, four, 2, third[row])
                fourth_offset = _offset(offsets, four, 3, fourth[row])
                out[first_offset] += term
                out[second_offset] += term
                out[third_offset] += term
                out[fourth_offset] += term


@compiled()
def _add_fine_bins(fine_sums: Floats, recoding: Ints, sums: Floats) -> None:
    for source in range(len(recoding)):
        four, column = divmod(source, SIDE_BY_SIDE)
        for value in range(sums.shape[1]):
            fine = fine_sums[four, value, column]
            coarse = sums[four, value, column]
            for code in range(N_CODES):
                coarse[recoding[source, code]] += fine[code]


@compiled()
def _copy_rows(table: Ints, sources: Ints, rows: Ints, copied: Ints) -> None:
    for column in range(len(sources)):
        codes = table[sources[column]]
        out = copied[column]
        for place in range(len(rows)):
            out[place] = codes[np.uint32(rows[place])]


@compiled()
def recode(codes: Ints, slots: Ints, recoding: Ints) -> None:
    """Replace each code in ``codes[slots]`` by its entry in that slot's row of `recoding`."""
    for column in range(len(slots)):
        cells = codes[slots[column]]
        new_codes = recoding[column]
        for row in range(len(cells)):
            cells[row] = new_codes[cells[row]]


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
    """Fill ``values[slots]``, as `Backend.look_up` describes.

    A `recoding` without entries stands for none. `by_code` is scratch space for N_CODES values.
    """
    last_slot = by_slot.shape[1] - 1
    for column in range(len(sources)):
        for code in range(N_CODES):
            slot = np.int64(recoding[column, code]) if recoding.shape[1] else code
            by_code[code] = by_slot[column, min(slot, last_slot)]
        codes = table[sources[column]]
        out = values[slots[column]]
        for row in range(len(rows)):
            out[row] = by_code[codes[np.uint32(rows[row])]]
