"""Columns that would fail on new rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import LogisticRegression

import gpusel
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")

N_ROWS = 3000


def changing_table(rng, n_early_rows=1800):
    """Return a table and its target. All columns but one act differently after the early rows."""
    names = ["steady", "fades", "turns", "curve", "lost"]
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 5)), columns=names)
    is_early = np.arange(N_ROWS) < n_early_rows
    signal = (
        X["steady"]
        + X["lost"]
        + is_early * (2 * X["fades"] + X["curve"] ** 2)
        + np.where(is_early, 1.5, -0.7) * X["turns"]
    )
    y = signal + rng.normal(size=N_ROWS) > 0
    return X.assign(lost=X["lost"].where(is_early)), y


@pytest.mark.parametrize("model", [None, "real values"])
def test_a_column_that_stops_working_or_reverses_is_named(model, device, rng):
    if model is None:
        options = {"device": device.name}
    else:
        options = {"importance": lambda model, X, y, sample_weight: model.feature_importances_}

    warnings = quick(time_ordered=True, **options).fit(*changing_table(rng)).warnings_

    is_reversed = {warning.split("'")[1]: "reversed" in warning for warning in warnings}
    assert is_reversed == {"fades": False, "turns": True, "curve": False, "lost": False}
    assert all("latest 40%" in warning for warning in warnings)


def test_steady_columns_get_no_warning():
    for seed in range(8):
        X, y = changing_table(np.random.default_rng(seed), n_early_rows=N_ROWS)
        assert not quick(time_ordered=True, n_trials=2).fit(X, y).warnings_


@pytest.mark.parametrize("n_early_rows", [1800, 2000, N_ROWS])
def test_evaluate_says_when_scores_fall_with_time(n_early_rows, rng):
    X, y = changing_table(rng, n_early_rows)
    selector = quick(time_ordered=True, n_trials=2)

    evaluation = gpusel.evaluate(selector, X.fillna(0), y, model=LogisticRegression())

    assert ("scores fall with time" in evaluation.summary()) == (n_early_rows < N_ROWS)


@pytest.mark.parametrize("otherwise", [0, np.nan, "text", "missing in the class"])
def test_a_column_that_is_set_only_in_a_rare_class_is_named(otherwise, device, rng):
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 3))).add_prefix("x")
    y = X["x0"] + rng.normal(size=N_ROWS) > 2.3
    is_set = y & (rng.random(N_ROWS) < 0.9)
    amounts = rng.lognormal(6, 1, N_ROWS)
    if otherwise == "text":
        X["recovered"] = np.where(is_set, "paid", "none")
    elif otherwise == "missing in the class":
        X["recovered"] = np.where(is_set, np.nan, amounts)
    else:
        X["recovered"] = np.where(is_set, amounts, otherwise)

    selector = quick(n_trials=2, device=device.name).fit(X, y)

    (warning,) = selector.warnings_
    assert selector.results_["possible_leak"].tolist() == [False, False, False, True]
    assert "'recovered' singles out" in warning
    assert not quick(n_trials=2).fit(X.drop(columns="recovered"), y).warnings_


@pytest.mark.parametrize("kind", [gpusel.BorutaShap, gpusel.ConditionalFDR, gpusel.MinimalSet])
def test_copies_of_a_survival_targets_time_and_event_are_leaks(kind, rng):
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["age", "noise"])
    times = rng.exponential(np.exp(-X["age"]))
    ends = rng.exponential(size=400)
    y = pd.DataFrame({"time": np.minimum(times, ends), "died": times < ends})
    X = X.assign(_t=y["time"], _d=y["died"].astype(int))

    selector = quick(kind, task="survival", max_order=1).fit(X, y)

    assert selector.results_["possible_leak"].tolist() == [False, False, True, True]
    assert any("'_t' alone nearly determines the time" in each for each in selector.warnings_)
    assert any("'_d' alone nearly determines the event" in each for each in selector.warnings_)


def advises_time_order(X, y):
    return any("time_ordered=True" in each for each in quick(n_trials=1).fit(X, y).warnings_)


@pytest.mark.parametrize("n_batches", [2, 5])
@pytest.mark.parametrize("target", ["classes", "quantity"])
def test_independent_rows_that_are_sorted_batch_by_batch_get_no_advice(target, n_batches, rng):
    if target == "classes":
        y = np.tile(np.arange(3).repeat(30), n_batches)
        effects = 1.5 * rng.normal(size=(3, 25))[y]
    else:
        y = np.sort(rng.normal(size=(n_batches, 200))).ravel()
        effects = np.column_stack([2 * y**2, 3 * np.sin(2 * y), 2 * y])
    assert not advises_time_order(effects + rng.normal(size=effects.shape), y)


def test_classes_that_drift_with_time_get_the_advice(rng):
    drifts = lfilter([1], [1, -0.97], rng.normal(size=(2000, 4)), axis=0)
    y = np.digitize(drifts[:, 0] + drifts[:, 1], [-2, 2])
    assert advises_time_order(drifts[:, 1:], y)
    # Once the rows are sorted by class, their order is no longer that of time.
    rows = np.concatenate([np.argsort(y[:1500], kind="stable"), np.arange(1500, 2000)])
    assert not advises_time_order(drifts[rows, 1:], y[rows])
