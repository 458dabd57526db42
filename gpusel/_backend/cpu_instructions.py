"""Operations for compiled loops that Numba does not make from Python.

They are written in LLVM's portable instructions, so they compile for every kind of CPU. They take
contiguous arrays, and check no bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from gpusel._backend.host import instruction

WINDOW = 4  # The entries that `count_below` compares. Four 64-bit ones fill a register of AVX2.
SQUARE = 8  # The side of what `transpose_square` moves.

_BYTE = ir.IntType(8)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_ADDRESS = ir.IntType(8).as_pointer()


@instruction
def count_below(typing_context: Any, array: Any, start: Any, key: Any) -> Any:
    """Return how many of the WINDOW signed integers from ``array[start]`` on are below `key`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries, first, limit = arguments
        data = context.make_array(array)(context, builder, entries).data
        window = builder.load(_vector_at(builder, data, first, limit.type, WINDOW), align=1)
        limits = ir.Constant(window.type, None)
        for lane in range(WINDOW):
            limits = builder.insert_element(limits, limit, _INT32(lane))
        is_below = builder.bitcast(builder.icmp_signed("<", window, limits), ir.IntType(WINDOW))
        return builder.ctpop(builder.zext(is_below, _INT64))

    int64 = typing_context.resolve_value_type(np.int64(0))
    return int64(array, int64, array.dtype), generate


@instruction
def transpose_square(
    typing_context: Any, source: Any, start: Any, stride: Any, target: Any, target_column: Any
) -> Any:
    """Do ``target[i, target_column + j] = source[start + j * stride + i]`` for i, j < SQUARE."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        read = context.make_array(source)(context, builder, arguments[0])
        written = context.make_array(target)(context, builder, arguments[3])
        entry = context.get_value_type(source.dtype)

        def rows_of(data: Any, first: Any, step: Any) -> list[Any]:
            places = (builder.add(first, builder.mul(step, _INT64(row))) for row in range(SQUARE))
            return [_vector_at(builder, data, place, entry, SQUARE) for place in places]

        rows = [builder.load(row, align=1) for row in rows_of(read.data, *arguments[1:3])]
        targets = rows_of(written.data, arguments[4], builder.extract_value(written.shape, 1))
        for row, pointer in zip(_transposed(builder, rows), targets, strict=True):
            builder.store(row, pointer, align=1)
        return context.get_dummy_value()

    int64 = typing_context.resolve_value_type(np.int64(0))
    void = typing_context.resolve_value_type(None)
    return void(source, int64, int64, target, int64), generate


@instruction
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to fetch ``array[index]`` into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries, place = arguments
        data = context.make_array(array)(context, builder, entries).data
        address = builder.bitcast(builder.gep(data, [place]), _ADDRESS)
        kind = ir.FunctionType(ir.VoidType(), [_ADDRESS, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_ADDRESS], kind)
        for_reading, into_second_level, as_data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [address, for_reading, into_second_level, as_data])
        return context.get_dummy_value()

    void = typing_context.resolve_value_type(None)
    return void(array, typing_context.resolve_value_type(np.int64(0))), generate


@instruction
def add_lanes(typing_context: Any, sums: Any, slots: Any, terms: Any, row: Any, lanes: Any) -> Any:
    """Do ``sums[slot] += terms[row]`` as one vector, for each slot in the tuple `slots`.

    Both arrays are contiguous int64. Their last axis is as long as the tuple `lanes`, and their
    other axes count as one. The indices are int64. LLVM splits a vector too wide for the CPU.
    """
    vector = ir.VectorType(ir.IntType(64), len(lanes))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(place: int, index: Any) -> Any:
            array = context.make_array(signature.args[place])(context, builder, arguments[place])
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [index])

        term = builder.load(address(2, arguments[3]), align=8)
        for place in range(len(slots)):
            target = address(0, builder.extract_value(arguments[1], place))
            builder.store(builder.add(builder.load(target, align=8), term), target, align=8)

    void = typing_context.resolve_value_type(None)
    return void(sums, slots, terms, row, lanes), generate


@instruction
def bits_of_bytes(typing_context: Any, array: Any, start: Any, bit: Any) -> Any:
    """Return an int64 whose bit i is that `bit` of the byte ``array[start + i]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        loaded = builder.load(_vector_at(builder, data, arguments[1], _BYTE, _INT64.width), align=1)
        in_each_byte = builder.shl(_INT64(0x0101010101010101), arguments[2])
        chosen = builder.bitcast(broadcast(builder, in_each_byte, 8), loaded.type)
        is_set = builder.icmp_unsigned("==", builder.and_(loaded, chosen), chosen)
        return builder.bitcast(is_set, _INT64)

    int64 = typing_context.resolve_value_type(np.int64(0))
    return int64(array, int64, int64), generate


def broadcast(builder: Any, value: Any, length: int) -> Any:
    """Generate the code for a SIMD vector that has `value` in each of `length` lanes."""
    single = builder.insert_element(ir.VectorType(value.type, length)(None), value, _INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT32, length)(None))


def _vector_at(builder: Any, data: Any, place: Any, entry: Any, length: int) -> Any:
    """Return a pointer to `length` entries from ``data[place]`` on, as one SIMD vector."""
    return builder.bitcast(builder.gep(data, [place]), ir.VectorType(entry, length).as_pointer())


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose SQUARE vectors. Each round swaps one bit of the row's number and the lane's."""
    lanes = range(SQUARE)
    mask = ir.VectorType(_INT32, SQUARE)
    for bit in (2**power for power in range(SQUARE.bit_length() - 1)):
        # A shuffle numbers the lanes of its second vector from SQUARE on.
        upper = mask([SQUARE + lane - bit if lane & bit else lane for lane in lanes])
        lower = mask([SQUARE + lane if lane & bit else lane + bit for lane in lanes])
        rows = [
            builder.shuffle_vector(rows[row & ~bit], rows[row | bit], lower if row & bit else upper)
            for row in range(SQUARE)
        ]
    return rows
