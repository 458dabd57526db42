"""Fused TreeSHAP in Numba, the twin of kernels/tree_shap.cu.

`shap_program` explains the method, the steps and their terms. Here each step loops over a tile of
rows without branches or look-ups, which LLVM turns into SIMD. For that, a step's fields are read
before its loop. Indices are unsigned, as Numba tests every signed index for being negative.
"""

from typing import Any, NamedTuple

import numpy as np

from gpusel._backend.host import compiled, inner
from gpusel._backend.shap_program import BOTTOM, POINTS, ROOT, UP, ShapProgram
from gpusel._types import Array, Floats, Ints

TILE = 128  # rows; the stack of a depth-6 tree then fits the L1 cache

# A slot of the stack holds one tile for each quadrature point, and then a tile of the rows' leans.
_LEAN_OFFSET = POINTS * TILE
_SLOT_SIZE = _LEAN_OFFSET + TILE

# Python's own numbers would turn the arithmetic into float64.
_ZERO = np.float32(0)
_ONE = np.float32(1)

_inlined = compiled(inline="always")


class Scratch(NamedTuple):
    """The working memory and the results of one thread."""

    values: Floats  # (features + 1) x TILE: the cells, then the sides at a categorical split
    phi: Floats  # features x TILE: the SHAP values of the current output
    stack: Floats  # the slots, end to end
    # Each row's largest magnitude so far. If a row counts with its largest output, this has a tile
    # for each feature. Otherwise it is one tile whose contents do not matter.
    largest: Floats
    sums: Floats  # for each feature, the weighted sum of magnitudes
    shap_values: Floats  # outputs x features x rows; empty unless the values themselves are wanted

    @classmethod
    def of(cls, program: ShapProgram, row_max: bool, shap_values: Floats) -> "Scratch":
        """Allocate the memory that `explain` needs to run `program`."""
        n_features = len(program.features)
        n_slots = 2 * program.depth + 2
        return cls(
            values=np.zeros((n_features + 1, TILE), np.float32),
            phi=np.zeros((n_features, TILE), np.float32),
            stack=np.zeros(n_slots * _SLOT_SIZE, np.float32),
            largest=np.zeros((n_features + 1 if row_max else 1, TILE), np.float32),
            sums=np.zeros(n_features),
            shap_values=shap_values,
        )


@inner
def _lean(value: float, split: tuple[float, ...]) -> Any:
    """Return how much knowing `value` changes the probability of going left at the split."""
    low, threshold, high, left_share, missing_lean = split
    lean = (_ONE if value < threshold else _ZERO) - left_share
    lean = _ZERO if (value < low) | (value >= high) else lean
    return missing_lean if value != value else lean


@_inlined
def _split_of(step: Any) -> tuple[float, ...]:
    """Return the fields that `_lean` needs."""
    return step["low"], step["threshold"], step["high"], step["left_share"], step["missing_lean"]


@_inlined
def _by_point(values: Floats) -> tuple[float, float, float]:
    """Return a field's value at each point as a tuple, which a loop can keep in registers."""
    return values[0], values[1], values[2]


@_inlined
def _split_input(step: Any, values: Floats, sides: Any) -> Any:
    """Return the index of the tile of `values` that a split compares with its threshold.

    For a categorical split that is the last tile, which is first filled with the rows' sides.
    """
    feature = step["feature"]
    first_side = step["first_side"]
    n_levels = step["n_levels"]
    if not n_levels:
        return np.uint64(feature)

    for row in range(TILE):
        value = values[feature, row]
        level = int(value) if (value >= 0) & (value < n_levels) else n_levels
        values[len(values) - 1, row] = value if value != value else sides[first_side + level]
    return np.uint64(len(values) - 1)


@_inlined
def _down(step: Any, values: Floats, source: Any, stack: Floats) -> None:
    """Divide a split's reach between its children, and keep the rows' leans for the way up."""
    split = _split_of(step)
    left_share = step["left_share"]
    known = _by_point(step["known"])
    left_value = step["left_value"]
    left_is_split = step["left_is_split"]
    right_value = step["right_value"]
    right_is_split = step["right_is_split"]
    slot = np.uint64(step["slot"])
    left_slot = np.uint64(step["left_slot"])
    right_slot = left_slot + np.uint64(1)

    for row in range(TILE):
        lean = _lean(values[source, row], split)
        stack[slot, _LEAN_OFFSET + row] = lean
        for point in range(POINTS):
            cell = point * TILE + row
            reach = stack[slot, cell]
            reach_left = reach * (left_share + lean * known[point])
            stack[left_slot, cell] = left_is_split * reach_left + left_value
            stack[right_slot, cell] = right_is_split * (reach - reach_left) + right_value


@_inlined
def _up(step: Any, stack: Floats, phi: Floats) -> None:
    """Add a split's term to `phi`, and replace its reach by its expectation."""
    left_share = step["left_share"]
    known = _by_point(step["known"])
    slope = _by_point(step["slope"])
    slot = np.uint64(step["slot"])
    left_slot = np.uint64(step["left_slot"])
    right_slot = left_slot + np.uint64(1)
    feature = np.uint64(step["feature"])

    for row in range(TILE):
        lean = stack[slot, _LEAN_OFFSET + row]
        integral = _ZERO
        for point in range(POINTS):
            cell = point * TILE + row
            right_expectation = stack[right_slot, cell]
            difference = stack[left_slot, cell] - right_expectation
            integral += slope[point] * stack[slot, cell] * difference
            stack[slot, cell] = right_expectation + (left_share + lean * known[point]) * difference
        phi[feature, row] += lean * integral


@_inlined
def _bottom(step: Any, values: Floats, source: Any, stack: Floats, phi: Floats) -> None:
    """Do the work of `_down` and `_up` for a split above two leaves.

    The difference between the leaves is the same for every row, so it is multiplied in once.
    """
    split = _split_of(step)
    difference = step["left_value"] - step["right_value"]
    mean = step["right_value"] + step["left_share"] * difference
    known = step["known"]
    slope = step["slope"]
    scaled_known = (known[0] * difference, known[1] * difference, known[2] * difference)
    scaled_slope = (slope[0] * difference, slope[1] * difference, slope[2] * difference)
    slot = np.uint64(step["slot"])
    feature = np.uint64(step["feature"])

    for row in range(TILE):
        lean = _lean(values[source, row], split)
        integral = _ZERO
        for point in range(POINTS):
            cell = point * TILE + row
            integral += scaled_slope[point] * stack[slot, cell]
            stack[slot, cell] = mean + lean * scaled_known[point]
        phi[feature, row] += lean * integral


@compiled(fastmath={"reassoc", "nnan"}, no_cpython_wrapper=True)
def _take_magnitudes(phi: Floats, largest: Floats, weights: Floats, carry: Any) -> Any:
    """Return the weighted sum of one feature's magnitudes in a tile, and clear its `phi`.

    `carry` is 0 or 1. If it is 1, a row counts only with the amount by which it exceeds its
    `largest` so far. Over all outputs, those amounts add up to the row's largest magnitude.
    """
    total = _ZERO
    for row in range(len(weights)):
        previous = carry * largest[row]
        magnitude = abs(phi[row])
        largest[row] = magnitude if magnitude > previous else previous
        phi[row] = _ZERO
        total += (largest[row] - previous) * weights[row]
    return total


@_inlined
def _read_tile(
    table: Array, features: Ints, first_row: int, n_rows: int, missing: float, values: Floats
) -> None:
    """Copy a tile of the program's features into `values`, with NaN in place of `missing`."""
    for feature in range(len(features)):
        cells = table[features[feature], first_row:]
        for row in range(n_rows):
            value = np.float32(cells[row])
            values[feature, row] = np.float32(np.nan) if value == missing else value


@compiled(fastmath={"contract"})
def explain(
    table: Array, start: int, weights: Floats, missing: Any, program: ShapProgram, scratch: Scratch
) -> None:
    """Add the weighted absolute SHAP values of some rows to `scratch.sums`.

    `table` is columns x rows. The rows begin at `start`, and there is one for each of `weights`.
    The steps are inlined into this one function, so that LLVM optimises them only once.
    """
    values, phi, flat_stack, largest, sums, shap_values = scratch
    # A constant row length lets LLVM see that a slot's tiles do not overlap.
    stack = flat_stack.reshape(len(flat_stack) // _SLOT_SIZE, _SLOT_SIZE)
    row_max = len(largest) > 1

    for offset in range(0, len(weights), TILE):
        first_row = start + offset
        tile_weights = weights[offset : offset + TILE]
        _read_tile(table, program.features, first_row, len(tile_weights), missing, values)

        for output in range(len(program.output_starts) - 1):
            for index in range(program.output_starts[output], program.output_starts[output + 1]):
                step = program.steps[index]
                if step["kind"] == UP:
                    _up(step, stack, phi)
                elif step["kind"] == ROOT:
                    for point in range(POINTS):
                        quadrature_weight = step["known"][point]
                        for row in range(TILE):
                            stack[0, point * TILE + row] = quadrature_weight
                else:
                    source = _split_input(step, values, program.sides)
                    if step["kind"] == BOTTOM:
                        _bottom(step, values, source, stack, phi)
                    else:
                        _down(step, values, source, stack)

            carry = _ONE if output and row_max else _ZERO
            n_stored_rows = len(tile_weights) if len(shap_values) else 0
            for feature in range(len(phi)):
                for row in range(n_stored_rows):
                    shap_values[output, feature, first_row + row] = phi[feature, row]
                feature_largest = largest[feature if row_max else 0]
                sums[feature] += _take_magnitudes(
                    phi[feature], feature_largest, tile_weights, carry
                )
