"""The stand-in for the PowerShap class of the powershap package."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import StratifiedGroupKFold, StratifiedShuffleSplit
from sklearn.utils.validation import check_is_fitted

from gpusel._backend.containers import to_host
from gpusel._findings import AfterScreens, Rule
from gpusel._methods.powershap import PowerShapMethod, round_figures
from gpusel._models.estimator import EstimatorLearner
from gpusel._plan import Plan, Seeds
from gpusel._run.data import FitData
from gpusel._selectors import params
from gpusel._selectors.powershap import PowerShap as PowerShapSelector
from gpusel._trial.trials import Trials
from gpusel._types import Ints, Mask
from gpusel.compat._classic import LabelledSplits, copy_input_names, fit_with_method

_PROBE_NAME = "random_uniform_feature"  # The original's name for its column of random numbers.


@dataclass(frozen=True, kw_only=True)
class _OriginalMethod(PowerShapMethod):
    """PowerShap with the random column as its only probe, and keywords for the model's `fit`."""

    fit_keywords: dict[str, Any]

    balances_targets = False

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return super().rule(np.zeros_like(flexibilities), seeds, screened)

    def needs_real_values(self) -> bool:
        """Tell whether there are keywords, which need the model's own `fit` on the values."""
        return bool(self.fit_keywords)

    def trials_for_plan(self, trials: Trials, plan: Plan) -> Trials:
        if not isinstance(trials.learner, EstimatorLearner):
            return trials
        return replace(trials, learner=trials.learner.with_fit_keywords(self.fit_keywords))


class PowerShap(SelectorMixin, BaseEstimator):
    """PowerShap under the parameter names of the powershap package.

    Parameters
    ----------
    model : estimator, optional
        None is gpusel's own XGBoost learner.
    power_iterations : int, default=10
        The number of trials, unless `automatic` is set.
    power_alpha : float, default=0.01
        A column is selected if its p-value is below this. It is also the level of the power
        calculation.
    val_size : float, default=0.2
        The share of the rows that each trial holds out and explains.
    power_req_iterations : float, default=0.99
        The power that `automatic` aims for.
    include_all : bool, default=False
        Report the effect size and the power of the unselected columns too.
    automatic : bool, default=True
        Start with 10 trials, and add more until every selected column has the power.
    force_convergence : bool, default=False
        With `automatic`, remove the selected columns and run again, until a round selects nothing.
    limit_convergence_its : int, default=0
        The largest number of such further rounds. 0 is no limit.
    limit_automatic : int, default=10
        If at most this many trials are lacking, exactly those are added.
    limit_incremental_iterations : int, default=10
        The number of trials that are added if more are lacking.
    limit_recursive_automatic : int, default=3
        How often trials may be added in one round.
    stratify : bool, default=False
        Whether the splits keep the shares of the classes.
    cv : splitter, optional
        Gives the splits, in place of `val_size`.
    show_progress : bool, default=True
        Show a progress bar in a terminal or a notebook.
    verbose : bool, default=False
        Print a summary after the fit.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    random_state : int or NumPy generator, default=0
    **fit_kwargs
        Further keywords go to the model's ``fit``.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn.linear_model import LinearRegression
    >>> from gpusel.compat import PowerShap
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
    >>> y = X["a"] + X["b"] + 0.5 * rng.normal(size=300)
    >>> selector = PowerShap(LinearRegression(), show_progress=False).fit(X, y)
    >>> list(selector.transform(X).columns)
    ['a', 'b']
    """

    def __init__(
        self,
        model: Any = None,
        power_iterations: int = 10,
        power_alpha: float = 0.01,
        val_size: float = 0.2,
        power_req_iterations: float = 0.99,
        include_all: bool = False,
        automatic: bool = True,
        force_convergence: bool = False,
        limit_convergence_its: int = 0,
        limit_automatic: int = 10,
        limit_incremental_iterations: int = 10,
        limit_recursive_automatic: int = 3,
        stratify: bool = False,
        cv: Any = None,
        show_progress: bool = True,
        verbose: bool = False,
        *,
        device: str = "auto",
        random_state: Any = 0,
        **fit_kwargs: Any,
    ) -> None:
        self.model = model
        self.power_iterations = power_iterations
        self.power_alpha = power_alpha
        self.val_size = val_size
        self.power_req_iterations = power_req_iterations
        self.include_all = include_all
        self.automatic = automatic
        self.force_convergence = force_convergence
        self.limit_convergence_its = limit_convergence_its
        self.limit_automatic = limit_automatic
        self.limit_incremental_iterations = limit_incremental_iterations
        self.limit_recursive_automatic = limit_recursive_automatic
        self.stratify = stratify
        self.cv = cv
        self.show_progress = show_progress
        self.verbose = verbose
        self.device = device
        self.random_state = random_state
        self.fit_kwargs = fit_kwargs

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters together with the fit keywords, so that a clone keeps those."""
        return super().get_params(deep) | self.fit_kwargs

    def fit(self, X: Any, y: Any, stratify: Any = None, groups: Any = None, **kwargs: Any) -> Self:
        """Find the columns of `X` that matter for `y`.

        Parameters
        ----------
        X, y
            The table and the target.
        stratify : array of shape (n_rows,), optional
            Labels whose shares the splits keep, in place of the target's.
        groups : array of shape (n_rows,), optional
            Rows that no split divides.
        **kwargs
            Keywords for the model's ``fit``. They override those of the constructor.
        """
        params.check_range("val_size", self.val_size, 0, 1)
        params.check_count("power_iterations", self.power_iterations)
        fit_keywords = self.fit_kwargs | kwargs
        sample_weight = fit_keywords.pop("sample_weight", None)

        selector = PowerShapSelector(
            self.model,
            alpha=self.power_alpha,
            power=self.power_req_iterations,
            cv=self._cv_for_trials(stratify, groups),
            stratify=bool(self.stratify and stratify is None),
            train_rows=None,
            explain_rows=None,
            device=self.device,
            random_state=self.random_state,
            progress=None if self.show_progress else False,
            screens=False,
        )
        data = FitData(X, y, sample_weight, groups)
        fit_with_method(
            selector, data, _OriginalMethod, fit_keywords=fit_keywords, **self._trial_limits()
        )
        if self.verbose:
            print(selector.summary())

        self._selector = selector
        # The original has these two names, and its README sends users to the second.
        self._p_values = selector.results_["p_value"].to_numpy()
        self._processed_shaps_df = self._statistics_table(selector)
        copy_input_names(selector, self)
        return self

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`, in its own kind of container."""
        check_is_fitted(self)
        return self._selector.transform(X)

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self._selector.support_

    def _trial_limits(self) -> dict[str, Any]:
        """Return the original's limits on trials and rounds, as fields of `PowerShapMethod`."""
        # The original counts the rounds after the first.
        max_rounds = self.limit_convergence_its + 1 if self.limit_convergence_its else None
        return {
            "n_trials": "auto" if self.automatic else self.power_iterations,
            "max_trials": None,
            "force_convergence": self.automatic and self.force_convergence,
            "max_rounds": max_rounds,
            "largest_top_up": self.limit_automatic,
            "batch_size": self.limit_incremental_iterations,
            "max_extra_batches": self.limit_recursive_automatic,
        }

    def _cv_for_trials(self, labels: Any, groups: Any) -> Any:
        """Return the selector's `cv`. It stratifies by `labels`, if `fit` was given any."""
        if labels is None:
            return self.val_size if self.cv is None else self.cv

        if self.cv is not None:
            splitter = self.cv
        elif groups is None:
            splitter = StratifiedShuffleSplit(n_splits=1, test_size=self.val_size)
        else:
            n_folds = max(2, math.floor(1 / self.val_size))
            splitter = StratifiedGroupKFold(n_folds, shuffle=True)
        return LabelledSplits(splitter, to_host(labels))

    def _statistics_table(self, selector: PowerShapSelector) -> pd.DataFrame:
        """Return the original's table, with a row for each column and one for the random column.

        A column's statistics are those of its last round. The rows are in the order of the first
        round's impacts.
        """
        alpha = self.power_alpha
        power = self.power_req_iterations
        original_names = {
            "impact": "impact",
            "p_value": "p_value",
            "effect_size": "effect_size",
            "power": f"power_{alpha}_alpha",
            "required_trials": f"{power}_power_its_req",
        }
        statistics = list(original_names)
        impacts = selector.history_.to_numpy()
        probe_impacts = selector.threshold_history_.to_numpy()

        # Each round has fewer columns than the one before, so a trial's width tells its round.
        n_columns_in_trial = selector.history_.count(axis=1).to_numpy()
        in_first_round = n_columns_in_trial == n_columns_in_trial[0]
        in_last_round = n_columns_in_trial == n_columns_in_trial[-1]

        # The random column's row compares it with itself.
        last_probe_impacts = probe_impacts[in_last_round]
        probe_figures = round_figures(last_probe_impacts[:, None], last_probe_impacts, alpha, power)
        probe_row = pd.DataFrame(probe_figures, index=[_PROBE_NAME])
        table = pd.concat([selector.results_[statistics], probe_row[statistics]])

        has_power_analysis = np.append(selector.support_ | self.include_all, False)
        table.loc[~has_power_analysis, ["effect_size", "power", "required_trials"]] = 0

        first_round_impacts = np.append(
            impacts[in_first_round].mean(axis=0), probe_impacts[in_first_round].mean()
        )
        largest_first = np.argsort(-first_round_impacts, kind="stable")
        return table.fillna(0).rename(columns=original_names).iloc[largest_first]
