"""The scikit-learn base of every selector, with the only `fit`."""

import copy
import inspect
import os
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusel._describe.by_output import by_output
from gpusel._describe.by_period import by_period
from gpusel._display.reasons import explain
from gpusel._display.summary import Summary, summarise
from gpusel._distributed.client import address_of
from gpusel._distributed.executors import open_executor
from gpusel._methods.base import Method
from gpusel._migrations.selections import (
    PARAMETERS_VERSION,
    PARAMETERS_VERSION_KEY,
    upgrade_pickled,
)
from gpusel._models.libraries import copy_of
from gpusel._readers.base import Reader
from gpusel._run import pipeline
from gpusel._run.checkpoint import CheckpointPath
from gpusel._run.data import FitData, with_source_read
from gpusel._run.named_arguments import without_columns
from gpusel._run.result import (
    SHOWN_INTERACTION_FIELDS,
    STORED_FIELDS,
    Comparison,
    Result,
    Wording,
    spare_duplicates,
    with_frequencies,
)
from gpusel._run.run import Details, open_run
from gpusel._run.settings import Settings, fields_in
from gpusel._run.setup import Candidates
from gpusel._selectors import params
from gpusel._selectors.docstrings import fill_placeholders
from gpusel._selectors.pickling import pack, unpack
from gpusel._selectors.plain import name_key
from gpusel._selectors.saving import write_selection
from gpusel._selectors.transform import columns_of, take_columns, take_named
from gpusel._types import Mask
from gpusel._warnings import SelectionWarning, recording_warnings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(kw_only=True, repr=False, eq=False)
class Selector(SelectorMixin, BaseEstimator):
    """The parameters and methods that all selectors share.

    A subclass adds its own parameters as fields and checks them in `_check_method`. It names the
    `_method` that runs, whose fields are among those parameters, and its `_wording`.
    """

    model: Any = field(default=None, kw_only=False)
    task: str = "auto"
    importance: str | Callable[..., Any] = "shap"
    explainer: str = "auto"
    explain_rows: int | str | None = "auto"
    train_rows: int | str | None = "auto"
    cv: Any = None
    time_ordered: bool = False
    screens: bool | str = "auto"
    shortlist: bool | str = "auto"
    max_order: int | str = "auto"
    keep: Any = None
    blocks: Mapping[Any, Any] | None = None
    max_features: int | None = None
    device: str = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    max_duration: float | None = None
    client: Any = None
    progress: bool | None = None

    _method: ClassVar[type[Method]]
    _wording: ClassVar[Wording]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("gpusel._selectors") and not cls.__name__.startswith("_"):
            cls.__module__ = "gpusel"  # Pickles store this name, and skops must trust it.
        if cls.__doc__:
            cls.__doc__ = fill_placeholders(cls.__doc__)

    @abstractmethod
    def _check_method(self) -> None:
        """Check the method's own parameters."""

    def _defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self)).parameters
        return {name: parameter.default for name, parameter in parameters.items()}

    def _list_splits(self) -> None:
        """Replace a generator of splits by a list, which can be copied and used again."""
        if isinstance(self.cv, Iterator):
            self.cv = list(self.cv)

    def _settings(self, **overrides: Any) -> Settings:
        """Check the parameters, and return them as a run takes them, with any `overrides`."""
        self._list_splits()
        params.check_shared(self)
        self._check_method()
        parameters = self.get_params(deep=False)
        parameters.pop("client", None)  # Settings travel to workers, and a client cannot.
        method = self._method(**fields_in(vars(self), self._method))
        of_selector: dict[str, Any] = {
            "name": type(self).__name__,
            "method": method,
            "wording": self._wording,
            "parameters": parameters,
            "defaults": self._defaults(),
        }
        return Settings(**fields_in(vars(self), Settings) | of_selector | method.fixed | overrides)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        checkpoint: CheckpointPath = None,
        exposure: Any = None,
        offset: Any = None,
        periods: Any = None,
    ) -> Self:
        """Find the columns of `X` that matter for `y`.

        Parameters
        ----------
        X : array, frame or Table of shape (n_rows, n_columns)
            The table, in main memory, on the GPU or on Dask. It is never changed. Any source that
            `Table` reads will do too. Each argument below that has a value for each row may
            instead name a column of `X`, which then cannot be selected.
        y : array of shape (n_rows,) or (n_rows, n_outputs)
            The target. Each of several targets may have missing values. For survival, pass a
            scikit-survival array, or two columns: the time and then the event.
        sample_weight : array of shape (n_rows,), optional
            The rows' weights in training and in the importances. Rows of weight 0 are left out.
        groups : array of shape (n_rows,), optional
            Labels for rows that belong together, such as one customer's. Shadow columns swap whole
            groups, and no split divides one. For ranking, the groups are the queries.
        checkpoint : path, optional
            A file that stores each finished trial. A later `fit` with it continues the run.
        exposure : array of shape (n_rows,), optional
            For counts: the time or size at risk.
        offset : array of shape (n_rows,) or (n_rows, n_outputs), optional
            A prediction on the link scale to start from, such as another model's log odds.
        periods : array of shape (n_rows,), optional
            Each row's period, such as its year, quarter or month; the rows may be in any order.
            Each column is then judged in each period, and one that no longer works ranks last.
        """
        settings = self._settings()
        data = self._resolve(FitData(X, y, sample_weight, groups, exposure, offset, periods))
        return self._fit(settings, data, checkpoint)

    def _resolve(self, data: FitData) -> FitData:
        return data.resolved(self._table_device, self.n_jobs)

    @property
    def _table_device(self) -> str:
        """Where a Table for this selector is held. On Dask, `device` names the workers' own."""
        return self.device if self.client is None else "auto"

    @property
    def by_output_(self) -> pd.DataFrame:
        """A row for each selected column and each class or target."""
        result = result_of(self)
        return by_output(result.results, result.names, result.output_labels, result.output_tests)

    @property
    def by_period_(self) -> pd.DataFrame:
        """A row for each selected column and each period."""
        result = result_of(self)
        return by_period(result.results, result.names, result.period_labels, result.period_table)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and return the selected columns of `X`. Files, a query or a stream give a Table."""
        X = with_source_read(X, y, self._table_device, self.n_jobs)
        return super().fit_transform(X, y, **fit_params)

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`, unchanged and in the same kind of table."""
        check_is_fitted(self)
        X = without_columns(X, getattr(self, "_named_columns", None) or ())
        reader = columns_of(X)
        self._check_columns(reader, reset=False)
        return take_columns(X, reader, np.flatnonzero(self.support_))

    def subset(self, X: Any, *, tentative: bool = False, duplicates: bool = True) -> Any:
        """Return the selected columns of any table that has them, in the order seen in `fit`.

        Parameters
        ----------
        X : array or frame
            A frame may hold other columns too, in any order. An array must have those of `fit`.
        tentative : bool, default=False
            Whether to add the tentative columns.
        duplicates : bool, default=True
            False leaves one column of each group of near-duplicates. Kept columns and blocks stay.
        """
        check_is_fitted(self)
        params.check_flag("tentative", tentative)
        params.check_flag("duplicates", duplicates)

        wanted = self.support_.copy()
        if tentative:
            wanted |= (self.results_["decision"] == "tentative").to_numpy()
        if not duplicates:
            wanted &= ~spare_duplicates(self.results_)
        return take_named(X, self._names, np.flatnonzero(wanted), self._fitted_on_frame)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted selector as JSON, which `gpusel.load` reads."""
        write_selection(self, result_of(self), Path(path))

    def summary(self) -> str:
        """Return a text on what was selected, why the run stopped, and how long it took."""
        return summarise(result_of(self))

    def explain(self, column: Hashable) -> str:
        """Return a text on why the column (a position, for an array) got its decision."""
        return Summary(explain(result_of(self), column))

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """Draw a box plot of each column's importances, best first, and return the axes.

        Each is shown against its own threshold. Columns past `max_columns`, or past the ten best
        rejected ones, share one box for each decision.
        """
        from gpusel._display.plots import plot_boxes

        params.check_count("max_columns", max_columns)
        return plot_boxes(result_of(self), ax, max_columns)

    def plot_history(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each column's importance over the trials, with a mark where it was decided."""
        from gpusel._display.plots import plot_history

        return plot_history(result_of(self), ax)

    def plot_effects(self, columns: Any = None) -> "NDArray[Any]":
        """Draw the target by the values of each selected column, with 95% intervals.

        `columns` names the selected or tentative columns to draw. Only the best 100 can be drawn.
        The result is an array of matplotlib axes, one for each column.
        """
        from gpusel._display.effect_plots import plot_effects

        return plot_effects(result_of(self), columns)

    def plot_periods(self, columns: Any = None) -> "NDArray[Any]":
        """Draw each column's gini by period, with 95% intervals and a cross where it failed.

        By default these are the columns that failed in any period, and then the best selected ones,
        up to 24 in all. The result is an array of matplotlib axes, one for each column.
        """
        from gpusel._display.period_plots import plot_periods

        return plot_periods(result_of(self), columns)

    def plot_interaction(
        self, first: Hashable, second: Hashable, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a heat map of the target's mean, with `first` across and `second` upwards.

        Up to 30 pairs within the sets of `interactions_` can be drawn, and any two of the best four
        selected columns. Of several classes or targets, the one most tied to the pair is shown.
        """
        from gpusel._display.pair_plots import plot_interaction

        return plot_interaction(result_of(self), first, second, ax)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        evaluation: Comparison | None = None,
        stability: Any = None,
    ) -> None:
        """Write one self-contained HTML page, for a reader who does not know the methods.

        It includes what `gpusel.evaluate` and `gpusel.stability` returned, if they are given.
        """
        from gpusel._display.page import write_report

        result = result_of(self)
        if stability is not None:
            result = with_frequencies(result, stability.frequency)
        write_report(result, Path(path), evaluation)

    def __getstate__(self) -> dict[str, Any]:
        """Return plain data, which outlives changes to gpusel and pandas, and which skops holds."""
        self._list_splits()
        state = super().__getstate__() | {"client": address_of(self.client)}
        state[PARAMETERS_VERSION_KEY] = PARAMETERS_VERSION
        return {name: pack(value) for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name: unpack(value) for name, value in state.items()}
        result_attributes = [
            storage.attribute for storage in STORED_FIELDS.values() if storage.always_an_attribute
        ]
        super().__setstate__(upgrade_pickled(state, self._defaults(), result_attributes))

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy. It shares the client, which cannot be copied."""
        self._list_splits()
        without_model = copy.copy(self)
        without_model.model = None
        clone = BaseEstimator.__sklearn_clone__(without_model)
        clone.model = copy_of(self.model)
        clone.client = self.client
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_

    def _fit(
        self,
        settings: Settings,
        data: FitData,
        checkpoint: CheckpointPath = None,
        details: Details = Details.ALL,
    ) -> Self:
        """Do one run, keep its result, and issue its warnings."""
        with recording_warnings() as issued:
            result, reader = self._select(settings, data, checkpoint, details, time.perf_counter())
        self._check_columns(reader, reset=True)
        named_columns = list(data.named_columns) or None
        complete = replace(result, warnings=issued + result.warnings, named_columns=named_columns)
        self._set_fitted(attributes_of(complete))
        for message in result.warnings:
            warnings.warn(message, SelectionWarning, stacklevel=3)
        return self

    def _select(
        self,
        settings: Settings,
        data: FitData,
        checkpoint: CheckpointPath,
        details: Details,
        started: float,
        candidates: Candidates | None = None,
    ) -> tuple[Result, Reader]:
        """Do one run. Return its result, and the reader that knows the columns of X."""
        with (
            open_executor(settings, self.client, data) as executor,
            open_run(
                settings,
                executor,
                checkpoint_path=checkpoint,
                candidates=candidates,
                details=details,
                started=started,
            ) as run,
        ):
            return pipeline.fit(run), executor.reader

    def _set_fitted(self, attributes: dict[str, Any]) -> None:
        """Keep the fields of a result, given by their attributes' names, and what follows."""
        for storage in STORED_FIELDS.values():
            value = attributes[storage.attribute]
            if value is not None or storage.always_an_attribute:
                setattr(self, storage.attribute, value)
        self.n_trials_ = len(self.history_)
        self.interactions_ = attributes["_interactions"][list(SHOWN_INTERACTION_FIELDS)].copy()
        self._adopt(self.results_)

    def _adopt(self, results: pd.DataFrame) -> None:
        """Take `results` as `results_`, and set the attributes that list its decisions."""
        decisions = results["decision"].to_numpy()

        def names_that_are(decision: str) -> list[Any]:
            return [self._names[position] for position in np.flatnonzero(decisions == decision)]

        self.results_ = results
        self.support_: Mask = decisions == "selected"
        self.selected_ = names_that_are("selected")
        self.tentative_ = names_that_are("tentative")
        self.rejected_ = names_that_are("rejected")

    def _check_columns(self, reader: Reader, reset: bool) -> None:
        """Check that X has the columns seen in `fit` or, with `reset`, record its columns."""
        # scikit-learn cannot read data on a GPU, so it gets one row with the same columns.
        stand_in: Any = np.empty((1, reader.n_columns))
        if reader.is_frame and all(isinstance(name, str) for name in reader.names):
            stand_in = pd.DataFrame(stand_in, columns=[str(name) for name in reader.names])
        validate_data(self, stand_in, skip_check_array=True, reset=reset)

        if reset:
            self._fitted_on_frame = reader.is_frame
        elif reader.is_frame and self._fitted_on_frame:
            # scikit-learn compares only names that are text.
            names = [name_key(name) for name in reader.names]
            if names != [name_key(name) for name in self._names]:
                raise ValueError("X's columns differ, in name or in order, from those seen in fit.")


def result_of(selector: Any) -> Result:
    """Return the result that a fitted selector holds in its attributes."""
    check_is_fitted(selector)
    stored: dict[str, Any] = {
        name: getattr(selector, storage.attribute)
        for name, storage in STORED_FIELDS.items()
        if storage.always_an_attribute or hasattr(selector, storage.attribute)
    }
    return Result(
        method=type(selector).__name__,
        wording=selector._wording,
        settings=selector.get_params(deep=False),
        **stored,
    )


def attributes_of(result: Result) -> dict[str, Any]:
    """Return the fields of a result by the names of the selector's attributes that keep them."""
    return {storage.attribute: getattr(result, name) for name, storage in STORED_FIELDS.items()}
