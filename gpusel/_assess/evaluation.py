"""Repeats a whole selection inside each outer fold, and scores it on the rows left out."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from gpusel._assess.refits import check_repeatable, refits
from gpusel._backend.containers import to_host
from gpusel._display.summary import summarise_comparison
from gpusel._run.comparison import Comparison
from gpusel._run.scores import OuterFolds
from gpusel._selectors.base import Selector
from gpusel._selectors.minimal import MinimalSet
from gpusel._trial.scoring import NO_FOLD_SCORED, score_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHARED = ("task", "train_rows", "time_ordered", "device", "random_state", "n_jobs")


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
        from gpusel._display.score_plots import plot_comparison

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
    settings = {name: getattr(selector, name) for name in _SHARED} | {"scoring": scoring, "cv": cv}
    model = selector.model if model is None else model
    spec = MinimalSet(model, importance="model", screens=False, **settings)._spec()
    data = X, y, sample_weight, groups, exposure, offset
    outer = OuterFolds.of(spec, *data)
    table, records = outer.trials.table, []
    # A fold's own rows could make "auto" come to another task.
    settled = clone(selector).set_params(random_state=outer.seed, task=table.rows.task)
    for fold, fitted in enumerate(refits(settled, data, outer.training_rows(), "fold")):
        scores = (
            outer.score(fold, np.ones_like(fitted.support_)),
            outer.score(fold, fitted.support_),
        )
        records.append((*scores, scores[1] - scores[0], len(fitted.selected_), fitted.selected_))
    folds = pd.DataFrame(
        records,
        pd.RangeIndex(1, len(records) + 1, name="fold"),
        ["score_all", "score_selected", "difference", "n_selected", "selected"],
    )
    if folds["difference"].isna().all():
        raise ValueError(NO_FOLD_SCORED)
    return Evaluation(to_host(folds), score_name(scoring, table.rows.task), len(table.names))
