"""How a model is trained: gpusel's own or a user's, on byte codes or on real values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost
from sklearn.pipeline import Pipeline

from gpusel._backend.base import MAX_BINS
from gpusel._backend.containers import to_host
from gpusel._models.binned import XGBOOST_BINS, BinnedLearner
from gpusel._models.estimator import EstimatorLearner
from gpusel._models.learner import Learner
from gpusel._models.libraries import (
    best_of_search,
    copy_of,
    final_step,
    library_of,
    preprocessor_of,
)
from gpusel._models.libraries.base import CategorySettings
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import Encoding
from gpusel._target import CLASSIFICATION, REGRESSION, target_kind
from gpusel._target.quantities import on_one_scale
from gpusel._target.target import Target
from gpusel._warnings import warn

# The settings of gpusel's own learner that are fields of `Training`. `landmarks` is a field of its
# encoding, and all others are XGBoost's.
_TRAINING_FIELDS = ("linear_start", "n_pairs", "max_outputs")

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
    balances_targets: bool = False  # A user's model gets several quantities on one scale.
    gives_categories: bool = False  # A user's model gets text and categories as such, if it can.
    # A user's model is run as its owner would run it: with its own seeds, on the columns in order.
    is_faithful: bool = False
    linear_start: bool = False  # The trees start from the margins of a ridge fit.
    # The size of a committee, in pairs of models with and without a linear start. 0 is one model.
    n_pairs: int = 0
    # Past so many classes or outputs, a trial against probes learns a random summary of them.
    max_outputs: int | None = None

    def rescaled(self, target: Target, like: Target | None = None) -> Target:
        """Return the target that the model learns.

        For gpusel's own learner it is standardised. A user's model gets a single target as it is,
        since its loss and settings may count on the units, and several quantities on one scale.
        The scale is measured on `like`, if that is given.
        """
        if self.is_own:
            return target.kind.standardised(target, like or target, self.clips)
        if self.balances_targets and target.task == REGRESSION:
            return on_one_scale(target, like or target)
        return target

    def grows_plain_trees(self) -> bool:
        """Return False for XGBoost's linear booster and for its trees with dropout."""
        return getattr(final_step(self.model), "booster", None) not in ("gblinear", "dart")

    def learner(self, table: BinnedTable, target: Target, n_jobs: int | None) -> Learner:
        """Return what trains the model in each trial, on a table that has this `encoding`."""
        model = self.model
        params, fit_keywords = self._category_settings(table)
        if params:
            model = copy_of(model)
            model.set_params(**params)
        if self.encoding.bins:
            return BinnedLearner(model, table, target, uniform_bins=self.encoding.bins)
        learner = EstimatorLearner(model, table, target, n_jobs, keeps_seeds=self.is_faithful)
        return learner.with_fit_keywords(fit_keywords)

    def _category_settings(self, table: BinnedTable) -> CategorySettings:
        """A pipeline's earlier steps may change any column, so its last one is told nothing."""
        columns = np.flatnonzero((table.kinds != Kind.NUMBER) & ~table.empty)
        estimator = best_of_search(self.model)
        if not (self.gives_categories and len(columns)) or isinstance(estimator, Pipeline):
            return CategorySettings({}, {})
        n_levels = np.zeros(table.n_columns, int)
        if table.n_bins is None:
            n_levels[columns] = 1 + np.nanmax(to_host(table.gather(columns)), axis=1)
        else:
            n_levels[columns] = table.n_bins[columns]
        settings = library_of(estimator).category_settings(estimator, n_levels)
        # A search hands keywords on, but the parameters within it cannot follow a trial's columns.
        return settings if estimator is self.model else settings._replace(params={})


def own_training(
    task: str, settings: dict[str, Any], needs_real_values: bool, screens: bool
) -> Training:
    """Return the training of gpusel's own learner, with `settings` from `default_settings`."""
    fields = {name: value for name, value in settings.items() if name in _TRAINING_FIELDS}
    params = {name: value for name, value in settings.items() if name not in _TRAINING_FIELDS}
    landmarks = params.pop("landmarks", False)
    if needs_real_values or not screens:
        # A user's function must get the true target. Without screens, the trials must see it all.
        fields["max_outputs"] = None
    if task == REGRESSION and "min_child_weight" in params:
        params["min_child_weight"] *= _HESSIAN_RATIO_OF_SQUARED_ERROR

    model_class = xgboost.XGBClassifier if task == CLASSIFICATION else xgboost.XGBRegressor
    model = model_class(objective=target_kind(task).objective, **params)
    encoding = plan_training(model, needs_real_values).encoding._replace(landmarks=landmarks)
    return Training(model, encoding, is_own=True, clips=screens, **fields)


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


def scored_training(model: Any, needs_real_values: bool, is_faithful: bool) -> Training:
    """Return the training of a user's model whose score counts, and not only its importances."""
    training = plan_training(model, needs_real_values or is_faithful)
    library = library_of(best_of_search(model))
    encoding = training.encoding._replace(level_bins=MAX_BINS)
    if is_faithful:
        encoding = encoding._replace(
            keeps_declared_order=library.keeps_declared_order,
            ordered_as_levels=library.takes_ordered_as_levels,
        )
    return replace(training, encoding=encoding, gives_categories=True, is_faithful=is_faithful)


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
