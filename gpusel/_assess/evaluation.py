"""Repeats a whole selection inside each outer fold, and scores it on the rows left out."""

from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from gpusel._assess.refits import check_repeatable, held, refits
from gpusel._backend.containers import to_host
from gpusel._display.answers import comparison_lines
from gpusel._display.summary import Summary
from gpusel._log import RunLog
from gpusel._methods.minimal import MinimalMethod
from gpusel._models.libraries import check_model
from gpusel._models.training import thorough_boosting
from gpusel._plan import Plan
from gpusel._run.data import FitData
from gpusel._run.executor import Executor
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.result import Comparison
from gpusel._run.run import open_run
from gpusel._run.setup import Setup
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._stats import falls
from gpusel._table.units import named_columns
from gpusel._trial.scoring import NO_FOLD_SCORED, score_name
from gpusel._types import Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_ONLY_SCORES: dict[str, Any] = {"importance": "model", "explainer": "auto", "screens": False}
_ONLY_SCORES |= {"keep": None, "blocks": None, "max_features": None, "shortlist": False}


class _Scoring(MinimalMethod):
    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        return thorough_boosting(n_rows, n_columns)


class Evaluation(Comparison):
    """What a selection costs on rows that it never saw. Larger scores are better.

    Attributes
    ----------
    score_all, score_selected : float
        The means over the folds of a model's score on all columns, and on the selected ones.
    difference, difference_se : float
        The mean of selected less all, and its standard error over the folds.
    difference_interval : tuple of two floats
        The lowest and highest difference that the folds leave plausible, at 95%. It allows for
        the training rows that they share.
    score_kept : float or None
        The score of the kept or given columns alone, if there are any.
    folds : DataFrame
        For each fold: those scores, their ``difference``, ``n_selected`` and the ``selected``
        columns.
    """

    __module__ = "gpusel"

    def summary(self) -> str:
        """The scores, and what their difference means, in plain words."""
        return Summary("\n".join(comparison_lines(self)))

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
    model = selector.model if model is None else model
    if model is not None:
        check_model(model)
    params.check_scoring(scoring)
    params.check_folds(cv)
    data, own = (
        held(selector, FitData(X, y, sample_weight, groups, exposure, offset)),
        selector._settings(),
    )
    looks_ahead = own.time_ordered and groups is None
    cv = TimeSeriesSplit(cv) if looks_ahead and isinstance(cv, int | np.integer) else cv
    scored = {"model": model, "cv": cv, "method": _Scoring(scoring=scoring), **_ONLY_SCORES}
    settings = selector._settings(**scored)
    executor = Executor(settings, data)
    with executor.backend.activated(), open_run(settings, executor) as run:
        # Levels are not encoded: that would look at the target of held-out rows.
        setup = prepare(run, bin_table(run), read_target(run), repairs=False)
        splitter, table = setup.splitter(), setup.table
        splits = [
            [to_host(part.indices) for part in splitter.split(at) if part]
            for at in range(splitter.n_splits)
        ]

    # A fold's own rows could make "auto" come to another task.
    settled = clone(selector).set_params(random_state=setup.seeds.entropy, task=setup.target.task)
    parts = (setup.target.in_source(train) for train, _ in splits)
    chosen = [(each.support_, each.selected_) for each in refits(settled, data, parts, "fold")]
    kept = named_columns(table.names, own.keep, own.blocks, own.given_columns)[0]
    sets = {
        "score_all": [np.ones_like(kept)] * len(splits),
        "score_selected": [mask for mask, _ in chosen],
    }
    sets |= {"score_kept": [kept] * len(splits)} if kept.any() else {}
    sets |= {"chance": [np.zeros_like(kept)] * len(splits)} if looks_ahead else {}
    with executor.backend.activated():
        folds = _scores(setup, sets)

    skills = (folds["score_selected"] - folds.pop("chance")).dropna() if looks_ahead else []
    more = {"difference": folds["score_selected"] - folds["score_all"]}
    more |= {
        "n_selected": [len(names) for _, names in chosen],
        "selected": [names for _, names in chosen],
    }
    folds = folds.assign(**more)
    if folds["difference"].isna().all():
        raise ValueError(NO_FOLD_SCORED)
    overlap = float(np.mean([len(test) / len(train) for train, test in splits]))
    name = score_name(scoring, setup.target.task)
    return Evaluation(to_host(folds), name, len(table.names), overlap, falls(np.array(skills)))


def _scores(setup: Setup, sets: dict[str, list[Mask]]) -> pd.DataFrame:
    """Of each fold's set of columns, under each name. A set that comes twice is fitted once."""
    table = setup.table
    plans = {
        name: [
            Plan(fold, tuple(np.flatnonzero(mask[table.usable]).tolist()), ())
            for fold, mask in enumerate(masks)
        ]
        for name, masks in sets.items()
    }
    distinct = list(dict.fromkeys(chain(*plans.values())))
    found = setup.map_trials(
        lambda trials, plan: trials.score(plan, RunLog(table.backend.synchronize)), distinct
    )
    scores = dict(zip(distinct, found, strict=True))
    folds = pd.DataFrame({name: [scores[plan] for plan in own] for name, own in plans.items()})
    return folds.set_axis(pd.RangeIndex(1, len(folds) + 1, name="fold"))
