"""Parses the trees of an XGBoost booster.

The node arrays are lifted straight out of the booster's UBJSON dump, four times as fast as parsing
its JSON: on a narrow table, that parsing would cost more than the SHAP values.

In that dump, a key is ``L``, its length in 8 bytes, and its name. An array of one type is ``[$``,
a letter for the type, ``#L``, its length in 8 bytes, and its numbers. All numbers are big-endian.
"""

import re
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from gpusel._backend.trees import CategoricalSplits, Trees
from gpusel._types import Ints
from gpusel._warnings import warn

# This matches a `size_leaf_vector`, which is stored as text, of anything but 0 or 1.
_VECTOR_LEAVES = re.compile(rb"size_leaf_vectorSL.{8}(?![01]\D)", re.DOTALL)
# UBJSON's letters for types of number, with their dtypes. Each dtype ends in its size in bytes.
_DTYPES = {b"d": ">f4", b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8"}


def parse_booster(booster: xgboost.Booster) -> tuple[Trees, CategoricalSplits] | None:
    """Return the trees, or None for a booster that is empty, linear or has dropout weights."""
    dump = bytes(booster.save_raw("ubj"))
    if not booster.num_boosted_rounds():
        return None
    if _array_key("weights") in dump or _array_key("weight_drop") in dump:
        return None
    if _array_key("sum_hessian") not in dump and _VECTOR_LEAVES.search(dump):
        raise ValueError(
            "Before 3.2, XGBoost does not record how many rows reach the nodes of trees "
            "with vector leaves, so they have no SHAP values. Train with XGBoost 3.2 or later, "
            'or with multi_strategy="one_output_per_tree".'
        )

    try:
        return _parse_dump(dump)
    except (KeyError, ValueError):
        warn(
            f"The model's dump from XGBoost {xgboost.__version__} is not recognised, so its slower "
            "`pred_contribs` is used in place of the fused kernel. Please report this."
        )
        return None


def training_levels(booster: Any) -> list[Any] | None:
    """Return the levels that each categorical column had in training, or None if not stored.

    XGBoost has stored them since 3.1.
    """
    if not hasattr(booster, "get_categories"):
        return None
    categories = booster.get_categories(export_to_arrow=True)
    if categories.empty():
        return None
    return [levels.to_pylist() for _, levels in categories.to_arrow() if levels]


def _parse_dump(dump: bytes) -> tuple[Trees, CategoricalSplits]:
    left_by_tree = _arrays_named(dump, "left_children")
    sizes = np.array([len(left) for left in left_by_tree])
    trees = Trees(
        roots=np.cumsum(sizes) - sizes,
        outputs=_tree_outputs(dump, n_trees=len(left_by_tree)),
        left=np.concatenate(left_by_tree, dtype=np.int32),
        right=_node_field(dump, "right_children", np.int32),
        feature=_node_field(dump, "split_indices", np.int32),
        threshold=_node_field(dump, "split_conditions", np.float32),
        missing_goes_left=_node_field(dump, "default_left", np.uint8),
        cover=_node_field(dump, "sum_hessian", np.float32),
    )
    right_levels = _right_levels(dump, trees.roots)

    vector_leaves = _arrays_named(dump, "leaf_weights")
    if vector_leaves:
        nodes_per_copy = len(trees.left)
        trees = _one_tree_per_output(trees, vector_leaves)
        right_levels = {
            first_node + node: levels
            for first_node in range(0, len(trees.left), nodes_per_copy)
            for node, levels in right_levels.items()
        }
    return trees, CategoricalSplits.from_level_sets(trees, right_levels, members_go_left=False)


def _right_levels(dump: bytes, roots: Ints) -> dict[int, Ints]:
    """Return the levels that go right, for each categorical split."""
    if not _node_field(dump, "split_type", np.uint8).any():
        return {}

    # A tree stores the levels of all its splits end to end, with each split's start and size.
    by_tree = zip(
        roots,
        _arrays_named(dump, "categories"),
        _arrays_named(dump, "categories_nodes"),
        _arrays_named(dump, "categories_segments"),
        _arrays_named(dump, "categories_sizes"),
        strict=True,
    )
    right_levels = {}
    for root, levels, nodes, starts, sizes in by_tree:
        for node, start, size in zip(nodes, starts, sizes, strict=True):
            right_levels[int(root + node)] = levels[start : start + size]
    return right_levels


def _one_tree_per_output(trees: Trees, vector_leaves: list[NDArray[Any]]) -> Trees:
    """Return a copy of all trees for every output, each with that output's values in its leaves.

    `vector_leaves` holds each tree's values, as a flat array of leaves x outputs. The entry for a
    leaf's right child says which of its tree's vectors is its own.
    """
    if len(vector_leaves) != len(trees.roots):
        raise ValueError("only some trees have vector leaves")
    is_leaf = trees.left < 0
    vectors = np.concatenate(vector_leaves).reshape(is_leaf.sum(), -1)
    n_outputs = vectors.shape[1]
    n_nodes = len(is_leaf)

    tree_of_leaf = np.searchsorted(trees.roots, np.flatnonzero(is_leaf), side="right") - 1
    first_vector_of_tree = np.searchsorted(tree_of_leaf, tree_of_leaf)
    thresholds = np.tile(trees.threshold, (n_outputs, 1))
    thresholds[:, is_leaf] = vectors[first_vector_of_tree + trees.right[is_leaf]].T

    return Trees(
        roots=(np.arange(n_outputs)[:, None] * n_nodes + trees.roots).ravel(),
        outputs=np.repeat(np.arange(n_outputs), len(trees.roots)),
        left=np.tile(trees.left, n_outputs),
        right=np.tile(trees.right, n_outputs),
        feature=np.tile(trees.feature, n_outputs),
        threshold=thresholds.ravel(),
        missing_goes_left=np.tile(trees.missing_goes_left, n_outputs),
        cover=np.tile(trees.cover, n_outputs),
    )


def _array_key(name: str) -> bytes:
    """Return the bytes of the key `name`, followed by the opening of an array."""
    return b"L" + len(name).to_bytes(8) + name.encode() + b"["


def _typed_bytes(dump: bytes, name: str) -> list[tuple[str, bytes]]:
    """Return the dtype and the bytes of every array of one type whose key is `name`."""
    arrays = []
    key = _array_key(name) + b"$"
    position = dump.find(key)
    while position >= 0:
        # After the key come the type's letter, "#L", and the length.
        header = position + len(key)
        start = header + 11
        if dump[header + 1 : header + 3] != b"#L":
            raise ValueError(f"the array {name} has no length")
        dtype = _DTYPES[dump[header : header + 1]]
        stop = start + int.from_bytes(dump[header + 3 : start]) * int(dtype[-1])
        arrays.append((dtype, dump[start:stop]))
        position = dump.find(key, stop)
    return arrays


def _arrays_named(dump: bytes, name: str) -> list[NDArray[Any]]:
    """Return every array of one type whose key is `name`: one for each tree."""
    return [np.frombuffer(data, dtype) for dtype, data in _typed_bytes(dump, name)]


def _node_field(dump: bytes, name: str, dtype: type) -> NDArray[Any]:
    """Return one field of the nodes of all trees, end to end."""
    stored_dtypes, data = zip(*_typed_bytes(dump, name), strict=True)
    (stored_dtype,) = set(stored_dtypes)
    return np.frombuffer(b"".join(data), stored_dtype).astype(dtype)


def _tree_outputs(dump: bytes, n_trees: int) -> NDArray[np.int64]:
    """Return each tree's output from `tree_info`, in which every number has its own type letter."""
    header = _array_key("tree_info") + b"#L" + n_trees.to_bytes(8)
    position = dump.index(header) + len(header)
    outputs = np.empty(n_trees, np.int64)
    for tree in range(n_trees):
        type_letter = dump[position : position + 1]
        n_bytes = int(_DTYPES[type_letter][-1])
        outputs[tree] = int.from_bytes(dump[position + 1 : position + 1 + n_bytes])
        position += 1 + n_bytes
    return outputs
