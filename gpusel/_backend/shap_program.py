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
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusel._types import Floats, Ints, Mask

POINTS = 3
MAX_DEPTH = 64
_MAX_STEPS = 2**24  # 1.4 GB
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
_RECORD = f"V{STEP.itemsize}"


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


class _Splits(NamedTuple):
    """The splits of all trees, level by level. They refer to one another by their places here."""

    node: Ints
    tree: Ints
    depth: Ints
    parent: Ints  # -1 at a root
    is_left: Mask
    borders: Ints  # where each level begins, and the last one ends

    @classmethod
    def of(cls, trees: Trees) -> "_Splits":
        node, tree = trees.roots, np.arange(len(trees.roots))
        parent, is_left, levels, count = 0 * tree - 1, tree < 0, list[Any](), 0
        while len(node) and len(levels) <= MAX_DEPTH + 1:
            kept = trees.left[node] >= 0
            node, tree = node[kept], tree[kept]
            levels.append((node, tree, 0 * tree + len(levels), parent[kept], is_left[kept]))
            parent, count = np.repeat(np.arange(count, count + len(node)), 2), count + len(node)
            node = _children(trees, node, tree).T.ravel()
            tree, is_left = np.repeat(tree, 2), np.arange(len(node)) % 2 == 0
        borders = np.cumsum([0, *(len(level[0]) for level in levels)])
        return cls._make([*map(np.concatenate, zip(*levels, strict=True)), borders])

    def below_the_roots(self) -> list[Ints]:
        return [np.arange(*level) for level in pairwise(self.borders[1:])]


def compile_trees(trees: Trees, levels: Levels) -> ShapProgram | None:
    """Return the trees' program, or None if they are too deep for the kernels, or too large."""
    splits, depths = _Splits.of(trees), np.zeros(len(trees.roots), int)
    np.maximum.at(depths, splits.tree, splits.depth + 1)
    features = np.unique(trees.feature[trees.left >= 0]).astype(np.int32)
    places, sizes = _places(splits)
    n_steps = 1 + np.bincount(splits.tree, sizes * (splits.parent < 0), len(depths)).astype(int)
    # Neither the depth nor the number of features can be exceeded by a path's distinct features.
    passes = -(-np.minimum(depths, len(features)) // (2 * POINTS))
    order = np.argsort(trees.outputs, kind="stable")
    starts = np.concatenate([[0], np.cumsum((passes * n_steps)[order])])
    if depths.max() > MAX_DEPTH or starts[-1] > _MAX_STEPS or len(levels.goes_left) >= 2**31:
        return None

    described, earlier_shares, sides = _described(trees, levels, splits)
    described["feature"] = np.searchsorted(features, trees.feature[splits.node])
    steps, firsts = np.zeros(starts[-1], STEP), starts[np.argsort(order)]
    for turn in range(passes.max()):
        roots, own = np.flatnonzero(passes > turn), np.flatnonzero(passes[splits.tree] > turn)
        steps["known"][(firsts + turn * n_steps)[roots]] = _quadrature()[passes[roots], 1, turn]
        tree, shares, down = splits.tree[own], earlier_shares[own, None], described[own]
        points, at = _quadrature()[passes[tree], 0, turn], (firsts + turn * n_steps)[tree]
        arrival = shares * (1 - points) + points
        down["known"], down["slope"] = points / arrival, shares / arrival**2
        up, at = down.copy(), at + places[own]
        up["kind"] = UP
        # Whole records move faster as bytes. A split above two leaves has one step for both ways.
        steps.view(_RECORD)[at + sizes[own] - 1] = up.view(_RECORD)
        steps.view(_RECORD)[at] = down.view(_RECORD)
    first_trees = np.unique(trees.outputs[order], return_index=True)[1]
    output_starts = np.append(starts[first_trees], starts[-1])
    return ShapProgram(steps, output_starts, features, int(depths.max()), sides)


@cache
def _quadrature() -> Floats:
    """Points and weights on [0, 1], indexed by (passes, point or weight, pass, point)."""
    most_passes = -(-MAX_DEPTH // (2 * POINTS))
    rules = np.zeros((most_passes + 1, 2, most_passes, POINTS))
    for passes in range(1, most_passes + 1):
        points, weights = np.polynomial.legendre.leggauss(passes * POINTS)
        rules[passes, :, :passes] = np.reshape([points + 1, weights], (2, passes, POINTS)) / 2
    return rules


def _children(trees: Trees, node: Ints, tree: Ints) -> Ints:
    return np.add(trees.roots[tree], [trees.left[node], trees.right[node]])


def _places(splits: _Splits) -> tuple[Ints, Ints]:
    """Of each split's first step in a pass over its tree, and the steps up to its last."""
    parent, is_left = splits.parent, splits.is_left
    sizes, on_the_left, places = np.ones((3, len(parent)), int)
    sizes[parent[parent >= 0]] = 2
    for level in reversed(splits.below_the_roots()):
        np.add.at(sizes, parent[level], sizes[level])
        on_the_left[parent[level[is_left[level]]]] += sizes[level[is_left[level]]]
    for level in splits.below_the_roots():
        places[level] = places[parent[level]] + np.where(
            is_left[level], 1, on_the_left[parent[level]]
        )
    return places, sizes


def _last_turns(splits: _Splits, features: Ints) -> Ints:
    """The child by which each split's path left the last one on the same feature, or -1."""
    found, own = np.full(len(features), -1), np.flatnonzero(splits.parent >= 0)
    child = own
    while len(own):
        above = splits.parent[child]
        same = features[above] == features[own]
        found[own[same]], further = child[same], ~same & (splits.parent[above] >= 0)
        own, child = own[further], above[further]
    return found


def _described(trees: Trees, levels: Levels, splits: _Splits) -> tuple[Any, Any, Any]:
    """Each split's step; the share of rows that pass its feature's earlier splits; the sides."""
    node, steps = splits.node, np.zeros(len(splits.node), STEP)
    children = _children(trees, node, splits.tree)
    covers, goes_on = trees.cover[children].astype(float), trees.left[children] >= 0
    share = np.divide(covers[0], covers.sum(0), np.full(len(node), 0.5), where=covers.sum(0) > 0)
    threshold, missing_goes_left = trees.threshold[node], trees.missing_goes_left[node] != 0
    # NaN bounds exclude nothing, not even an infinite value.
    low, high = np.full((2, len(node)), np.nan, np.float32)
    earlier_share, missing_arrives = np.ones(len(node)), np.ones(len(node), bool)
    turns = _last_turns(splits, trees.feature[node])
    for level in splits.below_the_roots():
        at = level[turns[level] >= 0]
        above, went_left = splits.parent[turns[at]], splits.is_left[turns[at]]
        low[at] = np.fmax(low[above], np.where(went_left, np.nan, threshold[above]))
        high[at] = np.fmin(high[above], np.where(went_left, threshold[above], np.nan))
        earlier_share[at] = earlier_share[above] * np.where(
            went_left, share[above], 1 - share[above]
        )
        missing_arrives[at] = missing_arrives[above] & (went_left == missing_goes_left[above])

    firsts, counts = levels.starts[node], levels.counts[node]
    sides = np.append(1 - levels.goes_left, 0).astype(np.uint8)
    for split in np.flatnonzero((counts > 0) & (turns >= 0)):
        pair = split, splits.parent[turns[split]]
        own, earlier = (sides[firsts[each] :][: counts[split] + 1] for each in pair)
        own[earlier != 1 - splits.is_left[turns[split]]] = 2
    bounds = np.where(counts > 0, [[np.nan], [0.5], [1.5]], [low, threshold, high])

    steps["kind"], steps["left_share"] = np.where(goes_on.any(axis=0), DOWN, BOTTOM), share
    steps["slot"], steps["children"] = 2 * splits.depth + ~splits.is_left, 2 * splits.depth + 2
    steps["slot"][splits.parent < 0] = 0
    steps["first_side"], steps["n_levels"] = firsts, counts
    steps["low"], steps["threshold"], steps["high"] = bounds
    steps["missing_lean"] = (missing_goes_left - share) * missing_arrives
    steps["left_is_split"], steps["right_is_split"] = goes_on
    steps["left_value"], steps["right_value"] = np.where(goes_on, 0, trees.threshold[children])
    return steps, earlier_share, sides
