"""A category under other labels is a copy, and a copy gets no place that another column wants."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor

from gpusel import ConditionalFDR, MinimalSet
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def with_two_labels(rng, n_levels=6, labels="text", n_rows=600):
    """Return a table in which a strong category stands twice, beside two weaker signals."""
    level = rng.integers(n_levels, size=n_rows)
    code = rng.permutation(n_levels)[level]
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["a", "b", "noise", "more noise"])
    X["name"] = np.char.add("region ", level.astype(str))
    X["code"] = code if labels == "numbers" else np.char.add("R", code.astype(str))
    effects = 3 * np.linspace(-1, 1, n_levels)[rng.permutation(n_levels)]
    return X, X["a"] + X["b"] + effects[level] + 0.5 * rng.normal(size=n_rows)


@pytest.mark.parametrize(("n_levels", "labels"), [(6, "text"), (24, "numbers"), (55, "text")])
def test_the_two_are_named_as_duplicates_and_share_one_place(device, rng, n_levels, labels):
    X, y = with_two_labels(rng, n_levels, labels)
    selector = quick(n_trials=2, max_features=3, device=device.name).fit(X, y)
    assert selector.selected_[:2] == ["a", "b"]
    (kept,) = selector.selected_[2:]
    assert selector.results_.loc[["name", "code"], "duplicate_of"].tolist() == [kept, kept]
    assert "could be left out" not in selector.summary()


def test_a_duplicate_gets_a_place_that_is_left_over(rng):
    X, y = with_two_labels(rng)
    X["again"] = X["name"].str.upper()
    selected = quick(n_trials=2, max_features=4).fit(X, y).selected_
    assert (selected[:2], len(selected)) == (["a", "b"], 4)


@pytest.mark.parametrize("model", [None, ExtraTreesRegressor(10, max_depth=8)])
def test_a_minimal_set_drops_the_copy_before_any_signal(rng, model):
    X, y = with_two_labels(rng)
    selector = MinimalSet(model, cv=3, random_state=0).fit(X, y)
    assert selector.selected_ == ["a", "b", "name"]
    assert selector.results_.loc["code", ["reason", "duplicate_of"]].tolist() == [
        "duplicate",
        "name",
    ]


def test_a_relabelled_candidate_has_the_given_column_as_its_twin(rng):
    X, y = with_two_labels(rng)
    selector = ConditionalFDR(given=["name", "a", "b"], cv=2, random_state=0).fit(X, y)
    assert selector.results_.loc["code", ["decision", "twin"]].tolist() == ["rejected", "name"]


def test_an_hour_and_its_cosine_are_no_copies(rng):
    hour = rng.integers(24, size=600)
    X = pd.DataFrame({"hour": hour, "wave": np.cos(hour / 2), "kind": np.where(hour % 2, "x", "y")})
    selector = quick(n_trials=2).fit(X, hour / 6 + 3 * X["wave"] + rng.normal(size=600))
    assert selector.selected_[:2] == ["hour", "wave"]
    assert selector.results_["duplicate_of"].isna().all()
