"""How a model is trained: gpusel's own or a user's, on which device, on codes or on real values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MAX_BINS
from gpusel._models.binned import BinnedLearner
from gpusel._models.estimator import EstimatorLearner
from gpusel._models.learner import Learner
from gpusel._models.libraries import final_step, library_of, preprocessor_of
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._readers.base import Reader
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import Encoding
from gpusel._target import CLASSIFICATION, REGRESSION, target_kind
from gpusel._target.target import Target
from gpusel._warnings import warn

AUTO_TRAIN_ROWS = 250_000
HISTOGRAM_ROWS = 2048  # a column's histograms cost as much as so many of its cells
_MAX_THOROUGH_CELLS, _MAX_COMMITTEE_ROWS = 2**24, 3_000
_ROWS_FOR_FINE_BINS = 10_000
_ROWS_FOR_DEEP_TREES = 1_000


@dataclass(frozen=True)
class Training:
    model: Any
    encoding: Encoding
    is_own: bool = False
    clips: bool = False  # outliers of the target
    linear_start: bool = False
    n_pairs: int = 0  # of models in a committee; 0 is one model

    def rescaled(self, rows: Target, like: Target | None = None) -> Target:
        """A user's model gets the target as it is: a Poisson model needs its counts."""
        return rows.kind.standardised(rows, like or rows, self.clips) if self.is_own else rows

    def grows_plain_trees(self) -> bool:
        """No linear booster of XGBoost's, and no dropout."""
        return getattr(final_step(self.model), "booster", None) not in ("gblinear", "dart")

    def learner(self, table: BinnedTable, target: Target, n_jobs: int | None) -> Learner:
        if self.encoding.bins:
            return BinnedLearner(self.model, table, target, self.encoding.bins)
        return EstimatorLearner(self.model, table, target, n_jobs)


def own_training(
    task: str, settings: dict[str, Any], needs_real_values: bool, clips: bool
) -> Training:
    kind = xgboost.XGBClassifier if task == CLASSIFICATION else xgboost.XGBRegressor
    if task == REGRESSION and "min_child_weight" in settings:
        # A row weighs 1 here, and at most a quarter in log loss.
        settings = settings | {"min_child_weight": 4 * settings["min_child_weight"]}
    own = {name: settings[name] for name in settings.keys() & {"linear_start", "n_pairs"}}
    of_trees = {name: value for name, value in settings.items() if name not in own}
    model = kind(objective=target_kind(task).objective, **of_trees)
    return replace(plan_training(model, needs_real_values), is_own=True, clips=clips, **own)


def plan_training(model: Any, needs_real_values: bool) -> Training:
    if preprocessor_of(model):
        return Training(model, Encoding(None, keeps_originals=True))
    if library_of(model) is not XGBOOST:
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


def host_only_setting(model: xgboost.XGBModel) -> str | None:
    """A way of growing trees that XGBoost has only on the CPU."""
    if model.booster == "gblinear":
        return None
    if updater := model.get_params().get("updater"):
        return None if "grow_gpu" in updater else f"updater={updater!r}"
    return "tree_method='exact'" if model.tree_method == "exact" else None


def device_for(model: Any, device: str, explainer: str, source: Reader) -> str:
    """Narrow `device` to what the model and the explainer can do; None is gpusel's own model."""
    library = library_of(model)
    if device == "cpu" and (library.needs_gpu or explainer == "cuml"):
        raise ValueError('cuML needs a GPU, but device="cpu" was given.')
    if library.needs_gpu or (library is XGBOOST and explainer == "cuml"):
        device = "cuda" if device == "auto" else device
    if library.needs_gpu or model is None:
        return device
    if library is not XGBOOST or final_step(model) is not model:
        cause = f"{type(model).__name__} takes its data from the host"
        return _on_host(device, source, cause, "Use an XGBoost or cuML model")
    device = _xgboost_device(model, device)
    if setting := host_only_setting(model):
        cause = f"XGBoost has {setting} only on the CPU"
        return _on_host(device, source, cause, "Leave that setting at its default")
    return device


def _on_host(device: str, source: Reader, cause: str, remedy: str) -> str:
    if device.startswith("cuda"):
        message = f'device="{device}" cannot be honoured: {cause}. {remedy}, or pass device="cpu".'
        raise ValueError(message)
    if device == "auto" and source.device is not None:
        warn(
            f"The table is copied from the GPU and selection runs on the CPU, as {cause}. "
            f'{remedy} to stay on the GPU, or pass device="cpu".'
        )
    return "cpu"


def _xgboost_device(model: xgboost.XGBModel, device: str) -> str:
    own = (model.device or device).replace("gpu", "cuda")
    if device != "auto" and own[:3] != device[:3]:
        message = f'device="{device}" overrides the model\'s own device="{model.device}".'
        warn(message)
    return own if device == "auto" or (device == "cuda" and own.startswith("cuda")) else device


def default_settings(n_rows: int, boosting: dict[str, Any]) -> dict[str, Any]:
    return {
        "max_depth": 6,
        "max_bin": 32 if n_rows >= _ROWS_FOR_FINE_BINS else 16,
        "importance_type": "total_gain",
        "enable_categorical": False,
        **boosting,
    }


def predictive_boosting(n_rows: int, depth: int) -> dict[str, Any]:
    """For a model whose score counts, and not only its ranking of the columns."""
    return {
        "linear_start": True,
        "n_estimators": 60,
        "early_stopping_rounds": 4,
        "learning_rate": 0.25 if n_rows >= _ROWS_FOR_DEEP_TREES else 0.12,
        "max_depth": depth if n_rows >= _ROWS_FOR_DEEP_TREES else 3,
        "max_bin": 128 if n_rows >= _ROWS_FOR_FINE_BINS else 32,
        "min_child_weight": 1.5,
        "colsample_bynode": 0.5,
    }


def path_boosting(n_rows: int) -> dict[str, Any]:
    """For many fits that are compared. Many rows bear longer steps, and need no column sample."""
    quicker = {"n_estimators": 50, "learning_rate": 0.3, "colsample_bynode": 1}
    return predictive_boosting(n_rows, 6) | (quicker if n_rows >= _ROWS_FOR_FINE_BINS else {})


def thorough_boosting(n_rows: int, n_columns: int) -> dict[str, Any]:
    """For the few fits whose scores users see. On a large table, those of any fit will do."""
    cells = max(n_rows, HISTOGRAM_ROWS) * n_columns
    if cells > _MAX_THOROUGH_CELLS:
        return predictive_boosting(n_rows, 6)
    is_small = n_rows <= _MAX_COMMITTEE_ROWS and cells <= _MAX_THOROUGH_CELLS // 8
    return predictive_boosting(n_rows, 6) | {
        "n_pairs": 3 if is_small else 1,
        "n_estimators": 300,
        "early_stopping_rounds": 8,
        "learning_rate": 0.1,
        "max_depth": 7,
        "max_bin": 128,
        "min_child_weight": 0.25,
        "subsample": 0.7,
        "colsample_bynode": 0.3,
    }
