"""What a user's model is. Each library has a file, with its facts and the reader of its trees."""

import copy
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from xgboost import XGBModel

from gpusel._models.column_settings import settings_among
from gpusel._models.libraries.base import SURVIVAL_LOSS, Library
from gpusel._models.libraries.catboost import CatBoost
from gpusel._models.libraries.cuml import CuML
from gpusel._models.libraries.lightgbm import LightGBM
from gpusel._models.libraries.scikit_learn import ScikitLearn
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._target import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL
from gpusel._target.target import Target
from gpusel._types import Floats

_LIBRARIES = (XGBOOST, LightGBM(), CatBoost(), CuML())
_ON_CONTENTS = ("text_features", "embedding_features")


def final_step(model: Any) -> Any:
    return model.steps[-1][1] if isinstance(model, Pipeline) else model


def searched(model: Any) -> Any:
    """With a search, such as GridSearchCV, replaced by its best estimator, or else its first."""
    last = final_step(model)
    if not any(kind.__name__ == "BaseSearchCV" for kind in type(last).__mro__):
        return model
    best = getattr(last, "best_estimator_", last.estimator)
    if last is model:
        return best
    steps = best.steps if isinstance(best, Pipeline) else [("best", best)]
    return Pipeline([*model.steps[:-1], *((f"searched_{name}", step) for name, step in steps)])


def library_of(model: Any) -> Library:
    """None is gpusel's own model."""
    packages = {kind.__module__.partition(".")[0] for kind in type(final_step(model)).__mro__}
    known = (each for each in _LIBRARIES if each.package in packages)
    return XGBOOST if model is None else next(known, ScikitLearn())


def task_of(model: Any) -> str | None:
    model = final_step(model)
    if any(kind.__name__.endswith("Ranker") for kind in type(model).__mro__):
        return RANKING
    given = model.get_params() if hasattr(model, "get_params") else {}
    if any(SURVIVAL_LOSS.match(str(given.get(name))) for name in ("objective", "loss_function")):
        return SURVIVAL
    if hasattr(model, "__sklearn_tags__") and (is_classifier(model) or is_regressor(model)):
        return CLASSIFICATION if is_classifier(model) else REGRESSION
    for word, task in (("Classifier", CLASSIFICATION), ("Regressor", REGRESSION)):
        if type(model).__name__.endswith(word):
            return task
    return None


def copy_of(model: Any) -> Any:
    if isinstance(model, Pipeline):
        copied = copy.copy(model)
        copied.steps = [(name, copy_of(step)) for name, step in model.steps]
        return copied
    return library_of(model).copy(model)


def suited_to(model: Any, rows: Target) -> Any:
    """Rates call for Poisson's loss, and a ranker may not take every label."""
    if task_of(model) == RANKING and rows.observed is not None:
        _check_labels(final_step(model), rows.observed)
    if rows.exposure is None or not hasattr(final_step(model), "get_params"):
        return model
    if changes := library_of(model).poisson_settings(final_step(model).get_params()):
        model = copy_of(model)
        final_step(model).set_params(**changes)
    return model


def _check_labels(ranker: Any, labels: Floats) -> None:
    limits = library_of(ranker).label_limits(ranker.get_params())
    if limits and len(odd := labels[(labels % 1 > 0) | (labels > limits.highest)]):
        remedy = f", or give it {limits.remedy}" * bool(labels.max() > limits.highest)
        raise ValueError(
            f"This {type(ranker).__name__} takes relevance labels that are whole numbers from 0 to "
            f"{limits.highest}, but one is {odd[0]:g}. Grade the labels so, or leave the model out "
            f'and pass task="ranking"{remedy}.'
        )


def stops_early(model: Any) -> bool:
    return library_of(model).stops_early(final_step(model))


def has_reader(model: Any) -> bool:
    return library_of(model).can_read(final_step(model))


def check_model(model: Any) -> None:
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError(f"model must be None or an estimator object with `fit`, not {model!r}")
    if searched(model) is not model and not final_step(model).refit:
        raise ValueError("A search as the model needs refit=True: its best estimator is used.")
    if isinstance(model, XGBModel) or not hasattr(model, "get_params"):
        return
    parts = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    has_preprocessor = isinstance(parts[0], ColumnTransformer)
    for part in parts[has_preprocessor:]:
        given = part.get_params() if hasattr(part, "get_params") else {}
        for name, value in given.items():
            own_name = name.rpartition("__")[2]
            follows = part is parts[-1] and name == own_name and not has_preprocessor
            is_fixed = own_name in (*_ON_CONTENTS, "transformers") and value is not None
            if is_fixed or (not follows and settings_among({own_name: value})):
                raise ValueError(
                    f"The model's {name} refers to columns, and cannot follow them as each trial "
                    "adds probes and moves the columns. That works for a model's own constraints "
                    "and categories, or for a ColumnTransformer as a pipeline's first step."
                )


def prepare_clone(model: Any, seed: int, n_threads: int | None) -> None:
    """Seed every part of a trial's clone, and keep it quiet unless its owner chose otherwise."""
    if hasattr(model, "get_params"):
        seeded = [name for name in model.get_params() if name.rpartition("__")[2] == "random_state"]
        model.set_params(**dict.fromkeys(seeded, seed))
        last = final_step(searched(model))
        last.set_params(**library_of(last).trial_settings(last, seed, n_threads))


def preprocessor_of(model: Any) -> Any:
    """A pipeline's first step, if that is a ColumnTransformer."""
    first = model.steps[0][1] if isinstance(model, Pipeline) else None
    return first if isinstance(first, ColumnTransformer) else None
