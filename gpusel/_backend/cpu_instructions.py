"""Operations for compiled loops that Numba does not make from Python.

They are written in LLVM's portable instructions, so they compile for every kind of CPU. None
checks any bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from gpusel._backend.host import instruction

WINDOW = 4  # The entries that `count_below` compares. Four 64-bit ones fill a register of AVX2.

_INT32 = ir.IntType(32)
_ADDRESS = ir.IntType(8).as_pointer()


@instruction
def count_below(typing_context: Any, array: Any, start: Any, key: Any) -> Any:
    """Return how many of the WINDOW entries from ``array[start]`` on are less than `key`.

    The array must be contiguous and of signed integers. All are compared by one SIMD instruction.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries, first, limit = arguments
        data = context.make_array(array)(context, builder, entries).data
        vector = ir.VectorType(limit.type, WINDOW)
        pointer = builder.bitcast(builder.gep(data, [first]), vector.as_pointer())
        window = builder.load(pointer, align=1)
        limits = ir.Constant(vector, None)
        for lane in range(WINDOW):
            limits = builder.insert_element(limits, limit, _INT32(lane))
        is_below = builder.bitcast(builder.icmp_signed("<", window, limits), ir.IntType(WINDOW))
        return builder.ctpop(builder.zext(is_below, ir.IntType(64)))

    int64 = typing_context.resolve_value_type(np.int64(0))
    return int64(array, int64, array.dtype), generate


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
