"""Questions about a user's model, whatever its library.

Each library has a file here, with its facts and the parser of its trees.
"""

import copy
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from xgboost import XGBModel

from gpusel._models.column_settings import settings_among
from gpusel._models.libraries.base import SURVIVAL_LOSS, Boosting, Library, class_names, params_of
from gpusel._models.libraries.catboost import CatBoost
from gpusel._models.libraries.cuml import CuML, CuMLAccel
from gpusel._models.libraries.lightgbm import LightGBM
from gpusel._models.libraries.scikit_learn import ScikitLearn
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._target import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL
from gpusel._target.target import Target
from gpusel._types import Floats

# A package comes before the one that holds it.
_LIBRARIES = (XGBOOST, LightGBM(), CatBoost(), CuMLAccel(), CuML())

# Parameters that refer to columns, and that gpusel cannot rewrite when a trial moves the columns.
_FIXED_COLUMN_PARAMS = ("text_features", "embedding_features", "transformers")


def final_step(model: Any) -> Any:
    """Return a pipeline's last step, or any other model as it is."""
    return model.steps[-1][1] if isinstance(model, Pipeline) else model


def trained_step(model: Any) -> Any:
    """Return a fitted model's last step, or the estimator behind that if it is a proxy."""
    return library_of(model).without_proxy(final_step(model))


def host_step_name(model: Any) -> str | None:
    """Return the class name of the first step that cannot take a device array, if there is one."""
    if not isinstance(model, Pipeline):
        return None if library_of(model).takes_device_arrays else type(model).__name__
    steps = [step for _, step in model.steps if step not in (None, "passthrough")]
    return next(filter(None, map(host_step_name, steps)), None)


def preprocessor_of(model: Any) -> Any:
    """Return a pipeline's first step if that is a ColumnTransformer, and otherwise None."""
    first_step = model.steps[0][1] if isinstance(model, Pipeline) else None
    return first_step if isinstance(first_step, ColumnTransformer) else None


def best_of_search(model: Any) -> Any:
    """Return the model with a search, such as GridSearchCV, replaced by its best estimator.

    The search may be the model itself, or a pipeline's last step. One that is not fitted yet is
    replaced by the estimator that it starts from.
    """
    search = final_step(model)
    if "BaseSearchCV" not in class_names(search):
        return model

    best = getattr(search, "best_estimator_", search.estimator)
    if search is model:
        return best
    best_steps = best.steps if isinstance(best, Pipeline) else [("best", best)]
    renamed_steps = [(f"searched_{name}", step) for name, step in best_steps]
    return Pipeline([*model.steps[:-1], *renamed_steps])


def library_of(model: Any) -> Library:
    """Return the library of a model's last step. None stands for gpusel's own model."""
    if model is None:
        return XGBOOST
    modules = {f"{base.__module__}." for base in type(final_step(model)).__mro__}
    for library in _LIBRARIES:
        if any(module.startswith(f"{library.package}.") for module in modules):
            return library
    return ScikitLearn()


def task_of(model: Any) -> str | None:
    """Return the task that a model is made for, or None if it does not say."""
    model = final_step(model)
    if any(name.endswith("Ranker") for name in class_names(model)):
        return RANKING

    params = params_of(model)
    if any(SURVIVAL_LOSS.match(str(params.get(name))) for name in ("objective", "loss_function")):
        return SURVIVAL

    if hasattr(model, "__sklearn_tags__"):
        if is_classifier(model):
            return CLASSIFICATION
        if is_regressor(model):
            return REGRESSION
    if type(model).__name__.endswith("Classifier"):
        return CLASSIFICATION
    if type(model).__name__.endswith("Regressor"):
        return REGRESSION
    return None


def copy_of(model: Any) -> Any:
    """Return an unfitted copy of a model. Each step of a pipeline is copied its library's way."""
    if isinstance(model, Pipeline):
        pipeline = copy.copy(model)
        pipeline.steps = [(name, copy_of(step)) for name, step in model.steps]
        return pipeline
    return library_of(model).copy(model)


def adapt_to_target(model: Any, target: Target) -> Any:
    """Return the model to train on `target`: a copy with the Poisson loss, if that holds rates.

    Raise a ValueError if the model is a ranker that cannot take the target's labels.
    """
    if task_of(model) == RANKING and target.observed is not None:
        _check_relevance_labels(final_step(model), target.observed)
    if target.exposure is None or not hasattr(final_step(model), "get_params"):
        return model

    changes = library_of(model).poisson_settings(final_step(model).get_params())
    if changes:
        model = copy_of(model)
        final_step(model).set_params(**changes)
    return model


def _check_relevance_labels(ranker: Any, labels: Floats) -> None:
    limits = library_of(ranker).label_limits(ranker.get_params())
    if limits is None:
        return

    invalid = labels[(labels % 1 > 0) | (labels > limits.highest)]
    if len(invalid):
        remedy = f", or give it {limits.remedy}" if labels.max() > limits.highest else ""
        raise ValueError(
            f"This {type(ranker).__name__} takes relevance labels that are whole numbers from 0 to "
            f"{limits.highest}, but one is {invalid[0]:g}. Grade the labels so, or leave the model "
            f'out and pass task="ranking"{remedy}.'
        )


def stops_early(model: Any) -> bool:
    """Return whether the model needs held-out rows passed to its `fit`."""
    return library_of(model).stops_early(final_step(model))


def has_tree_parser(model: Any) -> bool:
    """Return whether the model's `Library` can parse its trees. XGBoost's take another route."""
    return library_of(model).can_parse(final_step(model))


def check_model(model: Any) -> None:
    """Raise an error unless trials can train `model`."""
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError(f"model must be None or an estimator object with `fit`, not {model!r}")
    if best_of_search(model) is not model and not final_step(model).refit:
        raise ValueError("A search as the model needs refit=True: its best estimator is used.")
    if hasattr(model, "get_params") and not isinstance(model, XGBModel):
        _check_column_params(model)


def _check_column_params(model: Any) -> None:
    """Refuse a parameter that refers to columns, unless it can follow them from trial to trial.

    Two kinds can: a ColumnTransformer as the first step, or else the last step's own settings.
    """
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    has_preprocessor = isinstance(steps[0], ColumnTransformer)
    checked_steps = steps[1:] if has_preprocessor else steps

    for step in checked_steps:
        for name, value in params_of(step).items():
            short_name = name.rpartition("__")[2]  # without the names of nested estimators
            can_follow = step is steps[-1] and name == short_name and not has_preprocessor
            is_fixed = short_name in _FIXED_COLUMN_PARAMS and value is not None
            if is_fixed or (not can_follow and settings_among({short_name: value})):
                raise ValueError(
                    f"The model's {name} refers to columns, and cannot follow them as each trial "
                    "adds probes and moves the columns. That works for a model's own constraints "
                    "and categories, or for a ColumnTransformer as a pipeline's first step."
                )


def prepare_clone(model: Any, seed: int, n_threads: int | None, keeps_seeds: bool = False) -> None:
    """Seed every part of a trial's clone, and keep it quiet unless its owner chose otherwise.

    If it `keeps_seeds`, only the parts that would otherwise differ from fit to fit are seeded.
    """
    if not hasattr(model, "get_params"):
        return

    params = model.get_params()
    seed_params = [name for name in params if name.rpartition("__")[2] == "random_state"]
    if keeps_seeds:
        seed_params = [
            name
            for name in seed_params
            if params[name] is None
            and not _has_a_default_seed(params.get(name.rpartition("__")[0], model))
        ]
    model.set_params(**dict.fromkeys(seed_params, seed))

    last_step = final_step(best_of_search(model))
    own_seed = None if keeps_seeds else seed
    last_step.set_params(**library_of(last_step).trial_settings(last_step, own_seed, n_threads))


def _has_a_default_seed(model: Any) -> bool:
    return isinstance(library_of(model), Boosting)
