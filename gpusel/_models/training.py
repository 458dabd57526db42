"""How a model is trained: gpusel's own or a user's, on codes or real values, on which device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MAX_BINS
from gpusel._models.binned import XGBOOST_BINS, BinnedLearner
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

# The settings of gpusel's own learner that are fields of `Training`. All others are XGBoost's.
_TRAINING_FIELDS = ("linear_start", "n_pairs")

# `min_child_weight` bounds the sum of a leaf's hessians, and the own learner states it for log
# loss. There a row's hessian, p (1 - p), is at most 1/4. In squared error it is 1.
_HESSIAN_RATIO_OF_SQUARED_ERROR = 4


@dataclass(frozen=True)
class Training:
    """An unfitted model, with how it wants its columns and its target."""

    model: Any
    encoding: Encoding
    is_own: bool = False  # It is gpusel's own learner, and not a user's model.
    clips: bool = False  # Outliers of the target are clipped.
    linear_start: bool = False  # The trees start from the margins of a ridge fit.
    # The size of a committee, in pairs of models with and without a linear start. 0 is one model.
    n_pairs: int = 0

    def rescaled(self, target: Target, like: Target | None = None) -> Target:
        """Return the target that the model learns.

        For gpusel's own learner it is standardised, on the scale of `like` if that is given. A
        user's model gets it as it is, since a Poisson model, for one, needs its counts.
        """
        if not self.is_own:
            return target
        return target.kind.standardised(target, like or target, self.clips)

    def grows_plain_trees(self) -> bool:
        """Return False for XGBoost's linear booster and for its trees with dropout."""
        return getattr(final_step(self.model), "booster", None) not in ("gblinear", "dart")

    def learner(self, table: BinnedTable, target: Target, n_jobs: int | None) -> Learner:
        """Return what trains the model in each trial, on a table that has this `encoding`."""
        if self.encoding.bins:
            return BinnedLearner(self.model, table, target, uniform_bins=self.encoding.bins)
        return EstimatorLearner(self.model, table, target, n_jobs)


def own_training(
    task: str, settings: dict[str, Any], needs_real_values: bool, clips: bool
) -> Training:
    """Return the training of gpusel's own learner, with `settings` from `default_settings`."""
    fields = {name: value for name, value in settings.items() if name in _TRAINING_FIELDS}
    params = {name: value for name, value in settings.items() if name not in _TRAINING_FIELDS}
    if task == REGRESSION and "min_child_weight" in params:
        params["min_child_weight"] *= _HESSIAN_RATIO_OF_SQUARED_ERROR

    model_class = xgboost.XGBClassifier if task == CLASSIFICATION else xgboost.XGBRegressor
    model = model_class(objective=target_kind(task).objective, **params)
    return replace(plan_training(model, needs_real_values), is_own=True, clips=clips, **fields)


def plan_training(model: Any, needs_real_values: bool) -> Training:
    """Return the training of a model: on byte codes where it allows that, or on real values."""
    if preprocessor_of(model):
        return Training(model, Encoding(bins=None, keeps_originals=True))
    if library_of(model) is not XGBOOST:
        return Training(model, Encoding(bins=None))

    last_step = final_step(model)
    missing = np.nan if last_step.missing is None else float(last_step.missing)
    if needs_real_values:
        return Training(model, Encoding(bins=None, missing=missing))
    if obstacle := fast_path_obstacle(model):
        warn(
            f"Byte codes cannot honour the model's {obstacle}, so it is trained as it is on real "
            "values, which is slower."
        )
        return Training(model, Encoding(bins=None, missing=missing))

    encoding = Encoding(bins=min(last_step.max_bin or MAX_BINS, MAX_BINS), missing=missing)
    # A model that splits on categories, or that sets no limit to its bins, gets as many levels of
    # a column as a byte can tell apart.
    if last_step.enable_categorical or last_step.feature_types or last_step.max_bin is None:
        encoding = encoding._replace(level_bins=MAX_BINS)
    return Training(model, encoding)


def fast_path_obstacle(model: Any) -> str | None:
    """Return, in words for a message, what keeps an XGBoost model from training on byte codes."""
    if not isinstance(model, xgboost.XGBModel):
        return "pipeline"
    if not type(model).fit.__module__.startswith("xgboost"):
        return "own fit method"

    metric = model.eval_metric
    metrics = metric if isinstance(metric, list | tuple) else [metric]
    obstacles = {
        f"max_bin={model.max_bin}": (model.max_bin or 0) > XGBOOST_BINS,
        f"tree_method={model.tree_method!r}": model.tree_method in ("exact", "approx"),
        "booster='gblinear'": model.booster == "gblinear",
        "updater": "updater" in model.get_params(),
        "custom objective": callable(model.objective),
        "custom eval_metric": any(map(callable, metrics)),
    }
    present = [name for name, is_present in obstacles.items() if is_present]
    return " and ".join(present) if present else None


# The device that a model can be trained and explained on.


def device_for(model: Any, device: str, explainer: str, reader: Reader) -> str:
    """Narrow the user's `device` to what the model and the explainer can do.

    A `model` of None is gpusel's own learner. The result is still "auto" if any device will do.
    """
    library = library_of(model)
    if device == "cpu" and (library.needs_gpu or explainer == "cuml"):
        raise ValueError('cuML needs a GPU, but device="cpu" was given.')
    uses_cuml_on_device = library.needs_gpu or (library is XGBOOST and explainer == "cuml")
    if device == "auto" and uses_cuml_on_device:
        device = "cuda"
    if library.needs_gpu or model is None:
        return device

    if library is not XGBOOST or final_step(model) is not model:
        cause = f"{type(model).__name__} takes its data from the host"
        return _fall_back_to_cpu(device, reader, cause, remedy="Use an XGBoost or cuML model")

    device = _xgboost_device(model, device)
    if setting := _cpu_only_setting(model):
        cause = f"XGBoost has {setting} only on the CPU"
        return _fall_back_to_cpu(device, reader, cause, remedy="Leave that setting at its default")
    return device


def _xgboost_device(model: xgboost.XGBModel, device: str) -> str:
    """Reconcile the user's `device` with the one that an XGBoost model names.

    The user's choice wins. The model's settles "auto", and which GPU a plain "cuda" means.
    """
    models_device = (model.device or device).replace("gpu", "cuda")
    if device == "auto":
        return models_device

    is_same_kind = models_device[:3] == device[:3]  # These letters tell "cpu" from "cuda:1".
    if not is_same_kind:
        warn(f'device="{device}" overrides the model\'s own device="{model.device}".')
    if device == "cuda" and models_device.startswith("cuda"):
        return models_device
    return device


def _cpu_only_setting(model: xgboost.XGBModel) -> str | None:
    """Return, in words for a message, a way of growing trees that XGBoost has only on the CPU."""
    if model.booster == "gblinear":
        return None
    if updater := model.get_params().get("updater"):
        return None if "grow_gpu" in updater else f"updater={updater!r}"
    return "tree_method='exact'" if model.tree_method == "exact" else None


def _fall_back_to_cpu(device: str, reader: Reader, cause: str, remedy: str) -> str:
    """Return "cpu", unless a GPU was asked for. Warn if the table must be copied from one."""
    if device.startswith("cuda"):
        raise ValueError(
            f'device="{device}" cannot be honoured: {cause}. {remedy}, or pass device="cpu".'
        )
    if device == "auto" and reader.device is not None:
        warn(
            f"The table is copied from the GPU and selection runs on the CPU, as {cause}. "
            f'{remedy} to stay on the GPU, or pass device="cpu".'
        )
    return "cpu"


# The settings of gpusel's own learner.
#
# Every number from here on changes answers, and checkpoints store the dictionaries. They are
# tabulated in docs/methods.md, under "gpusel's own learner". No derivation or recorded experiment
# fixes any one of them: they are judgements, and the comments say what each trades off. Benchmarks
# guard them as a whole: `benchmarks.quality` and `benchmarks.trust` for what is selected, and
# `benchmarks.scores` for held-out scores, on real tables that no constant was set on.

# The most rows that a trial trains on under train_rows="auto". It bounds a trial's time and
# memory, at the price of the faintest effects in a taller table.
AUTO_TRAIN_ROWS = 250_000

# However few rows there are, a column's histograms take XGBoost about as long as this many rows do.
# So estimates of a model's cost count at least so many rows.
HISTOGRAM_ROWS = 2048

# Finer bins and deeper trees resolve more detail, but need more rows if they are not to fit noise.
_MIN_ROWS_FOR_FINE_BINS = 10_000
_MIN_ROWS_FOR_DEEP_TREES = 1_000

# XGBoost's own default.
_DEFAULT_DEPTH = 6

# Budgets of time for `thorough_boosting`. Up to so many cells it trains many slow rounds.
_MAX_THOROUGH_CELLS = 2**24
# Within both of these it also averages several pairs of models.
_MAX_CELLS_FOR_SEVERAL_PAIRS = 2**21
_MAX_ROWS_FOR_SEVERAL_PAIRS = 3_000


def default_settings(n_rows: int, boosting: dict[str, Any]) -> dict[str, Any]:
    """Return the own learner's settings: a method's `boosting`, over those that all share."""
    return {
        "max_depth": _DEFAULT_DEPTH,
        # Few bins are quick, and give a noise column few cuts to be lucky with.
        "max_bin": 32 if n_rows >= _MIN_ROWS_FOR_FINE_BINS else 16,
        "importance_type": "total_gain",
        "enable_categorical": False,
        **boosting,
    }


def predictive_boosting(n_rows: int, depth: int) -> dict[str, Any]:
    """Return the settings of a model whose predictions count, and not only its ranking of columns.

    A small table gets shorter steps and shallow trees, whatever `depth` is.
    """
    is_small = n_rows < _MIN_ROWS_FOR_DEEP_TREES
    return {
        # Trees are poor at sums of small or collinear effects, which a ridge fit takes first.
        "linear_start": True,
        # Few and long steps bound the time, at some cost in accuracy.
        "n_estimators": 60,
        "early_stopping_rounds": 4,
        "learning_rate": 0.12 if is_small else 0.25,
        "max_depth": 3 if is_small else depth,
        "max_bin": 128 if n_rows >= _MIN_ROWS_FOR_FINE_BINS else 32,
        # The least sum of a leaf's hessians. In log loss, that takes 6 rows or more.
        "min_child_weight": 1.5,
        # Columns are sampled at each node, so that every copy of a signal gets its turn.
        "colsample_bynode": 0.5,
    }


def path_boosting(n_rows: int) -> dict[str, Any]:
    """Return the settings for the many fits that a minimal set compares with one another."""
    settings = predictive_boosting(n_rows, _DEFAULT_DEPTH)
    if n_rows >= _MIN_ROWS_FOR_FINE_BINS:
        # Many rows bear longer steps and need no sample of the columns, which makes fits quicker.
        settings |= {"n_estimators": 50, "learning_rate": 0.3, "colsample_bynode": 1}
    return settings


def thorough_boosting(n_rows: int, n_columns: int) -> dict[str, Any]:
    """Return the settings for the few fits whose scores users see, which may take longer.

    On a large table, those of `predictive_boosting` have to do.
    """
    settings = predictive_boosting(n_rows, _DEFAULT_DEPTH)
    n_cells = max(n_rows, HISTOGRAM_ROWS) * n_columns
    if n_cells > _MAX_THOROUGH_CELLS:
        return settings

    is_small = n_rows <= _MAX_ROWS_FOR_SEVERAL_PAIRS and n_cells <= _MAX_CELLS_FOR_SEVERAL_PAIRS
    return settings | {
        "n_pairs": 3 if is_small else 1,
        # Many short steps trade time for accuracy.
        "n_estimators": 300,
        "early_stopping_rounds": 8,
        "learning_rate": 0.1,
        # Each tree may be deeper and finer, as sampling rows and columns lowers the variance.
        "max_depth": 7,
        "max_bin": 128,
        "min_child_weight": 0.25,
        "subsample": 0.7,
        "colsample_bynode": 0.3,
    }
