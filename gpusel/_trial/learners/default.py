"""gpusel's own XGBoost learner."""

from dataclasses import replace
from typing import Any

import numpy as np
import xgboost

from gpusel._table.rows import CLASSIFICATION, Rows

AUTO_TRAIN_ROWS = 250_000
_SMALL_TABLE_CELLS = 100_000
_ROWS_FOR_FINE_BINS = 10_000
ROW_SHARE = 0.63  # the distinct rows of a bootstrap sample


def is_small(n_rows: int, n_columns: int) -> bool:
    """A pair that acts only together shows once a tree stumbles on it.

    More rounds on sampled rows give more chances, and on a small table they cost little.
    """
    return n_rows * n_columns <= _SMALL_TABLE_CELLS


def default_settings(n_rows: int, boosting: dict[str, Any]) -> dict[str, Any]:
    return {
        "max_depth": 6,
        "max_bin": 32 if n_rows >= _ROWS_FOR_FINE_BINS else 16,
        "importance_type": "total_gain",
        "enable_categorical": False,
        **boosting,
    }


def default_model(task: str, settings: dict[str, Any]) -> xgboost.XGBModel:
    return (xgboost.XGBClassifier if task == CLASSIFICATION else xgboost.XGBRegressor)(**settings)


def with_standard_target(rows: Rows, like: Rows) -> Rows:
    """XGBoost works in float32 and has absolute limits on gain, so a target's units matter."""
    if rows.task == CLASSIFICATION:
        return rows
    centre = np.median(like.target, axis=0)
    extent = np.abs(like.target - centre).max(axis=0)
    deviation = ((like.target - centre) / extent).std(axis=0)
    return replace(rows, target=(rows.target - centre) / extent / deviation)
