"""What differs between the libraries that a user's model may come from."""

from enum import Enum
from typing import Any

import xgboost
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from gpusel._table.rows import CLASSIFICATION, REGRESSION

_EARLY_STOPPING = ("early_stopping_rounds", "early_stopping_round", "od_wait", "od_pval")
_LIGHTGBM_EARLY_STOPPING = ("early_stopping", "n_iter_no_change")
_PER_COLUMN_SETTINGS = (
    *("monotone_constraints", "monotone_constraint", "monotonic_cst"),
    *("interaction_constraints", "interaction_cst", "feature_weights", "feature_contri"),
    *("categorical_feature", "categorical_features", "cat_features", "text_features"),
    *("ignored_features", "max_bin_by_feature", "transformers"),
)


class Family(Enum):
    XGBOOST = "xgboost"
    LIGHTGBM = "lightgbm"
    CATBOOST = "catboost"
    CUML = "cuml"
    OTHER = "other"


def final_step(model: Any) -> Any:
    return model.steps[-1][1] if isinstance(model, Pipeline) else model


def family_of(model: Any) -> Family:
    libraries = {kind.__module__.partition(".")[0] for kind in type(final_step(model)).__mro__}
    return next((family for family in Family if family.value in libraries), Family.OTHER)


def task_of(model: Any) -> str | None:
    model = final_step(model)
    if hasattr(model, "__sklearn_tags__") and (is_classifier(model) or is_regressor(model)):
        return CLASSIFICATION if is_classifier(model) else REGRESSION
    for word, task in (("Classifier", CLASSIFICATION), ("Regressor", REGRESSION)):
        if type(model).__name__.endswith(word):
            return task
    return None


def stops_early(model: Any) -> bool:
    """Whether the model needs held-out rows passed to its `fit`."""
    family = family_of(model)
    if family in (Family.OTHER, Family.CUML):
        return False
    params = final_step(model).get_params()
    names = _EARLY_STOPPING + (_LIGHTGBM_EARLY_STOPPING if family is Family.LIGHTGBM else ())
    callbacks = params.get("callbacks") or ()
    return any(params.get(name) for name in names) or any(
        isinstance(callback, xgboost.callback.EarlyStopping) for callback in callbacks
    )


def check_model(model: Any) -> None:
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError(f"model must be None or an estimator object with `fit`, not {model!r}")
    if isinstance(final_step(model), xgboost.XGBRanker):
        raise TypeError("model must be a classifier or a regressor, not a ranker")
    if isinstance(model, xgboost.XGBModel) or not hasattr(model, "get_params"):
        return
    for name, value in model.get_params().items():
        unset = value is None or (isinstance(value, str) and value == "from_dtype")
        if name.rpartition("__")[2] in _PER_COLUMN_SETTINGS and not unset:
            raise ValueError(
                f"The model's {name} refers to columns by position, but every trial adds probes "
                "and moves the columns. Unset it, or use an XGBoost model, whose settings move too."
            )


def prepare_clone(model: Any, seed: int, n_threads: int | None) -> None:
    """Seed every part of a trial's clone, and keep it quiet unless its owner chose otherwise."""
    if not hasattr(model, "get_params"):
        return
    seeded = [name for name in model.get_params() if name.rpartition("__")[2] == "random_state"]
    model.set_params(**dict.fromkeys(seeded, seed))
    family, last = family_of(model), final_step(model)
    given, changes = last.get_params(), dict[str, Any]()
    quiet = not {"verbose", "verbosity", "silent", "logging_level", "verbose_eval"} & given.keys()
    if family is Family.LIGHTGBM and quiet:
        changes["verbose"] = -1
    if family is Family.CATBOOST:
        # CatBoost lists only the parameters that were given, and refuses two names for one.
        changes["random_state" if "random_state" in given else "random_seed"] = seed
        changes["allow_writing_files"] = given.get("allow_writing_files", False)
        changes |= {"silent": True} if quiet else {}
        changes |= {"thread_count": n_threads} if n_threads else {}
    elif n_threads and "n_jobs" in given and "linear_model" not in type(last).__module__:
        changes["n_jobs"] = n_threads
    last.set_params(**changes)
