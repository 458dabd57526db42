"""gpusel's own XGBoost learner."""

from typing import Any

import xgboost

from gpusel._table.targets import CLASSIFICATION, REGRESSION, target_kind

AUTO_TRAIN_ROWS = 250_000
_ROWS_FOR_FINE_BINS = 10_000
_ROWS_FOR_DEEP_TREES = 1_000


def default_settings(n_rows: int, boosting: dict[str, Any]) -> dict[str, Any]:
    return {
        "max_depth": 6,
        "max_bin": 32 if n_rows >= _ROWS_FOR_FINE_BINS else 16,
        "importance_type": "total_gain",
        "enable_categorical": False,
        **boosting,
    }


def predictive_boosting(n_rows: int) -> dict[str, Any]:
    """For a model whose score counts, and not only its ranking of the columns."""
    bins = 128 if n_rows >= _ROWS_FOR_FINE_BINS else 32
    depth, rounds, rate = (6, 20, 0.35) if n_rows >= _ROWS_FOR_DEEP_TREES else (3, 30, 0.15)
    reach = {"n_estimators": rounds, "learning_rate": rate, "max_depth": depth}
    return reach | {"max_bin": bins, "min_child_weight": 3}


def default_model(task: str, settings: dict[str, Any]) -> xgboost.XGBModel:
    kind = xgboost.XGBClassifier if task == CLASSIFICATION else xgboost.XGBRegressor
    if task == REGRESSION and "min_child_weight" in settings:
        # A row weighs 1 here, and at most a quarter in log loss.
        settings = settings | {"min_child_weight": 4 * settings["min_child_weight"]}
    return kind(objective=target_kind(task).objective, **settings)
