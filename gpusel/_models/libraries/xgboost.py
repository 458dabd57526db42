"""XGBoost, and the reader of its boosters.

The node arrays are lifted straight out of the booster's UBJSON, four times as fast as parsing
its JSON: on a narrow table, that parsing would cost more than the SHAP values.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from gpusel._backend.containers import to_host
from gpusel._backend.shap_program import Levels, Trees
from gpusel._models.libraries.base import Boosting, LabelLimits
from gpusel._types import Array, Ints
from gpusel._warnings import warn

_VECTOR_LEAVES = re.compile(rb"size_leaf_vectorSL.{8}(?![01]\D)", re.DOTALL)
_NUMBER_TYPES = {b"d": ">f4", b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8"}


class XGBoost(Boosting):
    """Its trees are read from a `BoosterView`, and not as those of other libraries are."""

    package, offset_keyword, poisson = "xgboost", "base_margin", "count:poisson"
    cuml_explains = True

    def stops_early(self, model: Any) -> bool:
        callbacks = model.get_params().get("callbacks") or ()
        watches = any(isinstance(each, xgboost.callback.EarlyStopping) for each in callbacks)
        return watches or super().stops_early(model)

    def label_limits(self, given: dict[str, Any]) -> LabelLimits | None:
        objective = given.get("objective") or "rank:ndcg"
        if objective == "rank:map":
            return LabelLimits(1, 'objective="rank:ndcg"')
        has_powers = objective == "rank:ndcg" and given.get("ndcg_exp_gain") not in (False, 0)
        return LabelLimits(31, "ndcg_exp_gain=False") if has_powers else None

    def query_keywords(self, queries: Ints, weights: Array | None) -> dict[str, Any]:
        """It weighs a query as a whole."""
        sizes = super().query_keywords(queries, weights)["group"]
        if weights is not None:
            weights = np.add.reduceat(to_host(weights), np.cumsum(sizes) - sizes) / sizes
        return {"group": sizes, "sample_weight": weights}

    def watch_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], about: dict[str, Any]
    ) -> dict[str, Any]:
        listed = {
            "eval_group" if name == "group" else f"{name}_eval_set": [each]
            for name, each in about.items()
        }
        return {"eval_set": [(X, y)], "verbose": False} | listed

    def can_read(self, model: Any) -> bool:
        return False

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        return model.num_features(), model.feature_names

    def default_explainer(self, model: Any) -> str:
        return "fused"


XGBOOST = XGBoost()


def read_trees(booster: xgboost.Booster) -> tuple[Trees, Levels] | None:
    """Return the trees, or None for a linear model or dropout weights."""
    model = bytes(booster.save_raw("ubj"))
    if not booster.num_boosted_rounds() or _key("weights") in model or _key("weight_drop") in model:
        return None
    if _key("sum_hessian") not in model and _VECTOR_LEAVES.search(model):
        raise ValueError(
            "Before 3.2, XGBoost does not record how many rows reach the nodes of trees "
            "with vector leaves, so they have no SHAP values. Train with XGBoost 3.2 or later, "
            'or with multi_strategy="one_output_per_tree".'
        )
    try:
        return _trees(model)
    except (KeyError, ValueError):
        warn(
            f"The model's dump from XGBoost {xgboost.__version__} is not recognised, so its slower "
            "`pred_contribs` is used in place of the fused kernel. Please report this."
        )
        return None


def _trees(model: bytes) -> tuple[Trees, Levels]:
    left = _typed_arrays(model, "left_children")
    sizes = np.array([len(nodes) for nodes in left])
    trees = Trees(
        roots=np.cumsum(sizes) - sizes,
        outputs=_tree_outputs(model, len(left)),
        left=np.concatenate(left, dtype=np.int32),
        right=_joined(model, "right_children", np.int32),
        feature=_joined(model, "split_indices", np.int32),
        threshold=_joined(model, "split_conditions", np.float32),
        missing_goes_left=_joined(model, "default_left", np.uint8),
        cover=_joined(model, "sum_hessian", np.float32),
    )
    vector_leaves = _typed_arrays(model, "leaf_weights")
    sets, n_nodes = _level_sets(model, trees.roots), len(trees.left)
    trees = _one_tree_per_output(trees, vector_leaves) if vector_leaves else trees
    copies = range(0, len(trees.left), n_nodes)
    return trees, Levels.of(trees, {at + node: sets[node] for at in copies for node in sets}, False)


def _level_sets(model: bytes, roots: NDArray[Any]) -> dict[int, NDArray[Any]]:
    """The levels that go right, at each split on levels."""
    if not _joined(model, "split_type", np.uint8).any():
        return {}
    names = "categories", "categories_nodes", "categories_segments", "categories_sizes"
    by_tree = zip(roots, *(_typed_arrays(model, name) for name in names), strict=True)
    return {
        int(root + node): levels[start : start + size]
        for root, levels, *splits in by_tree
        for node, start, size in zip(*splits, strict=True)
    }


def _one_tree_per_output(trees: Trees, vector_leaves: list[NDArray[Any]]) -> Trees:
    """Copy each tree for every output. A leaf's right child numbers its vector of values."""
    if len(vector_leaves) != len(trees.roots):
        raise ValueError("only some trees have vector leaves")
    is_leaf = trees.left < 0
    values = np.concatenate(vector_leaves).reshape(is_leaf.sum(), -1)
    n_outputs, n_nodes = values.shape[1], len(is_leaf)
    tree_of_leaf = np.searchsorted(trees.roots, np.flatnonzero(is_leaf), side="right") - 1
    first_leaf = np.searchsorted(tree_of_leaf, tree_of_leaf)
    thresholds = np.tile(trees.threshold, (n_outputs, 1))
    thresholds[:, is_leaf] = values[first_leaf + trees.right[is_leaf]].T
    return Trees._make(np.tile(field, n_outputs) for field in trees)._replace(
        roots=(np.arange(n_outputs)[:, None] * n_nodes + trees.roots).ravel(),
        outputs=np.repeat(np.arange(n_outputs), len(trees.roots)),
        threshold=thresholds.ravel(),
    )


def _key(name: str) -> bytes:
    return b"L" + len(name).to_bytes(8) + name.encode() + b"["


def _typed_arrays(model: bytes, name: str) -> list[NDArray[Any]]:
    header = re.escape(_key(name)) + rb"\$(.)#L(.{8})"
    return [
        np.frombuffer(model, _NUMBER_TYPES[match[1]], int.from_bytes(match[2]), match.end())
        for match in re.finditer(header, model, re.DOTALL)
    ]


def _joined(model: bytes, name: str, dtype: type) -> NDArray[Any]:
    return np.concatenate(_typed_arrays(model, name), dtype=dtype)


def _tree_outputs(model: bytes, n_trees: int) -> NDArray[np.int64]:
    """Read `tree_info`, in which each number carries its own type."""
    header = _key("tree_info") + b"#L" + n_trees.to_bytes(8)
    at = model.index(header) + len(header)
    outputs = np.empty(n_trees, np.int64)
    for tree in range(n_trees):
        size = int(_NUMBER_TYPES[model[at : at + 1]][-1])
        outputs[tree] = int.from_bytes(model[at + 1 : at + 1 + size])
        at += 1 + size
    return outputs


def training_levels(booster: Any) -> list[Any] | None:
    """XGBoost has stored them since 3.1."""
    if not hasattr(booster, "get_categories"):
        return None
    stored = booster.get_categories(export_to_arrow=True)
    return None if stored.empty() else [each.to_pylist() for _, each in stored.to_arrow() if each]
