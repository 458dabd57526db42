"""The BorutaShap class of the BorutaShap package."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn import datasets
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.utils.validation import check_is_fitted

from gpusel._backend.containers import to_host
from gpusel._backend.devices import choose_backend
from gpusel._display.output import replacing, write_delimited
from gpusel._findings import AfterScreens, Rule
from gpusel._methods.boruta import BorutaMethod
from gpusel._methods.published_boruta import PublishedRule
from gpusel._plan import Outcome, Plan, Purpose, Seeds
from gpusel._readers.base import Reader
from gpusel._readers.memory import MemoryReader
from gpusel._selectors import params
from gpusel._selectors.transform import take_columns
from gpusel._trial.trials import Trials
from gpusel._types import Ints
from gpusel.compat._classic import CLASSIC, ClassicBoruta, LabelledSplits, fit_with
from gpusel.compat._row_sample import RepresentativeRows

_MEASURES = {"shap": "shap", "gini": "model", "perm": "permutation"}
_DECISIONS = {"selected": "Accepted", "tentative": "Tentative", "rejected": "Rejected"}
_COLOURS = {"Accepted": "green", "Tentative": "yellow", "Rejected": "red", "Shadow": "blue"}
_SHADOW_FIGURES: dict[str, Any] = {
    "Max": np.max,
    "Min": np.min,
    "Mean": np.mean,
    "Median": np.median,
}
_TEST_SHARE = 0.3


def load_data(data_type: str = "classification") -> tuple[pd.DataFrame, "pd.Series[Any]"]:
    """scikit-learn's breast-cancer data, or its diabetes data for "regression"."""
    params.check_option("data_type", data_type, ("classification", "regression"))
    load = datasets.load_breast_cancer if data_type == "classification" else datasets.load_diabetes
    return load(return_X_y=True, as_frame=True)


class _RecordingRule(PublishedRule):
    record: list[tuple[Plan, Outcome]]

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self.record.append((plan, outcome))
        super().observe(plan, outcome)


@dataclass(frozen=True, kw_only=True)
class _BorutaShapMethod(BorutaMethod):
    sampler: RepresentativeRows | None
    past: list[tuple[Plan, Outcome]]

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        rule = _RecordingRule(np.zeros_like(flexibilities), self, seeds)
        rule.record = self.past
        return rule

    def adjusted(self, trials: Trials, plan: Plan) -> Trials:
        seed = trials.seeds.integer(0, Purpose.EXPLAIN_ROWS)
        pick = (
            partial(self.sampler.pick, trials.table, trials.target, seed) if self.sampler else None
        )
        return replace(trials, pick_explained=pick)


@dataclass(repr=False, eq=False)
class BorutaShap(BaseEstimator):
    """Boruta with SHAP, gini or permutation importance, and Bonferroni over the active columns."""

    model: Any = None
    importance_measure: str = "Shap"
    classification: bool = True
    percentile: float = 100
    pvalue: float = 0.05
    device: str = field(default="auto", kw_only=True)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        n_trials: int = 20,
        random_state: Any = 0,
        sample: bool = False,
        train_or_test: str = "test",
        normalize: bool = True,
        verbose: bool = True,
        stratify: Any = None,
        *,
        sample_fraction: float | None = None,
    ) -> "BorutaShap":
        params.check_option(
            "importance_measure", str(self.importance_measure).lower(), list(_MEASURES)
        )
        params.check_option("train_or_test", str(train_or_test).lower(), ("train", "test"))
        params.check_range("pvalue", self.pvalue, 0, 1)
        params.check_range("sample_fraction", sample_fraction, 0, 1, None, closed=True)
        if stratify is not None and not self.classification:
            raise ValueError("stratify needs classification=True")
        cv: Any = _TEST_SHARE if train_or_test.lower() == "test" else None
        if cv and stratify is not None:
            cv = LabelledSplits(StratifiedShuffleSplit(1, test_size=cv), to_host(stratify))
        task = "classification" if self.classification else "regression"
        selector = ClassicBoruta(
            self._default_model(MemoryReader(X)) if self.model is None else self.model,
            task=task if self.model is None else "auto",
            importance=_MEASURES[self.importance_measure.lower()],
            cv=cv,
            n_trials=n_trials,
            alpha=self.pvalue,
            percentile=self.percentile,
            correction="bonferroni-active",
            device=self.device,
            random_state=random_state,
            **CLASSIC,
        )
        sampler = RepresentativeRows(sample_fraction) if sample or sample_fraction else None
        past: list[tuple[Plan, Outcome]] = []
        fit_with(selector, _BorutaShapMethod, X, y, sample_weight, sampler=sampler, past=past)

        self._selector, self.starting_X = selector, X
        self.all_columns = selector.results_.index.to_numpy()
        self._record_histories(past, normalize)
        self._record_decisions()
        if verbose:
            self._print(self.accepted, "confirmed important")
            self._print(self.rejected, "confirmed unimportant")
            self._print(self.tentative, "remain tentative")
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_selector" in vars(self)

    def Subset(self, tentative: bool = False) -> Any:
        """The accepted columns of the training table, with the tentative ones on request."""
        check_is_fitted(self)
        kept = self._selector.results_["decision"].isin(["selected", *["tentative"] * tentative])
        return take_columns(self.starting_X, MemoryReader(self.starting_X), np.flatnonzero(kept))

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._selector.transform(X)

    def TentativeRoughFix(self) -> None:
        """Accept each tentative column whose median is above that of the largest shadow."""
        check_is_fitted(self)
        results, medians = self._selector.results_.copy(), self.history_x[1:].median().to_numpy()
        wins = medians[: len(results)] > medians[len(results)]
        undecided = results["decision"] == "tentative"
        results.loc[undecided, "decision"] = np.where(wins, "selected", "rejected")[undecided]
        self._selector._adopt(results)
        self._record_decisions()
        self._print(list(results.index[undecided & wins]), "were tentative and are now accepted")
        self._print(list(results.index[undecided & ~wins]), "were tentative and are now rejected")

    def results_to_csv(self, filename: str = "feature_importance") -> None:
        with replacing(Path(f"{filename}.csv")) as draft:
            write_delimited(self._table(), draft)

    def plot(
        self,
        X_rotation: float = 90,
        X_size: float = 8,
        figsize: tuple[float, float] = (12, 8),
        y_scale: str = "log",
        which_features: str = "all",
        display: bool = True,
    ) -> Any:
        from matplotlib import pyplot

        params.check_option(
            "which_features", which_features.lower(), ("all", "accepted", "tentative", "rejected")
        )
        table = self._table()
        if which_features.lower() != "all":
            table = table[table["Decision"].isin([which_features.capitalize(), "Shadow"])]
        values = self.history_x.to_numpy()[1:, table.index]
        if y_scale == "log" and np.nanmin(values) <= 0:
            values = values - np.nanmin(values) + 0.01
        figure, ax = pyplot.subplots(figsize=figsize, layout="constrained")
        boxes = ax.boxplot([column[np.isfinite(column)] for column in values.T], patch_artist=True)
        for box, decision in zip(boxes["boxes"], table["Decision"], strict=True):
            box.set_facecolor(_COLOURS[decision])
        labels = table["Features"].map(str)
        ax.set_xticks(
            range(1, len(table) + 1), labels, rotation=X_rotation, size=X_size, parse_math=False
        )
        ax.set(yscale=y_scale, title="Feature Importance", xlabel="Features", ylabel="Importance")
        if display:
            pyplot.show()
        else:
            pyplot.close(figure)
        return ax

    def _default_model(self, source: Reader) -> Any:
        backend = choose_backend(self.device, source.data, source.n_rows * source.n_columns, None)
        if backend.name == "cpu":
            return RandomForestClassifier() if self.classification else RandomForestRegressor()
        # scikit-learn tries the square root of the columns for classes, and all for quantities.
        tried = (2 * source.n_columns) ** -0.5 if self.classification else 1
        return (xgboost.XGBClassifier if self.classification else xgboost.XGBRegressor)(
            n_estimators=1,
            num_parallel_tree=100,
            learning_rate=1,
            max_depth=12,
            subsample=0.63,
            colsample_bynode=tried,
            reg_lambda=1e-5,
            enable_categorical=False,
        )

    def _record_histories(self, past: list[tuple[Plan, Outcome]], normalize: bool) -> None:
        """As in the original, each history starts with a row of zeros."""
        selector, n_columns = self._selector, len(self.all_columns)
        real, shadows = np.full((2, len(past) + 1, n_columns), np.nan)
        figures = np.zeros((len(real), len(_SHADOW_FIGURES)))
        real[0] = shadows[0] = 0
        usable = np.flatnonzero(selector.results_["reason"] == "")
        for trial, (plan, outcome) in enumerate(past, 1):
            columns, sources = usable[list(plan.columns)], usable[list(plan.probes)]
            scores = np.concatenate([outcome.real, outcome.probes])
            if normalize:
                scores = (scores - scores.mean()) / (scores.std() or 1)
            real[trial, columns], shadows[trial, sources] = np.split(scores, [len(columns)])
            figures[trial] = [figure(scores[len(columns) :]) for figure in _SHADOW_FIGURES.values()]
        names = [*self.all_columns, *(f"{name}_Shadow" for name in _SHADOW_FIGURES)]
        self.history_x = pd.DataFrame(
            np.hstack([real, figures]), columns=pd.Index(names, tupleize_cols=False)
        )
        self.history_shadow = shadows
        hits = selector.history_.to_numpy() > selector.threshold_history_.to_numpy()[:, None]
        self.history_hits = np.vstack([np.zeros(n_columns), hits.cumsum(axis=0)])
        self.hits = self.history_hits[-1]
        results = selector.results_
        self.accepted_columns, self.rejected_columns = (
            [
                self.all_columns[
                    (results["decision"] == decision) & (results["decided_at"] <= trial)
                ]
                for trial in range(1, len(real))
            ]
            for decision in ("selected", "rejected")
        )
        self.features_to_remove = self.all_columns[results["decision"] == "rejected"]

    def _record_decisions(self) -> None:
        selector = self._selector
        self.accepted, self.rejected = selector.selected_, selector.rejected_
        self.tentative = selector.tentative_

    def _table(self) -> pd.DataFrame:
        """Indexed by position in `history_x`."""
        check_is_fitted(self)
        history = self.history_x.iloc[1:]
        decisions = self._selector.results_["decision"].map(_DECISIONS)
        table = {
            "Features": history.columns,
            "Average Feature Importance": history.mean().to_numpy(),
            "Standard Deviation Importance": history.std().to_numpy(),
            "Decision": [*decisions, *["Shadow"] * len(_SHADOW_FIGURES)],
        }
        return pd.DataFrame(table).sort_values("Average Feature Importance", ascending=False)

    @staticmethod
    def _print(names: list[Hashable], what: str) -> None:
        print(f"{len(names)} attributes {what}: {names}")
