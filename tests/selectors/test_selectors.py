"""One conformance suite for every selector on every backend."""

import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from tqdm import tqdm

from gpusel import Boruta, BorutaShap, PowerShap, SelectionWarning, ShadowFDR
from gpusel._backend.containers import to_host
from tests.tables import SELECTORS, assert_finds_signals, make_frame, make_table, quick

every_selector = pytest.mark.parametrize("kind", SELECTORS)


@every_selector
@pytest.mark.full_learner
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_finds_the_signals(device, kind, task):
    X, y = make_table(task)
    selector = quick(kind, device=device.name).fit(device.put(X), device.put(y))
    assert_finds_signals(selector)
    assert selector.device_ == device.name
    assert selector.task_ == ("regression" if task == "regression" else "classification")
    reduced = selector.transform(device.put(X))
    assert type(reduced) is type(device.put(X))
    np.testing.assert_array_equal(to_host(reduced), X[:, selector.support_])


@every_selector
def test_fitted_attributes_agree_and_live_on_the_host(device, kind):
    X, y = make_frame()
    selector = quick(kind, device=device.name).fit(X, y)
    results = selector.results_
    assert list(results.index) == list(selector.history_.columns) == list(X.columns)
    for decision in ("selected", "tentative", "rejected"):
        names = results.index[results["decision"] == decision]
        assert getattr(selector, f"{decision}_") == list(names)
    assert list(selector.get_feature_names_out()) == selector.selected_
    assert list(X.columns[selector.support_]) == selector.selected_

    ranked = results.sort_values("rank")
    assert list(ranked["rank"]) == list(range(1, 8))
    decision_order = ranked["decision"].map({"selected": 0, "tentative": 1, "rejected": 2})
    assert decision_order.is_monotonic_increasing
    assert ranked.groupby("decision")["importance"].is_monotonic_decreasing.all()
    assert results["p_value"].between(0, 1).all()
    assert len(selector.history_) == len(selector.threshold_history_) == selector.n_trials_
    assert list(selector.timings_) == ["prepare", "probes", "matrix", "train", "explain", "decide"]
    assert min(selector.timings_.values()) > 0

    stored = pickle.dumps(selector)
    assert b"cupy" not in stored
    pd.testing.assert_frame_equal(pickle.loads(stored).transform(X), X[selector.selected_])


@every_selector
def test_a_seed_fixes_the_result_and_nothing_else_is_touched(device, kind):
    X, y = make_frame("regression")
    original = X.copy()
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    selector = quick(kind, device=device.name, explainer="fused")
    first = selector.fit(X, y).history_
    pd.testing.assert_frame_equal(selector.fit(X, y).history_, first, check_exact=True)
    for seed in (1, None):
        other = clone(selector).set_params(random_state=seed).fit(X, y)
        assert not other.history_.iloc[0].equals(first.iloc[0])
    pd.testing.assert_frame_equal(X, original)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_the_thread_count_does_not_change_the_result():
    X, y = make_table(n_rows=6000)
    serial = quick(n_trials=2, n_jobs=1).fit(X, y)
    threaded = quick(n_trials=2, n_jobs=2).fit(X, y)
    pd.testing.assert_frame_equal(serial.history_, threaded.history_, check_exact=True)


@pytest.mark.parametrize("kind", [Boruta, BorutaShap])
@pytest.mark.parametrize(
    "options",
    [
        {"test": "t"},
        {"shadows": "joint"},
        {"shadows": "independent"},
        {"correction": "bonferroni", "percentile": 95},
        {"shadow_pool": "active", "correction": "bonferroni-active"},
        {"cv": 3},
        {"cv": 0.3, "explain_rows": 50},
        {"n_trials": 3, "rough_fix": True},
    ],
    ids=str,
)
def test_boruta_options(device, kind, options):
    assert_finds_signals(quick(kind, device=device.name, **options).fit(*make_table()))


@pytest.mark.parametrize(
    "options",
    [
        {"stratify": False},
        {"cv": 4},
        {"n_trials": 12},
        {"force_convergence": True, "max_rounds": 1},
    ],
    ids=str,
)
def test_powershap_options(device, options):
    assert_finds_signals(quick(PowerShap, device=device.name, **options).fit(*make_table()))


def test_forced_convergence_runs_further_rounds():
    selector = quick(PowerShap, force_convergence=True).fit(*make_table())
    assert selector.results_["round"].iloc[:3].eq(1).all()
    assert selector.results_["round"].max() > 1
    assert selector.history_.iloc[-1, :3].isna().all()


def test_powershap_says_when_it_stops_short_of_its_power():
    with pytest.warns(SelectionWarning, match="short of the required power"):
        selector = quick(PowerShap, max_trials=2).fit(*make_table())
    assert (selector.stop_reason_, selector.n_trials_) == ("max_trials", 2)


@every_selector
@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
def test_max_duration(kind):
    screened = quick(kind, max_duration=0).fit(*make_table())
    assert (screened.n_trials_, screened.selected_) == (1, [0, 1, 2])
    selector = quick(kind, max_duration=0, screens=False).fit(*make_table())
    assert selector.stop_reason_ == "max_duration"
    assert (selector.n_trials_, selector.selected_) == (1, [])


@pytest.mark.parametrize("kind", [BorutaShap, PowerShap, ShadowFDR])
def test_weights_decide_which_rows_count(device, kind):
    X, _ = make_table(n_rows=800)
    first_half = np.arange(800) < 400
    y = np.where(first_half, X[:, :3].sum(axis=1), 3 * X[:, 3])
    weights = np.where(first_half, 1 / 400, 1e-9)
    selector = quick(kind, device=device.name).fit(X, y, sample_weight=device.put(weights))
    assert_finds_signals(selector)


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (None, False), (False, False)])
def test_progress_goes_to_standard_error_and_not_into_a_pipe(capsys, progress, shown):
    quick(n_trials=1, progress=progress).fit(*make_table())
    printed = capsys.readouterr()
    assert (printed.out, "BorutaShap on cpu" in printed.err) == ("", shown)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((BorutaShap, name, "wrong") for name in BorutaShap().get_params()),
        *((PowerShap, name, "wrong") for name in PowerShap().get_params()),
        *((ShadowFDR, "fdr", value) for value in (0, 1, None)),
        *((Boruta, "n_trials", value) for value in (0, 2.5, True)),
        *((Boruta, "cv", value) for value in (1, 0.0, 1.5, 401)),
        (Boruta, "alpha", float("nan")),
        (Boruta, "percentile", 101),
        (Boruta, "max_duration", -1),
        (Boruta, "device", "cuda:x"),
        (Boruta, "random_state", -1),
        (Boruta, "n_jobs", 0),
    ],
)
def test_a_wrong_parameter_is_named(kind, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        kind(**{name: value}).fit(*make_table())


X, Y = make_frame()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[:-1]), "X has 400 rows but y has 399"),
        ((X[:0], Y[:0]), "no rows"),
        ((X[[]], Y), "no columns"),
        ((X["a"], Y), "rows and columns"),
        ((object(), Y), "array or a data frame"),
        ((X, None), "y is None"),
        ((X, Y * 0), "only one class"),
        ((X, Y * 0 + 0.5), "0.5 in every row"),
        ((X, Y.mask(Y.index < 3)), "missing .* in 3 of 400"),
        ((X, X["a"].mask(Y.index < 2, np.inf)), "infinite in 2 of 400"),
        ((X[["a", "b", "a"]], Y), r"duplicate column names: \['a'\]"),
        ((X.assign(tags=[[1]] * 400), Y), "Column 'tags'"),
        ((X, Y, Y - 0.5), "sample_weight is negative"),
        ((X, Y, Y * 0), "sample_weight is zero"),
        ((X, Y, Y[:5]), "sample_weight has 5"),
        ((X, Y, None, Y * 0), "same group"),
        ((X, Y, None, Y.mask(Y.index < 4)), "groups is missing in 4"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick().fit(*arguments)


def test_near_duplicates_name_their_best_member(device, rng):
    X, y = make_frame()
    X = X.assign(d=np.exp(X["a"]), e=-X["a"] + 0.05 * rng.normal(size=400), g=X["f"])
    results = quick(n_trials=20, rough_fix=True).fit(device.put_frame(X), y).results_
    best = results.loc[["a", "d", "e"], "rank"].idxmin()
    assert results["duplicate_of"].dropna().to_dict() == dict.fromkeys("ade", best)


@pytest.mark.parametrize("kind", SELECTORS)
def test_max_features_cuts_by_rank_and_says_so(kind):
    X, y = make_frame()
    ranked = quick(kind).fit(X, y).results_.query("decision == 'selected'").sort_values("rank")
    selector = quick(kind, max_features=2).fit(X, y)
    assert list(selector.transform(X)) == selector.selected_ == sorted(ranked.index[:2])
    cut = selector.results_.query("reason == 'max_features'").sort_values("rank")
    assert (cut.index.tolist(), set(cut["decision"])) == (ranked.index[2:].tolist(), {"rejected"})


def test_the_bar_shows_trials_decisions_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr("gpusel._run.loop.tqdm", partial(tqdm, mininterval=0))
    quick(n_trials=8, progress=True).fit(*make_table())
    shown = r"on cpu .* trial 8 of at most 8, at most \d\d:\d\d left, 3 selected, \d tentative"
    assert re.search(shown, capsys.readouterr().err)


def test_a_rough_fix_afterwards_finds_the_duplicates_too():
    X, y = make_frame()
    X["twin"] = X["a"] + 0.05 * X["d"]
    at_once = quick(n_trials=3, rough_fix=True, screens=False).fit(X, y).results_["duplicate_of"]
    later = quick(n_trials=3, screens=False).fit(X, y)
    assert at_once["twin"] == at_once["a"] is not None
    assert later.results_["duplicate_of"].isna().all()
    assert later.apply_rough_fix().results_["duplicate_of"].equals(at_once)


@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
def test_trials_side_by_side_give_the_serial_result(kind):
    X, y = make_table(n_columns=70)
    serial = quick(kind, n_trials=12, n_jobs=1).fit(X, y)
    threaded = quick(kind, n_trials=12, n_jobs=2).fit(X, y)
    pd.testing.assert_frame_equal(serial.results_, threaded.results_, check_exact=True)
    pd.testing.assert_frame_equal(serial.history_, threaded.history_, check_exact=True)
