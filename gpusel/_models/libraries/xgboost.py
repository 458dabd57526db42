"""XGBoost, which is also the library of gpusel's own model."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.containers import to_host
from gpusel._models.libraries.base import (
    SPLITS_ON_CATEGORIES,
    Boosting,
    CategorySettings,
    LabelLimits,
)
from gpusel._types import Array, Ints

_MAX_EXPONENTIAL_GAIN_LABEL = 31  # XGBoost's own limit, where a label's gain is 2**label - 1


class XGBoost(Boosting):
    """Unlike other libraries' trees, XGBoost's are parsed from a booster, by `xgboost_trees`."""

    package = "xgboost"
    takes_device_arrays = True
    offset_keyword = "base_margin"
    cuml_explains = True
    poisson_loss = "count:poisson"
    keeps_declared_order = True
    takes_ordered_as_levels = True

    def category_settings(self, model: Any, n_levels: Ints) -> CategorySettings:
        splits_on_levels = model.booster != "gblinear" and model.tree_method != "exact"
        if model.feature_types is not None or not splits_on_levels:
            return CategorySettings({}, {})
        return CategorySettings({"feature_types": np.where(n_levels, "c", "q").tolist()}, {})

    def stops_early(self, model: Any) -> bool:
        callbacks = model.get_params().get("callbacks") or ()
        if any(isinstance(callback, xgboost.callback.EarlyStopping) for callback in callbacks):
            return True
        return super().stops_early(model)

    def label_limits(self, params: dict[str, Any]) -> LabelLimits | None:
        objective = params.get("objective") or "rank:ndcg"
        if objective == "rank:map":
            return LabelLimits(highest=1, remedy='objective="rank:ndcg"')
        if objective == "rank:ndcg" and params.get("ndcg_exp_gain") not in (False, 0):
            return LabelLimits(highest=_MAX_EXPONENTIAL_GAIN_LABEL, remedy="ndcg_exp_gain=False")
        return None

    def query_keywords(self, queries: Ints, weights: Array | None) -> dict[str, Any]:
        """Give each query its rows' mean weight, as XGBoost weighs a query as a whole."""
        query_sizes = super().query_keywords(queries, weights)["group"]
        if weights is not None:
            query_starts = np.cumsum(query_sizes) - query_sizes
            weights = np.add.reduceat(to_host(weights), query_starts) / query_sizes
        return {"group": query_sizes, "sample_weight": weights}

    def early_stopping_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], row_keywords: dict[str, Any]
    ) -> dict[str, Any]:
        keywords = {"eval_set": [(X, y)], "verbose": False}
        for name, value in row_keywords.items():
            held_out_name = "eval_group" if name == "group" else f"{name}_eval_set"
            keywords[held_out_name] = [value]
        return keywords

    def can_parse(self, model: Any) -> bool:
        return False

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        """Return the number and the names of the columns. Here `model` must be a booster."""
        return model.num_features(), model.feature_names

    def misread_by_cuml(self, model: Any) -> str | None:
        """Here `model` must be a booster. cuML deals its trees out to the classes, one each."""
        if "c" in (model.feature_types or ()):
            return SPLITS_ON_CATEGORIES
        learner = json.loads(model.save_config())["learner"]
        booster = learner["gradient_booster"]
        trees = booster.get("gbtree", booster)["gbtree_model_param"]  # Dropout wraps the trees.
        has_classes = int(learner["learner_model_param"]["num_class"]) > 1
        if has_classes and int(trees["num_parallel_tree"]) > 1:
            return "num_parallel_tree > 1 with several classes"
        return None

    def default_explainer(self, model: Any) -> str:
        return "fused"


XGBOOST = XGBoost()
