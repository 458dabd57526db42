"""From codes to sums and to values, in Numba. Its twin on a GPU is kernels/histograms.cu.

Sums are integers, in the format of `fixed_point`. The sums of up to four vectors of values lie side
by side in *lanes*, so that one SIMD instruction adds a row to all of them. `lanes` is a tuple with
an entry for each lane: its length is part of its type, so each width gets its own machine code.
"""

from typing import Any

import numpy as np

from gpusel._backend.base import N_CODES
from gpusel._backend.cpu_instructions import add_lanes
from gpusel._backend.fixed_point import BOUND_BITS, FRACTION_BITS, SUM_BITS
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Ints

# These suit the loops to the CPU, and change no result.
SIDE_BY_SIDE = 4  # Columns, so that no addition waits for the one before it.
PADDED_CODES = N_CODES + 8  # Without padding, the columns' bins would compete for cache lines.
_MIN_ROWS_BY_CODE = 2 * N_CODES  # With fewer rows, visiting every code costs more than it saves.


@inner
def _slot(recoding: Ints, column: int, code: int, n_slots: int) -> int:
    """Return the slot of a code. A `recoding` without entries stands for none."""
    new_code: Any = np.int64(recoding[column, code]) if recoding.shape[1] else code
    return min(new_code, n_slots - 1)


@inner
def _exponent(bits: Any) -> Any:
    return max(np.int32((bits >> FRACTION_BITS) & 255), np.int32(1))


@compiled()
def largest_exponent(bits: Ints) -> int:
    """Return the largest exponent among float32 values, which are given as their int32 `bits`."""
    largest = np.int32(0)
    for row in range(len(bits)):
        largest = max(largest, np.int32(bits[row] & 0x7FFFFFFF))
    return _exponent(largest)


@compiled()
def bound_sum(bits: Ints, largest: int) -> int:
    """Return the sum of the values' bounds, given their `largest` exponent."""
    total: Any = 0
    for row in range(len(bits)):
        total += 1 << max(np.int32(_exponent(bits[row]) - largest + BOUND_BITS), np.int32(0))
    return total


@compiled()
def to_units(bits: Ints, ceiling: int, terms: Ints, lane: int, lanes: tuple[int, ...]) -> None:
    """Round values to whole units, and write them to one `lane` of the flat array `terms`.

    A half is rounded away from zero.
    """
    own_terms = terms[lane:]
    for row in range(len(bits)):
        exponent = _exponent(bits[row])
        significand = (bits[row] & 0x7FFFFFFF) - ((exponent - 1) << FRACTION_BITS)
        at_ceiling = np.uint64(significand << (SUM_BITS - FRACTION_BITS - 1))
        halves = at_ceiling >> np.uint64(min(np.int32(ceiling - exponent - 1), np.int32(63)))
        size = np.int64((halves + np.uint64(1)) >> np.uint64(1))
        own_terms[row * len(lanes)] = -size if bits[row] < 0 else size


@compiled()
def add_rows(
    table: Ints,
    sources: Ints,
    first_row: int,
    terms: Ints,
    recoding: Ints,
    sums: Ints,
    fine_sums: Ints,
    lanes: tuple[int, ...],
) -> None:
    """Add rows x lanes `terms` to sources x slots x lanes `sums`, by the codes from `first_row` on.

    A `recoding` without entries stands for none. `fine_sums` is flat scratch space for
    SIDE_BY_SIDE x PADDED_CODES x lanes, and is zero before and after.
    """
    n_slots = sums.shape[1]
    n_fours = len(sources) // SIDE_BY_SIDE if len(terms) >= _MIN_ROWS_BY_CODE else 0

    # Four columns at a time are added up by code, and the codes' sums then go to their slots.
    for start in range(0, n_fours * SIDE_BY_SIDE, SIDE_BY_SIDE):
        first = table[sources[start], first_row:]
        second = table[sources[start + 1], first_row:]
        third = table[sources[start + 2], first_row:]
        fourth = table[sources[start + 3], first_row:]
        for row in range(len(terms)):
            places = (
                np.int64(first[row]),
                np.int64(second[row]) + PADDED_CODES,
                np.int64(third[row]) + 2 * PADDED_CODES,
                np.int64(fourth[row]) + 3 * PADDED_CODES,
            )
            add_lanes(fine_sums, places, terms, row, lanes)

        for code in range(N_CODES):
            for place in range(SIDE_BY_SIDE):
                column = start + place
                target = column * n_slots + _slot(recoding, column, code, n_slots)
                add_lanes(sums, (target,), fine_sums, place * PADDED_CODES + code, lanes)
        for cell in range(len(fine_sums)):
            fine_sums[cell] = 0

    # The rows of the other columns go straight to their slots.
    for column in range(n_fours * SIDE_BY_SIDE, len(sources)):
        codes = table[sources[column], first_row:]
        for row in range(len(terms)):
            target = column * n_slots + _slot(recoding, column, np.int64(codes[row]), n_slots)
            add_lanes(sums, (target,), terms, row, lanes)


@compiled()
def copy_rows(table: Ints, sources: Ints, rows: Ints, copied: Ints) -> None:
    """Write ``table[sources][:, rows]`` to the start of `copied`."""
    for column in range(len(sources)):
        codes = table[sources[column]]
        out = copied[column]
        for place in range(len(rows)):
            out[place] = codes[np.uint32(rows[place])]


@compiled()
def is_run(rows: Ints) -> bool:
    """Tell whether each row is the one after the row before it."""
    strays = 0
    if rows[-1] - rows[0] != len(rows) - 1:
        return False
    for place in range(len(rows)):
        strays |= rows[place] - rows[0] - place
    return strays == 0


@compiled()
def signed_roots(values: Array, largest: float, codes: Ints) -> None:
    """Fill `codes` for one vector of values, as `Backend.signed_roots` describes."""
    for row in range(len(values)):
        root = np.copysign(np.sqrt(np.abs(values[row]) / largest), values[row])
        codes[row] = np.int32(root * np.float32(127) + np.float32(127.5))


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
    columns: Ints,
    start: int,
    by_code: Array,
) -> None:
    """Fill ``values[slots[columns], start:]`` for some `rows`, as `Backend.look_up` describes.

    A `recoding` without entries stands for none. `by_code` is scratch space for N_CODES values.
    """
    for place in range(len(columns)):
        column = columns[place]
        for code in range(N_CODES):
            by_code[code] = by_slot[column, _slot(recoding, column, code, by_slot.shape[1])]
        codes = table[sources[column]]
        out = values[slots[column], start:]
        for row in range(len(rows)):
            out[row] = by_code[codes[np.uint32(rows[row])]]
