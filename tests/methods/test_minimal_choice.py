"""Which size on a path of elimination is enough, and how many fits it takes to tell."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest

from gpusel import MinimalSet
from gpusel._methods.elimination import EliminationRule
from gpusel._methods.path_size import auto_tolerances, optimism
from gpusel._models import binned
from gpusel._plan import Outcome
from gpusel._trial.folds import FoldTrials
from tests.tables import make_frame, quick


@pytest.fixture
def script(monkeypatch):
    """Return a function that replaces all fits by a script, and returns the list of their plans.

    Its argument `score` takes the columns' letters and the fold. Later columns always have the
    larger rises.
    """

    def install(score):
        def run(self, plan, log):
            plans.append(plan)
            letters = "".join("abcdefg"[column] for column in sorted(plan.columns))
            return Outcome(np.add(plan.columns, 1.0), np.empty(0), score(letters, plan.fold))

        plans = []
        monkeypatch.setattr(FoldTrials, "run", run)
        return plans

    return install


def test_the_bar_never_promises_too_few_fits(script, monkeypatch):
    plans = script(lambda columns, _: sum(1 / (ord(letter) - 90) for letter in columns))
    totals = []
    progress = EliminationRule.progress

    def recording_progress(rule):
        votes, total = progress(rule)
        totals.append(total)
        return votes, total

    monkeypatch.setattr(EliminationRule, "progress", recording_progress)
    selector = quick(MinimalSet, screen=None, n_features=2).fit(*make_frame())
    assert totals == sorted(totals, reverse=True)
    assert totals[-1] == len(plans) == selector.n_trials_


@pytest.mark.parametrize(
    ("options", "are_alike", "size"),
    [({}, False, 7), ({}, True, 2), ({"tolerance": 0}, False, 2), ({"screen": None}, False, 2)],
    ids=["distinct", "alike", "a number as tolerance", "not known to be relevant"],
)
def test_on_a_flat_path_only_distinct_relevant_columns_stay(options, are_alike, size, script):
    def score(columns, fold):
        """The path is noisy and all but flat, with its best at two columns and a drop at one."""
        noise = 0.01 * (-1) ** (fold + len(columns))
        loss = 0.1 if len(columns) == 1 else 1e-4 * len(columns)
        return 0.7 + noise - loss

    script(score)
    X, y = make_frame()
    X = X / 10 + X[["a"]].to_numpy() if are_alike else X
    selector = quick(MinimalSet, **{"screen": SelectKBest(k=7), "cv": 2, **options}).fit(X, y)
    assert len(selector.selected_) == size
    assert ("a larger one was selected" in selector.summary()) == (size == 7)
    assert ("do worse on new rows" in selector.explain("a")) == (size == 7)


def test_optimism_follows_what_is_left_to_learn_and_fades_with_rows():
    effective_sizes = np.array([40, 16, 8, 4])
    flat = np.ones(4)
    baseline = optimism(0.5 * flat, effective_sizes, 400)
    np.testing.assert_allclose(baseline, baseline[2] * np.array([0, 0, 1, 2]))
    assert baseline[2] > 0
    np.testing.assert_allclose(optimism(0.9 * flat, effective_sizes, 400), baseline / 5)
    np.testing.assert_allclose(optimism(-500 * flat, effective_sizes, 400), baseline * 1000)
    np.testing.assert_allclose(optimism(0.5 * flat, effective_sizes, 40_000), baseline / 10)


def test_the_best_size_has_the_tolerance_of_those_before_it_and_none_has_a_large_one():
    errors = np.array([0.001, 0, 0.003, 2])
    np.testing.assert_allclose(auto_tolerances(np.full(4, 0.8), errors), [1e-3, 1e-3, 3e-3, 4e-3])
    assert auto_tolerances(np.full(4, -100), errors)[-1] == pytest.approx(0.4)


def test_watched_rows_stop_the_trees_alike_in_either_kind_of_matrix(device, monkeypatch):
    X, y = make_frame()
    X = X.assign(a=X["a"].mask(X["d"] > 1), b=pd.qcut(X["b"], 4, list("wxyz")))
    selector = quick(MinimalSet, screen=None, n_features=7, cv=2, device=device.name)
    plain = selector.fit(X, y).history_
    monkeypatch.setattr(binned, "_MAX_PLAIN_CELLS", 0)
    assert selector.fit(X, y).history_.equals(plain)
