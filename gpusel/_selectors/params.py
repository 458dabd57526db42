"""Checks of parameters. Each raises a ValueError that names the parameter.

Where a check takes `alternatives`, those are further values that pass, such as "auto" or None.
"""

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

# The highest `max_order`. Even flags have 256 cells at this order, and few tables could fill more.
_HIGHEST_ORDER = 8


def _refusal(name: str, value: Any, wanted: str, alternatives: Sequence[Any] = ()) -> ValueError:
    allowed = " or ".join([wanted, *map(repr, alternatives)])
    return ValueError(f"{name} must be {allowed}, not {value!r}")


def is_among(value: Any, options: Sequence[Any]) -> bool:
    """Return whether `value` is one of `options`. Only text is compared with `==`."""
    return any(
        value is option or (isinstance(value, str) and value == option) for option in options
    )


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check_option(name: str, value: Any, options: Sequence[Any]) -> None:
    if not is_among(value, options):
        raise _refusal(name, value, f"one of {', '.join(map(repr, options))}")


def check_flag(name: str, value: Any, *alternatives: Any) -> None:
    if not isinstance(value, bool | np.bool_) and not is_among(value, alternatives):
        raise _refusal(name, value, "True or False", alternatives)


def check_count(name: str, value: Any, *alternatives: Any, least: int = 1) -> None:
    """Check for a whole number of at least `least`."""
    is_count = _is_number(value, Integral) and value >= least
    if not is_count and not is_among(value, alternatives):
        raise _refusal(name, value, f"a whole number of at least {least}", alternatives)


def check_range(
    name: str, value: Any, low: float, high: float, *alternatives: Any, closed: bool = False
) -> None:
    """Check for a number between `low` and `high`, which pass themselves only if `closed`."""
    if is_among(value, alternatives):
        return
    if closed:
        is_in_range = _is_number(value) and low <= value <= high
        wanted = f"a number from {low} to {high}"
    else:
        is_in_range = _is_number(value) and low < value < high
        wanted = f"a number above {low} and below {high}"
    if not is_in_range:
        raise _refusal(name, value, wanted, alternatives)


def check_order(name: str, value: Any, *alternatives: Any) -> None:
    """Check for a number of columns that can be searched together."""
    is_order = _is_number(value, Integral) and 1 <= value <= _HIGHEST_ORDER
    if not is_order and not is_among(value, alternatives):
        raise _refusal(name, value, f"a whole number from 1 to {_HIGHEST_ORDER}", alternatives)


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not (_is_number(n_jobs, Integral) and n_jobs != 0):
        raise _refusal("n_jobs", n_jobs, "a whole number other than 0", [None])


def check_random_state(random_state: Any) -> None:
    if not isinstance(random_state, np.random.RandomState | np.random.Generator):
        check_count("random_state", random_state, None, least=0)


def check_cv(cv: Any) -> None:
    """Check for a splitter, its splits, a number of folds, a held-out share, or None."""
    if _is_number(cv, Integral):
        is_valid = cv >= 2
    elif _is_number(cv):
        is_valid = 0 < cv < 1
    else:
        is_valid = cv is None or hasattr(cv, "split") or isinstance(cv, Iterable)
    if not is_valid or isinstance(cv, str | type):
        wanted = "a splitter, a number of folds of at least 2, a held-out share between 0 and 1"
        raise _refusal("cv", cv, wanted, [None])


def check_folds(cv: Any) -> None:
    """Check for a `cv` that holds rows out, which None does not."""
    if cv is None:
        raise _refusal("cv", cv, "a splitter, a number of folds or a held-out share")
    check_cv(cv)


def check_columns(name: str, value: Any) -> None:
    if value is None or isinstance(value, Iterator):  # A second fit would find an iterator empty.
        raise _refusal(name, value, "a list of columns")


def check_scoring(scoring: Any) -> None:
    if not (scoring is None or callable(scoring) or is_among(scoring, get_scorer_names())):
        wanted = "a scorer, one of sklearn.metrics.get_scorer_names()"
        raise _refusal("scoring", scoring, wanted, [None])


def check_shared(selector: Any) -> None:
    """Check the parameters that every selector has."""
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
    check_order("max_order", selector.max_order, "auto")

    if selector.blocks is not None and not isinstance(selector.blocks, Mapping):
        raise _refusal(
            "blocks", selector.blocks, "a mapping from names to lists of columns", [None]
        )
    blocks = selector.blocks or {}
    for columns in (selector.keep, *blocks.values()):
        if columns is not None:
            check_columns("each of keep and blocks", columns)

    check_count("max_features", selector.max_features, None)
    check_device(selector.device)
    check_random_state(selector.random_state)
    check_n_jobs(selector.n_jobs)
    check_range("max_duration", selector.max_duration, 0, np.inf, None, closed=True)
    check_client(selector.client)
    check_flag("progress", selector.progress, None)
