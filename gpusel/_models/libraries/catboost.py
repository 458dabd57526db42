"""CatBoost, whose symmetric trees are read from its JSON export."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._models.libraries.base import Boosting, Read, joined, leaves_verbosity_open
from gpusel._types import Array, Ints


class CatBoost(Boosting):
    package, offset_keyword, poisson = "catboost", "baseline", "Poisson"
    early_stopping = (*Boosting.early_stopping, "od_wait", "od_pval", "od_type", "use_best_model")

    def copy(self, model: Any) -> Any:
        """It copies its list parameters, which scikit-learn's `clone` takes for a fault."""
        return type(model)(**model.get_params())

    def poisson_settings(self, given: dict[str, Any], name: str = "objective") -> dict[str, Any]:
        return super().poisson_settings(given, name if name in given else "loss_function")

    def trial_settings(self, model: Any, seed: int, n_threads: int | None) -> dict[str, Any]:
        """It lists only the parameters that were given, and refuses two names for one."""
        given = model.get_params()
        return {
            "random_state" if "random_state" in given else "random_seed": seed,
            "allow_writing_files": given.get("allow_writing_files", False),
            **({"silent": True} if leaves_verbosity_open(model) else {}),
            **({"thread_count": n_threads} if n_threads else {}),
        }

    def query_keywords(self, queries: Ints, weights: Array | None) -> dict[str, Any]:
        """It weighs a query as a whole."""
        if weights is not None:
            weights = (np.bincount(queries, to_host(weights)) / np.bincount(queries).clip(1))[
                queries
            ]
        return {"group_id": queries, "group_weight": weights, "sample_weight": None}

    def watch_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], about: dict[str, Any]
    ) -> dict[str, Any]:
        import catboost

        weights = about.pop("sample_weight", None)
        return {"eval_set": catboost.Pool(X, y, list(levels), weight=weights, **about)}

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        if (names := model.feature_names_) is None:
            raise ValueError("The model is not fitted.")
        return len(names), None if names[0] == "0" else names

    def shap_values(self, model: Any) -> Callable[[Array], Array]:
        import catboost

        levels, texts = model.get_cat_feature_indices(), model.get_text_feature_indices()

        def explain(chunk: Any) -> Array:
            rows = catboost.Pool(to_host(chunk), cat_features=levels, text_features=texts)
            values = model.get_feature_importance(rows, type="ShapValues")
            return np.moveaxis(values[..., :-1], -1, 1)

        return explain

    def read(self, model: Any) -> Read | None:
        """None with categories or text, whose splits are on statistics that it keeps hashed."""
        special = "cat", "text", "embedding"
        if any(getattr(model, f"get_{kind}_feature_indices")() for kind in special):
            return None
        if not all(np.isfinite(each).all() for each in model.get_borders().values()):
            return None  # its export has no infinity
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(str(path := Path(folder, "model.json")), format="json")
            dump = json.loads(path.read_bytes())
        if "oblivious_trees" not in dump:
            return None
        columns = dump["features_info"]["float_features"]
        missing_goes_left = np.array([each["nan_value_treatment"] != "AsTrue" for each in columns])
        scale, outputs, nodes = dump["scale_and_bias"][0], list[int](), []
        for tree in dump["oblivious_trees"]:
            # A leaf's number has a bit for each split, and its own SHAP takes the last as the root.
            splits, covers = (tree["splits"] or [])[::-1], [np.array(tree["leaf_weights"], float)]
            while len(covers[0]) > 1:
                covers.insert(0, covers[0][::2] + covers[0][1::2])
            widths, none = 2 ** np.arange(len(splits)), np.full(len(covers[-1]), -1)
            features = np.repeat([each["float_feature_index"] for each in splits], widths)
            features = np.append(features, 0 * none).astype(int)
            borders = np.repeat([np.float32(each["border"]) for each in splits], widths)
            left = 2 * np.arange(len(borders)) + 1
            for output, values in enumerate(np.reshape(tree["leaf_values"], (len(none), -1)).T):
                children = np.append(left, none), np.append(left + 1, none)
                rest = missing_goes_left[features], np.concatenate(covers)
                nodes.append([*children, features, np.append(borders, scale * values), *rest])
                outputs.append(output)
        return Read(joined(outputs, nodes), True)
