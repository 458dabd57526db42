import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

from gpusel import BorutaShap, MinimalSet, Table, evaluate
from gpusel._models.binned import BinnedLearner
from tests.tables import make_frame, quick


def test_scores_are_those_of_a_pipeline_that_selects_in_each_fold():
    (X, y), selector, cv = make_frame("regression"), quick(max_features=2), KFold(3)
    found = evaluate(selector, X, y, model=Ridge(), cv=cv)
    everything = cross_val_score(Ridge(), X, y, cv=cv)
    table, selected = Table(X), np.zeros(3)
    for fold, (train, test) in enumerate(cv.split(X)):
        reduced = clone(selector).fit(table.take(train), y.iloc[train]).transform(X)
        selected[fold] = cross_val_score(Ridge(), reduced, y, cv=[(train, test)])[0]
    np.testing.assert_allclose(found.folds["score_selected"], selected)
    assert (found.score_all, found.score_selected, found.difference, found.difference_se) == (
        pytest.approx(everything.mean()),
        pytest.approx(selected.mean()),
        pytest.approx((selected - everything).mean()),
        pytest.approx((selected - everything).std(ddof=1) / 3**0.5),
    )
    assert [len(each) for each in found.folds["selected"]] == [2] * 3
    assert "predict worse than all" in found.summary()
    assert not hasattr(selector, "support_")
    assert pickle.loads(pickle.dumps(found)).summary() == found.summary()


def test_on_pure_noise_the_score_is_chance_though_the_paths_is_not(rng):
    X, y = rng.normal(size=(150, 1500)), np.arange(150) % 2
    greedy = quick(MinimalSet, screen=None, n_features=12, cv=3)
    assert greedy.fit(X, y).path_["score"].max() > 0.7
    assert evaluate(greedy, X, y, cv=3).score_selected == pytest.approx(0.5, abs=0.12)
    assert evaluate(quick(), X, y, cv=2).score_selected == 0.5


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_on_each_backend_with_text_and_weights(task, device):
    X, y = make_frame(task)
    X, weights = X.assign(text=list("xy") * 200), np.arange(400) % 4
    found = evaluate(quick(device=device.name), device.put_frame(X), y, cv=2, sample_weight=weights)
    assert all({"a", "b", "c"} <= set(each) for each in found.folds["selected"])
    assert found.score_selected > 0.6


@pytest.mark.parametrize("container", ["array", "sparse", "polars", "list"])
def test_other_containers(container):
    X, y = make_frame()
    given = {
        "array": lambda: (X.to_numpy(), y.to_numpy()),
        "sparse": lambda: (sparse.coo_array(X.to_numpy()), y),
        "polars": lambda: tuple(map(pytest.importorskip("polars").from_pandas, (X, y))),
        "list": lambda: (X.to_numpy().tolist(), y.tolist()),
    }[container]()
    selector = quick(n_trials=1)
    assert evaluate(selector, *given, cv=2).difference == evaluate(selector, X, y, cv=2).difference


@pytest.fixture
def seen(monkeypatch):
    """The rows and groups of each selection."""
    calls, fit = [], BorutaShap.fit
    monkeypatch.setattr(
        BorutaShap,
        "fit",
        lambda own, X, *more: calls.append((X.index, more[2])) or fit(own, X, *more),
    )
    return calls


def test_groups_stay_whole_and_reach_the_selection(seen):
    groups = pd.Series(np.arange(400) % 50)
    evaluate(quick(n_trials=1), *make_frame(), cv=2, groups=groups)
    assert [set(given.value_counts()) for _, given in seen] == [{8}, {8}]
    assert not set(seen[0][1]) & set(seen[1][1])


def test_in_time_order_only_the_past_is_seen(seen):
    evaluate(quick(n_trials=1, time_ordered=True), *make_frame(), cv=3)
    assert [rows.tolist() for rows, _ in seen] == [list(range(end)) for end in (100, 200, 300)]


def test_a_model_stops_early_on_rows_that_are_not_scored(monkeypatch):
    watched, fit = [], BinnedLearner.fit

    def recording(own, layout, train, held_out, *more):
        if held_out is not None:
            watched.append((train.rows.indices.max(), held_out.rows.indices.max()))
        return fit(own, layout, train, held_out, *more)

    monkeypatch.setattr(BinnedLearner, "fit", recording)
    model = xgboost.XGBClassifier(n_estimators=5, early_stopping_rounds=2)
    found = evaluate(quick(), *make_frame(), model=model, cv=[(range(300), range(300, 400))])
    assert np.max(watched) < 300
    assert "One fold cannot tell" in found.summary()


def test_the_plot_and_the_report(tmp_path):
    X, y = make_frame()
    found = evaluate(quick(), X, y, cv=2, scoring="accuracy")
    ax = found.plot(ax=pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert ax.get_ylabel() == "accuracy on unseen rows"
    assert ax.lines[2].get_ydata().tolist() == found.folds["score_selected"].tolist()
    quick().fit(X, y).report(tmp_path / "report.html", evaluation=found)
    page = (tmp_path / "report.html").read_text()
    assert found.summary().splitlines()[0] in page
    assert page.count("<img") == 3


def test_bad_input():
    X, y = make_frame()
    with pytest.raises(TypeError, match="one of gpusel's selectors, not Ridge"):
        evaluate(Ridge(), X, y)
    with pytest.raises(ValueError, match="scoring must be"):
        evaluate(quick(), X, y, scoring="auc")
    with pytest.raises(ValueError, match="No fold can be scored"):
        evaluate(quick(n_trials=1), X, y, cv=[(range(300), [300])])
