"""scikit-learn's trees, forests and gradient boosting, and models of any other library."""

from typing import Any

import numpy as np
from sklearn import ensemble, tree

from gpusel._backend.containers import to_host
from gpusel._models.libraries.base import Library, Read, joined, set_bits
from gpusel._types import Array

_SINGLE = tree.DecisionTreeClassifier, tree.DecisionTreeRegressor
_FORESTS = (
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
)
_BOOSTED = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_HISTOGRAM = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor


class ScikitLearn(Library):
    def can_read(self, model: Any) -> bool:
        return isinstance(model, _SINGLE + _FORESTS + _BOOSTED + _HISTOGRAM)

    def read(self, model: Any) -> Read | None:
        """None for several columns of classes."""
        if isinstance(model, _HISTOGRAM):
            return _histogram(model)
        if isinstance(model, _BOOSTED):
            trees = [each.tree_ for each in model.estimators_.ravel()]
            nodes = [_nodes(each, model.learning_rate * each.value[:, 0, 0]) for each in trees]
            return Read(
                joined([at % model.estimators_.shape[1] for at in range(len(nodes))], nodes), True
            )
        trees = [each.tree_ for each in getattr(model, "estimators_", [model])]
        n_targets, n_classes = trees[0].value.shape[1:]
        if n_targets > 1 and n_classes > 1:
            return None
        n_mirrors, outputs, nodes = 1 + (n_classes == 2), list[int](), []
        for each in trees:
            for output, values in enumerate(
                each.value.reshape(each.node_count, -1).T[n_mirrors - 1 :]
            ):
                nodes.append(_nodes(each, values / len(trees)))
                outputs.append(output)
        return Read(joined(outputs, nodes), True, n_mirrors=n_mirrors)


def _nodes(grown: Any, values: Any) -> list[Any]:
    return [
        grown.children_left,
        grown.children_right,
        grown.feature,
        np.where(grown.children_left < 0, values, grown.threshold),
        grown.missing_go_to_left,
        grown.weighted_n_node_samples,
    ]


def _histogram(model: Any) -> Read:
    """It has no public way to its trees. They number the columns of levels first."""
    has_levels = model.is_categorical_ is not None
    is_level = model.is_categorical_ if has_levels else np.zeros(model.n_features_in_, bool)
    order = np.argsort(~is_level, kind="stable")
    outputs, nodes, sets, n_nodes = list[int](), [], {}, 0
    for predictors in model._predictors:
        for output, predictor in enumerate(predictors):
            grown, is_leaf = predictor.nodes, predictor.nodes["is_leaf"] > 0
            left, right = (
                np.where(is_leaf, -1, grown[side].astype(int)) for side in ("left", "right")
            )
            features = order[grown["feature_idx"]]
            thresholds = np.where(is_leaf, grown["value"], grown["num_threshold"])
            nodes.append(
                [left, right, features, thresholds, grown["missing_go_to_left"], grown["count"]]
            )
            outputs.append(output)
            for node in np.flatnonzero(grown["is_categorical"]):
                sets[int(n_nodes + node)] = set_bits(
                    predictor.raw_left_cat_bitsets[grown["bitset_idx"][node]]
                )
            n_nodes += len(grown)
    read = Read(joined(outputs, nodes), False, sets)

    def numbers_of(X: Any) -> Array:
        return model._preprocess_X(to_host(X), reset=False)[:, np.argsort(order)]

    return read._replace(numbers_of=numbers_of) if has_levels else read
