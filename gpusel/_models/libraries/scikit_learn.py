"""scikit-learn's trees, forests and gradient boosting, and models of any unknown library."""

from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpusel._backend.containers import to_host
from gpusel._models.libraries.base import CategorySettings, Library
from gpusel._models.libraries.parsed_trees import (
    ParsedTrees,
    TreeNodes,
    as_array,
    bitset_members,
    join_trees,
)
from gpusel._types import Array, Floats, Ints

_TREES_AND_FORESTS = (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM_BOOSTING = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)


class ScikitLearn(Library):
    takes_ordered_as_levels = True

    def category_settings(self, model: Any, n_levels: Ints) -> CategorySettings:
        """Only histogram boosting takes categories, and none with more levels than it has bins."""
        if not isinstance(model, _HISTOGRAM_BOOSTING) or not isinstance(
            model.categorical_features, str
        ):
            return CategorySettings({}, {})
        fits = (n_levels > 0) & (n_levels <= model.max_bins)
        return CategorySettings({"categorical_features": np.flatnonzero(fits).tolist()}, {})

    def can_parse(self, model: Any) -> bool:
        return isinstance(model, _TREES_AND_FORESTS + _BOOSTING + _HISTOGRAM_BOOSTING)

    def parse_trees(self, model: Any) -> ParsedTrees | None:
        """Return the trees, or None for a classifier of several target columns."""
        if isinstance(model, _HISTOGRAM_BOOSTING):
            return _parse_histogram_boosting(model)
        if isinstance(model, _BOOSTING):
            return _parse_boosting(model)
        return _parse_forest(model)


def _parse_forest(model: Any) -> ParsedTrees | None:
    """Parse a forest or a single tree. Each tree is repeated for every output that it predicts."""
    fitted_trees = [estimator.tree_ for estimator in getattr(model, "estimators_", [model])]
    n_targets, n_classes = fitted_trees[0].value.shape[1:]
    if n_targets > 1 and n_classes > 1:
        return None

    is_binary = n_classes == 2
    trees = []
    outputs = []
    for tree in fitted_trees:
        values_by_output = tree.value.reshape(tree.node_count, -1).T
        if is_binary:
            values_by_output = values_by_output[1:]  # the first class mirrors the second
        for output, values in enumerate(values_by_output):
            trees.append(_tree_nodes(tree, values / len(fitted_trees)))
            outputs.append(output)
    return ParsedTrees(
        join_trees(trees, outputs), rounds_to_float32=True, n_mirrors=2 if is_binary else 1
    )


def _parse_boosting(model: Any) -> ParsedTrees:
    """Parse gradient boosting, whose `estimators_` are rounds x outputs."""
    trees = []
    outputs = []
    for estimators in model.estimators_:
        for output, estimator in enumerate(estimators):
            tree = estimator.tree_
            trees.append(_tree_nodes(tree, model.learning_rate * tree.value[:, 0, 0]))
            outputs.append(output)
    return ParsedTrees(join_trees(trees, outputs), rounds_to_float32=True)


def _tree_nodes(tree: Any, values: Floats) -> TreeNodes:
    """Return the nodes of an estimator's `tree_`. `values` has an entry for each node."""
    return TreeNodes(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=np.where(tree.children_left < 0, values, tree.threshold),
        missing_goes_left=tree.missing_go_to_left,
        cover=tree.weighted_n_node_samples,
    )


def _parse_histogram_boosting(model: Any) -> ParsedTrees:
    """Parse histogram boosting, through private names: it has no public way to its trees."""
    has_categories = model.is_categorical_ is not None
    if has_categories:
        # Its trees number the categorical columns first.
        column_of_feature = np.argsort(~model.is_categorical_, kind="stable")
    else:
        column_of_feature = np.arange(model.n_features_in_)

    trees = []
    outputs = []
    left_levels = {}
    n_nodes = 0
    for predictors in model._predictors:
        for output, predictor in enumerate(predictors):
            records = predictor.nodes
            trees.append(_histogram_tree_nodes(records, column_of_feature))
            outputs.append(output)
            for node in np.flatnonzero(records["is_categorical"]):
                bitset = predictor.raw_left_cat_bitsets[records["bitset_idx"][node]]
                left_levels[int(n_nodes + node)] = bitset_members(bitset)
            n_nodes += len(records)

    def encode_categories(X: Any) -> Array:
        """Number the levels as the model does, and put the columns back in the table's order."""
        return model._preprocess_X(to_host(X), reset=False)[:, np.argsort(column_of_feature)]

    return ParsedTrees(
        join_trees(trees, outputs),
        rounds_to_float32=False,
        left_levels=left_levels,
        to_numbers=encode_categories if has_categories else as_array,
    )


def _histogram_tree_nodes(records: Any, column_of_feature: Ints) -> TreeNodes:
    """Return the nodes of one tree of histogram boosting, from its structured array."""
    is_leaf = records["is_leaf"] > 0
    return TreeNodes(
        left=np.where(is_leaf, -1, records["left"].astype(int)),
        right=np.where(is_leaf, -1, records["right"].astype(int)),
        feature=column_of_feature[records["feature_idx"]],
        threshold=np.where(is_leaf, records["value"], records["num_threshold"]),
        missing_goes_left=records["missing_go_to_left"],
        cover=records["count"],
    )
