"""The scikit-learn base of every selector, with the only `fit`."""

import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpusel._backend.choice import check_device, choose_backend
from gpusel._engine import Trials, run_rule
from gpusel._importance.explainers import EXPLAINERS, choose_explainer
from gpusel._importance.measure import MEASURES, Importance
from gpusel._learners.choice import Training, device_for, plan_training
from gpusel._learners.default import Aim, default_model, with_standard_target
from gpusel._learners.families import Family, check_model, family_of, stops_early, task_of
from gpusel._plan import REJECTED, SELECTED, TENTATIVE, Outcome, Plan, Rule, Seeds, Verdict
from gpusel._probes import DesignWriter
from gpusel._progress import progress_bar
from gpusel._results import tabulate
from gpusel._selectors import params
from gpusel._selectors.containers import take_columns
from gpusel._splits import Splitter
from gpusel._structure import FEW_GROUPS, Structure, measure_structure
from gpusel._table.rows import CLASSIFICATION, REGRESSION, read_rows
from gpusel._table.source import Source
from gpusel._table.table import Table, build_table
from gpusel._timings import Timings
from gpusel._types import Ints, Mask, SelectionWarning

HELD_OUT_SHARE = 0.2

SHARED_PARAMETERS = """model : estimator, optional
        None is gpusel's own XGBoost learner. Any other is cloned, and seeded afresh in each trial.
    task : {"auto", "classification", "regression"}, default="auto"
        A given model's kind decides; otherwise text, or at most 20 whole numbers, are classes.
    importance : {"shap", "model", "permutation"} or callable
        A function gets ``(fitted_model, X, y, *, sample_weight)``, with the probes among the
        columns of ``X`` in any order, and returns one score per column, larger being better.
    explainer : {"auto", "fused", "xgboost", "cuml", "shap"}, default="auto"
        What computes SHAP values.
    explain_rows : int, "auto" or None, default="auto"
        Most rows explained in a trial; None is all.
    cv : splitter, int or float, optional
        A splitter, a number of folds or a held-out share. Each trial trains on the next split
        and explains its held-out rows.
    time_ordered : bool, default=False
        The rows are in time order: shadows and splits keep runs of neighbouring rows together.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        "cuda" raises where it cannot be honoured.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        CPU threads; by default the model's own setting, or all.
    max_duration : float, optional
        Seconds after which no further trial starts.
    progress : bool, optional
        Show a progress bar; by default, in a terminal or a notebook."""

SHARED_ATTRIBUTES = """selected_, tentative_, rejected_ : list
        Column names (positions, for an array) in input order.
    support_ : ndarray of shape (n_columns,)
        Mask of `selected_`.
    results_ : DataFrame of n_columns rows
        ``decision``, ``importance``, ``rank``, ``p_value`` and the method's other figures.
    history_ : DataFrame of shape (n_trials_, n_columns)
        Importances; NaN once a column is dropped.
    threshold_history_ : Series of length n_trials_
        Each trial's yardstick.
    n_trials_ : int
    stop_reason_ : str
        "decided", "undecidable", "n_trials", "max_trials", "max_rounds" or "max_duration".
    task_, device_, explainer_ : str
        What "auto" came to; `explainer_` is None unless the importance is SHAP.
    timings_ : dict
        Seconds spent in prepare, probes, matrix, train, explain and decide."""


class Selector(SelectorMixin, BaseEstimator):
    model: Any
    task: str
    importance: str | Callable[..., Any]
    explainer: str
    explain_rows: int | str | None
    cv: Any
    time_ordered: bool
    device: str
    random_state: Any
    n_jobs: int | None
    max_duration: float | None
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
    def _rule(self, levels: Ints, n_rows: int, seeds: Seeds) -> Rule:
        """The rule for as many columns as there are `levels` of structure."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Find the columns of `X` that matter for `y`.

        Parameters
        ----------
        X : array or frame of shape (n_rows, n_columns)
            On the host or the GPU. It is never changed.
        y : array of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array of shape (n_rows,), optional
            Used in training and in the importances. Rows of weight 0 are left out.
        groups : array of shape (n_rows,), optional
            Rows that belong together, such as one customer's. Shadows swap whole groups, and no
            split divides one.
        """
        started = time.perf_counter()
        self._check_shared()
        self._check_method()
        seeds, source = Seeds(params.draw_entropy(self.random_state)), Source(X)
        source.check_not_empty()
        model_task = None if self.model is None else task_of(self.model)
        rows = read_rows(y, sample_weight, groups, source.n_rows, self.task, model_task)
        model = self.model
        if model is None:
            model = default_model(rows, source.n_columns, self._aim)
            rows = with_standard_target(rows)
        training = plan_training(model, needs_real_values=callable(self.importance))
        backend = choose_backend(
            device_for(self.model, self.device, self.explainer),
            source.data,
            source.n_rows * source.n_columns,
            getattr(model, "n_jobs", None) or None if self.n_jobs is None else self.n_jobs,
            for_xgboost=family_of(model) is Family.XGBOOST,
        )
        explainer = choose_explainer(self.explainer, model, backend)

        with backend.activated():
            timings = Timings(backend.synchronize, started)
            table = build_table(source, rows, training.encoding, backend)
            structure = measure_structure(table, self.time_ordered)
            rule = self._rule(structure.levels[table.usable], len(rows), seeds)
            trials = self._trials(table, structure, training, explainer, seeds, timings)
            backend.synchronize()
            timings.seconds["prepare"] = timings.elapsed
            verdict = self._run(rule, trials)

        self._check_columns(source, reset=True)
        self._record(verdict, table)
        self.explainer_ = explainer if self.importance == "shap" else None
        self.timings_ = timings.seconds
        return self

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`: its own values, in its own kind of container."""
        check_is_fitted(self)
        source = Source(X)
        self._check_columns(source, reset=False)
        return take_columns(X, source, np.flatnonzero(self.support_))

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
        params.check_cv(self.cv)
        params.check_flag("time_ordered", self.time_ordered)
        check_device(self.device)
        params.check_n_jobs(self.n_jobs)
        params.check_range("max_duration", self.max_duration, 0, np.inf, None, closed=True)
        params.check_flag("progress", self.progress, None)

    def _trials(
        self,
        table: Table,
        structure: Structure,
        training: Training,
        explainer: str,
        seeds: Seeds,
        timings: Timings,
    ) -> Trials:
        early, cv = stops_early(training.model), self.cv
        if cv is None and (early or self._explains_held_out_rows):
            cv = HELD_OUT_SHARE
        importance = Importance(self.importance, explainer, self._takes_row_max)
        shadows = getattr(self, "shadows", "joint")
        return Trials(
            table,
            training.learner(table, self.n_jobs),
            importance,
            Splitter(table.rows, cv, getattr(self, "stratify", None), self.time_ordered, seeds),
            DesignWriter(table, structure, shadows, training.encoding.bins, seeds),
            seeds,
            importance.most_rows(self.explain_rows),
            early,
            timings,
        )

    def _run(self, rule: Rule, trials: Trials) -> Verdict:
        with progress_bar(
            self.progress, f"{type(self).__name__} on {trials.table.backend.name}"
        ) as bar:

            def run_trial(plan: Plan) -> Outcome:
                outcome = trials.run(plan)
                bar.set_postfix_str(f"{len(plan.columns)} columns in play", refresh=False)
                bar.update()
                return outcome

            return run_rule(rule, run_trial, trials.timings, self.max_duration)

    def _record(self, verdict: Verdict, table: Table) -> None:
        results = tabulate(verdict, table)
        self.selected_ = results.decided_as(SELECTED)
        self.tentative_ = results.decided_as(TENTATIVE)
        self.rejected_ = results.decided_as(REJECTED)
        self.support_: Mask = results.decisions == SELECTED
        self.results_ = results.table
        self.history_ = results.history
        self.threshold_history_ = results.thresholds
        self.n_trials_ = len(verdict.history)
        self.stop_reason_ = verdict.stop_reason
        self.task_ = table.rows.task
        self.device_ = table.backend.name
        messages = list(verdict.warnings)
        if (
            self.n_trials_
            and not np.nansum(np.abs(verdict.history))
            and not verdict.thresholds.any()
        ):
            messages.append(
                "The model made no split in any trial: every importance is 0. There may be too few "
                "rows, or too much regularisation."
            )
        if table.rows.groups is not None and (n_groups := table.rows.groups.max() + 1) < FEW_GROUPS:
            messages.append(
                f"There are only {n_groups} groups. With fewer than {FEW_GROUPS}, a column that "
                "varies mostly between groups can hardly be told from chance."
            )
        for message in dict.fromkeys(messages):
            warnings.warn(message, SelectionWarning, stacklevel=3)

    def _check_columns(self, source: Source, reset: bool) -> None:
        """Have scikit-learn check a rowless stand-in: it cannot read data on a GPU."""
        named = source.is_frame and all(isinstance(name, str) for name in source.names)
        stand_in = np.empty((1, source.n_columns))
        frame = pd.DataFrame(stand_in, columns=[str(name) for name in source.names])
        validate_data(self, frame if named else stand_in, skip_check_array=True, reset=reset)
        if reset:
            self._fitted_names: list[Hashable] | None = source.names if source.is_frame else None
        elif source.is_frame and self._fitted_names not in (None, source.names):
            raise ValueError("X's columns differ, in name or in order, from those seen in fit.")
