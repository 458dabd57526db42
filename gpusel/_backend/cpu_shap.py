"""Fused TreeSHAP in Numba; the twin of kernels/tree_shap.cu.

Each step loops over a tile of rows without branches or look-ups, which LLVM turns into SIMD.
"""

from typing import Any, NamedTuple

import numpy as np

from gpusel._backend.host import compiled, inner
from gpusel._backend.shap_program import BOTTOM, POINTS, ROOT, UP, ShapProgram
from gpusel._types import Array, Floats, Ints

TILE = 128  # rows; the stack of a depth-6 tree then fits the L1 cache
_LEAN = POINTS * TILE  # a slot holds one tile per point, then the split's lean
_SLOT = _LEAN + TILE
_ZERO, _ONE = np.float32(0), np.float32(1)

_inlined = compiled(inline="always")


class Scratch(NamedTuple):
    """Of one thread."""

    values: Floats
    phi: Floats
    stack: Floats
    largest: Floats  # of one row, unless each row counts with its largest output
    sums: Floats
    found: Floats  # outputs x features x rows; empty unless the values themselves are wanted

    @classmethod
    def of(cls, program: ShapProgram, row_max: bool, found: Floats) -> "Scratch":
        n_features = len(program.features)
        heights = n_features + 1, n_features, n_features * row_max + 1
        values, phi, largest = (np.zeros((height, TILE), np.float32) for height in heights)
        stack = np.zeros((2 * program.depth + 2) * _SLOT, np.float32)
        return cls(values, phi, stack, largest, np.zeros(n_features), found)


@inner
def _lean(value: float, split: tuple[float, ...]) -> Any:
    low, threshold, high, left_share, missing_lean = split
    lean = (_ONE if value < threshold else _ZERO) - left_share
    lean = _ZERO if (value < low) | (value >= high) else lean
    return missing_lean if value != value else lean


@_inlined
def _split(step: Any) -> tuple[float, ...]:
    return step["low"], step["threshold"], step["high"], step["left_share"], step["missing_lean"]


@_inlined
def _triple(values: Floats) -> tuple[float, float, float]:
    return values[0], values[1], values[2]


@_inlined
def _source(step: Any, values: Floats, sides: Any) -> Any:
    """The row of `values` that a split reads. For one on levels, the last row gets their sides."""
    feature, first, count = step["feature"], step["first_side"], step["n_levels"]
    if not count:
        return np.uint64(feature)
    for row in range(TILE):
        value = values[feature, row]
        level = int(value) if (value >= 0) & (value < count) else count
        values[len(values) - 1, row] = value if value != value else sides[first + level]
    return np.uint64(len(values) - 1)


@_inlined
def _down(step: Any, values: Floats, source: Any, stack: Floats) -> None:
    split, share, known = _split(step), step["left_share"], _triple(step["known"])
    left_value, left_is_split = step["left_value"], step["left_is_split"]
    right_value, right_is_split = step["right_value"], step["right_is_split"]
    own, children = np.uint64(step["slot"]), np.uint64(step["children"])
    for row in range(TILE):
        lean = _lean(values[source, row], split)
        stack[own, _LEAN + row] = lean
        for q in range(POINTS):
            reach = stack[own, q * TILE + row]
            reach_left = reach * (share + lean * known[q])
            stack[children, q * TILE + row] = left_is_split * reach_left + left_value
            stack[children + np.uint64(1), q * TILE + row] = (
                right_is_split * (reach - reach_left) + right_value
            )


@_inlined
def _up(step: Any, stack: Floats, phi: Floats) -> None:
    share, known, slope = step["left_share"], _triple(step["known"]), _triple(step["slope"])
    own, children = np.uint64(step["slot"]), np.uint64(step["children"])
    feature = np.uint64(step["feature"])
    for row in range(TILE):
        lean = stack[own, _LEAN + row]
        effect = _ZERO
        for q in range(POINTS):
            right = stack[children + np.uint64(1), q * TILE + row]
            gap = stack[children, q * TILE + row] - right
            effect += slope[q] * stack[own, q * TILE + row] * gap
            stack[own, q * TILE + row] = right + (share + lean * known[q]) * gap
        phi[feature, row] += lean * effect


@_inlined
def _bottom(step: Any, values: Floats, source: Any, stack: Floats, phi: Floats) -> None:
    split, gap = _split(step), step["left_value"] - step["right_value"]
    mean = step["right_value"] + step["left_share"] * gap
    known = (step["known"][0] * gap, step["known"][1] * gap, step["known"][2] * gap)
    slope = (step["slope"][0] * gap, step["slope"][1] * gap, step["slope"][2] * gap)
    own, feature = np.uint64(step["slot"]), np.uint64(step["feature"])
    for row in range(TILE):
        lean = _lean(values[source, row], split)
        effect = _ZERO
        for q in range(POINTS):
            effect += slope[q] * stack[own, q * TILE + row]
            stack[own, q * TILE + row] = mean + lean * known[q]
        phi[feature, row] += lean * effect


@compiled(fastmath={"reassoc", "nnan"}, no_cpython_wrapper=True)
def _excess(phi: Floats, largest: Floats, weights: Floats, carried: Any) -> Any:
    """Weighted magnitudes, beyond each row's largest so far if that is `carried`. Clears `phi`."""
    total = _ZERO
    for row in range(len(weights)):
        before, size = carried * largest[row], abs(phi[row])
        largest[row], phi[row] = size if size > before else before, _ZERO
        total += (largest[row] - before) * weights[row]
    return total


@_inlined
def _read_tile(
    table: Array, features: Ints, first: int, n_rows: int, missing: float, values: Floats
) -> None:
    for feature in range(len(features)):
        cells = table[features[feature], first:]
        for row in range(n_rows):
            value = np.float32(cells[row])
            values[feature, row] = np.float32(np.nan) if value == missing else value


@compiled(fastmath={"contract"})
def explain(
    table: Array, start: int, weights: Floats, missing: Any, program: ShapProgram, scratch: Scratch
) -> None:
    """The rows from `start` that `weights` are given for. One function, so it is optimised once."""
    values, phi, flat_stack, largest, sums, found = scratch
    # A constant row length lets LLVM see that a slot's tiles do not overlap.
    stack = flat_stack.reshape(len(flat_stack) // _SLOT, _SLOT)
    for first in range(0, len(weights), TILE):
        own = weights[first : first + TILE]
        _read_tile(table, program.features, start + first, len(own), missing, values)
        for output in range(len(program.output_starts) - 1):
            for index in range(program.output_starts[output], program.output_starts[output + 1]):
                step = program.steps[index]
                if step["kind"] == UP:
                    _up(step, stack, phi)
                elif step["kind"] == ROOT:
                    for q in range(POINTS):
                        weight = step["known"][q]
                        for row in range(TILE):
                            stack[0, q * TILE + row] = weight
                else:
                    source = _source(step, values, program.sides)
                    if step["kind"] == BOTTOM:
                        _bottom(step, values, source, stack, phi)
                    else:
                        _down(step, values, source, stack)
            carried = _ONE if output and len(largest) > 1 else _ZERO
            for feature in range(len(phi)):
                for row in range(len(own) if len(found) else 0):
                    found[output, feature, start + first + row] = phi[feature, row]
                at = feature if len(largest) > 1 else 0
                sums[feature] += _excess(phi[feature], largest[at], own, carried)
