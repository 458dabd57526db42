"""gpusel's own XGBoost learner."""

from dataclasses import replace

import numpy as np
import xgboost

from gpusel._table.rows import CLASSIFICATION, Rows


def default_model(rows: Rows) -> xgboost.XGBModel:
    """A boosted forest: sampled columns give every copy of a signal its turn."""
    kind = xgboost.XGBClassifier if rows.task == CLASSIFICATION else xgboost.XGBRegressor
    return kind(
        n_estimators=6,
        num_parallel_tree=8,
        max_depth=6,
        max_bin=32,
        learning_rate=0.3,
        subsample=0.63,
        colsample_bynode=0.15,
        importance_type="total_gain",
        enable_categorical=False,
    )


def with_standard_target(rows: Rows) -> Rows:
    """XGBoost works in float32 and has absolute limits on gain, so a target's units matter."""
    if rows.task == CLASSIFICATION:
        return rows
    centred = rows.target - np.median(rows.target, axis=0)
    centred /= np.abs(centred).max(axis=0)
    return replace(rows, target=centred / centred.std(axis=0))
