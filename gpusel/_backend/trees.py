"""Fitted decision trees of any library as flat arrays, the form that `compile_trees` takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusel._types import Floats, Ints


class Trees(NamedTuple):
    """The nodes of all trees, end to end. A row goes left when its value is below the threshold."""

    # One entry for each tree.
    roots: Ints  # the index of its first node
    outputs: Ints  # the class or target column that it adds to

    # One entry for each node.
    left: Ints  # the left child, counted from the tree's root; negative at a leaf
    right: Ints
    feature: Ints
    threshold: Floats  # at a leaf, this holds the leaf's value
    missing_goes_left: Ints
    cover: Floats  # the weight of the training rows that reached the node


class CategoricalSplits(NamedTuple):
    """Which way each level goes, at the nodes that split on a categorical feature.

    Such a node has one entry in `goes_left` for each level of its feature, and then one more for
    any other value.
    """

    starts: Ints  # for each node, where its entries begin
    n_levels: Ints  # for each node, the number of its feature's levels; 0 at other nodes
    goes_left: NDArray[np.uint8]

    @classmethod
    def from_level_sets(
        cls, trees: Trees, level_sets: Mapping[int, Any], *, members_go_left: bool
    ) -> "CategoricalSplits":
        """Build the table from a mapping of each categorical node to an array of level numbers.

        The members of a node's set go one way, and every other value goes the other way.
        """
        highest_level: dict[int, int] = {}  # by feature
        for node, members in level_sets.items():
            feature = trees.feature[node]
            highest_member = int(np.max(members, initial=0))
            highest_level[feature] = max(highest_level.get(feature, 0), highest_member)

        n_levels = np.zeros(len(trees.left), np.int64)
        n_levels[list(level_sets)] = [highest_level[trees.feature[node]] + 1 for node in level_sets]
        n_entries = n_levels + (n_levels > 0)
        starts = np.cumsum(n_entries) - n_entries

        goes_left = np.full(n_entries.sum(), not members_go_left, np.uint8)
        for node, members in level_sets.items():
            goes_left[starts[node] + members] = members_go_left
        return cls(starts, n_levels, goes_left)
