"""The PowerShap class of the powershap package."""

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
from gpusel._selectors import params, powershap
from gpusel._trial.trials import Trials
from gpusel._types import Ints, Mask
from gpusel.compat._classic import LabelledSplits, copy_input_names, fit_with

PROBE_NAME = "random_uniform_feature"


class _ClassicPowerShap(powershap.PowerShap):
    """Stored selectors name this class."""


@dataclass(frozen=True, kw_only=True)
class _OriginalMethod(PowerShapMethod):
    keywords: dict[str, Any]

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return super().rule(np.zeros_like(flexibilities), seeds, screened)

    def needs_real_values(self) -> bool:
        return bool(self.keywords)

    def adjusted(self, trials: Trials, plan: Plan) -> Trials:
        if not isinstance(trials.learner, EstimatorLearner):
            return trials
        return replace(trials, learner=trials.learner.with_fit_keywords(self.keywords))


class PowerShap(SelectorMixin, BaseEstimator):
    """PowerShap under its original parameter names. Further keywords go to the model's ``fit``."""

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
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With the fit keywords, so that a clone keeps them."""
        return super().get_params(deep) | self.fit_kwargs

    def fit(self, X: Any, y: Any, stratify: Any = None, groups: Any = None, **kwargs: Any) -> Self:
        params.check_range("val_size", self.val_size, 0, 1)
        params.check_count("power_iterations", self.power_iterations)
        keywords = self.fit_kwargs | kwargs
        weights = keywords.pop("sample_weight", None)
        selector = _ClassicPowerShap(
            self.model,
            alpha=self.power_alpha,
            power=self.power_req_iterations,
            cv=self._splits(stratify, groups),
            stratify=bool(self.stratify and stratify is None),
            train_rows=None,
            explain_rows=None,
            device=self.device,
            random_state=self.random_state,
            progress=None if self.show_progress else False,
            screens=False,
        )
        fields = self._limits() | {"keywords": keywords}
        fit_with(selector, _OriginalMethod, X, y, weights, groups, **fields)
        if self.verbose:
            print(selector.summary())
        self._selector, self._p_values = selector, selector.results_["p_value"].to_numpy()
        self._processed_shaps_df = self._table(selector)
        copy_input_names(selector, self)
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._selector.transform(X)

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self._selector.support_

    def _limits(self) -> dict[str, Any]:
        return {
            "n_trials": "auto" if self.automatic else self.power_iterations,
            "max_trials": None,
            "force_convergence": self.automatic and self.force_convergence,
            "max_rounds": self.limit_convergence_its + 1 if self.limit_convergence_its else None,
            "largest_top_up": self.limit_automatic,
            "batch_size": self.limit_incremental_iterations,
            "max_extra_batches": self.limit_recursive_automatic,
        }

    def _splits(self, labels: Any, groups: Any) -> Any:
        if labels is None:
            return self.val_size if self.cv is None else self.cv
        splitter = self.cv
        if splitter is None and groups is None:
            splitter = StratifiedShuffleSplit(1, test_size=self.val_size)
        elif splitter is None:
            splitter = StratifiedGroupKFold(max(2, math.floor(1 / self.val_size)), shuffle=True)
        return LabelledSplits(splitter, to_host(labels))

    def _table(self, selector: _ClassicPowerShap) -> pd.DataFrame:
        """Each column's figures from its last round, in the order of the first round's impacts."""
        alpha, power = self.power_alpha, self.power_req_iterations
        names = {
            "impact": "impact",
            "p_value": "p_value",
            "effect_size": "effect_size",
            "power": f"power_{alpha}_alpha",
            "required_trials": f"{power}_power_its_req",
        }
        widths = selector.history_.count(axis=1).to_numpy()
        probe, history = selector.threshold_history_.to_numpy(), selector.history_.to_numpy()
        last, first = widths == widths[-1], widths == widths[0]
        own = round_figures(probe[last, None], probe[last], alpha, power)
        table = pd.concat(
            [selector.results_[list(names)], pd.DataFrame(own, [PROBE_NAME])[list(names)]]
        )
        shown = np.append(selector.support_ | self.include_all, False)
        table.loc[~shown, list(names)[2:]] = 0
        first_impacts = np.append(history[first].mean(axis=0), probe[first].mean())
        return table.fillna(0).rename(columns=names).iloc[np.argsort(-first_impacts, kind="stable")]
