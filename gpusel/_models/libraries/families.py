"""What differs between the libraries that a user's model may come from."""

import copy
import re
from enum import Enum
from typing import Any

import xgboost
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from gpusel._models.column_settings import settings_among
from gpusel._table.rows import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL, RowData

_EARLY_STOPPING = (
    *("early_stopping_rounds", "early_stopping_round"),
    *("od_wait", "od_pval", "od_type", "use_best_model"),
)
_LIGHTGBM_EARLY_STOPPING = ("early_stopping", "n_iter_no_change")
_ON_CONTENTS = ("text_features", "embedding_features")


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
    if any(kind.__name__.endswith("Ranker") for kind in type(model).__mro__):
        return RANKING
    if str(getattr(model, "objective", "")).startswith("survival:"):
        return SURVIVAL
    if hasattr(model, "__sklearn_tags__") and (is_classifier(model) or is_regressor(model)):
        return CLASSIFICATION if is_classifier(model) else REGRESSION
    for word, task in (("Classifier", CLASSIFICATION), ("Regressor", REGRESSION)):
        if type(model).__name__.endswith(word):
            return task
    return None


def copy_of(model: Any) -> Any:
    """CatBoost copies its list parameters, which scikit-learn's `clone` takes for a fault."""
    if isinstance(model, Pipeline):
        copied = copy.copy(model)
        copied.steps = [(name, copy_of(step)) for name, step in model.steps]
        return copied
    if family_of(model) is Family.CATBOOST:
        return type(model)(**model.get_params())
    return clone(model, safe=False)


def suited_to(model: Any, rows: RowData) -> Any:
    """Rates call for Poisson's loss, which takes the place of a default or a survival objective."""
    family, name = family_of(model), "objective"
    if rows.exposure is None or family in (Family.OTHER, Family.CUML):
        return model
    given = final_step(model).get_params()
    if family is Family.CATBOOST and name not in given:
        name = "loss_function"
    if not re.match("None|RMSE|reg:squarederror|survival:", str(given.get(name))):
        return model
    model = copy_of(model)
    objectives = {Family.XGBOOST: "count:poisson", Family.LIGHTGBM: "poisson"}
    final_step(model).set_params(**{name: objectives.get(family, "Poisson")})
    if re.search("cox|aft|interval", str(given.get("eval_metric"))):
        final_step(model).set_params(eval_metric=None)
    return model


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
    if isinstance(model, xgboost.XGBModel) or not hasattr(model, "get_params"):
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


def preprocessor_of(model: Any) -> Any:
    """A pipeline's first step, if that is a ColumnTransformer."""
    first = model.steps[0][1] if isinstance(model, Pipeline) else None
    return first if isinstance(first, ColumnTransformer) else None
