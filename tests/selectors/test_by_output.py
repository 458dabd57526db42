"""`by_output_`, columns that matter for one output of many, and gaps in several targets."""

import re

import numpy as np
import pandas as pd
import pytest

import gpusel
from gpusel import BorutaShap


@pytest.fixture
def X(rng):
    return pd.DataFrame(rng.normal(size=(800, 5)), columns=list("abcde"))


def selected_pairs(selector):
    table = selector.by_output_.query("selected")
    return sorted(zip(table["column"], table["output"], np.sign(table["correlation"]), strict=True))


def test_one_output_of_a_hundred_is_not_diluted(X, rng):
    Y = pd.DataFrame(rng.normal(size=(len(X), 100))).add_prefix("y")
    Y["y70"] -= 0.22 * X["b"]
    selector = BorutaShap(n_trials=1, max_order=1, random_state=0).fit(X, Y)
    assert selector.selected_ == ["b"]
    assert selector.results_.loc["b", "found_by"] == "output"
    assert selector.by_output_["output"].tolist() == list(Y)
    assert selected_pairs(selector) == [("b", "y70", -1)]
    assert re.search("the mean y70 falls .*; it matters for 'y70'; ", selector.explain("b"))


def test_each_class_gets_its_direction_and_is_saved(device, X, rng, tmp_path):
    y = np.where(X["a"] + rng.normal(size=len(X)) > 0, "up", "down").astype(object)
    y[rng.random(len(X)) < 0.3] = "apart"
    selector = BorutaShap(n_trials=1, device=device.name, random_state=0).fit(X, y)
    assert selected_pairs(selector) == [("a", "down", -1), ("a", "up", 1)]
    selector.save(tmp_path / "saved.json")
    pd.testing.assert_frame_equal(
        gpusel.load(tmp_path / "saved.json").by_output_, selector.by_output_
    )


def test_a_single_output_repeats_the_results(X):
    two_classes = BorutaShap(n_trials=1, max_features=1).fit(X, np.where(X["a"] > 0, "yes", "no"))
    assert selected_pairs(two_classes) == [("a", "no", -1), ("a", "yes", 1)]
    quantity = BorutaShap(n_trials=1, max_features=1).fit(X, (-X["c"]).rename("price"))
    assert selected_pairs(quantity) == [("c", "price", -1)]
    assert quantity.by_output_["p_value"][0] == quantity.results_.loc["c", "p_value"]


@pytest.mark.parametrize("as_classes", [False, True])
def test_gaps_neither_hide_a_signal_nor_make_one(device, X, rng, as_classes):
    Y = pd.DataFrame({"p": X["a"], "q": -X["b"]}) + rng.normal(size=(len(X), 2))
    if as_classes:
        Y = 1.0 * (Y > 0)
    Y = Y.mask(np.column_stack([X["e"] > 0, rng.random(len(X)) < 0.6]))
    selector = BorutaShap(n_trials=2, device=device.name, random_state=0).fit(X, Y)
    assert selector.task_ == ("classification" if as_classes else "regression")
    assert selector.selected_ == ["a", "b"]
    assert selector.results_.loc["e", "reason"] == "nuisance"
    assert selected_pairs(selector) == [("a", "p", 1), ("b", "q", -1)]

    # The effects are means of the values that there are.
    effect = selector._effects.query("position == 1 and output == 1")
    lowest_tenth = X["b"] <= X["b"].quantile(0.1)
    assert effect["mean"].iloc[0] == pytest.approx(Y["q"][lowest_tenth].mean(), abs=0.15)


def test_scores_leave_out_the_gaps(device, X, rng):
    Y = (1.0 * (X[["a", "b"]] > 0)).mask(rng.random((len(X), 2)) < 0.4)
    selector = gpusel.MinimalSet(screen=None, cv=2, device=device.name, random_state=0)
    assert selector.fit(X[["a", "b"]], Y).path_["score"].iloc[0] > 0.97
    if device.name == "cpu":
        with pytest.raises(ValueError, match="cannot leave out the gaps"):
            selector.set_params(scoring="f1_macro").fit(X, Y)


def test_gaps_are_refused_where_nothing_would_be_left(X):
    Y = X[["a", "b"]].abs()
    with pytest.raises(ValueError, match=r"'b' is missing .* in every row"):
        BorutaShap().fit(X, Y.assign(b=np.nan))
    with pytest.raises(ValueError, match=r"missing .* drop them"):
        BorutaShap(task="survival").fit(X, Y.mask(Y > 2))
