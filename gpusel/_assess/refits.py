"""Fits clones of a selector on parts of the rows."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from sklearn.base import clone

from gpusel._distributed.client import is_dask
from gpusel._run.spec import FitData
from gpusel._selectors.base import Selector
from gpusel._types import Ints
from gpusel._warnings import SelectionWarning, warn


def check_repeatable(what: str, selector: Any, X: Any) -> None:
    if not isinstance(selector, Selector):
        kind = type(selector).__name__
        raise TypeError(f"selector must be one of gpusel's selectors, not {kind}")
    if is_dask(X):
        raise ValueError(f"{what} cannot be honoured with the rows spread: compute X first.")
    selector._spec()


def refits(
    selector: Selector, data: FitData, parts: Iterable[Ints], name: str
) -> Iterator[Selector]:
    """Only the first part that has warnings passes them on: the others' would be alike."""
    has_warned = False
    for rows in parts:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SelectionWarning)
            *usual, exposure, offset = vars(data.take(rows)).values()
            fitted = clone(selector).fit(*usual, None, exposure, offset)
        for message in () if has_warned else fitted.warnings_:
            warn(f"In a {name}: {message}")
            has_warned = True
        yield fitted
