"""Which columns go where the size is fixed, and which size is enough where it is not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest

from gpusel import MinimalSet
from gpusel._methods.elimination import EliminationRule
from gpusel._methods.path_size import optimism, smallest_good_size
from gpusel._models import binned
from gpusel._plan import Outcome
from gpusel._trial.folds import FoldTrials
from tests.tables import make_frame, quick


@pytest.fixture
def script(monkeypatch):
    """Return a function that replaces all fits by a script, and returns the list of their plans.

    Its argument `score` takes the columns' letters and the fold, and returns None for a fit that
    fails. Later columns always have the larger rises.
    """

    def install(score):
        def run(self, plan, log):
            plans.append(plan)
            letters = "".join("abcdefg"[column] for column in sorted(plan.columns))
            fold_score = score(letters, plan.fold)
            if fold_score is None:
                return Outcome(np.zeros(len(plan.columns)), np.empty(0), failure="singular")
            return Outcome(np.add(plan.columns, 1.0), np.empty(0), fold_score)

        plans = []
        monkeypatch.setattr(FoldTrials, "run", run)
        return plans

    return install


def three_of_four(**options):
    X, y = make_frame()
    return quick(MinimalSet, screen=None, n_features=3, **options).fit(X.iloc[:, :4], y)


@pytest.mark.parametrize(
    ("incumbent", "rival", "expected", "n_fits"),
    [
        ([0.7] * 5, [0.75] * 5, "abd", 17),
        ([0.7] * 5, [0.8, 0.7, 0.65, 0.65, 0.75], "bcd", 17),
        ([0.7] * 5, [0.65] * 5, "bcd", 13),
        ([0.799] * 5, [0.9] * 5, "bcd", 10),
        ([0.7] * 5, [0.75, None, 0.75, 0.75, 0.75], "bcd", 14),
        ([np.nan, 0.7, 0.7, 0.7, 0.7], [np.nan, 0.75, 0.75, 0.75, 0.75], "abd", 19),
        ([0.7], [0.75], "abd", 5),
    ],
    ids=["better", "lucky", "worse", "little lost", "fails", "a fold has no score", "one fold"],
)
def test_new_fits_overrule_the_rises_only_surely(incumbent, rival, expected, n_fits, script):
    scores = {"abcd": [0.8] * 5, "bcd": incumbent, "abd": rival}
    plans = script(lambda columns, fold: scores.get(columns, [0.5] * 5)[fold])
    halves = np.split(np.arange(400), 2)
    selector = three_of_four(cv=[halves] * len(incumbent))
    assert "".join(selector.selected_) == expected
    assert len(plans) == n_fits
    assert selector.path_["score"][3] == pytest.approx(np.nanmean(scores[expected]))
    assert selector.path_["removed"][3] == sorted(set("abcd") - set(expected))
    assert "".join(selector.history_.iloc[-1].dropna().index) == expected
    assert selector.warnings_ == []


def test_a_block_is_only_exchanged_for_one_as_wide(script):
    plans = script(lambda columns, _: 0.9 if "a" in columns else 0.5)
    assert three_of_four(blocks={"B": ["c", "d"]}).selected_ == ["a", "c", "d"]
    assert {len(plan.columns) for plan in plans} == {3, 4}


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
    assert totals[-1] == len(plans) > selector.n_trials_


def with_a_square(rng):
    """The model leans on the square, but new trees can make it of its root."""
    X = pd.DataFrame(rng.uniform(-2, 2, (600, 2)), columns=["root", "other"])
    X["square"] = X["root"] ** 2
    return X, X @ [1.5, 1, 1.8] + 0.3 * rng.normal(size=len(X))


def test_a_column_that_new_trees_recover_goes_first(device, rng):
    X, y = with_a_square(rng)
    options = {"screen": None, "cv": 3, "device": device.name}
    assert quick(MinimalSet, **options).fit(X, y).path_["removed"][2] == ["other"]
    assert quick(MinimalSet, n_features=2, **options).fit(X, y).selected_ == ["root", "other"]


def test_a_race_goes_on_from_any_line_of_a_checkpoint(rng, tmp_path):
    X, y = with_a_square(rng)
    path = tmp_path / "run.jsonl"
    selector = quick(MinimalSet, screen=None, cv=3, n_features=2)
    whole = selector.fit(X, y, checkpoint=path).path_
    lines = path.read_bytes().splitlines(keepends=True)
    assert len(lines) > selector.n_trials_ + 3
    for n_lines in range(selector.n_trials_, len(lines) + 1):
        path.write_bytes(b"".join(lines[:n_lines]))
        assert selector.set_params(n_jobs=2).fit(X, y, checkpoint=path).path_.equals(whole)
        assert path.read_bytes() == b"".join(lines)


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


def test_a_lucky_size_after_a_dip_sets_no_bar():
    assert (
        smallest_good_size(np.array([0.8, 0.78, 0.78, 0.805]), np.array([1e-3, 1e-3, 1e-3, 0])) == 0
    )
    assert smallest_good_size(np.array([0.803, 0.8, 0.7]), np.array([0.01, 0, 0.01])) == 1


def test_watched_rows_stop_the_trees_alike_in_either_kind_of_matrix(device, monkeypatch):
    X, y = make_frame()
    X = X.assign(a=X["a"].mask(X["d"] > 1), b=pd.qcut(X["b"], 4, list("wxyz")))
    selector = quick(MinimalSet, screen=None, n_features=7, cv=2, device=device.name)
    plain = selector.fit(X, y).history_
    monkeypatch.setattr(binned, "_MAX_PLAIN_CELLS", 0)
    assert selector.fit(X, y).history_.equals(plain)
