import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import cautions
from gpusel import BorutaShap, Evaluation, MinimalSet, Table, evaluate
from gpusel._backend.containers import to_host
from gpusel._log import RunLog
from gpusel._models.estimator import EstimatorLearner
from gpusel._plan import Plan
from tests.setups import setup_of
from tests.tables import make_frame, quick


def test_scores_are_those_of_a_pipeline_that_selects_in_each_fold():
    X, y = make_frame("regression")
    selector = quick(max_features=2)
    cv = KFold(3)
    evaluation = evaluate(selector, X, y, model=Ridge(), cv=cv)
    everything = cross_val_score(Ridge(), X, y, cv=cv)
    table = Table(X)
    selected = np.zeros(3)
    for fold, (train, test) in enumerate(cv.split(X)):
        reduced = clone(selector).fit(table.take(train), y.iloc[train]).transform(X)
        selected[fold] = cross_val_score(Ridge(), reduced, y, cv=[(train, test)])[0]
    np.testing.assert_allclose(evaluation.folds["score_selected"], selected)
    assert (
        evaluation.score_all,
        evaluation.score_selected,
        evaluation.difference,
        evaluation.difference_se,
    ) == (
        pytest.approx(everything.mean()),
        pytest.approx(selected.mean()),
        pytest.approx((selected - everything).mean()),
        pytest.approx((selected - everything).std(ddof=1) / 3**0.5),
    )
    assert [len(names) for names in evaluation.folds["selected"]] == [2] * 3
    assert "predict worse than all" in evaluation.summary()
    assert not hasattr(selector, "support_")
    assert pickle.loads(pickle.dumps(evaluation)).summary() == evaluation.summary()


def test_on_pure_noise_the_score_is_chance_though_the_paths_is_not(rng):
    """With these rows, chance moves the score by about a third of what is allowed."""
    X = rng.normal(size=(400, 300))
    y = np.arange(400) % 2
    greedy = quick(MinimalSet, screen=None, n_features=12, cv=3)
    assert greedy.fit(X, y).path_["score"].max() > 0.7
    assert evaluate(greedy, X, y, cv=3).score_selected == pytest.approx(0.5, abs=0.12)
    assert evaluate(quick(), X, y, cv=2).score_selected == 0.5


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_on_each_backend_with_text_and_weights(task, device):
    X, y = make_frame(task)
    X = X.assign(text=list("xy") * 200)
    weights = np.arange(400) % 4
    evaluation = evaluate(
        quick(device=device.name), device.put_frame(X), y, cv=2, sample_weight=weights
    )
    assert all({"a", "b", "c"} <= set(names) for names in evaluation.folds["selected"])
    assert evaluation.score_selected > 0.6


@cache
def difference_on_a_frame():
    return evaluate(quick(n_trials=1), *make_frame(), cv=2).difference


@pytest.mark.parametrize("container", ["array", "sparse", "polars", "list"])
def test_other_containers(container):
    X, y = make_frame()
    arguments = {
        "array": lambda: (X.to_numpy(), y.to_numpy()),
        "sparse": lambda: (sparse.coo_array(X.to_numpy()), y),
        "polars": lambda: tuple(map(pytest.importorskip("polars").from_pandas, (X, y))),
        "list": lambda: (X.to_numpy().tolist(), y.tolist()),
    }[container]()
    assert evaluate(quick(n_trials=1), *arguments, cv=2).difference == difference_on_a_frame()


@pytest.fixture
def seen(monkeypatch):
    """Return a list that gets the rows and the groups of each selection."""
    calls = []
    fit = BorutaShap.fit

    def recording(selector, X, y, sample_weight, groups, *more):
        calls.append((X.index, groups))
        return fit(selector, X, y, sample_weight, groups, *more)

    # A `fit` that is not the base's own is called with the caller's containers.
    monkeypatch.setattr(BorutaShap, "fit", recording)
    return calls


def test_groups_stay_whole_and_reach_the_selection(seen):
    groups = pd.Series(np.arange(400) % 50)
    evaluate(quick(n_trials=1), *make_frame(), cv=2, groups=groups)
    assert [set(fold_groups.value_counts()) for _, fold_groups in seen] == [{8}, {8}]
    assert not set(seen[0][1]) & set(seen[1][1])


def test_in_time_order_only_the_past_is_seen(seen):
    evaluate(quick(n_trials=1, time_ordered=True), *make_frame(), cv=3)
    assert [rows.tolist() for rows, _ in seen] == [list(range(end)) for end in (100, 200, 300)]


def test_a_model_stops_early_on_rows_that_are_not_scored(monkeypatch):
    watched = []
    fit = EstimatorLearner.fit

    def recording(learner, layout, train, held_out, *more):
        if held_out is not None:
            watched.append((train.rows.indices.max(), held_out.rows.indices.max()))
        return fit(learner, layout, train, held_out, *more)

    monkeypatch.setattr(EstimatorLearner, "fit", recording)
    model = xgboost.XGBClassifier(n_estimators=5, early_stopping_rounds=2)
    evaluation = evaluate(quick(), *make_frame(), model=model, cv=[(range(300), range(300, 400))])
    assert np.max(watched) < 300
    assert "One fold cannot tell" in evaluation.summary()


def test_the_plot_and_the_report(tmp_path):
    X, y = make_frame()
    evaluation = evaluate(quick(), X, y, cv=2, scoring="accuracy")
    ax = evaluation.plot(ax=pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert ax.get_ylabel() == "accuracy on unseen rows"
    assert ax.lines[2].get_ydata().tolist() == evaluation.folds["score_selected"].tolist()
    quick().fit(X, y).report(tmp_path / "report.html", evaluation=evaluation)
    page = (tmp_path / "report.html").read_text()
    assert evaluation.summary().splitlines()[0] in page
    assert "Each fold&#39;s accuracy" in page


def test_bad_input():
    X, y = make_frame()
    with pytest.raises(TypeError, match="one of gpusel's selectors, not Ridge"):
        evaluate(Ridge(), X, y)
    with pytest.raises(ValueError, match="scoring must be"):
        evaluate(quick(), X, y, scoring="auc")
    with pytest.raises(ValueError, match="No fold can be scored"):
        evaluate(quick(n_trials=1), X, y, cv=[(range(300), [300])])


@pytest.mark.full_learner
def test_the_default_model_reads_spectra_and_steps(device, rng):
    """Only the difference of two near-copies tells, which is far below a byte code's width."""
    level, signal = rng.normal(size=(2, 200))
    X = np.column_stack([level, level + 1e-3 * signal, rng.normal(size=200)])
    selector = quick(n_trials=1, device=device.name)
    assert evaluate(selector, X, signal + 0.1 * rng.normal(size=200), cv=2).score_all > 0.97
    assert evaluate(selector, X, (level > 0) ^ (X[:, 2] > 0), cv=2).score_all > 0.9


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_linear_start_is_its_columns_shap_values_and_a_constant(task, device):
    X, y = make_frame(task)
    X = X.assign(a=X["a"].mask(X["d"] > 1), text=list("wxyz") * 100)
    trials = setup_of(quick(MinimalSet, screen=None, device=device.name), X, y).trials()
    model = trials.fit(Plan(0, tuple(range(8)), ()), RunLog(lambda: None))
    rows = model.fitted.train.rows.indices
    values = to_host(model.start.shap_values(rows, model.layout.sources))
    rest = to_host(model.start.margins(rows)) - values.sum(axis=2)
    assert np.abs(rest - np.median(rest, axis=0)).mean() < 0.01
    largest_three = np.argsort(-np.abs(values).sum(axis=(0, 1)))[:3]
    assert sorted(model.layout.sources[largest_three]) == [0, 1, 2]


def test_the_interval_allows_for_shared_rows_and_says_what_it_leaves_open():
    gaps = np.array([-0.1, -0.08, -0.04, 0.0, 0.005])
    folds = pd.DataFrame(
        {
            "score_all": 0.8,
            "score_selected": 0.8 + gaps,
            "difference": gaps,
            "n_selected": 1,
            "selected": "a",
        }
    )
    evaluation = Evaluation(folds, "AUC", 7, 0.25)
    reach = stats.t.ppf(0.975, 4) * gaps.std(ddof=1) * (1 / 5 + 0.25) ** 0.5
    assert evaluation.difference_interval == pytest.approx(
        (gaps.mean() - reach, gaps.mean() + reach)
    )
    assert "rule out neither a cost of 0.13 nor a gain of 0.044" in evaluation.summary()
    assert evaluation.score_kept is None


def test_the_interval_covers_the_truth():
    assert sum(cautions.covers("weak signals", seed) for seed in range(8)) >= 7


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("cv", [3, KFold(3)], ids=repr)
@pytest.mark.parametrize("model", [None, KNeighborsClassifier(1)], ids=repr)
def test_no_fold_divides_the_copies_of_a_row(cv, model, rng):
    rows = rng.permutation(np.repeat(np.arange(150), 4))
    X = rng.normal(size=(150, 10))[rows]
    y = rng.integers(2, size=150)[rows]
    assert evaluate(quick(n_trials=1), X, y, cv=cv, model=model).score_all < 0.65


def test_the_kept_columns_have_a_score_of_their_own():
    X, y = make_frame("regression")
    cv = KFold(3)
    evaluation = evaluate(quick(keep=["a"]), X, y, model=Ridge(), cv=cv)
    assert evaluation.score_kept == pytest.approx(
        cross_val_score(Ridge(), X[["a"]], y, cv=cv).mean()
    )
    assert f"alone score {evaluation.score_kept:.4g}" in evaluation.summary()


def test_a_selectors_own_splits_may_be_a_generator():
    X, y = make_frame()
    selector = quick(MinimalSet, cv=KFold(3, shuffle=True, random_state=0).split(X))
    evaluation = evaluate(selector, X, y, cv=KFold(2).split(X))
    assert evaluation.folds["selected"].tolist() == [["a", "b", "c"]] * 2
    assert pickle.loads(pickle.dumps(selector.fit(X, y))).n_trials_ == 9
