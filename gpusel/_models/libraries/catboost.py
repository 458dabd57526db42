"""Reads the symmetric trees of a CatBoost model from its JSON export."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from gpusel._models.libraries.base import Read, joined


def read(model: Any) -> Read | None:
    """None with categories or text, whose splits are on statistics that CatBoost keeps hashed."""
    special = "cat", "text", "embedding"
    if any(getattr(model, f"get_{kind}_feature_indices")() for kind in special):
        return None
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        dump = json.loads(path.read_bytes())
    if "oblivious_trees" not in dump:
        return None
    columns = dump["features_info"]["float_features"]
    missing_goes_left = np.array([each["nan_value_treatment"] != "AsTrue" for each in columns])
    scale, outputs, nodes = dump["scale_and_bias"][0], list[int](), []
    for tree in dump["oblivious_trees"]:
        # A leaf's number has a bit for each split, and CatBoost's SHAP takes the last as the root.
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
