"""Decides how a model is trained: on byte codes or on real values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MAX_BINS
from gpusel._models.binned import BinnedLearner
from gpusel._models.default import with_standard_target
from gpusel._models.estimator import EstimatorLearner
from gpusel._models.learner import Learner
from gpusel._models.libraries.families import Family, family_of, final_step, front_of
from gpusel._table.rows import Rows
from gpusel._table.table import Encoding, Table
from gpusel._warnings import warn


@dataclass(frozen=True)
class Training:
    model: Any
    encoding: Encoding
    is_own: bool = False
    clips: bool = False  # wild values of the target

    def rescaled(self, rows: Rows, like: Rows | None = None) -> Rows:
        """A user's model gets the target as it is: a Poisson model needs its counts."""
        return with_standard_target(rows, like or rows, self.clips) if self.is_own else rows

    def grows_plain_trees(self) -> bool:
        """No linear booster of XGBoost's, and no dropout."""
        return getattr(final_step(self.model), "booster", None) not in ("gblinear", "dart")

    def learner(self, table: Table, n_jobs: int | None) -> Learner:
        if self.encoding.bins:
            return BinnedLearner(self.model, table, self.encoding.bins)
        return EstimatorLearner(self.model, table, n_jobs)


def plan_training(model: Any, needs_real_values: bool) -> Training:
    if front_of(model):
        return Training(model, Encoding(None, keeps_originals=True))
    if family_of(model) is not Family.XGBOOST:
        return Training(model, Encoding(None))
    last = final_step(model)
    missing = np.nan if last.missing is None else float(last.missing)
    if needs_real_values:
        return Training(model, Encoding(None, missing))
    if obstacle := fast_path_obstacle(model):
        warn(
            f"Byte codes cannot honour the model's {obstacle}, so it is trained as it is on real "
            "values, which is slower."
        )
        return Training(model, Encoding(None, missing))
    encoding = Encoding(min(last.max_bin or MAX_BINS, MAX_BINS), missing)
    if last.enable_categorical or last.feature_types or last.max_bin is None:
        encoding = encoding._replace(level_bins=MAX_BINS)
    return Training(model, encoding)


def fast_path_obstacle(model: Any) -> str | None:
    if not isinstance(model, xgboost.XGBModel):
        return "pipeline"
    if not type(model).fit.__module__.startswith("xgboost"):
        return "own fit method"
    metrics = (
        model.eval_metric if isinstance(model.eval_metric, list | tuple) else [model.eval_metric]
    )
    obstacles = {
        f"max_bin={model.max_bin}": (model.max_bin or 0) > 256,
        f"tree_method={model.tree_method!r}": model.tree_method in ("exact", "approx"),
        "booster='gblinear'": model.booster == "gblinear",
        "updater": "updater" in model.get_params(),
        "custom objective": callable(model.objective),
        "custom eval_metric": any(map(callable, metrics)),
    }
    return " and ".join(name for name, present in obstacles.items() if present) or None
