"""Repeats a whole selection inside each outer fold, and scores it on the rows left out."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from gpusel._assess.refits import check_repeatable, held, refits
from gpusel._backend.containers import to_host
from gpusel._backend.host import despite_a_fork
from gpusel._display.summary import summarise_comparison
from gpusel._log import RunLog
from gpusel._methods.minimal import MinimalMethod
from gpusel._models.libraries import check_model
from gpusel._plan import Plan
from gpusel._run.executor import Executor
from gpusel._run.prepare import prepare
from gpusel._run.result import Comparison
from gpusel._run.spec import FitData, RunSpec
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._trial.folds import NO_FOLD_SCORED, FoldTrials, score_name
from gpusel._types import Ints, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_ONLY_SCORES: dict[str, Any] = {"importance": "model", "explainer": "auto", "screens": False}
_ONLY_SCORES |= {"keep": None, "blocks": None, "max_features": None, "shortlist": False}


class Evaluation(Comparison):
    """What a selection costs on rows that it never saw. Larger scores are better.

    Attributes
    ----------
    score_all, score_selected : float
        The means over the folds of a model's score on all columns, and on the selected ones.
    difference, difference_se : float
        The mean of selected less all, and its standard error over the folds.
    folds : DataFrame
        For each fold: ``score_all``, ``score_selected``, ``difference``, ``n_selected`` and the
        ``selected`` columns.
    """

    __module__ = "gpusel"

    def summary(self) -> str:
        """The scores, and what their difference means, in plain words."""
        return summarise_comparison(self)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each fold's two scores, side by side."""
        from gpusel._display.plots import plot_comparison

        return plot_comparison(self, ax)


def evaluate(
    selector: Selector,
    X: Any,
    y: Any,
    *,
    model: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
    offset: Any = None,
) -> Evaluation:
    """Score a selection on rows that it never saw, beside the same model on all columns.

    Parameters
    ----------
    selector : one of gpusel's selectors
        It is left as it is: a clone selects afresh on each fold's training rows.
    X, y, sample_weight, groups, exposure, offset
        As for ``fit``. No fold divides a group.
    model : estimator, optional
        The model that is scored; by default the selector's, or else gpusel's own.
    scoring : str or scorer, optional
        scikit-learn's. By default the selector's, or else the task's own.
    cv : splitter, int or float, default=5
        With the selector's `time_ordered` and no groups, each of so many folds is scored by a
        model of the rows before it.
    """
    check_repeatable("evaluate", selector, X)
    scoring = getattr(selector, "scoring", None) if scoring is None else scoring
    model = selector.model if model is None else model
    if model is not None:
        check_model(model)
    params.check_scoring(scoring)
    params.check_folds(cv)
    scored = {"model": model, "cv": cv, "method": MinimalMethod(scoring=scoring)}
    data = held(selector, FitData(X, y, sample_weight, groups, exposure, offset))
    trials, records = _outer_trials(replace(selector._spec(), **scored | _ONLY_SCORES), data), []
    table, log = trials.table, RunLog(trials.table.backend.synchronize)

    def training_rows(fold: int) -> Ints:
        with table.backend.activated():
            return table.rows.in_source(to_host(trials.splitter.split(fold)[0].indices))

    def score(fold: int, support: Mask) -> float:
        plan = Plan(fold, tuple(np.flatnonzero(support[table.usable]).tolist()), ())
        with table.backend.activated():
            return despite_a_fork(trials.score, plan, log)

    # A fold's own rows could make "auto" come to another task.
    settled = clone(selector).set_params(random_state=trials.seeds.entropy, task=table.rows.task)
    parts = map(training_rows, range(trials.splitter.n_splits))
    for fold, fitted in enumerate(refits(settled, data, parts, "fold")):
        scores = score(fold, np.ones_like(fitted.support_)), score(fold, fitted.support_)
        records.append((*scores, scores[1] - scores[0], len(fitted.selected_), fitted.selected_))
    folds = pd.DataFrame(
        records,
        pd.RangeIndex(1, len(records) + 1, name="fold"),
        ["score_all", "score_selected", "difference", "n_selected", "selected"],
    )
    if folds["difference"].isna().all():
        raise ValueError(NO_FOLD_SCORED)
    return Evaluation(to_host(folds), score_name(scoring, table.rows.task), len(table.names))


def _outer_trials(spec: RunSpec, data: FitData) -> FoldTrials:
    """The table is not repaired: that would look at the target of held-out rows."""
    if spec.time_ordered and data.groups is None and isinstance(spec.cv, int | np.integer):
        spec = replace(spec, cv=TimeSeriesSplit(spec.cv))
    executor = Executor(spec, data)
    with executor.backend.activated():
        return cast(FoldTrials, prepare(spec, executor, repairs=False).trials())
