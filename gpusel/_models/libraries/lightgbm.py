"""LightGBM, whose trees are parsed from its text dump, up to the best round."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from gpusel._backend.containers import array_module
from gpusel._models.column_settings import settings_among
from gpusel._models.libraries.base import (
    SPLITS_ON_CATEGORIES,
    Boosting,
    CategorySettings,
    LabelLimits,
    sets_verbosity,
)
from gpusel._models.libraries.parsed_trees import (
    ParsedTrees,
    TreeNodes,
    as_array,
    bitset_members,
    join_trees,
    with_level_numbers,
)
from gpusel._types import Array, Ints

# A split's `decision_type` has these two flags. Its next two bits hold one of the missing types.
_CATEGORICAL_FLAG = 1
_DEFAULT_LEFT_FLAG = 2
_NOTHING_IS_MISSING = 0
_ZERO_IS_MISSING = 1

# These are LightGBM's own values.
_ZERO_THRESHOLD = 1e-35  # it takes a value for 0 up to this magnitude
_N_DEFAULT_LABEL_GAINS = 31


class LightGBM(Boosting):
    package = "lightgbm"
    offset_keyword = "init_score"
    cuml_explains = True
    poisson_loss = "poisson"
    early_stopping_params = (*Boosting.early_stopping_params, "early_stopping", "n_iter_no_change")
    keeps_declared_order = True

    def category_settings(self, model: Any, n_levels: Ints) -> CategorySettings:
        if {"categorical_feature", "categorical_column"} & set(settings_among(model.get_params())):
            return CategorySettings({}, {})
        return CategorySettings({}, {"categorical_feature": np.flatnonzero(n_levels).tolist()})

    def label_limits(self, params: dict[str, Any]) -> LabelLimits:
        gains = params.get("label_gain") or range(_N_DEFAULT_LABEL_GAINS)
        if isinstance(gains, str):
            gains = gains.split(",")
        return LabelLimits(highest=len(gains) - 1, remedy="a longer label_gain")

    def trial_settings(self, model: Any, seed: int | None, n_threads: int | None) -> dict[str, Any]:
        settings = super().trial_settings(model, seed, n_threads)
        if not sets_verbosity(model):
            settings["verbose"] = -1
        return settings

    def early_stopping_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], row_keywords: dict[str, Any]
    ) -> dict[str, Any]:
        keywords = super().early_stopping_keywords(model, X, y, levels, row_keywords)
        if has_fit_parameter(model, "eval_X"):  # newer versions take these in place of `eval_set`
            keywords |= {"eval_set": None, "eval_X": X, "eval_y": y}
        return keywords

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        names = getattr(model, "booster_", model).feature_name()
        are_made_up = names[0] == "Column_0"
        return len(names), None if are_made_up else names

    def misread_by_cuml(self, model: Any) -> str | None:
        """cuML reads the trees through Treelite, which takes a zero for an ordinary value."""
        text = model.booster_.model_to_string()
        if re.search("^num_cat=[1-9]", text, re.MULTILINE):
            return SPLITS_ON_CATEGORIES
        return "zero_as_missing=True" if "[zero_as_missing: 1]" in text else None

    def parse_trees(self, model: Any) -> ParsedTrees | None:
        """Return the trees of an estimator or a booster, or None if their leaves are linear."""
        booster = getattr(model, "booster_", model)
        tree_texts = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]

        trees = []
        left_levels = {}
        zero_as_missing: set[int] = set()  # the columns in which a zero counts as missing
        n_nodes = 0
        for text in tree_texts:
            fields = dict(line.split("=") for line in text.splitlines() if "=" in line)
            if fields.get("is_linear") == "1":
                return None
            nodes = _tree_nodes(fields)
            trees.append(nodes)

            missing_types = _missing_types(_numbers(fields, "decision_type", int))
            zero_as_missing.update(nodes.feature[np.flatnonzero(missing_types == _ZERO_IS_MISSING)])
            for node, levels in _left_levels(fields, nodes).items():
                left_levels[n_nodes + node] = levels
            n_nodes += len(nodes.left)

        def to_numbers(X: Any) -> Array:
            values = as_array(with_level_numbers(X, booster.pandas_categorical))
            if values.dtype.kind != "f":  # as LightGBM reads an array, though not a frame
                values = values.astype(np.float32)
            return _blank_zeros(values, zero_as_missing) if zero_as_missing else values

        n_outputs = booster.num_model_per_iteration()
        outputs = [index % n_outputs for index in range(len(trees))]
        return ParsedTrees(
            join_trees(trees, outputs),
            rounds_to_float32=False,
            left_levels=left_levels,
            to_numbers=to_numbers,
        )


def _tree_nodes(fields: dict[str, str]) -> TreeNodes:
    """Return the nodes of one tree of the dump: first its splits, and then its leaves."""
    decision_types = _numbers(fields, "decision_type", int)
    thresholds = _numbers(fields, "threshold", float)
    leaf_values = _numbers(fields, "leaf_value", float)
    n_splits = len(decision_types)
    n_leaves = len(leaf_values)

    def children(name: str) -> Ints:
        child = _numbers(fields, name, int)
        # LightGBM numbers the leaves -1, -2, and so on.
        child = np.where(child < 0, n_splits - child - 1, child)
        return np.append(child, np.full(n_leaves, -1))

    # A split that knows no missing values takes one for 0. A categorical split sends it right.
    treats_missing_as_zero = _missing_types(decision_types) == _NOTHING_IS_MISSING
    defaults_left = (decision_types & _DEFAULT_LEFT_FLAG) > 0
    is_numeric = (decision_types & _CATEGORICAL_FLAG) == 0
    missing_goes_left = np.where(treats_missing_as_zero, thresholds >= 0, defaults_left)

    split_counts = _numbers(fields, "internal_count", float)
    leaf_counts = _numbers(fields, "leaf_count", float)
    return TreeNodes(
        left=children("left_child"),
        right=children("right_child"),
        feature=np.append(_numbers(fields, "split_feature", int), np.zeros(n_leaves, int)),
        threshold=np.append(thresholds, leaf_values),
        missing_goes_left=np.append(missing_goes_left & is_numeric, np.zeros(n_leaves, bool)),
        cover=np.concatenate([split_counts, leaf_counts]) if n_splits else np.ones(1),
    )


def _left_levels(fields: dict[str, str], nodes: TreeNodes) -> dict[int, Ints]:
    """Return the levels that go left, for each categorical split of one tree.

    The tree's bitsets are stored end to end, and such a split's threshold is the number of its own.
    """
    bitset_starts = _numbers(fields, "cat_boundaries", int)
    words = _numbers(fields, "cat_threshold", int)
    left_levels = {}
    for node in np.flatnonzero(_numbers(fields, "decision_type", int) & _CATEGORICAL_FLAG):
        bitset = int(nodes.threshold[node])
        bitset_words = words[bitset_starts[bitset] : bitset_starts[bitset + 1]]
        left_levels[int(node)] = bitset_members(bitset_words)
    return left_levels


def _missing_types(decision_types: Ints) -> Ints:
    return (decision_types >> 2) & 0b11


def _blank_zeros(values: Array, columns: set[int]) -> Array:
    """Return `values` (rows x columns) with NaN for every zero in the given columns."""
    xp = array_module(values)
    is_listed = xp.asarray(np.isin(np.arange(values.shape[1]), list(columns)))
    return xp.where(is_listed & (xp.abs(values) <= _ZERO_THRESHOLD), np.nan, values)


def _numbers(fields: dict[str, str], name: str, dtype: type) -> Any:
    """Return the numbers in one field of a tree's dump, or none if the field is absent."""
    return np.array(fields.get(name, "").split(), dtype)
