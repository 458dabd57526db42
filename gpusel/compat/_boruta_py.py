"""The stand-in for the BorutaPy class of the boruta package."""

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
from gpusel._run.data import FitData
from gpusel._selectors import params
from gpusel._selectors.boruta import Boruta
from gpusel._selectors.transform import take_columns
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Ints, Mask
from gpusel.compat._classic import CLASSIC_BORUTA_PARAMETERS, copy_input_names, fit_with_method

# BorutaPy's formula for `n_estimators="auto"`, with its values.
_TREE_COUNT_FACTOR = 100
_DEPTH_IF_UNLIMITED = 10

# BorutaPy takes `alpha=1`, while gpusel's selectors need a level below 1.
_ALPHA_JUST_BELOW_ONE = 1 - 1e-12


def automatic_trees(n_active: int, max_depth: int | None) -> int:
    """Return BorutaPy's number of trees for `n_active` columns and as many shadows."""
    depth = max_depth if max_depth and max_depth > 0 else _DEPTH_IF_UNLIMITED
    return max(1, int(_TREE_COUNT_FACTOR * math.sqrt(2 * n_active) / depth))


def _ranking(is_confirmed: Mask, is_weak: Mask, history: Floats) -> Ints:
    """Return BorutaPy's rank of each column, given importances of shape (n_trials, n_columns).

    Confirmed columns have rank 1, and weak ones rank 2. The rejected ones follow, in the order of
    their median rank among themselves over the trials.
    """
    ranks = np.where(is_confirmed, 1, 2)
    is_rejected = ~is_confirmed & ~is_weak
    if is_rejected.any():
        ranks_in_trials = pd.DataFrame(history[:, is_rejected]).rank(axis=1, ascending=False)
        order = ranks_in_trials.median().rank(na_option="bottom").to_numpy()
        first_free_rank = 3 if is_weak.any() else 2
        ranks[is_rejected] = order - order.min() + first_free_rank
    return ranks


class _EarlyStoppingRule(PublishedRule):
    """The published rule, which also ends once no decision has changed for `patience` trials."""

    def __init__(
        self, flexibilities: Ints, settings: BorutaMethod, seeds: Seeds, patience: int
    ) -> None:
        self._patience = patience
        super().__init__(flexibilities, settings, seeds)

    def stop_reason(self) -> str | None:
        reason = super().stop_reason()
        if reason:
            return reason
        # As in BorutaPy, the first trial counts as a change.
        last_change = np.fmax.reduce(self.decided_at, initial=1)
        n_trials_unchanged = len(self.history) - last_change
        return "undecidable" if n_trials_unchanged >= self._patience else None


@dataclass(frozen=True, kw_only=True)
class _BorutaPyMethod(BorutaMethod):
    """Boruta with BorutaPy's early stopping, and with its number of trees in each trial."""

    forest: Any
    n_trees: int | str
    patience: int | None  # None never stops early.

    balances_targets = False

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        patience = self.n_trials if self.patience is None else self.patience
        return _EarlyStoppingRule(np.zeros_like(flexibilities), self, seeds, patience)

    def trials_for_plan(self, trials: Trials, plan: Plan) -> Trials:
        n_trees = self.n_trees
        if n_trees == "auto":
            n_trees = automatic_trees(len(plan.columns), self.forest.get_params().get("max_depth"))
        forest = clone(self.forest).set_params(n_estimators=n_trees)
        training = plan_training(forest, False)
        return replace(trials, learner=training.learner(trials.table, trials.target, None))


@dataclass(repr=False, eq=False)
class BorutaPy(SelectorMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Boruta on an estimator's `feature_importances_`, as in the boruta package.

    Parameters
    ----------
    estimator : estimator
        An ensemble of trees that takes `n_estimators`. It is cloned for each trial.
    n_estimators : int or "auto", default=1000
        Overrides the estimator's own. "auto" follows the number of columns that are left.
    perc : float, default=100
        The percentile of the shadows' importances that a column must beat for a hit.
    alpha : float, default=0.05
        The level of the binomial tests on the hits.
    two_step : bool, default=True
        Correct by Benjamini-Hochberg over the columns and Bonferroni over the trials. False is
        Bonferroni over the columns.
    max_iter : int, default=100
        The largest number of trials.
    random_state : int or NumPy generator, optional
    verbose : int, default=0
        Above 0, show a progress bar and print the final counts.
    early_stopping : bool, default=False
        Stop once no decision has changed for `n_iter_no_change` trials.
    n_iter_no_change : int, default=20
        The number of trials that `early_stopping` waits.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"

    Attributes
    ----------
    support_ : ndarray of shape (n_columns,)
        The mask of the confirmed columns.
    support_weak_ : ndarray of shape (n_columns,)
        The mask of the undecided columns whose median importance is above the median threshold.
    n_features_ : int
        The number of confirmed columns.
    ranking_ : ndarray of shape (n_columns,)
        1 for confirmed columns and 2 for weak ones. The others follow by their importance.
    importance_history_ : ndarray of shape (n_trials + 1, n_columns)
        A row of zeros, and then each trial's importances. They are NaN once a column is rejected.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from gpusel.compat import BorutaPy
    >>> X = np.random.default_rng(0).normal(size=(300, 5))
    >>> y = X[:, 0] + X[:, 1] > 0
    >>> forest = RandomForestClassifier(max_depth=4)
    >>> selector = BorutaPy(forest, n_estimators=20, max_iter=10, random_state=0).fit(X, y)
    >>> selector.support_.tolist()
    [True, True, False, False, False]
    >>> selector.transform(X).shape
    (300, 2)
    """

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
        """Find the columns of `X` that matter for `y`."""
        params.check_count("n_estimators", self.n_estimators, "auto")
        params.check_count("max_iter", self.max_iter)
        params.check_range("perc", self.perc, 0, 100, closed=True)

        selector = Boruta(
            self.estimator,
            importance="model",
            n_trials=self.max_iter,
            alpha=_ALPHA_JUST_BELOW_ONE if self.alpha == 1 else self.alpha,
            percentile=self.perc,
            correction="two-step" if self.two_step else "bonferroni",
            device=self.device,
            random_state=self.random_state,
            progress=self.verbose > 0,
            **CLASSIC_BORUTA_PARAMETERS,
        )
        fit_with_method(
            selector,
            FitData(X, y),
            _BorutaPyMethod,
            forest=self.estimator,
            n_trees=self.n_estimators,
            patience=self.n_iter_no_change if self.early_stopping else None,
        )
        if self.verbose:
            line_of_counts = selector.summary().splitlines()[1]
            print(line_of_counts)

        self._record_results(selector)
        return self

    def transform(self, X: Any, weak: bool = False, return_df: bool = False) -> Any:
        """Return the confirmed columns of `X`, and the weak ones too if `weak` is set.

        A frame stays a frame, whatever `return_df` is.
        """
        check_is_fitted(self)
        reader = MemoryReader(X)
        self._selector._check_columns(reader, reset=False)
        is_wanted = (self.support_ | self.support_weak_) if weak else self.support_
        return take_columns(X, reader, np.flatnonzero(is_wanted))

    def fit_transform(self, X: Any, y: Any, weak: bool = False, return_df: bool = False) -> Any:
        """Fit, and return what `transform` gives for the same table."""
        return self.fit(X, y).transform(X, weak, return_df)

    def _record_results(self, selector: Boruta) -> None:
        """Set BorutaPy's attributes from the fitted selector."""
        self._selector = selector
        self.support_ = selector.support_
        # The weak columns are the undecided ones that the rough fix would select.
        self.support_weak_ = selector.apply_rough_fix().support_ & ~self.support_
        self.n_features_ = int(self.support_.sum())

        history = selector.history_.to_numpy()
        self.ranking_ = _ranking(self.support_, self.support_weak_, history)
        self.importance_history_ = np.vstack([np.zeros(history.shape[1]), history])
        copy_input_names(selector, self)

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_
