"""Compiles trees into the flat list of steps that both fused SHAP kernels run.

**The method** is path-dependent TreeSHAP by quadrature. Let each feature of a row be known with
probability ``t``. A feature's SHAP value is the integral, over ``t`` from 0 to 1, of the
derivative of the expected prediction by that feature's probability. At a split, the row goes
left with probability ``left_share + lean * known(t)``, where

- ``left_share`` is the share of the split's training rows that went left;
- ``lean`` is ``goes_left - left_share``: how much knowing the feature changes that probability.
  It is 0 if the row fails an earlier split on the same feature, that is, if it would have gone
  the other way there;
- ``known(t)`` is the probability that the feature is known, given that the split was reached.

So the split adds ``lean * known'(t) * reach * (left expectation - right expectation)`` to its
feature, where ``reach`` is the probability of reaching the split. One walk down the tree gives
every reach, and one walk up gives every expectation, so all leaves share the work.

With ``d`` distinct features on a path, the integrand is a polynomial of degree ``d - 1``, and
Gauss-Legendre quadrature with ``d / 2`` points is exact. One *pass* over a tree, down and up,
carries three points. Deeper trees take several passes.

**The steps** of a pass are in depth-first order. They work on a stack that has two *slots* for
each depth, one for a left child and one for a right child. A slot holds a number for each point:
its node's reach on the way down, and its node's expectation on the way up.

- ``ROOT`` starts a pass. It sets the root's reach to the quadrature weights.
- ``DOWN`` divides a split's reach between its children. A leaf gets its value instead.
- ``UP`` adds the split's term to its feature, and replaces its reach by its expectation.
- ``BOTTOM`` does the work of ``DOWN`` and ``UP`` at once, for a split above two leaves.

**A categorical split** first looks up the *side* of the row's level: 0 for left, 1 for right, and
2 if the level fails an earlier split on that feature. It then is a numeric split on that side.
"""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusel._backend.trees import CategoricalSplits, Trees
from gpusel._types import Floats, Ints, Mask

# kernels/tree_shap.cu repeats the number of points, the kinds of step and the largest depth.
POINTS = 3  # quadrature points in one pass
ROOT, DOWN, UP, BOTTOM = range(4)
_FEATURES_PER_PASS = 2 * POINTS  # the distinct features on a path for which one pass is exact

# Trees beyond these limits get no program, and their own library explains them.
MAX_DEPTH = 64  # the deepest stack that the CUDA kernel is built for
_MAX_STEPS = 2**24  # a budget of memory: 1.4 GB
_SIDES_LIMIT = 2**31  # a step's `first_side` is an int32

# The sides of a level at a categorical split.
_LEFT_SIDE = 0
_RIGHT_SIDE = 1
_EXCLUDED_SIDE = 2

# This mirrors `Step` in kernels/tree_shap.cu, field for field.
STEP = np.dtype(
    [
        ("kind", np.int32),
        ("feature", np.int32),  # an index into `ShapProgram.features`
        ("slot", np.int32),  # the split's own slot of the stack
        ("left_slot", np.int32),  # its left child's slot; the right child has the next one
        ("first_side", np.int32),  # where its levels begin in `ShapProgram.sides`
        ("n_levels", np.int32),  # 0 for a numeric split
        ("low", np.float32),  # a value below this fails an earlier split on the feature
        ("threshold", np.float32),
        ("high", np.float32),  # and so does a value at or above this
        ("left_share", np.float32),
        ("missing_lean", np.float32),  # the lean of a row whose value is missing
        ("left_value", np.float32),  # the child's value if it is a leaf, or else 0
        ("right_value", np.float32),
        ("left_is_split", np.float32),  # 1 or 0, a factor that spares the kernels a branch
        ("right_is_split", np.float32),
        ("known", np.float32, (POINTS,)),  # known(t); in a ROOT step, the quadrature weights
        ("slope", np.float32, (POINTS,)),  # known'(t)
    ]
)
_STEP_AS_BYTES = f"V{STEP.itemsize}"


class ShapProgram(NamedTuple):
    """The steps of every tree, grouped by output."""

    steps: NDArray[np.void]
    output_starts: Ints  # where each output's steps begin, and where the last one's end
    features: Ints  # the table column behind each `feature` of a step
    depth: int  # of the deepest tree
    sides: NDArray[np.uint8]  # of the levels of every categorical split

    @property
    def n_outputs(self) -> int:
        return len(self.output_starts) - 1


class _Splits(NamedTuple):
    """The nodes of all trees that are not leaves, in order of depth.

    Every field but the last has one entry for each split. Splits refer to one another by their
    indices here.
    """

    node: Ints  # its index in `Trees`
    tree: Ints
    depth: Ints
    parent: Ints  # -1 at a root
    is_left: Mask  # whether it is its parent's left child
    depth_starts: Ints  # where each depth's splits begin, and where the last one's end

    @classmethod
    def from_trees(cls, trees: Trees) -> "_Splits":
        """Walk all trees at once, breadth first. The walk stops soon after `MAX_DEPTH`."""
        n_trees = len(trees.roots)
        node = trees.roots
        tree = np.arange(n_trees)
        parent = np.full(n_trees, -1)
        is_left = np.zeros(n_trees, bool)

        layers: list[tuple[Ints, Ints, Ints, Ints, Mask]] = []
        depth_starts = [0]
        while len(node) and len(layers) <= MAX_DEPTH + 1:
            is_split = trees.left[node] >= 0
            node = node[is_split]
            tree = tree[is_split]
            depth = np.full(len(node), len(layers))
            layers.append((node, tree, depth, parent[is_split], is_left[is_split]))
            first = depth_starts[-1]
            depth_starts.append(first + len(node))

            # The next layer holds the left and then the right child of each of these splits.
            parent = np.repeat(np.arange(first, first + len(node)), 2)
            node = _children(trees, node, tree).T.ravel()
            tree = np.repeat(tree, 2)
            is_left = np.arange(len(node)) % 2 == 0

        fields = [np.concatenate(field) for field in zip(*layers, strict=True)]
        return cls._make([*fields, np.array(depth_starts)])

    def layers_below_roots(self) -> list[Ints]:
        """Return the indices of the splits at depth 1, of those at depth 2, and so on."""
        return [np.arange(start, stop) for start, stop in pairwise(self.depth_starts[1:])]


def compile_trees(trees: Trees, categorical: CategoricalSplits) -> ShapProgram | None:
    """Return the trees' program, or None if they are too deep for the kernels, or too large."""
    n_trees = len(trees.roots)
    splits = _Splits.from_trees(trees)
    features = np.unique(trees.feature[trees.left >= 0]).astype(np.int32)
    tree_depths = np.zeros(n_trees, int)
    np.maximum.at(tree_depths, splits.tree, splits.depth + 1)

    # A pass has one ROOT step, and then the steps of the root's subtree.
    offsets, subtree_steps = _step_layout(splits)
    is_root = splits.parent < 0
    steps_per_pass = 1 + np.bincount(splits.tree, subtree_steps * is_root, n_trees).astype(int)
    max_path_features = np.minimum(tree_depths, len(features))
    n_passes = np.ceil(max_path_features / _FEATURES_PER_PASS).astype(int)

    # The program lists the trees in order of their outputs.
    tree_order = np.argsort(trees.outputs, kind="stable")
    ordered_starts = np.concatenate([[0], np.cumsum((n_passes * steps_per_pass)[tree_order])])
    tree_starts = ordered_starts[np.argsort(tree_order)]
    n_steps = ordered_starts[-1]
    depth = int(tree_depths.max())
    if depth > MAX_DEPTH or n_steps > _MAX_STEPS or len(categorical.goes_left) >= _SIDES_LIMIT:
        return None

    split_steps, earlier_shares, sides = _describe_splits(trees, categorical, splits)
    split_steps["feature"] = np.searchsorted(features, trees.feature[splits.node])

    # The passes over a tree differ only in their quadrature points.
    points, weights = _quadrature_rules()
    steps = np.zeros(n_steps, STEP)
    for pass_number in range(n_passes.max()):
        pass_starts = tree_starts + pass_number * steps_per_pass
        has_pass = n_passes > pass_number
        steps["known"][pass_starts[has_pass]] = weights[n_passes[has_pass], pass_number]

        active = np.flatnonzero(has_pass[splits.tree])
        tree = splits.tree[active]
        down_steps = split_steps[active]
        down_steps["known"], down_steps["slope"] = _known_and_slope(
            points[n_passes[tree], pass_number], earlier_shares[active, None]
        )
        up_steps = down_steps.copy()
        up_steps["kind"] = UP

        # Whole records move faster as bytes. A split above two leaves has room for one step
        # only, so its BOTTOM step, which is written last, replaces its UP step.
        down_positions = pass_starts[tree] + offsets[active]
        up_positions = down_positions + subtree_steps[active] - 1
        steps.view(_STEP_AS_BYTES)[up_positions] = up_steps.view(_STEP_AS_BYTES)
        steps.view(_STEP_AS_BYTES)[down_positions] = down_steps.view(_STEP_AS_BYTES)

    _, first_tree_of_output = np.unique(trees.outputs[tree_order], return_index=True)
    output_starts = np.append(ordered_starts[first_tree_of_output], n_steps)
    return ShapProgram(steps, output_starts, features, depth, sides)


@cache
def _quadrature_rules() -> tuple[Floats, Floats]:
    """Return the Gauss-Legendre points and weights on [0, 1], for every number of passes.

    Both arrays are indexed by a tree's number of passes, then by the pass, then by the point.
    """
    max_passes = math.ceil(MAX_DEPTH / _FEATURES_PER_PASS)
    all_points = np.zeros((max_passes + 1, max_passes, POINTS))
    all_weights = np.zeros_like(all_points)
    for n_passes in range(1, max_passes + 1):
        points, weights = np.polynomial.legendre.leggauss(n_passes * POINTS)  # on [-1, 1]
        all_points[n_passes, :n_passes] = (points.reshape(n_passes, POINTS) + 1) / 2
        all_weights[n_passes, :n_passes] = weights.reshape(n_passes, POINTS) / 2
    return all_points, all_weights


def _known_and_slope(points: Floats, earlier_shares: Floats) -> tuple[Floats, Floats]:
    """Return ``known(t)`` and its derivative at the `points`, as splits x points.

    A row passes the earlier splits on a feature for certain if the feature is known, and with
    probability `earlier_shares` (splits x 1) if it is not. Bayes' rule then gives ``known(t)``.
    """
    pass_probability = earlier_shares * (1 - points) + points
    return points / pass_probability, earlier_shares / pass_probability**2


def _children(trees: Trees, node: Ints, tree: Ints) -> Ints:
    """Return the indices in `trees` of the nodes' left and right children, as 2 x nodes."""
    return np.add(trees.roots[tree], [trees.left[node], trees.right[node]])


def _step_layout(splits: _Splits) -> tuple[Ints, Ints]:
    """Return each split's offset in a pass over its tree, and the number of its subtree's steps.

    A subtree's steps are its top split's DOWN, the left subtree's, the right subtree's, and the
    top split's UP. A split above two leaves has one BOTTOM step.
    """
    parent = splits.parent
    layers = splits.layers_below_roots()

    subtree_steps = np.ones(len(parent), int)
    subtree_steps[parent[parent >= 0]] = 2
    steps_before_right = np.ones(len(parent), int)
    for layer in reversed(layers):
        np.add.at(subtree_steps, parent[layer], subtree_steps[layer])
        left_children = layer[splits.is_left[layer]]
        steps_before_right[parent[left_children]] += subtree_steps[left_children]

    offsets = np.ones(len(parent), int)  # a root's first step follows the ROOT step
    for layer in layers:
        from_parent = np.where(splits.is_left[layer], 1, steps_before_right[parent[layer]])
        offsets[layer] = offsets[parent[layer]] + from_parent
    return offsets, subtree_steps


def _describe_splits(
    trees: Trees, categorical: CategoricalSplits, splits: _Splits
) -> tuple[NDArray[np.void], Floats, NDArray[np.uint8]]:
    """Return each split's first step, its `_PathConditions.share`, and the program's sides.

    The steps still lack their `feature`, `known` and `slope`.
    """
    node = splits.node
    children = _children(trees, node, splits.tree)
    child_is_split = trees.left[children] >= 0
    child_covers = trees.cover[children].astype(float)
    cover = child_covers.sum(axis=0)
    left_share = np.divide(child_covers[0], cover, out=np.full(len(node), 0.5), where=cover > 0)

    turns = _last_turns(splits, trees.feature[node])
    path = _path_conditions(trees, splits, turns, left_share)
    missing_goes_left = trees.missing_goes_left[node] != 0
    is_categorical = categorical.n_levels[node] > 0

    steps = np.zeros(len(node), STEP)
    steps["kind"] = np.where(child_is_split.any(axis=0), DOWN, BOTTOM)
    steps["slot"] = np.where(splits.parent < 0, 0, 2 * splits.depth + ~splits.is_left)
    steps["left_slot"] = 2 * splits.depth + 2
    steps["first_side"] = categorical.starts[node]
    steps["n_levels"] = categorical.n_levels[node]
    # A categorical split compares sides, so its bounds lie halfway between those.
    steps["low"] = np.where(is_categorical, np.nan, path.low)
    steps["threshold"] = np.where(is_categorical, _RIGHT_SIDE - 0.5, trees.threshold[node])
    steps["high"] = np.where(is_categorical, _EXCLUDED_SIDE - 0.5, path.high)
    steps["left_share"] = left_share
    steps["missing_lean"] = (missing_goes_left - left_share) * path.admits_missing
    leaf_values = np.where(child_is_split, 0, trees.threshold[children])
    steps["left_value"], steps["right_value"] = leaf_values
    steps["left_is_split"], steps["right_is_split"] = child_is_split
    return steps, path.share, _level_sides(categorical, splits, turns)


def _last_turns(splits: _Splits, features: Ints) -> Ints:
    """Return each split's *turn*: the child by which its path left the nearest earlier split on
    the same feature. It is -1 where there is no such split.

    The turn's parent is that earlier split, and its `is_left` says which way the path went.
    """
    turns = np.full(len(features), -1)
    searching = np.flatnonzero(splits.parent >= 0)
    child = searching
    while len(searching):
        ancestor = splits.parent[child]
        is_same_feature = features[ancestor] == features[searching]
        turns[searching[is_same_feature]] = child[is_same_feature]

        goes_higher = ~is_same_feature & (splits.parent[ancestor] >= 0)
        searching = searching[goes_higher]
        child = ancestor[goes_higher]
    return turns


class _PathConditions(NamedTuple):
    """For each split, what the earlier splits on its feature ask of a row that reaches it."""

    # A value must lie in [low, high). A NaN bound excludes nothing, not even an infinite value.
    low: Floats
    high: Floats
    share: Floats  # the share of training rows that pass those splits
    admits_missing: Mask  # whether a missing value passes them


def _path_conditions(
    trees: Trees, splits: _Splits, turns: Ints, left_share: Floats
) -> _PathConditions:
    """Gather the conditions from the roots down: each split adds one to those of its turn."""
    threshold = trees.threshold[splits.node]
    missing_goes_left = trees.missing_goes_left[splits.node] != 0

    n_splits = len(splits.node)
    low = np.full(n_splits, np.nan, np.float32)
    high = np.full(n_splits, np.nan, np.float32)
    share = np.ones(n_splits)
    admits_missing = np.ones(n_splits, bool)
    for layer in splits.layers_below_roots():
        later = layer[turns[layer] >= 0]
        earlier = splits.parent[turns[later]]
        went_left = splits.is_left[turns[later]]

        low[later] = np.fmax(low[earlier], np.where(went_left, np.nan, threshold[earlier]))
        high[later] = np.fmin(high[earlier], np.where(went_left, threshold[earlier], np.nan))
        branch_share = np.where(went_left, left_share[earlier], 1 - left_share[earlier])
        share[later] = share[earlier] * branch_share
        admits_missing[later] = admits_missing[earlier] & (went_left == missing_goes_left[earlier])
    return _PathConditions(low, high, share, admits_missing)


def _level_sides(categorical: CategoricalSplits, splits: _Splits, turns: Ints) -> NDArray[np.uint8]:
    """Return the side of every entry of `categorical`, and one spare so that there is always one.

    The splits are visited in order of depth, so a level that one excludes stays excluded below it.
    """
    starts = categorical.starts[splits.node]
    n_levels = categorical.n_levels[splits.node]
    sides = np.append(1 - categorical.goes_left, _LEFT_SIDE).astype(np.uint8)
    for split in np.flatnonzero((n_levels > 0) & (turns >= 0)):
        earlier = splits.parent[turns[split]]
        side_taken = _LEFT_SIDE if splits.is_left[turns[split]] else _RIGHT_SIDE
        n_entries = n_levels[split] + 1
        split_sides = sides[starts[split] : starts[split] + n_entries]
        earlier_sides = sides[starts[earlier] : starts[earlier] + n_entries]
        split_sides[earlier_sides != side_taken] = _EXCLUDED_SIDE
    return sides
