"""The Boruta class of the kxy library."""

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
from gpusel._selectors import params
from gpusel._types import Ints
from gpusel._words import counted
from gpusel.compat._classic import CLASSIC, ClassicBoruta, fit_with

_LOG = logging.getLogger("gpusel.compat")


def kxy_votes(hits: Ints, n_trials: int, confidence: float) -> Ints:
    """The original's rule, whose upper tail is off by one: it tests P(B > hits)."""
    _, at_most = _stats.binomial_tails(hits, n_trials)
    return np.select(
        [at_most > confidence, at_most < 1 - confidence], [SELECTED, REJECTED], TENTATIVE
    )


class KxyRule(PublishedRule):
    """A fixed number of trials on all columns, and one test at the end."""

    def next_plan(self, ahead: int = 0) -> Plan | None:
        plan = super().next_plan(ahead)
        return plan and replace(plan, probes=plan.columns)

    def judge(self, active: Ints) -> None:
        """No column leaves on the way."""

    def evidence(self) -> Evidence:
        votes = kxy_votes(self.hits, len(self.history), self.settings.alpha)
        evidence = super().evidence()
        assert evidence.finding is not None
        return replace(evidence, finding=replace(evidence.finding, votes=votes))


class _KxyMethod(BorutaMethod):
    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return KxyRule(np.zeros_like(flexibilities), self, seeds)


class _FromFactory:
    """An estimator that asks the factory for a new learner in each trial."""

    def __init__(self, factory: Callable[..., Any]) -> None:
        self._factory = factory

    def __deepcopy__(self, _: Any) -> "_FromFactory":
        return _FromFactory(self._factory)

    def fit(self, X: Any, y: Any) -> None:
        learner = self._factory(n_vars=X.shape[1])
        learner.fit(X, y)
        self.feature_importances_ = np.asarray(to_host(learner.feature_importances_))


class Boruta:
    """Boruta over a learner factory, which is called as ``learner_func(n_vars=...)``.

    A factory of XGBoost or cuML models runs on `device`; any other on the CPU.
    """

    def __init__(
        self,
        learner_func: Callable[..., Any],
        path: str | None = None,
        *,
        device: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.learner_func, self.path = learner_func, path
        self.device, self.random_state = device, random_state
        self.selected_variables: list[Hashable] = []

    def fit(
        self,
        x_df: Any,
        y_df: Any,
        n_evaluations: int = 20,
        pval: float = 0.95,
        max_duration: float | None = None,
    ) -> Any:
        """Return a new learner trained on the selected columns, or None if there are none."""
        params.check_count("n_evaluations", n_evaluations)
        params.check_range("pval", pval, 0, 1)
        source = MemoryReader(x_df)
        model = self.learner_func(n_vars=2 * source.n_columns)
        on_device = isinstance(model, xgboost.XGBModel) or library_of(model).needs_gpu
        selector = ClassicBoruta(
            model if on_device else _FromFactory(self.learner_func),
            importance="model",
            device=self.device,
            random_state=self.random_state,
            max_duration=max_duration or None,
            **CLASSIC,
        ).set_params(shadows="joint")
        fit_with(selector, _KxyMethod, x_df, y_df, n_trials=n_evaluations, alpha=pval)

        self.hits = dict(zip(source.names, selector.results_["hits"].tolist(), strict=True))
        by_hits = sorted(
            selector.selected_, key=lambda name: (self.hits[name], str(name)), reverse=True
        )
        self.selected_variables, self.ambiguous_variables = by_hits, selector.tentative_
        if selector.stop_reason_ == "max_duration":
            _LOG.warning("The time budget ran out after %s.", counted(selector.n_trials_, "trial"))
        if self.ambiguous_variables:
            _LOG.warning("Ambiguous variables: %s", self.ambiguous_variables)
        if not by_hits:
            _LOG.warning("No variable was selected.")
            return None
        return self._final_learner(x_df, y_df, [source.names.index(name) for name in by_hits])

    def _final_learner(self, x_df: Any, y_df: Any, positions: list[int]) -> Any:
        accepted = inspect.signature(self.learner_func).parameters.values()
        takes_path = any(each.name == "path" or each.kind is each.VAR_KEYWORD for each in accepted)
        learner = self.learner_func(
            n_vars=len(positions), **({"path": self.path} if takes_path else {})
        )
        columns = x_df.iloc[:, positions].values if hasattr(x_df, "iloc") else x_df[:, positions]
        learner.fit(columns, getattr(y_df, "values", y_df))
        return learner
