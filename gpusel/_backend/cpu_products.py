"""The CPU's product of many columns' bins with many vectors.

It is a product with a matrix of indicators, in which each row of the table has a single 1 for each
column. So it takes no multiplication: the row's values are added to its bin's sums, LANES at once.
Within a tile of rows, the values are small integers, as twice as many of those fit in a register.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from gpusel._backend.base import BinProduct
from gpusel._backend.cpu_threads import Threaded, aligned_zeros
from gpusel._backend.host import compiled, instruction
from gpusel._types import Floats, Ints

# These suit the work to the CPU's registers and caches, and change only rounding.
LANES = 64  # Four registers of AVX2.
_COLUMNS_AT_ONCE = 4  # They share each load of a row's values, and need not wait for one another.
_TILE_ROWS = 2048

# Rounding moves each value by less than 1, so no sum over a tile can then overflow an int16.
_MAX_SUM = 2**15 - 1 - _TILE_ROWS

_VECTOR = ir.VectorType(ir.IntType(16), LANES)


class CpuProducts(Threaded):
    """The CPU backend's `bin_product`, which `Backend` describes."""

    def bin_product(self, values: Floats) -> BinProduct:
        n_vectors, n_rows = values.shape
        n_groups = math.ceil(n_vectors / LANES)
        values = np.ascontiguousarray(values, np.float32)
        lanes = _aligned_zeros((n_groups, n_rows, LANES))
        units = np.zeros((n_groups, math.ceil(n_rows / _TILE_ROWS), LANES), np.float32)

        def lay_out(group: int) -> None:
            _write_lanes(values[group * LANES : (group + 1) * LANES], lanes[group], units[group])

        self._map(lay_out, range(n_groups))
        return partial(self._sums, lanes, units, n_vectors)

    def _sums(
        self, lanes: Ints, units: Floats, n_vectors: int, codes: Ints, n_slots: int
    ) -> Floats:
        sums = np.empty((len(codes), n_slots, n_vectors), np.float32)

        def add_up(group: int) -> None:
            of_group = np.zeros((len(codes), n_slots, LANES), np.float32)
            scratch = _aligned_zeros((_COLUMNS_AT_ONCE, n_slots, LANES))
            _add_rows(codes, lanes[group], units[group], scratch, of_group)
            own = sums[:, :, group * LANES : (group + 1) * LANES]
            own[:] = of_group[:, :, : own.shape[2]]

        self._map(add_up, range(len(lanes)))
        return sums


def _aligned_zeros(shape: tuple[int, ...]) -> Ints:
    """Return int16 zeros that begin a cache line. The last axis holds whole vectors of lanes."""
    return aligned_zeros(math.prod(shape) // 4).view(np.int16).reshape(shape)


@compiled()
def _write_lanes(values: Floats, lanes: Ints, units: Floats) -> None:
    """Write vectors x rows `values` to rows x LANES `lanes`, as multiples of each tile's `units`.

    What is rounded off one row is carried to the next. Otherwise a value that most rows share would
    be rounded the same way in all, and the errors would add up.
    """
    n_rows = values.shape[1]
    for tile in range(len(units)):
        rows = range(tile * _TILE_ROWS, min((tile + 1) * _TILE_ROWS, n_rows))
        for lane in range(len(values)):
            vector = values[lane]
            total = 0.0
            total_size = 0.0
            for row in rows:
                total += vector[row]
                total_size += abs(vector[row])
            # That is the sum of the positive values or of the negative ones, whichever is larger.
            largest_sum = (total_size + abs(total)) / 2 + 1e-30
            # A power of two keeps a 1 exact.
            scale = 2.0 ** math.floor(math.log2(_MAX_SUM / largest_sum))
            units[tile, lane] = 1 / scale

            running = 0.5
            written = 0
            for row in rows:
                running += vector[row] * scale
                rounded = math.floor(running)
                lanes[row, lane] = rounded - written
                written = rounded


@instruction
def _add_to_each(typing_context: Any, sums: Any, places: Any, lanes: Any, row: Any) -> Any:
    """Add ``lanes[row]`` to `sums` at each of a tuple of `places`, which count whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(kind: Any, array: Any, place: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [place])

        values = builder.load(vector_at(lanes, arguments[2], arguments[3]), align=2)
        for member in range(len(places)):
            target = vector_at(sums, arguments[0], builder.extract_value(arguments[1], member))
            builder.store(builder.add(builder.load(target, align=2), values), target, align=2)

    return typing_context.resolve_value_type(None)(sums, places, lanes, row), generate


@compiled()
def _add_rows(codes: Ints, lanes: Ints, units: Floats, scratch: Ints, sums: Floats) -> None:
    """Add the rows of `lanes` to `sums`, which is columns x slots x LANES, by their `codes`.

    `scratch` holds the sums of four columns in one tile. It is 0 before and after.
    """
    n_columns, n_rows = codes.shape
    n_slots = sums.shape[1]
    last_slot = n_slots - 1
    for tile in range(len(units)):
        for column in range(0, n_columns, _COLUMNS_AT_ONCE):
            # Past the last column, that one is summed again, and the sums are not used.
            first = codes[column]
            second = codes[min(column + 1, n_columns - 1)]
            third = codes[min(column + 2, n_columns - 1)]
            fourth = codes[min(column + 3, n_columns - 1)]
            for row in range(tile * _TILE_ROWS, min((tile + 1) * _TILE_ROWS, n_rows)):
                at = np.uint64(row)  # An unsigned index needs no check of its sign.
                places = (
                    min(first[at], last_slot),
                    n_slots + min(second[at], last_slot),
                    2 * n_slots + min(third[at], last_slot),
                    3 * n_slots + min(fourth[at], last_slot),
                )
                _add_to_each(scratch, places, lanes, row)

            for member in range(min(_COLUMNS_AT_ONCE, n_columns - column)):
                for slot in range(n_slots):
                    for lane in range(LANES):
                        part = np.float32(scratch[member, slot, lane]) * units[tile, lane]
                        sums[column + member, slot, lane] += part
            scratch[:] = 0
