"""Columns that would fail on new rows, and rows that may be paired wrongly."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import gpusel
from tests.tables import make_frame, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def changing(rng, last_early_row=1800):
    X = pd.DataFrame(
        rng.normal(size=(3000, 5)), columns=["steady", "fades", "turns", "curve", "lost"]
    )
    early = np.arange(3000) < last_early_row
    signal = (
        X["steady"]
        + X["lost"]
        + early * (2 * X["fades"] + X["curve"] ** 2)
        + np.where(early, 1.5, -0.7) * X["turns"]
    )
    return X.assign(lost=X["lost"].where(early)), signal + rng.normal(size=3000) > 0


@pytest.mark.parametrize("model", [None, "real values"])
def test_a_column_that_stops_working_or_reverses_is_named(model, device, rng):
    options = (
        {"importance": lambda model, X, y, sample_weight: model.feature_importances_}
        if model
        else {"device": device.name}
    )
    said = quick(time_ordered=True, **options).fit(*changing(rng)).warnings_
    assert {each.split("'")[1]: "reversed" in each for each in said} == {
        "fades": False,
        "turns": True,
        "curve": False,
        "lost": False,
    }
    assert all("latest 40%" in each for each in said)


def test_steady_columns_get_no_warning():
    tables = (changing(np.random.default_rng(seed), 3000) for seed in range(8))
    assert (
        sum(bool(quick(time_ordered=True, n_trials=2).fit(*each).warnings_) for each in tables) == 0
    )


@pytest.mark.parametrize("last_early_row", [1800, 2000, 3000])
def test_evaluate_says_when_scores_fall_with_time(last_early_row, rng):
    X, y = changing(rng, last_early_row)
    found = gpusel.evaluate(
        quick(time_ordered=True, n_trials=2), X.fillna(0), y, model=LogisticRegression()
    )
    assert ("scores fall with time" in found.summary()) == (last_early_row < 3000)


@pytest.mark.parametrize("otherwise", [0, np.nan, "text", "missing in the class"])
def test_a_column_that_is_set_only_in_a_rare_class_is_named(otherwise, device, rng):
    X = pd.DataFrame(rng.normal(size=(3000, 3))).add_prefix("x")
    y = X["x0"] + rng.normal(size=3000) > 2.3
    is_set, amounts = y & (rng.random(3000) < 0.9), rng.lognormal(6, 1, 3000)
    forms = {
        "text": np.where(is_set, "paid", "none"),
        "missing in the class": np.where(is_set, np.nan, amounts),
    }
    X["recovered"] = (
        forms[otherwise] if otherwise in forms else np.where(is_set, amounts, otherwise)
    )
    (said,) = quick(n_trials=2, device=device.name).fit(X, y).warnings_
    assert "'recovered' singles out" in said
    assert not quick(n_trials=2).fit(X.drop(columns="recovered"), y).warnings_


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "exposure", "offset"])
def test_the_same_labels_in_another_order_are_named_with_their_remedy(name, rng):
    X, y = make_frame()
    values = {"y": y, "groups": pd.Series(np.arange(400) // 2)}.get(name, 1 + X["g"].abs())

    def warnings_of(table, values):
        return quick(n_trials=1, task="count").fit(table, **{"y": y, name: values}).warnings_

    for table in (X, gpusel.Table(X)):
        assert (
            f"{name} = {name}.loc[X.index]"
            in warnings_of(table, values.sample(frac=1, random_state=0))[0]
        )
    assert warnings_of(X, values) == warnings_of(X, values.set_axis(rng.permutation(400) + 7)) == []
