"""Checks of constructor parameters, each failing with the parameter's name."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def _refuse(name: str, value: Any, wanted: str, others: Sequence[Any] = ()) -> ValueError:
    return ValueError(f"{name} must be {' or '.join([wanted, *map(repr, others)])}, not {value!r}")


def _is_among(value: Any, options: Sequence[Any]) -> bool:
    return any(
        value is option or (isinstance(value, str) and value == option) for option in options
    )


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check_choice(name: str, value: Any, options: Sequence[Any]) -> None:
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


def draw_entropy(random_state: Any) -> int:
    """The number behind all of a fit's seeds. NumPy's global generator is never touched."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(16))
    if random_state is None:
        return int.from_bytes(np.random.default_rng().bytes(16))
    if not (_is_number(random_state, Integral) and random_state >= 0):
        wanted = "a whole number of at least 0, a NumPy generator"
        raise _refuse("random_state", random_state, wanted, [None])
    return int(random_state)
