"""Fits clones of a selector on parts of the rows."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from gpusel._distributed.client import is_dask
from gpusel._run.data import FitData
from gpusel._run.run import Details
from gpusel._selectors.base import Selector
from gpusel._types import Ints
from gpusel._user_table import Table
from gpusel._warnings import SelectionWarning, warn


def check_repeatable(what: str, selector: Any, X: Any) -> None:
    if not isinstance(selector, Selector):
        kind = type(selector).__name__
        raise TypeError(f"selector must be one of gpusel's selectors, not {kind}")
    if is_dask(X):
        raise ValueError(f"{what} cannot be honoured with the rows spread: compute X first.")
    selector._settings()


def held(selector: Selector, data: FitData) -> FitData:
    """With X as a `Table`, so that refits bin nothing, unless a user's own code would meet it."""
    screen = getattr(selector, "screen", None)
    is_own = selector.model is None and type(selector).fit is Selector.fit
    if isinstance(data.X, Table) or not (is_own and isinstance(screen, Selector | str | None)):
        return data
    device = selector.device if selector.client is None else "auto"
    return replace(data, X=Table(data.X, device=device, n_jobs=selector.n_jobs))


def _for_rows(selector: Selector, rows: Ints) -> Selector:
    """Listed splits number the whole table's rows. Those left one-sided are dropped."""
    if isinstance(screen := getattr(selector, "screen", None), Selector):
        _for_rows(screen, rows)
    if isinstance(selector.cv, Iterable):
        splits = ([np.flatnonzero(np.isin(rows, part)) for part in each] for each in selector.cv)
        selector.cv = [each for each in splits if all(map(len, each))]
    return selector


def _refit(selector: Selector, data: FitData, details: Details) -> None:
    """A user's own `fit` is called as it is, though it then works out all details."""
    if type(selector).fit is Selector.fit:
        selector._fit(selector._settings(), data, details=details)
    else:
        selector.fit(
            data.X, data.y, data.sample_weight, data.groups, None, data.exposure, data.offset
        )


def refits(
    selector: Selector, data: FitData, parts: Iterable[Ints], name: str
) -> Iterator[Selector]:
    """Only the first part that has warnings passes them on: the others' would be alike."""
    has_warned = False
    for rows in parts:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SelectionWarning)
            fitted = _for_rows(clone(selector), rows)
            _refit(fitted, data.take(rows), Details.NONE if has_warned else Details.WARNINGS)
        for message in () if has_warned else fitted.warnings_:
            warn(f"In a {name}: {message}")
            has_warned = True
        yield fitted
