"""gpusel's own XGBoost learner."""

import math
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np
import xgboost

from gpusel._table.rows import CLASSIFICATION, Rows

AUTO_TRAIN_ROWS = 250_000
_SMALL_TABLE_CELLS = 100_000
_ROWS_FOR_FINE_BINS = 10_000
_ROW_SHARE = 0.63  # the distinct rows of a bootstrap sample


class Aim(Enum):
    """What a method's yardstick asks of the model."""

    BEAT_THE_BEST_SHADOW = auto()
    BEAT_THE_MEAN_PROBE = auto()
    RANK_AMONG_SHADOWS = auto()


def default_settings(task: str, n_rows: int, n_columns: int, aim: Aim) -> dict[str, Any]:
    """Slow boosting on sampled columns, which gives every copy of a signal its turn."""
    return {
        "max_depth": 6,
        "max_bin": 32 if n_rows >= _ROWS_FOR_FINE_BINS else 16,
        "importance_type": "total_gain",
        "enable_categorical": False,
        **_boosting(task, n_rows, n_columns, aim),
    }


def default_model(task: str, settings: dict[str, Any]) -> xgboost.XGBModel:
    return (xgboost.XGBClassifier if task == CLASSIFICATION else xgboost.XGBRegressor)(**settings)


def _boosting(task: str, n_rows: int, n_columns: int, aim: Aim) -> dict[str, Any]:
    # A pair that acts only together shows once a tree stumbles on it. More rounds on sampled rows
    # give more chances, and on a small table they cost little.
    is_small = n_rows * n_columns <= _SMALL_TABLE_CELLS
    if aim is Aim.BEAT_THE_MEAN_PROBE:
        # Without early stopping, a random target's luckiest columns pass every trial.
        return {
            "n_estimators": 100,
            "learning_rate": 0.1,
            "colsample_bynode": 0.45,
            "early_stopping_rounds": 30 if is_small else 10,
            "subsample": _ROW_SHARE if is_small else 1,
        }
    if aim is Aim.RANK_AMONG_SHADOWS and is_small:
        return {
            "n_estimators": 100,
            "learning_rate": 0.1,
            "colsample_bynode": 0.5,
            "subsample": _ROW_SHARE,
        }
    if aim is Aim.RANK_AMONG_SHADOWS:
        return {"n_estimators": 50, "learning_rate": 0.08, "colsample_bynode": 0.3}
    # Boosting on uncovers weak signals and interactions, but also fits noise, and so lifts the
    # best shadow above a signal's copies. The more rows per column, the further it can go.
    reach = max(0.6 * math.sqrt(n_rows / n_columns), 1)
    if task != CLASSIFICATION:
        reach *= 1.5  # a quantity can be fitted far more closely than a label
    rounds = 60 if is_small else 30
    return {
        "n_estimators": rounds,
        "learning_rate": min(reach, 6) / rounds,
        "colsample_bynode": 0.3,
        "subsample": _ROW_SHARE,
    }


def with_standard_target(rows: Rows, like: Rows) -> Rows:
    """XGBoost works in float32 and has absolute limits on gain, so a target's units matter."""
    if rows.task == CLASSIFICATION:
        return rows
    centre = np.median(like.target, axis=0)
    extent = np.abs(like.target - centre).max(axis=0)
    deviation = ((like.target - centre) / extent).std(axis=0)
    return replace(rows, target=(rows.target - centre) / extent / deviation)
