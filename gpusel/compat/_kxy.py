"""The stand-in for the Boruta class of the kxy library."""

import inspect
import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost

from gpusel import _stats
from gpusel._backend.containers import to_host
from gpusel._findings import REJECTED, SELECTED, TENTATIVE, AfterScreens, Evidence, Rule
from gpusel._methods.boruta import BorutaMethod
from gpusel._methods.published_boruta import PublishedRule
from gpusel._models.libraries import library_of
from gpusel._plan import Plan, Seeds
from gpusel._readers.memory import MemoryReader
from gpusel._run.data import FitData
from gpusel._selectors import params
from gpusel._selectors.boruta import Boruta as BorutaSelector
from gpusel._types import Ints
from gpusel._words import counted
from gpusel.compat._classic import CLASSIC_BORUTA_PARAMETERS, fit_with_method

_LOG = logging.getLogger("gpusel.compat")


def kxy_votes(hits: Ints, n_trials: int, confidence: float) -> Ints:
    """Return kxy's vote on each column, from its hits in `n_trials` trials.

    With B the hits of a fair coin, a column is selected if P(B <= hits) is above `confidence`, and
    rejected if that is below ``1 - confidence``. So the upper tail is off by one, as in the
    original: it tests P(B > hits), where a binomial test has P(B >= hits).
    """
    _, lower_tail = _stats.binomial_tails(hits, n_trials)
    is_selected = lower_tail > confidence
    is_rejected = lower_tail < 1 - confidence
    return np.select([is_selected, is_rejected], [SELECTED, REJECTED], TENTATIVE)


class _KxyRule(PublishedRule):
    """Runs a fixed number of trials on all columns, and tests the hits once, at the end."""

    def next_plan(self, ahead: int = 0) -> Plan | None:
        """Return the next trial's plan, with exactly one shadow of each column."""
        plan = super().next_plan(ahead)
        return None if plan is None else replace(plan, probes=plan.columns)

    def judge(self, active: Ints) -> None:
        """Decide nothing between the trials, so that no column leaves on the way."""

    def evidence(self) -> Evidence:
        # The method's `alpha` holds kxy's `pval`, which is a confidence level.
        votes = kxy_votes(self.hits, len(self.history), confidence=self.settings.alpha)
        evidence = super().evidence()
        assert evidence.finding is not None
        return replace(evidence, finding=replace(evidence.finding, votes=votes))


class _KxyMethod(BorutaMethod):
    balances_targets = False

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return _KxyRule(np.zeros_like(flexibilities), self, seeds)


class _FromFactory:
    """An estimator that asks the factory for a new learner in each trial."""

    def __init__(self, factory: Callable[..., Any]) -> None:
        self._factory = factory

    def __deepcopy__(self, _: Any) -> "_FromFactory":
        """Return an unfitted estimator that shares the caller's factory."""
        return _FromFactory(self._factory)

    def fit(self, X: Any, y: Any) -> None:
        learner = self._factory(n_vars=X.shape[1])
        learner.fit(X, y)
        self.feature_importances_ = np.asarray(to_host(learner.feature_importances_))


def _takes_path(factory: Callable[..., Any]) -> bool:
    """Tell whether the factory can be called with the keyword `path`."""
    return any(
        parameter.name == "path" or parameter.kind is parameter.VAR_KEYWORD
        for parameter in inspect.signature(factory).parameters.values()
    )


class Boruta:
    """Boruta over a factory of learners, as in the kxy library.

    Parameters
    ----------
    learner_func : callable
        Called as ``learner_func(n_vars=...)``, it returns a new learner that has `fit` and then
        `feature_importances_`.
    path : str, optional
        Passed to the factory for the final learner, if the factory takes it.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where a factory of XGBoost or cuML models runs. Any other runs on the CPU.
    random_state : int or NumPy generator, optional

    Attributes
    ----------
    selected_variables : list
        The names of the selected columns, those with the most hits first.
    ambiguous_variables : list
        The names of the undecided columns, in input order.
    hits : dict
        For each column's name, the number of trials in which it beat all shadows.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from gpusel.compat import Boruta
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    >>> y = X["a"] + X["b"] > 0
    >>> selector = Boruta(lambda n_vars: DecisionTreeClassifier(random_state=0), random_state=0)
    >>> learner = selector.fit(X, y, n_evaluations=10)
    >>> sorted(selector.selected_variables)
    ['a', 'b']
    >>> learner.n_features_in_
    2
    """

    def __init__(
        self,
        learner_func: Callable[..., Any],
        path: str | None = None,
        *,
        device: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.learner_func = learner_func
        self.path = path
        self.device = device
        self.random_state = random_state
        self.selected_variables: list[Hashable] = []

    def fit(
        self,
        x_df: Any,
        y_df: Any,
        n_evaluations: int = 20,
        pval: float = 0.95,
        max_duration: float | None = None,
    ) -> Any:
        """Return a new learner trained on the selected columns, or None if there are none.

        Parameters
        ----------
        x_df, y_df
            The table and the target.
        n_evaluations : int, default=20
            The number of trials.
        pval : float, default=0.95
            Despite its name, a confidence level: larger is stricter.
        max_duration : float, optional
            Seconds after which no further trial starts. 0 is no limit.
        """
        params.check_count("n_evaluations", n_evaluations)
        params.check_range("pval", pval, 0, 1)
        reader = MemoryReader(x_df)

        selector = BorutaSelector(
            self._model_for_trials(reader.n_columns),
            importance="model",
            device=self.device,
            random_state=self.random_state,
            max_duration=max_duration or None,
            **CLASSIC_BORUTA_PARAMETERS,
        )
        selector.set_params(shadows="joint")  # kxy shuffles all columns with one permutation.
        data = FitData(x_df, y_df)
        fit_with_method(selector, data, _KxyMethod, n_trials=n_evaluations, alpha=pval)

        self._record_results(selector, reader.names)
        self._log_warnings(selector)
        if not self.selected_variables:
            return None
        positions = [reader.names.index(name) for name in self.selected_variables]
        return self._fit_final_learner(x_df, y_df, positions)

    def _model_for_trials(self, n_columns: int) -> Any:
        """Return the factory's own model if it can run on a GPU, or else a call to the factory."""
        model = self.learner_func(n_vars=2 * n_columns)  # Each column has a shadow.
        if isinstance(model, xgboost.XGBModel) or library_of(model).needs_gpu:
            return model
        return _FromFactory(self.learner_func)

    def _record_results(self, selector: BorutaSelector, names: list[Hashable]) -> None:
        """Set kxy's attributes from the fitted selector."""
        self.hits = dict(zip(names, selector.results_["hits"].tolist(), strict=True))
        # As in kxy, ties go by name, from last to first.
        self.selected_variables = sorted(
            selector.selected_, key=lambda name: (self.hits[name], str(name)), reverse=True
        )
        self.ambiguous_variables = selector.tentative_

    def _log_warnings(self, selector: BorutaSelector) -> None:
        if selector.stop_reason_ == "max_duration":
            _LOG.warning("The time budget ran out after %s.", counted(selector.n_trials_, "trial"))
        if self.ambiguous_variables:
            _LOG.warning("Ambiguous variables: %s", self.ambiguous_variables)
        if not self.selected_variables:
            _LOG.warning("No variable was selected.")

    def _fit_final_learner(self, x_df: Any, y_df: Any, positions: list[int]) -> Any:
        """Return a new learner, trained on the bare values of the columns at `positions`."""
        if _takes_path(self.learner_func):
            learner = self.learner_func(n_vars=len(positions), path=self.path)
        else:
            learner = self.learner_func(n_vars=len(positions))
        columns = x_df.iloc[:, positions].values if hasattr(x_df, "iloc") else x_df[:, positions]
        learner.fit(columns, getattr(y_df, "values", y_df))
        return learner
