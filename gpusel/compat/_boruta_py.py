"""The BorutaPy class of the boruta package."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from gpusel._findings import AfterScreens, Rule
from gpusel._methods.boruta import BorutaMethod
from gpusel._methods.published_boruta import PublishedRule
from gpusel._models.training import plan_training
from gpusel._plan import Plan, Seeds
from gpusel._readers.memory import MemoryReader
from gpusel._selectors import params
from gpusel._selectors.transform import take_columns
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Ints, Mask
from gpusel.compat._classic import CLASSIC, ClassicBoruta, copy_input_names, fit_with

_DEPTH_IF_UNLIMITED = 10


def automatic_trees(n_active: int, max_depth: int | None) -> int:
    depth = max_depth if max_depth and max_depth > 0 else _DEPTH_IF_UNLIMITED
    return max(1, int(100 * math.sqrt(2 * n_active) / depth))


def ranking(support: Mask, weak: Mask, history: Floats) -> Ints:
    """1 for confirmed, 2 for weak; the rest by their median rank among themselves."""
    ranks, rest = np.where(support, 1, 2), ~support & ~weak
    if rest.any():
        medians = pd.DataFrame(history[:, rest]).rank(axis=1, ascending=False).median()
        order = medians.rank(na_option="bottom").to_numpy()
        ranks[rest] = order - order.min() + (3 if weak.any() else 2)
    return ranks


class _ImpatientRule(PublishedRule):
    """Ends once its decisions have stood still for `patience` trials."""

    patience: int

    def stop_reason(self) -> str | None:
        unchanged = len(self.history) - np.fmax.reduce(self.decided_at, initial=1)
        return super().stop_reason() or ("undecidable" if unchanged >= self.patience else None)


@dataclass(frozen=True, kw_only=True)
class _BorutaPyMethod(BorutaMethod):
    forest: tuple[Any, int | str]  # the estimator, and its number of trees
    patience: int | None

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        rule = _ImpatientRule(np.zeros_like(flexibilities), self, seeds)
        rule.patience = self.n_trials if self.patience is None else self.patience
        return rule

    def adjusted(self, trials: Trials, plan: Plan) -> Trials:
        estimator, trees = self.forest
        if trees == "auto":
            trees = automatic_trees(len(plan.columns), estimator.get_params().get("max_depth"))
        training = plan_training(clone(estimator).set_params(n_estimators=trees), False)
        return replace(trials, learner=training.learner(trials.table, trials.target, None))


@dataclass(repr=False, eq=False)
class BorutaPy(SelectorMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Boruta on an estimator's `feature_importances_`, with BorutaPy's two-step correction."""

    estimator: Any
    n_estimators: int | str = 1000
    perc: float = 100
    alpha: float = 0.05
    two_step: bool = True
    max_iter: int = 100
    random_state: Any = None
    verbose: int = 0
    early_stopping: bool = False
    n_iter_no_change: int = 20
    device: str = field(default="auto", kw_only=True)

    def fit(self, X: Any, y: Any) -> Self:
        params.check_count("n_estimators", self.n_estimators, "auto")
        params.check_count("max_iter", self.max_iter)
        params.check_range("perc", self.perc, 0, 100, closed=True)
        selector = ClassicBoruta(
            self.estimator,
            importance="model",
            n_trials=self.max_iter,
            alpha=1 - 1e-12 if self.alpha == 1 else self.alpha,
            percentile=self.perc,
            correction="two-step" if self.two_step else "bonferroni",
            device=self.device,
            random_state=self.random_state,
            progress=self.verbose > 0,
            **CLASSIC,
        )
        patience = self.n_iter_no_change if self.early_stopping else None
        forest = self.estimator, self.n_estimators
        fit_with(selector, _BorutaPyMethod, X, y, patience=patience, forest=forest)
        if self.verbose:
            print(selector.summary().splitlines()[1])

        self._selector, self.support_ = selector, selector.support_
        self.support_weak_ = selector.apply_rough_fix().support_ & ~self.support_
        self.n_features_ = int(self.support_.sum())
        history = selector.history_.to_numpy()
        self.ranking_ = ranking(self.support_, self.support_weak_, history)
        self.importance_history_ = np.vstack([np.zeros(history.shape[1]), history])
        copy_input_names(selector, self)
        return self

    def transform(self, X: Any, weak: bool = False, return_df: bool = False) -> Any:
        """The confirmed columns, with the weak ones on request. A frame stays a frame."""
        check_is_fitted(self)
        source = MemoryReader(X)
        self._selector._check_columns(source, reset=False)
        return take_columns(X, source, np.flatnonzero(self.support_ | (self.support_weak_ & weak)))

    def fit_transform(self, X: Any, y: Any, weak: bool = False, return_df: bool = False) -> Any:
        return self.fit(X, y).transform(X, weak, return_df)

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_
