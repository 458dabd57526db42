"""The stand-ins for the BorutaShap class and the `load_data` function of the BorutaShap package."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.base import BaseEstimator
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.utils.validation import check_is_fitted

from gpusel._backend.containers import to_host
from gpusel._display.output import replacing, write_delimited
from gpusel._findings import AfterScreens, Rule
from gpusel._methods.boruta import BorutaMethod
from gpusel._methods.published_boruta import PublishedRule
from gpusel._plan import Outcome, Plan, Purpose, Seeds
from gpusel._readers.memory import MemoryReader
from gpusel._run.data import FitData
from gpusel._selectors import params
from gpusel._selectors.boruta import BorutaShap as BorutaShapSelector
from gpusel._selectors.transform import take_columns
from gpusel._trial.trials import Trials
from gpusel._types import Ints
from gpusel.compat._boruta_shap_forest import default_forest
from gpusel.compat._boruta_shap_history import (
    TrialRecord,
    cumulative_hits,
    decided_by_trial,
    draw_boxes,
    importance_histories,
    importance_table,
)
from gpusel.compat._classic import CLASSIC_BORUTA_PARAMETERS, LabelledSplits, fit_with_method
from gpusel.compat._row_sample import RepresentativeRows

# gpusel's `importance` for each of the original's measures.
_IMPORTANCE_OF_MEASURE = {"shap": "shap", "gini": "model", "perm": "permutation"}

# The share of the rows that the original holds out under `train_or_test="test"`.
_HELD_OUT_SHARE = 0.3


def load_data(data_type: str = "classification") -> tuple[pd.DataFrame, "pd.Series[Any]"]:
    """Return the table and the target of one of scikit-learn's small data sets.

    Parameters
    ----------
    data_type : {"classification", "regression"}, default="classification"
        The first gives the breast-cancer data, and the second the diabetes data.

    Examples
    --------
    >>> from gpusel.compat import load_data
    >>> X, y = load_data("regression")
    >>> X.shape, y.shape
    ((442, 10), (442,))
    """
    params.check_option("data_type", data_type, ("classification", "regression"))
    load = datasets.load_breast_cancer if data_type == "classification" else datasets.load_diabetes
    return load(return_X_y=True, as_frame=True)


class _RecordingRule(PublishedRule):
    """The published rule, which also appends each trial to `record`.

    The original's histories need every shadow's importance, and a selector keeps only thresholds.
    """

    def __init__(
        self, flexibilities: Ints, settings: BorutaMethod, seeds: Seeds, record: TrialRecord
    ) -> None:
        super().__init__(flexibilities, settings, seeds)
        self._record = record

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._record.append((plan, outcome))
        super().observe(plan, outcome)


@dataclass(frozen=True, kw_only=True)
class _BorutaShapMethod(BorutaMethod):
    """Boruta that records its trials, and may explain only a sample of the rows."""

    sampler: RepresentativeRows | None
    record: TrialRecord

    balances_targets = False

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return _RecordingRule(np.zeros_like(flexibilities), self, seeds, self.record)

    def trials_for_plan(self, trials: Trials, plan: Plan) -> Trials:
        pick_rows = None
        if self.sampler is not None:
            seed = trials.seeds.integer(0, Purpose.EXPLAIN_ROWS)
            pick_rows = partial(self.sampler.pick, trials.table, trials.target, seed)
        return replace(trials, pick_explained_rows=pick_rows)


@dataclass(repr=False, eq=False)
class BorutaShap(BaseEstimator):
    """Boruta with SHAP, gini or permutation importance, as in the BorutaShap package.

    Parameters
    ----------
    model : estimator, optional
        None is a random forest: scikit-learn's on the CPU, and XGBoost's on a GPU.
    importance_measure : {"Shap", "gini", "perm"}, default="Shap"
        Mean absolute SHAP values, the model's `feature_importances_`, or permutation importance.
    classification : bool, default=True
        Whether the target holds classes. A given model's own kind decides instead.
    percentile : float, default=100
        The percentile of the shadows' importances that a column must beat for a hit.
    pvalue : float, default=0.05
        The level of the binomial tests on the hits, with Bonferroni over the active columns.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"

    Attributes
    ----------
    accepted, tentative, rejected : list
        Column names in input order.
    hits : ndarray of shape (n_columns,)
        The number of trials in which each column beat the shadows.
    history_x : DataFrame of shape (n_trials + 1, n_columns + 4)
        A row of zeros, and then each trial's importances. The last four columns hold the maximum,
        minimum, mean and median of the shadows'.
    history_shadow, history_hits : ndarray of shape (n_trials + 1, n_columns)
        Likewise the importance of each column's shadow, and each column's hits so far.
    accepted_columns, rejected_columns : list of ndarray
        For each trial, the names of all columns that were so decided by its end.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from gpusel.compat import BorutaShap
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    >>> y = X["a"] + X["b"] > 0
    >>> selector = BorutaShap(RandomForestClassifier(n_estimators=20, max_depth=4))
    >>> selector.fit(X, y, n_trials=10, verbose=False).accepted
    ['a', 'b']
    >>> selector.Subset().shape
    (300, 2)
    """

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
        """Find the columns of `X` that matter for `y`.

        Parameters
        ----------
        X, y, sample_weight
            The table, the target and any weights of the rows.
        n_trials : int, default=20
            The largest number of trials.
        random_state : int or NumPy generator, default=0
        sample : bool, default=False
            Explain only a sample of the rows, whose anomaly scores are like those of all.
        train_or_test : {"test", "train"}, default="test"
            "test" holds out 30% of the rows in each trial, and explains those. "train" trains on
            all rows, and explains them.
        normalize : bool, default=True
            Record each trial's importances as z-scores. It changes no hit.
        verbose : bool, default=True
            Print the decisions.
        stratify : array of shape (n_rows,), optional
            Labels whose shares the splits keep.
        sample_fraction : float, optional
            Fixes the share of the rows in the sample, and implies `sample`.
        """
        measure = str(self.importance_measure).lower()
        explained_part = str(train_or_test).lower()
        params.check_option("importance_measure", measure, list(_IMPORTANCE_OF_MEASURE))
        params.check_option("train_or_test", explained_part, ("train", "test"))
        params.check_range("pvalue", self.pvalue, 0, 1)
        params.check_range("sample_fraction", sample_fraction, 0, 1, None, closed=True)
        if stratify is not None and not self.classification:
            raise ValueError("stratify needs classification=True")

        cv = _cv_for_trials(explained_part, stratify)
        model, task = self._model_and_task(X)
        selector = BorutaShapSelector(
            model,
            task=task,
            importance=_IMPORTANCE_OF_MEASURE[measure],
            cv=cv,
            n_trials=n_trials,
            alpha=self.pvalue,
            percentile=self.percentile,
            correction="bonferroni-active",
            device=self.device,
            random_state=random_state,
            **CLASSIC_BORUTA_PARAMETERS,
        )
        sampler = RepresentativeRows(sample_fraction) if sample or sample_fraction else None
        record: TrialRecord = []
        data = FitData(X, y, sample_weight)
        fit_with_method(selector, data, _BorutaShapMethod, sampler=sampler, record=record)

        self._selector = selector
        self.starting_X = X
        self.all_columns = selector.results_.index.to_numpy()
        self._record_histories(record, normalize)
        self._record_decisions()
        if verbose:
            _print_names(self.accepted, "confirmed important")
            _print_names(self.rejected, "confirmed unimportant")
            _print_names(self.tentative, "remain tentative")
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_selector" in vars(self)

    def Subset(self, tentative: bool = False) -> Any:
        """Return the training table's accepted columns, and its tentative ones on request."""
        check_is_fitted(self)
        wanted_decisions = ["selected", "tentative"] if tentative else ["selected"]
        positions = np.flatnonzero(self._selector.results_["decision"].isin(wanted_decisions))
        return take_columns(self.starting_X, MemoryReader(self.starting_X), positions)

    def transform(self, X: Any) -> Any:
        """Return the accepted columns of `X`, in its own kind of container."""
        check_is_fitted(self)
        return self._selector.transform(X)

    def TentativeRoughFix(self) -> None:
        """Settle the tentative columns, and print what became of them.

        One is accepted if its median importance is above the median of the trials' best shadows.
        """
        check_is_fitted(self)
        results = self._selector.results_.copy()
        n_columns = len(results)
        medians = self.history_x[1:].median().to_numpy()
        median_of_best_shadow = medians[n_columns]  # "Max_Shadow" follows the table's own columns.
        beats_shadows = medians[:n_columns] > median_of_best_shadow

        is_tentative = results["decision"] == "tentative"
        settled = np.where(beats_shadows, "selected", "rejected")
        results.loc[is_tentative, "decision"] = settled[is_tentative]
        self._selector._adopt(results)
        self._record_decisions()

        newly_accepted = list(results.index[is_tentative & beats_shadows])
        newly_rejected = list(results.index[is_tentative & ~beats_shadows])
        _print_names(newly_accepted, "were tentative and are now accepted")
        _print_names(newly_rejected, "were tentative and are now rejected")

    def results_to_csv(self, filename: str = "feature_importance") -> None:
        """Write each column's mean importance, its spread and its decision to `filename`.csv."""
        with replacing(Path(f"{filename}.csv")) as draft:
            write_delimited(self._importance_table(), draft)

    def plot(
        self,
        X_rotation: float = 90,
        X_size: float = 8,
        figsize: tuple[float, float] = (12, 8),
        y_scale: str = "log",
        which_features: str = "all",
        display: bool = True,
    ) -> Any:
        """Draw a box of importances for each column, best first, and return the axes.

        Parameters
        ----------
        X_rotation, X_size : float
            The angle and the font size of the columns' names.
        figsize : tuple of two floats, default=(12, 8)
        y_scale : str, default="log"
            On a log scale, the importances are shifted as far as it takes to make all positive.
        which_features : {"all", "accepted", "tentative", "rejected"}, default="all"
            The shadows' boxes are always drawn.
        display : bool, default=True
            Whether to show the figure.
        """
        from matplotlib import pyplot

        params.check_option(
            "which_features", which_features.lower(), ("all", "accepted", "tentative", "rejected")
        )
        table = self._importance_table()
        if which_features.lower() != "all":
            table = table[table["Decision"].isin([which_features.capitalize(), "Shadow"])]

        figure, ax = pyplot.subplots(figsize=figsize, layout="constrained")
        draw_boxes(
            ax, self.history_x, table, y_scale=y_scale, label_rotation=X_rotation, label_size=X_size
        )
        if display:
            pyplot.show()
        else:
            pyplot.close(figure)
        return ax

    def _model_and_task(self, X: Any) -> tuple[Any, str]:
        if self.model is not None:
            return self.model, "auto"
        task = "classification" if self.classification else "regression"
        return default_forest(MemoryReader(X), self.classification, self.device), task

    def _record_histories(self, record: TrialRecord, normalize: bool) -> None:
        results = self._selector.results_
        self.history_x, self.history_shadow = importance_histories(results, record, normalize)
        self.history_hits = cumulative_hits(self._selector)
        self.hits = self.history_hits[-1]
        self.accepted_columns = decided_by_trial(results, "selected", len(record))
        self.rejected_columns = decided_by_trial(results, "rejected", len(record))
        self.features_to_remove = self.all_columns[results["decision"] == "rejected"]

    def _record_decisions(self) -> None:
        self.accepted = self._selector.selected_
        self.rejected = self._selector.rejected_
        self.tentative = self._selector.tentative_

    def _importance_table(self) -> pd.DataFrame:
        check_is_fitted(self)
        return importance_table(self.history_x, self._selector.results_)


def _cv_for_trials(explained_part: str, labels: Any) -> Any:
    """Return the selector's `cv`. It stratifies by `labels`, if `fit` was given any."""
    if explained_part == "train":
        return None
    if labels is None:
        return _HELD_OUT_SHARE
    splitter = StratifiedShuffleSplit(n_splits=1, test_size=_HELD_OUT_SHARE)
    return LabelledSplits(splitter, to_host(labels))


def _print_names(names: list[Hashable], verdict: str) -> None:
    print(f"{len(names)} attributes {verdict}: {names}")
