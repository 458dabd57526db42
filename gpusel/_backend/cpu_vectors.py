"""A type for compiled loops that holds LANES 64-bit integers, and computes on all at once.

Vectors have the operators ``^``, ``&``, ``|`` and ``+``. All is written in LLVM's portable
instructions, which it fits to the CPU's own registers. Arrays must be contiguous, their axes count
as one, and no bounds are checked.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir

from gpusel._backend.cpu_instructions import broadcast
from gpusel._backend.host import instruction, register_type

LANES = 8  # Two registers of AVX2, so that an instruction need not wait for the one before it.

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_VECTOR = ir.VectorType(_INT64, LANES)
_OPERATORS = {operator.xor: "xor", operator.and_: "and_", operator.or_: "or_", operator.add: "add"}
_vector = register_type(f"gpusel_vector_{LANES}", _VECTOR, _OPERATORS)


@instruction
def repeated(typing_context: Any, value: Any) -> Any:
    """Return a vector with this integer in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[0], LANES)

    return _vector(_int64(typing_context)), generate


@instruction
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """Return ``array[start : start + LANES]`` as a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=8)

    return _vector(array, _int64(typing_context)), generate


@instruction
def store(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Do ``array[start : start + LANES] = vector``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    void = typing_context.resolve_value_type(None)
    return void(array, _int64(typing_context), _vector), generate


@instruction
def lane_of(typing_context: Any, vector: Any, lane: Any) -> Any:
    """Return the integer in one lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    int64 = _int64(typing_context)
    return int64(_vector, int64), generate


@instruction
def count_bits(typing_context: Any, vector: Any) -> Any:
    """Return how many bits are set in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.ctpop.v{LANES}i64"
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(builder.module.declare_intrinsic(name, fnty=kind), arguments)

    return _vector(_vector), generate


@instruction
def times(typing_context: Any, vector: Any, factor: Any) -> Any:
    """Return each lane times `factor`. Both must fit in int32, as AVX2 multiplies no more."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = ir.VectorType(_INT32, LANES)
        both = arguments[0], broadcast(builder, arguments[1], LANES)
        return builder.mul(*(builder.sext(builder.trunc(each, halves), _VECTOR) for each in both))

    return _vector(_vector, _int64(typing_context)), generate


def _int64(typing_context: Any) -> Any:
    return typing_context.resolve_value_type(np.int64(0))


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())
