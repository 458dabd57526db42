"""Checks of constructor parameters, each failing with the parameter's name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from gpusel._backend.devices import check_device
from gpusel._distributed.client import check_client
from gpusel._models.explainers import EXPLAINERS
from gpusel._models.importance import MEASURES
from gpusel._models.libraries import check_model
from gpusel._selectors.plain import Unsaved
from gpusel._target import TASKS


def _refuse(name: str, value: Any, wanted: str, others: Sequence[Any] = ()) -> ValueError:
    return ValueError(f"{name} must be {' or '.join([wanted, *map(repr, others)])}, not {value!r}")


def _is_among(value: Any, options: Sequence[Any]) -> bool:
    return any(
        value is option or (isinstance(value, str) and value == option) for option in options
    )


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check_option(name: str, value: Any, options: Sequence[Any]) -> None:
    if not _is_among(value, options):
        raise _refuse(name, value, f"one of {', '.join(map(repr, options))}")


def check_flag(name: str, value: Any, *others: Any) -> None:
    if not isinstance(value, bool | np.bool_) and not _is_among(value, others):
        raise _refuse(name, value, "True or False", others)


def check_count(name: str, value: Any, *others: Any, least: int = 1) -> None:
    if not _is_among(value, others) and not (_is_number(value, Integral) and value >= least):
        raise _refuse(name, value, f"a whole number of at least {least}", others)


def check_range(
    name: str, value: Any, low: float, high: float, *others: Any, closed: bool = False
) -> None:
    if _is_among(value, others):
        return
    if not (_is_number(value) and (low <= value <= high if closed else low < value < high)):
        ends = f"from {low} to {high}" if closed else f"above {low} and below {high}"
        raise _refuse(name, value, f"a number {ends}", others)


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not (_is_number(n_jobs, Integral) and n_jobs != 0):
        raise _refuse("n_jobs", n_jobs, "a whole number other than 0", [None])


def check_cv(cv: Any) -> None:
    if _is_number(cv):
        valid = int(cv) >= 2 if isinstance(cv, Integral) else 0 < cv < 1
    else:
        valid = cv is None or hasattr(cv, "split") or isinstance(cv, Iterable)
    if not valid or isinstance(cv, str | type):
        wanted = "a splitter, a number of folds of at least 2, a held-out share between 0 and 1"
        raise _refuse("cv", cv, wanted, [None])


def check_folds(cv: Any) -> None:
    if cv is None:
        raise _refuse("cv", cv, "a splitter, a number of folds or a held-out share")
    check_cv(cv)


def check_columns(name: str, value: Any) -> None:
    if value is None or isinstance(value, Iterator):  # a second fit would find it empty
        raise _refuse(name, value, "a list of columns")


def check_scoring(scoring: Any) -> None:
    if not (scoring is None or callable(scoring) or _is_among(scoring, get_scorer_names())):
        wanted = "a scorer, one of sklearn.metrics.get_scorer_names()"
        raise _refuse("scoring", scoring, wanted, [None])


def check_shared(selector: Any) -> None:
    for name, value in selector.get_params(deep=False).items():
        if isinstance(value, Unsaved):
            raise ValueError(
                f"{name} was {value!r}, which a saved selection holds only as text. Give it again "
                "with set_params before fitting."
            )
    if selector.model is not None:
        check_model(selector.model)
    check_option("task", selector.task, ("auto", *TASKS))
    if not callable(selector.importance):
        check_option("importance", selector.importance, MEASURES)
    check_option("explainer", selector.explainer, EXPLAINERS)
    check_count("explain_rows", selector.explain_rows, "auto", None)
    check_count("train_rows", selector.train_rows, "auto", None, least=2)
    check_cv(selector.cv)
    check_flag("time_ordered", selector.time_ordered)
    check_flag("screens", selector.screens, "auto")
    check_flag("shortlist", selector.shortlist, "auto")
    if selector.blocks is not None and not isinstance(selector.blocks, Mapping):
        raise _refuse("blocks", selector.blocks, "a mapping from names to lists of columns", [None])
    for given in (selector.keep, *(selector.blocks or {}).values()):
        check_columns("each of keep and blocks", [] if given is None else given)
    check_count("max_features", selector.max_features, None)
    check_device(selector.device)
    if not isinstance(selector.random_state, np.random.RandomState | np.random.Generator):
        check_count("random_state", selector.random_state, None, least=0)
    check_n_jobs(selector.n_jobs)
    check_range("max_duration", selector.max_duration, 0, np.inf, None, closed=True)
    check_client(selector.client)
    check_flag("progress", selector.progress, None)
