"""Nested cross-validation: selects afresh in each outer fold, and scores on the rows left out."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from gpusel._assess.refits import binned_once, check_repeatable, refit_on_parts
from gpusel._backend.containers import to_host
from gpusel._display.answers import comparison_lines
from gpusel._display.summary import Summary
from gpusel._log import RunLog
from gpusel._methods.minimal import MinimalMethod
from gpusel._models.libraries import check_model
from gpusel._models.own_learner import thorough_boosting
from gpusel._plan import Plan
from gpusel._run.data import FitData
from gpusel._run.executor import Executor
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.result import Comparison
from gpusel._run.run import open_run
from gpusel._run.settings import Settings
from gpusel._run.setup import Setup
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._stats import falls_significantly
from gpusel._table.units import named_columns
from gpusel._trial.scoring import NO_FOLD_SCORED, score_name
from gpusel._types import Ints, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The outer folds only train and score models, so all that serves a selection is switched off.
_SCORING_ONLY: dict[str, Any] = {
    "importance": "model",
    "explainer": "auto",
    "screens": False,
    "shortlist": False,
    "keep": None,
    "blocks": None,
    "max_features": None,
}


class _ScoringMethod(MinimalMethod):
    """Lends the outer folds a minimal set's trials, which score held-out rows. No rule is run."""

    balances_targets = False  # The scores are those of the model as its user would train it.

    is_faithful = True

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        return thorough_boosting(n_rows, n_columns)


class _Split(NamedTuple):
    """The rows of one outer fold, on the host."""

    train: Ints
    held_out: Ints


class _Selection(NamedTuple):
    """The columns that were selected on one fold's training rows."""

    mask: Mask
    names: list[Hashable]


class Evaluation(Comparison):
    """The result of `evaluate`: held-out scores with and without selection. Larger is better.

    Attributes
    ----------
    score_all, score_selected : float
        The means over the folds of a model's score on all columns, and on the selected ones.
    difference, difference_se : float
        The mean of `score_selected` minus `score_all`, and its standard error over the folds.
    difference_interval : tuple of two floats
        The lowest and highest difference that the folds leave plausible, at 95%. It allows for
        the training rows that they share.
    score_kept : float or None
        The score of the kept or given columns alone, if there are any.
    folds : DataFrame
        A row for each fold, with those scores, their ``difference``, ``n_selected`` and the
        ``selected`` columns.

    Examples
    --------
    >>> import numpy as np
    >>> import gpusel
    >>> X = np.random.default_rng(0).normal(size=(300, 5))
    >>> y = X[:, 0] + X[:, 1] > 0
    >>> selector = gpusel.BorutaShap(max_features=2, random_state=0)
    >>> evaluation = gpusel.evaluate(selector, X, y, cv=3)
    >>> evaluation.folds["n_selected"].tolist()
    [2, 2, 2]
    >>> lowest, highest = evaluation.difference_interval
    >>> lowest <= evaluation.difference <= highest
    True
    """

    __module__ = "gpusel"

    def summary(self) -> str:
        """Return the scores, and what their difference means, in plain words."""
        return Summary("\n".join(comparison_lines(self)))

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each fold's two scores, side by side."""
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
    periods: Any = None,
) -> Evaluation:
    """Score a selection on rows that it never saw, beside the same model on all columns.

    Parameters
    ----------
    selector : one of gpusel's selectors
        It is not changed. A clone of it selects again on each fold's training rows.
    X, y, sample_weight, groups, exposure, offset, periods
        These are as in a selector's ``fit``. No fold divides a group.
    model : estimator, optional
        The model that is scored. By default it is the selector's, or else gpusel's own.
    scoring : str or scorer, optional
        A scikit-learn scorer or its name. By default it is the selector's, or else the task's own.
    cv : splitter, int or float, default=5
        The outer folds. With periods, a number or a share holds out whole periods, and scores them
        by a model of the earlier ones. If the selector is `time_ordered` and there are no periods
        or groups, a number does the same with stretches of rows.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn.linear_model import Ridge
    >>> import gpusel
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
    >>> y = X["a"] + X["b"] + 0.5 * rng.normal(size=300)
    >>> selector = gpusel.BorutaShap(max_features=2, random_state=0)
    >>> evaluation = gpusel.evaluate(selector, X, y, model=Ridge(), cv=3)
    >>> evaluation.folds["selected"].tolist()
    [['a', 'b'], ['a', 'b'], ['a', 'b']]
    >>> print(f"R2 of {evaluation.score_selected:.1f}, and {evaluation.score_all:.1f} with all")
    R2 of 0.9, and 0.9 with all
    """
    check_repeatable("evaluate", selector, X)
    if scoring is None:
        scoring = getattr(selector, "scoring", None)
    if model is None:
        model = selector.model
    _check_arguments(model, scoring, cv)

    data = selector._resolve(FitData(X, y, sample_weight, groups, exposure, offset, periods))
    data = binned_once(selector, data)
    selection_settings = selector._settings()
    goes_by_period = periods is not None and isinstance(cv, Real)
    is_forecast = goes_by_period or (selection_settings.time_ordered and groups is None)
    if is_forecast and not goes_by_period and isinstance(cv, Integral):
        cv = TimeSeriesSplit(cv)

    method = _ScoringMethod(scoring=scoring)
    scoring_settings = selector._settings(model=model, cv=cv, method=method, **_SCORING_ONLY)
    executor = Executor(scoring_settings, data)
    if goes_by_period and executor.target.periods and not executor.target.periods.are_several:
        raise ValueError("periods puts every row in the same period, so none is left to score.")
    with executor.backend.activated():
        setup, splits = _prepare_outer_folds(scoring_settings, executor)

    selections = _select_in_each_fold(selector, data, setup, splits)
    column_sets = _column_sets(setup, selection_settings, selections, is_forecast)
    with executor.backend.activated():
        scores = _score_column_sets(setup, column_sets)
    return _evaluation_of(scores, selections, splits, setup, scoring)


def _check_arguments(model: Any, scoring: Any, cv: Any) -> None:
    if model is not None:
        check_model(model)
    params.check_scoring(scoring)
    params.check_folds(cv)


def _prepare_outer_folds(settings: Settings, executor: Executor) -> tuple[Setup, list[_Split]]:
    """Return the setup whose trials score the outer folds, and the rows of those folds."""
    with open_run(settings, executor) as run:
        # Without repairs, levels are not encoded. That would look at the target of held-out rows.
        table = bin_table(run)
        if run.choices.training.is_faithful:  # A model that samples columns counts constant ones.
            table = replace(table, constant=table.empty)
        setup = prepare(run, table, read_target(run), repairs=False)
        splitter = setup.splitter()
        splits = []
        for fold in range(splitter.n_splits):
            train, held_out = splitter.split(fold)
            assert held_out is not None
            splits.append(_Split(to_host(train.indices), to_host(held_out.indices)))
    return setup, splits


def _select_in_each_fold(
    selector: Selector, data: FitData, setup: Setup, splits: list[_Split]
) -> list[_Selection]:
    """Return what a clone of the selector selects on each fold's training rows."""
    # The task is fixed, as a fold's own rows could make "auto" come to another one.
    template = clone(selector).set_params(random_state=setup.seeds.entropy, task=setup.target.task)
    training_rows = (setup.target.source_positions(split.train) for split in splits)
    return [
        _Selection(refitted.support_, refitted.selected_)
        for refitted in refit_on_parts(template, data, training_rows, "fold")
    ]


def _column_sets(
    setup: Setup, settings: Settings, selections: list[_Selection], is_forecast: bool
) -> dict[str, list[Mask]]:
    """Return the columns to score in each fold, under the name that their score will have.

    `settings` are those of the selection, which name the kept columns.
    """
    names = setup.table.names
    n_folds = len(selections)
    column_sets = {
        "score_all": [np.ones(len(names), bool)] * n_folds,
        "score_selected": [selection.mask for selection in selections],
    }
    is_kept = named_columns(names, settings.keep, settings.blocks, settings.given_columns).kept
    if is_kept.any():
        column_sets["score_kept"] = [is_kept] * n_folds
    if is_forecast:
        column_sets["chance"] = [np.zeros(len(names), bool)] * n_folds
    return column_sets


def _score_column_sets(setup: Setup, column_sets: dict[str, list[Mask]]) -> pd.DataFrame:
    """Return the held-out scores, with a row for each fold and a column for each name.

    A set of columns that comes twice in a fold is fitted once.
    """
    table = setup.table
    plans_by_name = {
        name: [
            Plan(fold, tuple(np.flatnonzero(mask[table.usable]).tolist()), probes=())
            for fold, mask in enumerate(masks)
        ]
        for name, masks in column_sets.items()
    }
    distinct_plans = list(dict.fromkeys(chain.from_iterable(plans_by_name.values())))
    distinct_scores = setup.map_trials(
        lambda trials, plan: trials.score(plan, RunLog(table.backend.synchronize)), distinct_plans
    )

    score_of_plan = dict(zip(distinct_plans, distinct_scores, strict=True))
    scores = pd.DataFrame(
        {name: [score_of_plan[plan] for plan in plans] for name, plans in plans_by_name.items()}
    )
    return scores.set_axis(pd.RangeIndex(1, len(scores) + 1, name="fold"))


def _evaluation_of(
    scores: pd.DataFrame,
    selections: list[_Selection],
    splits: list[_Split],
    setup: Setup,
    scoring: Any,
) -> Evaluation:
    """Return the result that the user reads. Raise ValueError if no fold has a score."""
    folds = scores.drop(columns="chance", errors="ignore").assign(
        difference=scores["score_selected"] - scores["score_all"],
        n_selected=[len(selection.names) for selection in selections],
        selected=[selection.names for selection in selections],
    )
    if folds["difference"].isna().all():
        raise ValueError(NO_FOLD_SCORED)

    falls_with_time = False
    if "chance" in scores:  # Only the folds of a forecast have it.
        gains_over_chance = (scores["score_selected"] - scores["chance"]).dropna()
        falls_with_time = falls_significantly(gains_over_chance.to_numpy())

    size_ratios = [len(split.held_out) / len(split.train) for split in splits]
    return Evaluation(
        folds=to_host(folds),
        score_name=score_name(scoring, setup.target.task),
        n_columns=len(setup.table.names),
        held_out_per_trained=float(np.mean(size_ratios)),
        falls_with_time=falls_with_time,
    )
