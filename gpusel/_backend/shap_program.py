"""Compiles trees into the flat list of steps that both fused SHAP kernels run.

Let each feature of a row be known with probability ``t``. A SHAP value is the integral, over
``t``, of the derivative of the expected prediction by that feature's probability. At a split the
row then goes left with probability ``left_share + lean * known(t)``, where

- ``lean`` is ``goes_left - left_share``, or 0 if the row fails an earlier split on that feature;
- ``known(t)`` is the chance that the feature is known, given that the split was reached.

So the split adds ``lean * known'(t) * reach * (left expectation - right expectation)`` to its
feature: one pass down for the reach and one up for the expectations, shared by all leaves. With
``d`` distinct features on a path the integrand has degree ``d - 1``, and Gauss-Legendre with
``d / 2`` points is exact. A pass carries three points; deeper trees take several passes.

A split on levels first looks up the row's side: 0 for left, 1 for right, and 2 if the level fails
an earlier split on that feature. From there on it is a split on that number.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusel._backend.host import compiled
from gpusel._types import Floats, Ints

POINTS = 3
MAX_DEPTH = 64
_MOST_STEPS = 2**24  # 1.4 GB
ROOT, DOWN, UP, BOTTOM = range(4)

# Mirrors `Step` in kernels/tree_shap.cu. A ROOT step holds the quadrature weights in `known`.
STEP = np.dtype(
    [(name, np.int32) for name in ("kind", "feature", "slot", "children")]
    + [(name, np.int32) for name in ("first_side", "n_levels")]
    + [(name, np.float32) for name in ("low", "threshold", "high", "left_share", "missing_lean")]
    + [(name, np.float32) for name in ("left_value", "right_value")]
    + [(name, np.float32) for name in ("left_is_split", "right_is_split")]
    + [(name, np.float32, (POINTS,)) for name in ("known", "slope")]
)


class Trees(NamedTuple):
    """The nodes of all trees, end to end. A row goes left when its value is below the threshold."""

    roots: Ints
    outputs: Ints  # of each tree
    left: Ints  # relative to the tree's root; negative at a leaf
    right: Ints
    feature: Ints
    threshold: Floats  # the value, at a leaf
    missing_goes_left: Ints
    cover: Floats


class Levels(NamedTuple):
    """Each split on levels has one entry for each level of its feature, then one for any other."""

    starts: Ints  # of each node's entries
    counts: Ints  # of its feature's levels; 0 for other nodes
    goes_left: NDArray[np.uint8]

    @classmethod
    def of(cls, trees: Trees, sets: Mapping[int, Any], members_go_left: bool) -> "Levels":
        largest: dict[int, int] = {}
        for node, members in sets.items():
            feature = trees.feature[node]
            largest[feature] = max(largest.get(feature, 0), int(np.max(members, initial=0)))
        counts = np.zeros(len(trees.left), np.int64)
        counts[list(sets)] = [largest[trees.feature[node]] + 1 for node in sets]
        sizes = counts + (counts > 0)
        starts, goes_left = (
            np.cumsum(sizes) - sizes,
            np.full(sizes.sum(), not members_go_left, "u1"),
        )
        for node, members in sets.items():
            goes_left[starts[node] + members] = members_go_left
        return cls(starts, counts, goes_left)


class ShapProgram(NamedTuple):
    """The steps of every tree, grouped by output."""

    steps: NDArray[np.void]
    output_starts: Ints
    features: Ints  # the table column behind each `feature` of a step
    depth: int
    sides: NDArray[np.uint8]

    @property
    def n_outputs(self) -> int:
        return len(self.output_starts) - 1


def compile_trees(trees: Trees, levels: Levels) -> ShapProgram | None:
    """Return the trees' program, or None if they are too deep for the kernels, or too large."""
    depths, n_steps = _measure(trees)
    depth = int(depths.max(initial=0))
    if depth > MAX_DEPTH:
        return None
    features = np.unique(trees.feature[trees.left >= 0]).astype(np.int32)
    # Neither the depth nor the number of features can be exceeded by a path's distinct features.
    passes = -(-np.minimum(depths, len(features)) // (2 * POINTS))
    order = np.argsort(trees.outputs, kind="stable")
    starts = np.concatenate([[0], np.cumsum((passes * n_steps)[order])])
    if starts[-1] > _MOST_STEPS or len(levels.goes_left) >= 2**31:
        return None
    steps, sides = np.zeros(starts[-1], STEP), np.zeros(len(levels.goes_left) + 1, np.uint8)
    compact = trees._replace(feature=np.searchsorted(features, trees.feature).astype(np.int32))
    _write_trees(compact, levels, order, passes, starts, _quadrature(), steps, sides)
    first_trees = np.unique(trees.outputs[order], return_index=True)[1]
    return ShapProgram(steps, np.append(starts[first_trees], starts[-1]), features, depth, sides)


@cache
def _quadrature() -> Floats:
    """Points and weights on [0, 1], indexed by (passes, point or weight, pass, point)."""
    most_passes = -(-MAX_DEPTH // (2 * POINTS))
    rules = np.zeros((most_passes + 1, 2, most_passes, POINTS))
    for passes in range(1, most_passes + 1):
        points, weights = np.polynomial.legendre.leggauss(passes * POINTS)
        rules[passes, :, :passes] = np.reshape([points + 1, weights], (2, passes, POINTS)) / 2
    return rules


@compiled()
def _measure(trees: Trees) -> tuple[Ints, Ints]:
    """Each tree's depth, and its steps per pass."""
    depths = np.zeros(len(trees.roots), np.int64)
    n_steps = np.ones(len(trees.roots), np.int64)
    for tree, root in enumerate(trees.roots):
        pending = [(np.int64(root), 0)]
        while pending:
            node, depth = pending.pop()
            depths[tree] = max(depths[tree], depth)
            if trees.left[node] >= 0:
                left, right = root + trees.left[node], root + trees.right[node]
                n_steps[tree] += 1 if trees.left[left] < 0 and trees.left[right] < 0 else 2
                pending.append((np.int64(left), depth + 1))
                pending.append((np.int64(right), depth + 1))
    return depths, n_steps


@compiled()
def _write_trees(
    trees: Trees,
    levels: Levels,
    order: Ints,
    passes: Ints,
    starts: Ints,
    quadrature: Floats,
    steps: Any,
    sides: Any,
) -> None:
    path = np.empty(MAX_DEPTH + 1, np.int64)
    down_step = np.empty(MAX_DEPTH + 1, np.int64)
    for index, tree in enumerate(order):
        root, at = trees.roots[tree], starts[index]
        for turn in range(passes[tree]):
            points = quadrature[passes[tree], 0, turn]
            steps[at]["kind"] = ROOT
            for q in range(POINTS):
                steps[at]["known"][q] = quadrature[passes[tree], 1, turn, q]
            at += 1
            # A negative node means: all below the split at this depth is done.
            pending = [(np.int64(root), 0, 0)]
            while pending:
                node, depth, slot = pending.pop()
                if node < 0:
                    steps[at] = steps[down_step[depth]]
                    steps[at]["kind"] = UP
                elif trees.left[node] < 0:
                    continue
                else:
                    path[depth], down_step[depth] = node, at
                    _describe_split(steps[at], trees, root, path, depth, points)
                    if levels.counts[node]:
                        _describe_levels(steps[at], trees, levels, root, path, depth, sides)
                    steps[at]["slot"], steps[at]["children"] = slot, 2 * depth + 2
                    if steps[at]["kind"] == DOWN:
                        pending.append((np.int64(-1), depth, slot))
                        pending.append((root + trees.right[node], depth + 1, 2 * depth + 3))
                        pending.append((root + trees.left[node], depth + 1, 2 * depth + 2))
                at += 1


@compiled(inline="always")
def _left_share(trees: Trees, root: int, node: int) -> float:
    left = float(trees.cover[root + trees.left[node]])
    total = left + trees.cover[root + trees.right[node]]
    return left / total if total > 0 else 0.5


@compiled(inline="always")
def _describe_split(
    step: Any, trees: Trees, root: int, path: Ints, depth: int, points: Floats
) -> None:
    node = path[depth]
    # NaN bounds exclude nothing, not even an infinite value.
    low, high, earlier_share, missing_arrives = np.nan, np.nan, 1.0, True
    for level in range(depth):
        above = path[level]
        if trees.feature[above] != trees.feature[node]:
            continue
        went_left = path[level + 1] == root + trees.left[above]
        missing_arrives &= went_left == (trees.missing_goes_left[above] != 0)
        if went_left:
            high = np.fmin(high, trees.threshold[above])
            earlier_share *= _left_share(trees, root, above)
        else:
            low = np.fmax(low, trees.threshold[above])
            earlier_share *= 1 - _left_share(trees, root, above)

    share = _left_share(trees, root, node)
    left, right = root + trees.left[node], root + trees.right[node]
    left_splits, right_splits = trees.left[left] >= 0, trees.left[right] >= 0
    step["kind"] = DOWN if left_splits or right_splits else BOTTOM
    step["feature"], step["left_share"] = trees.feature[node], share
    step["low"], step["threshold"], step["high"] = low, trees.threshold[node], high
    step["missing_lean"] = trees.missing_goes_left[node] - share if missing_arrives else 0.0
    step["left_is_split"], step["right_is_split"] = left_splits, right_splits
    step["left_value"] = 0.0 if left_splits else trees.threshold[left]
    step["right_value"] = 0.0 if right_splits else trees.threshold[right]
    for q in range(POINTS):
        arrival = earlier_share * (1 - points[q]) + points[q]
        step["known"][q] = points[q] / arrival
        step["slope"][q] = earlier_share / arrival**2


@compiled()
def _describe_levels(
    step: Any, trees: Trees, levels: Levels, root: int, path: Ints, depth: int, sides: Any
) -> None:
    node = path[depth]
    first, count = levels.starts[node], levels.counts[node]
    step["first_side"], step["n_levels"] = first, count
    step["low"], step["threshold"], step["high"] = np.nan, 0.5, 1.5
    for level in range(count + 1):
        sides[first + level] = 1 - levels.goes_left[first + level]
    for above in range(depth):
        if trees.feature[path[above]] == trees.feature[node]:
            went_left = path[above + 1] == root + trees.left[path[above]]
            for level in range(count + 1):
                if (levels.goes_left[levels.starts[path[above]] + level] != 0) != went_left:
                    sides[first + level] = 2
