"""The model that the stand-in for BorutaShap uses if it is given none: a random forest."""

from typing import Any

import xgboost
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from gpusel._backend.devices import choose_backend
from gpusel._readers.base import Reader

# What makes XGBoost grow a forest like scikit-learn's default one.
_XGBOOST_FOREST: dict[str, Any] = {
    "n_estimators": 1,  # One round of full steps is a forest, with no boosting.
    "learning_rate": 1,
    "num_parallel_tree": 100,  # As in scikit-learn.
    "subsample": 0.63,  # The share of distinct rows in a bootstrap sample, 1 - 1/e.
    "reg_lambda": 1e-5,  # As in XGBoost's own forests, leaves are all but unshrunk.
    # scikit-learn has no limit. This one is a judgement: deeper trees take more time and memory.
    "max_depth": 12,
    "enable_categorical": False,
}


def default_forest(reader: Reader, classification: bool, device: str) -> Any:
    """Return scikit-learn's forest, as the original does, or one of XGBoost's for a GPU."""
    backend = choose_backend(device, reader.data, reader.n_rows * reader.n_columns, None)
    if backend.name == "cpu":
        return RandomForestClassifier() if classification else RandomForestRegressor()

    # At each split, scikit-learn tries the square root of the number of columns for classes, and
    # all columns for quantities. The shadows double that number.
    if classification:
        share_tried = (2 * reader.n_columns) ** -0.5
        return xgboost.XGBClassifier(colsample_bynode=share_tried, **_XGBOOST_FOREST)
    return xgboost.XGBRegressor(colsample_bynode=1, **_XGBOOST_FOREST)
