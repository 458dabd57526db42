"""CatBoost, whose symmetric trees are parsed from its JSON export."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._models.libraries.base import Boosting, CategorySettings, sets_verbosity
from gpusel._models.libraries.parsed_trees import ParsedTrees, TreeNodes, join_trees
from gpusel._types import Array, Ints, Mask


class CatBoost(Boosting):
    package = "catboost"
    offset_keyword = "baseline"
    poisson_loss = "Poisson"
    early_stopping_params = (
        *Boosting.early_stopping_params,
        "od_wait",
        "od_pval",
        "od_type",
        "use_best_model",
    )
    takes_ordered_as_levels = True

    def category_settings(self, model: Any, n_levels: Ints) -> CategorySettings:
        if model.get_params().get("cat_features") is not None:
            return CategorySettings({}, {})
        return CategorySettings({}, {"cat_features": np.flatnonzero(n_levels).tolist()})

    def copy(self, model: Any) -> Any:
        """Build a new model. `clone` takes it for a fault that CatBoost copies list parameters."""
        return type(model)(**model.get_params())

    def loss_param(self, params: dict[str, Any]) -> str:
        return "objective" if "objective" in params else "loss_function"

    def trial_settings(self, model: Any, seed: int | None, n_threads: int | None) -> dict[str, Any]:
        # CatBoost lists only the parameters that were given, and refuses two names for one.
        params = model.get_params()
        seed_param = "random_state" if "random_state" in params else "random_seed"
        settings = {"allow_writing_files": params.get("allow_writing_files", False)}
        if seed is not None:
            settings[seed_param] = seed
        if not sets_verbosity(model):
            settings["silent"] = True
        if n_threads:
            settings["thread_count"] = n_threads
        return settings

    def query_keywords(self, queries: Ints, weights: Array | None) -> dict[str, Any]:
        """Give every row its query's mean weight, as CatBoost weighs a query as a whole."""
        if weights is not None:
            query_weights = np.bincount(queries, to_host(weights)) / np.bincount(queries).clip(1)
            weights = query_weights[queries]
        return {"group_id": queries, "group_weight": weights, "sample_weight": None}

    def early_stopping_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], row_keywords: dict[str, Any]
    ) -> dict[str, Any]:
        import catboost

        weights = row_keywords.pop("sample_weight", None)
        pool = catboost.Pool(X, y, cat_features=list(levels), weight=weights, **row_keywords)
        return {"eval_set": pool}

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        names = model.feature_names_
        if names is None:
            raise ValueError("The model is not fitted.")
        are_made_up = names[0] == "0"
        return len(names), None if are_made_up else names

    def shap_values(self, model: Any) -> Callable[[Array], Array]:
        import catboost

        cat_features = model.get_cat_feature_indices()
        text_features = model.get_text_feature_indices()

        def explain(chunk: Any) -> Array:
            pool = catboost.Pool(
                to_host(chunk), cat_features=cat_features, text_features=text_features
            )
            # The columns come last, after any outputs, and are followed by the expected value.
            values = model.get_feature_importance(pool, type="ShapValues")
            return np.moveaxis(values[..., :-1], -1, 1)

        return explain

    def parse_trees(self, model: Any) -> ParsedTrees | None:
        """Return the trees, or None unless they are symmetric and split on finite numbers only."""
        if (
            model.get_cat_feature_indices()
            or model.get_text_feature_indices()
            or model.get_embedding_feature_indices()
        ):
            return None  # their splits are on statistics that CatBoost keeps hashed
        if not all(np.isfinite(borders).all() for borders in model.get_borders().values()):
            return None  # the export has no infinity
        dump = _export(model)
        if "oblivious_trees" not in dump:
            return None

        columns = dump["features_info"]["float_features"]
        missing_goes_left = np.array(
            [column["nan_value_treatment"] != "AsTrue" for column in columns]
        )
        scale = dump["scale_and_bias"][0]

        trees = []
        outputs = []
        for tree in dump["oblivious_trees"]:
            for output, nodes in enumerate(_expand_tree(tree, missing_goes_left, scale)):
                trees.append(nodes)
                outputs.append(output)
        return ParsedTrees(join_trees(trees, outputs), rounds_to_float32=True)


def _export(model: Any) -> dict[str, Any]:
    """Return the model's JSON export, which CatBoost writes only to a file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        return json.loads(path.read_bytes())


def _expand_tree(tree: dict[str, Any], missing_goes_left: Mask, scale: float) -> list[TreeNodes]:
    """Return a symmetric tree as a full binary tree for each output, with nodes in order of depth.

    A symmetric tree stores one split for each depth, which all nodes at that depth share.
    `missing_goes_left` has an entry for each column, and `scale` multiplies the leaves' values.
    """
    # A leaf's number has a bit for each split, and CatBoost's own SHAP takes the last as the root.
    splits = (tree["splits"] or [])[::-1]
    nodes_by_depth = 2 ** np.arange(len(splits))
    split_features = np.repeat([split["float_feature_index"] for split in splits], nodes_by_depth)
    borders = np.repeat([np.float32(split["border"]) for split in splits], nodes_by_depth)
    left_children = 2 * np.arange(len(borders)) + 1

    covers_by_depth = [np.array(tree["leaf_weights"], float)]
    while len(covers_by_depth[0]) > 1:
        child_covers = covers_by_depth[0]
        covers_by_depth.insert(0, child_covers[::2] + child_covers[1::2])

    n_leaves = len(tree["leaf_weights"])
    no_children = np.full(n_leaves, -1)
    features = np.append(split_features, np.zeros(n_leaves)).astype(int)
    leaf_values_by_output = np.reshape(tree["leaf_values"], (n_leaves, -1)).T
    return [
        TreeNodes(
            left=np.append(left_children, no_children),
            right=np.append(left_children + 1, no_children),
            feature=features,
            threshold=np.append(borders, scale * leaf_values),
            missing_goes_left=missing_goes_left[features],
            cover=np.concatenate(covers_by_depth),
        )
        for leaf_values in leaf_values_by_output
    ]
