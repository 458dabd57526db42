"""Fits clones of a selector on parts of the rows, for `evaluate` and `stability`."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from gpusel._backend.containers import is_dask
from gpusel._run.data import FitData
from gpusel._run.run import Details
from gpusel._selectors.base import Selector
from gpusel._types import Ints
from gpusel._user_table import Table
from gpusel._warnings import SelectionWarning, warn


def check_repeatable(function_name: str, selector: Any, X: Any) -> None:
    """Raise unless the selector can be fitted again and again on parts of the rows of `X`."""
    if not isinstance(selector, Selector):
        kind = type(selector).__name__
        raise TypeError(f"selector must be one of gpusel's selectors, not {kind}")
    if is_dask(X):
        raise ValueError(
            f"{function_name} cannot be honoured with the rows spread: compute X first."
        )
    selector._settings()  # This checks the selector's parameters.


def binned_once(selector: Selector, data: FitData) -> FitData:
    """Return the data with X as a `Table`, so that the refits need not bin it again.

    X stays as it is if it would reach code of the user's, which may expect the user's container.
    """
    if isinstance(data.X, Table) or _runs_users_code(selector):
        return data
    return replace(data, X=Table(data.X, device=selector._table_device, n_jobs=selector.n_jobs))


def refit_on_parts(
    selector: Selector, data: FitData, parts: Iterable[Ints], part_name: str
) -> Iterator[Selector]:
    """Yield a clone of the selector for each part, fitted on that part's rows of `data`.

    Only the first part that has warnings passes them on, as the others' would be alike. `part_name`
    says in those what a part is, such as "fold". The clones hold no effects or other details, which
    nobody would see.
    """
    has_warned = False
    for rows in parts:
        details = Details.NONE if has_warned else Details.WARNINGS
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SelectionWarning)
            refitted = clone(selector)
            _renumber_listed_splits(refitted, rows)
            _fit_with_details(refitted, data.take(rows), details)

        if not has_warned:
            for message in refitted.warnings_:
                warn(f"In a {part_name}: {message}")
                has_warned = True
        yield refitted


def _runs_users_code(selector: Selector) -> bool:
    """Tell whether the selector has a model, a `fit` or a screen that is not gpusel's."""
    screen = getattr(selector, "screen", None)
    has_foreign_screen = not isinstance(screen, Selector | str | None)
    return selector.model is not None or _overrides_fit(selector) or has_foreign_screen


def _overrides_fit(selector: Selector) -> bool:
    return type(selector).fit is not Selector.fit


def _renumber_listed_splits(selector: Selector, rows: Ints) -> None:
    """Cut a `cv` that lists splits of the whole table down to `rows`, in place.

    A split is dropped if one of its sides has none of those rows.
    """
    screen = getattr(selector, "screen", None)
    if isinstance(screen, Selector):
        _renumber_listed_splits(screen, rows)
    if not isinstance(selector.cv, Iterable):
        return

    renumbered = []
    for split in selector.cv:
        sides = [np.flatnonzero(np.isin(rows, side)) for side in split]
        if all(len(side) for side in sides):
            renumbered.append(sides)
    selector.cv = renumbered


def _fit_with_details(selector: Selector, data: FitData, details: Details) -> None:
    """Fit with only these details. A user's own `fit` is called as it is, and so works out all."""
    if _overrides_fit(selector):
        # A `fit` of the user's need not know of periods, unless it is given some.
        periods = {} if data.periods is None else {"periods": data.periods}
        arguments = (data.X, data.y, data.sample_weight, data.groups)
        checkpoint = None
        selector.fit(*arguments, checkpoint, data.exposure, data.offset, **periods)
    else:
        selector._fit(selector._settings(), data, details=details)
