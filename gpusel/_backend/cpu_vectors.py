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
def repeated_entry(typing_context: Any, array: Any, index: Any) -> Any:
    """Return a vector with ``array[index]`` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry = builder.load(_address(context, builder, array, *arguments))
        return broadcast(builder, entry, LANES)

    return _vector(array, _int64(typing_context)), generate


@instruction
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """Return ``array[start : start + LANES]`` as a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry = _address(context, builder, array, *arguments)
        return builder.load(builder.bitcast(entry, _VECTOR.as_pointer()), align=8)

    return _vector(array, _int64(typing_context)), generate


@instruction
def add_to(typing_context: Any, array: Any, start: Any, vector: Any, first_lane: Any) -> Any:
    """Do ``array[start : start + LANES] += vector``, but touch no entry before `first_lane`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        terms, first = arguments[2:]
        entry = _address(context, builder, array, *arguments[:2])

        def add(target: Any, term: Any) -> None:
            builder.store(builder.add(builder.load(target, align=8), term), target, align=8)

        with builder.if_else(builder.icmp_signed("<=", first, _INT64(0))) as (whole, partial):
            with whole:
                add(builder.bitcast(entry, _VECTOR.as_pointer()), terms)
            with partial:
                for lane in map(_INT64, range(1, LANES)):
                    with builder.if_then(builder.icmp_signed("<=", first, lane)):
                        add(builder.gep(entry, [lane]), builder.extract_element(terms, lane))

    int64 = _int64(typing_context)
    return typing_context.resolve_value_type(None)(array, int64, _vector, int64), generate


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
    return builder.gep(data, [start])
