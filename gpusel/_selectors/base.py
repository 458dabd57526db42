"""The scikit-learn base of every selector, with the only `fit`."""

import copy
import inspect
import os
import time
import warnings
from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusel._distributed.client import address_of
from gpusel._distributed.executors import open_executor
from gpusel._models.libraries import copy_of
from gpusel._run.pipeline import select
from gpusel._run.result import Result, spare_duplicates
from gpusel._run.spec import CheckpointPath, Earlier, FitData, RunSpec, fields_in
from gpusel._selectors import params
from gpusel._selectors.docstrings import SHARED_ATTRIBUTES, SHARED_PARAMETERS
from gpusel._selectors.plain import packed, unpacked
from gpusel._selectors.saving import read_selection, write_selection
from gpusel._selectors.showing import ShowingMixin
from gpusel._selectors.transform import columns_of, take_columns, take_named
from gpusel._table.source import Source
from gpusel._types import Mask
from gpusel._warnings import SelectionWarning, recording_warnings


class Selector(ShowingMixin, SelectorMixin, BaseEstimator):
    model: Any
    client: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("gpusel._selectors") and not cls.__name__.startswith("_"):
            cls.__module__ = "gpusel"  # the name that pickles store, and that skops must trust
        if cls.__doc__:
            shared = cls.__doc__.replace("{parameters}", SHARED_PARAMETERS)
            cls.__doc__ = shared.replace("{attributes}", SHARED_ATTRIBUTES)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    @abstractmethod
    def _check_method(self) -> None:
        """Check the method's own parameters."""

    def _defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self)).parameters
        return {name: each.default for name, each in parameters.items()}

    def _spec(self) -> RunSpec:
        params.check_shared(self)
        self._check_method()
        given, defaults = self.get_params(deep=False), self._defaults()
        method = self._method(**fields_in(vars(self), self._method))
        own = {"name": type(self).__name__, "method": method, "given": given, "defaults": defaults}
        return RunSpec(**fields_in(vars(self), RunSpec) | own)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        checkpoint: CheckpointPath = None,
        exposure: Any = None,
        offset: Any = None,
    ) -> Self:
        """Find the columns of `X` that matter for `y`.

        Parameters
        ----------
        X : array or frame of shape (n_rows, n_columns)
            On the host or the GPU; a Dask collection's rows stay spread. It is never changed.
        y : array of shape (n_rows,) or (n_rows, n_outputs)
            For survival, a scikit-survival array, or two columns: time, then event.
        sample_weight : array of shape (n_rows,), optional
            Used in training and in the importances. Rows of weight 0 are left out.
        groups : array of shape (n_rows,), optional
            Rows that belong together, such as one customer's. Shadows swap whole groups, and no
            split divides one. For ranking, the queries.
        checkpoint : path, optional
            A file that stores each finished trial. A later `fit` with it continues the run.
        exposure : array of shape (n_rows,), optional
            For counts: the time or size at risk.
        offset : array of shape (n_rows,) or (n_rows, n_outputs), optional
            A prediction on the link scale to start from, such as another model's log odds.
        """
        data = FitData(X, y, sample_weight, groups, exposure, offset)
        return self._fit(self._spec(), data, checkpoint)

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`: its own values, in its own kind of container."""
        check_is_fitted(self)
        source = columns_of(X)
        self._check_columns(source, reset=False)
        return take_columns(X, source, np.flatnonzero(self.support_))

    def subset(self, X: Any, *, tentative: bool = False, duplicates: bool = True) -> Any:
        """Return the selected columns of any table that has them, in the order seen in `fit`.

        Parameters
        ----------
        X : array or frame
            A frame may hold other columns too, in any order. An array has those seen in `fit`.
        tentative : bool, default=False
            Add the tentative columns.
        duplicates : bool, default=True
            False leaves one column of each group of near-duplicates. Kept columns and blocks stay.
        """
        check_is_fitted(self)
        params.check_flag("tentative", tentative)
        params.check_flag("duplicates", duplicates)
        results = self.results_
        wanted = self.support_ | (tentative & (results["decision"] == "tentative").to_numpy())
        if not duplicates:
            wanted &= ~spare_duplicates(results)
        return take_named(X, self._names, np.flatnonzero(wanted), self._fitted_on_frame)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted selector as JSON, which `gpusel.load` reads."""
        check_is_fitted(self)
        write_selection(self, Path(path))

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, so that it outlives changes to gpusel and pandas, and skops can hold it."""
        state = super().__getstate__() | {"client": address_of(self.client)}
        return {name: packed(value) for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A selector from before a parameter was added gets its default."""
        state = {name: unpacked(value) for name, value in state.items()}
        super().__setstate__(self._defaults() | state)

    def __sklearn_clone__(self) -> Self:
        """A clone shares the client, which cannot be copied."""
        bare = copy.copy(self)
        bare.model = None
        twin = BaseEstimator.__sklearn_clone__(bare)
        twin.model, twin.client = copy_of(self.model), self.client
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_

    def _fit(self, spec: RunSpec, data: FitData, path: CheckpointPath) -> Self:
        with recording_warnings() as so_far:
            result, source = self._select(spec, data, path, time.perf_counter())
        self._check_columns(source, reset=True)
        for field, attribute in self._fitted.items():
            setattr(self, attribute, getattr(result, field))
        self.n_trials_, self.warnings_ = len(result.history), so_far + result.warnings
        self._adopt(result.results)
        for message in result.warnings:
            warnings.warn(message, SelectionWarning, stacklevel=3)
        return self

    def _select(
        self,
        spec: RunSpec,
        data: FitData,
        path: CheckpointPath,
        started: float,
        earlier: Earlier | None = None,
    ) -> tuple[Result, Source]:
        with open_executor(spec, self.client, data) as executor:
            return select(spec, executor, path, started, earlier), executor.source

    def _adopt(self, results: pd.DataFrame) -> None:
        self.results_, decisions = results, results["decision"].to_numpy()
        self.support_: Mask = decisions == "selected"
        self.selected_, self.tentative_, self.rejected_ = (
            [self._names[at] for at in np.flatnonzero(decisions == decision)]
            for decision in ("selected", "tentative", "rejected")
        )

    def _check_columns(self, source: Source, reset: bool) -> None:
        """Have scikit-learn check a stand-in: it cannot read data on a GPU."""
        named = source.is_frame and all(isinstance(name, str) for name in source.names)
        stand_in = np.empty((1, source.n_columns))
        frame = pd.DataFrame(stand_in, columns=[str(name) for name in source.names])
        validate_data(self, frame if named else stand_in, skip_check_array=True, reset=reset)
        if reset:
            self._fitted_on_frame = source.is_frame
        elif source.is_frame and self._fitted_on_frame and source.names != self._names:
            raise ValueError("X's columns differ, in name or in order, from those seen in fit.")


def load(path: str | os.PathLike[str]) -> Selector:
    """Read a fitted selector that `save` wrote. No code from the file is run.

    A damaged file, or one of a later version, raises ValueError.
    """
    return read_selection(Path(path))
