"""The scikit-learn base of every selector, with the only `fit`."""

import copy
import os
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusel._backend.choice import check_device
from gpusel._checkpoint import Checkpoint, open_checkpoint
from gpusel._distributed.cluster import address_of, check_client
from gpusel._engine import Trials, run_rule
from gpusel._importance.explainers import EXPLAINERS
from gpusel._importance.measure import MEASURES
from gpusel._learners.default import Aim
from gpusel._learners.families import check_model, task_of
from gpusel._plan import Outcome, Plan, Rule, Seeds, Verdict
from gpusel._progress import progress_bar
from gpusel._results import tabulate
from gpusel._selectors import params
from gpusel._selectors.cautions import cautions
from gpusel._selectors.clusters import open_venue
from gpusel._selectors.containers import columns_of, take_columns
from gpusel._selectors.docstrings import SHARED_ATTRIBUTES, SHARED_PARAMETERS
from gpusel._selectors.fitting import Setup, set_up
from gpusel._selectors.showing import ShowingMixin
from gpusel._selectors.venue import Runner, run_here
from gpusel._table.rows import CLASSIFICATION, REGRESSION, Rows, read_rows
from gpusel._table.source import Source
from gpusel._timings import Timings
from gpusel._types import Ints, Mask, SelectionWarning


class Selector(ShowingMixin, SelectorMixin, BaseEstimator):
    model: Any
    task: str
    importance: str | Callable[..., Any]
    explainer: str
    explain_rows: int | str | None
    train_rows: Any
    cv: Any
    time_ordered: bool
    max_features: int | None
    device: str
    random_state: Any
    n_jobs: int | None
    max_duration: float | None
    client: Any
    progress: bool | None

    _explains_held_out_rows = False
    _takes_row_max = False
    _aim = Aim.BEAT_THE_BEST_SHADOW

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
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

    @abstractmethod
    def _rule(self, levels: Ints, seeds: Seeds) -> Rule:
        """The rule for as many columns as there are `levels` of structure."""

    def _automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """What "auto" means, on a table of this shape, for the method's own parameters."""
        return {}

    def _needs_real_values(self) -> bool:
        return callable(self.importance)

    def _least_width(self, n_columns: int) -> int:
        """The columns and probes of the first trial, at the least."""
        return n_columns + 1

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Find the columns of `X` that matter for `y`.

        Parameters
        ----------
        X : array or frame of shape (n_rows, n_columns)
            On the host or the GPU; a Dask collection's rows stay spread. It is never changed.
        y : array of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array of shape (n_rows,), optional
            Used in training and in the importances. Rows of weight 0 are left out.
        groups : array of shape (n_rows,), optional
            Rows that belong together, such as one customer's. Shadows swap whole groups, and no
            split divides one.
        checkpoint : path, optional
            A file that stores each finished trial. A later `fit` with it continues the run.
        """
        started = time.perf_counter()
        storage = nullcontext() if checkpoint is None else open_checkpoint(checkpoint)
        with open_venue(self, X, y, sample_weight, groups) as venue, storage as stored:
            source, timings = venue.source, Timings(venue.backend.synchronize, started)
            setup = set_up(self, venue, stored)
            verdict = setup.selector._run(setup, timings, venue.device.name, venue.runner, stored)
            with timings.stage("decide"):
                results, history, thresholds = tabulate(verdict, setup.table, self.max_features)
                self.warnings_ = list(cautions(verdict, setup.table, source))

        self._check_columns(source, reset=True)
        self.history_, self.threshold_history_ = history, thresholds
        self._names: list[Hashable] = source.names
        self._adopt(results)
        self.n_trials_, self.stop_reason_ = len(verdict.history), verdict.stop_reason
        self.task_, self.device_ = venue.rows.task, venue.device.name
        self.n_workers_ = venue.n_workers
        self.timings_, self.duration_ = timings.seconds, timings.elapsed
        self.explainer_ = setup.selector.explainer if self.importance == "shap" else None
        self.seed_ = setup.seeds.entropy
        for message in self.warnings_:
            warnings.warn(message, SelectionWarning, stacklevel=2)
        return self

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`: its own values, in its own kind of container."""
        check_is_fitted(self)
        source = columns_of(X)
        self._check_columns(source, reset=False)
        return take_columns(X, source, np.flatnonzero(self.support_))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": address_of(self.client)}

    def __sklearn_clone__(self) -> Self:
        """A clone shares the client, which cannot be copied."""
        return BaseEstimator.__sklearn_clone__(copy.copy(self)).set_params(client=self.client)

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

    def _check_shared(self) -> None:
        if self.model is not None:
            check_model(self.model)
        params.check_choice("task", self.task, ("auto", CLASSIFICATION, REGRESSION))
        if not callable(self.importance):
            params.check_choice("importance", self.importance, MEASURES)
        params.check_choice("explainer", self.explainer, EXPLAINERS)
        params.check_count("explain_rows", self.explain_rows, "auto", None)
        params.check_count("train_rows", self.train_rows, "auto", None, least=2)
        params.check_cv(self.cv)
        params.check_flag("time_ordered", self.time_ordered)
        params.check_count("max_features", self.max_features, None)
        check_device(self.device)
        params.check_n_jobs(self.n_jobs)
        params.check_range("max_duration", self.max_duration, 0, np.inf, None, closed=True)
        check_client(self.client)
        params.check_flag("progress", self.progress, None)

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Source, Rows]:
        source = Source(X)
        source.check_not_empty()
        model_task = None if self.model is None else task_of(self.model)
        return source, read_rows(y, sample_weight, groups, source.n_rows, self.task, model_task)

    def _run(
        self,
        setup: Setup,
        timings: Timings,
        device: str,
        runner: Runner = run_here,
        checkpoint: Checkpoint | None = None,
    ) -> Verdict:
        rule = self._rule(setup.structure.levels[setup.table.usable], setup.seeds)
        title = f"{type(self).__name__} on {device}"
        with runner(setup, rule, timings) as run, progress_bar(self.progress, title, rule) as show:
            setup.table.backend.synchronize()
            timings.seconds["prepare"] = timings.elapsed
            return run_rule(rule, run, timings, self.max_duration, checkpoint, show)

    def _run_trial(self, trials: Trials, plan: Plan, timings: Timings) -> Outcome:
        return trials.run(plan, timings)

    def _adopt(self, results: pd.DataFrame) -> None:
        """Fitted state is plain data, so that a pickle outlives any change to private classes."""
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
