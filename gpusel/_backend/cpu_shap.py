"""Fused TreeSHAP in Numba; the twin of kernels/tree_shap.cu.

Each step loops over a tile of rows without branches or look-ups, which LLVM turns into SIMD.
"""

from typing import Any

import numpy as np

from gpusel._backend.host import compiled
from gpusel._backend.shap_program import BOTTOM, DOWN, POINTS, ROOT, ShapProgram
from gpusel._types import Array, Floats, Ints

TILE = 128  # rows; the stack of a depth-6 tree then fits the L1 cache
_LEAN = POINTS * TILE  # a slot holds one tile per point, then the split's lean
_SLOT = _LEAN + TILE
_ZERO, _ONE = np.float32(0), np.float32(1)

_inlined = compiled(inline="always")


@_inlined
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


@compiled(fastmath={"contract"})
def _explain_tile(
    program: ShapProgram, output: int, values: Floats, flat_stack: Floats, phi: Floats
) -> None:
    # A constant row length lets LLVM see that a slot's tiles do not overlap.
    stack = flat_stack.reshape(len(flat_stack) // _SLOT, _SLOT)
    for index in range(program.output_starts[output], program.output_starts[output + 1]):
        step, sides = program.steps[index], program.sides
        if step["kind"] == BOTTOM:
            _bottom(step, values, _source(step, values, sides), stack, phi)
        elif step["kind"] == DOWN:
            _down(step, values, _source(step, values, sides), stack)
        elif step["kind"] == ROOT:
            for q in range(POINTS):
                weight = step["known"][q]
                for row in range(TILE):
                    stack[0, q * TILE + row] = weight
        else:
            _up(step, stack, phi)


@compiled(fastmath={"reassoc", "nnan"})
def _fold_output(
    phi: Floats, weights: Floats, largest: Floats, row_max: bool, sums: Floats
) -> None:
    """Add one output's magnitudes to the sums (for row maxima, only the excess), and clear it."""
    for feature in range(len(phi)):
        total = _ZERO
        if row_max:
            for row in range(TILE):
                excess = max(abs(phi[feature, row]) - largest[feature, row], _ZERO)
                largest[feature, row] += excess
                total += excess * weights[row]
        else:
            for row in range(TILE):
                total += abs(phi[feature, row]) * weights[row]
        sums[feature] += total
        for row in range(TILE):
            phi[feature, row] = _ZERO


@_inlined
def _read_tile(
    table: Array, features: Ints, first: int, n_rows: int, missing: float, values: Floats
) -> None:
    for feature in range(len(features)):
        cells = table[features[feature], first:]
        for row in range(n_rows):
            value = np.float32(cells[row])
            values[feature, row] = np.float32(np.nan) if value == missing else value


@compiled()
def shap_values(
    table: Array, start: int, stop: int, missing: float, program: ShapProgram, found: Floats
) -> None:
    """Write rows ``start:stop`` of `found`, which is outputs x features x rows."""
    values, phi, stack = _scratch(program)
    for first in range(start, stop, TILE):
        n_rows = min(TILE, stop - first)
        _read_tile(table, program.features, first, n_rows, missing, values)
        for output in range(len(found)):
            _explain_tile(program, output, values, stack, phi)
            for feature in range(len(phi)):
                for row in range(TILE):
                    if row < n_rows:
                        found[output, feature, first + row] = phi[feature, row]
                    phi[feature, row] = _ZERO


@compiled()
def shap_sums(
    table: Array, start: int, weights: Floats, missing: float, program: ShapProgram, row_max: bool
) -> Floats:
    """Sums of absolute SHAP values over the rows from `start` that `weights` are given for."""
    values, phi, stack = _scratch(program)
    largest = np.zeros((len(phi) if row_max else 0, TILE), np.float32)
    tile_weights, sums = np.zeros(TILE, np.float32), np.zeros(len(phi))
    for first in range(0, len(weights), TILE):
        n_rows = min(TILE, len(weights) - first)
        for row in range(TILE):
            tile_weights[row] = weights[first + row] if row < n_rows else 0
        _read_tile(table, program.features, start + first, n_rows, missing, values)
        largest[:] = 0
        for output in range(len(program.output_starts) - 1):
            _explain_tile(program, output, values, stack, phi)
            _fold_output(phi, tile_weights, largest, row_max, sums)
    return sums


@_inlined
def _scratch(program: ShapProgram) -> tuple[Floats, Floats, Floats]:
    values = np.zeros((len(program.features) + 1, TILE), np.float32)
    phi = np.zeros((len(program.features), TILE), np.float32)
    return values, phi, np.zeros((2 * program.depth + 2) * _SLOT, np.float32)
