"""`MinimalSet` in whole fits, and the rises, scores and steps that it is made of."""

import itertools
import json
import re
import threading

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import special
from sklearn import metrics
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

import gpusel
from gpusel import MinimalSet, PowerShap, SelectionWarning
from gpusel._backend.containers import to_host
from gpusel._methods.knapsack import best_that_fit
from gpusel._methods.path_size import paired_errors
from gpusel._methods.step_sizes import next_size
from gpusel._models import shap_sums
from gpusel._models.link import Link
from gpusel._models.loss_rise import loss_rises
from gpusel._plan import Outcome
from gpusel._trial.folds import FoldTrials
from gpusel._trial.scoring import Scorer
from tests.selectors.test_trust import public_data
from tests.tables import make_frame, quick


def minimal(model=None, **options):
    return quick(MinimalSet, model, **{"cv": 3, **options})


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_it_keeps_the_signals_and_one_of_their_copies(task, device):
    X, y = make_frame(task)
    X = X.assign(a2=X["a"], a3=np.exp(X["a"]))
    selector = minimal(device=device.name).fit(device.put_frame(X), y)
    results = selector.results_
    path = selector.path_
    assert selector.selected_ == ["a", "b", "c"]
    assert results["reason"].tolist() == [""] * 3 + ["screen"] * 4 + ["duplicate"] * 2
    assert list(path) == ["score", "score_se", "removed"]
    assert path.index.tolist() == [3, 2, 1]
    assert path["score"].is_monotonic_decreasing
    removed = [name for step in path["removed"] for name in step]
    assert results["rank"][removed[2:]].tolist() == [3, 2]
    assert sorted(results["rank"]) == list(range(1, 10))
    assert "guided the choice" in selector.summary()


@pytest.mark.full_learner
def test_madelon_needs_few_columns():
    lightgbm = pytest.importorskip("lightgbm")
    problem = public_data("madelon", whole=True)
    X = problem.X
    y = problem.y
    selector = MinimalSet(random_state=0).fit(X[:2000], y[:2000])
    six = selector.results_["rank"].nsmallest(6).index
    assert len(selector.selected_) <= 10
    for columns, min_auc in ((selector.selected_, 0.94), (six, 0.92)):
        model = lightgbm.LGBMClassifier(verbose=-1).fit(X[columns][:2000], y[:2000])
        assert metrics.get_scorer("roc_auc")(model, X[columns][2000:], y[2000:]) >= min_auc


@pytest.mark.full_learner
def test_near_copies_go_before_a_weak_signal_and_so_does_a_kept_columns_twin(rng):
    X = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["strong", "weak"])
    y = 3 * X["strong"] + 0.6 * X["weak"] + rng.normal(size=1500)
    X = X.assign(**{f"twin{n}": X["strong"] + 0.03 * rng.normal(size=1500) for n in range(4)})
    assert "weak" in minimal(screen=None, n_features=2).fit(X, y).selected_
    assert minimal(keep=["twin0"], tolerance=0.005).fit(X, y).selected_ == ["weak", "twin0"]
    exact_copies = X[["strong"]].assign(same=X["strong"])
    assert minimal(keep=["same"]).fit(exact_copies, y).selected_ == ["same"]


@pytest.mark.filterwarnings("ignore:n_features=5 selects only 3")
def test_sizes_and_tolerances():
    X, y = make_frame()
    counts = [
        minimal(**options).fit(X, y).support_.sum()
        for options in (
            {"n_features": 2},
            {"n_features": 5},
            {"n_features": 5, "screen": None},
            {"max_features": 2},
            {"tolerance": 1},
            {"tolerance": 0},
        )
    ]
    assert counts == [2, 3, 5, 2, 1, 3]


def test_steps_are_large_at_first_and_single_at_the_end():
    assert all(next_size(size) < 0.87 * size for size in range(12, 100))
    sizes = [20_000]
    while sizes[-1] > 1:
        sizes.append(next_size(sizes[-1]))
    assert sizes[1] == 10_000
    assert sizes[-10:] == list(range(10, 0, -1))
    assert len(sizes) < 30


def test_the_error_is_that_of_the_paired_difference():
    scores = np.array([[0.5, 0.7, 0.9], [0.4, 0.6, 0.8], [0.5, 0.6, 0.7]])
    np.testing.assert_allclose(paired_errors(scores, 0), [0, 0, 0.1 / 3**0.5], atol=1e-12)


@pytest.mark.parametrize("link", Link)
def test_the_rise_is_that_of_the_loss_without_a_blocks_shap_values(link, device, rng, monkeypatch):
    monkeypatch.setattr(shap_sums, "_CHUNK_CELLS", 1000)
    phi = rng.normal(size=(50, 3, 4)) / 2  # SHAP values: rows x outputs x columns
    weights = rng.random(50)
    truth = np.eye(3)[rng.integers(3, size=50)]
    margin = phi.sum(axis=2)
    predict, loss = {
        Link.IDENTITY: (lambda m: m, lambda p: (truth - p) ** 2 / 2),
        Link.LOGIT: (special.expit, lambda p: -np.log(np.where(truth, p, 1 - p))),
        Link.SOFTMAX: (lambda m: special.softmax(m, axis=1), lambda p: -truth * np.log(p)),
        Link.ORDER: (lambda m: m, lambda p: -truth * p),
        Link.LOG: (np.exp, lambda p: p - truth * np.log(p)),
    }[link]
    expected = [
        weights @ (loss(predict(margin - phi[:, :, out].sum(2))) - loss(predict(margin))).sum(1)
        for out in ([0], [1, 3], [2], [1, 3])
    ]
    on_device = map(device.put, (phi.reshape(50, -1)[:, :4], predict(margin), truth, weights))
    rows = iter(range(50))

    def explain(chunk):
        return device.put(phi[[next(rows) for _ in range(len(chunk))]])

    rises = loss_rises(explain, *on_device, link, np.array([0, 1, 2, 1]))
    np.testing.assert_allclose(rises * [1, 2, 1, 2] * weights.sum(), expected, rtol=1e-4)


def test_a_column_costs_what_a_refit_without_it_would_lose(device, rng):
    """Column 1 nearly cancels column 0, and 3 is a proxy of 4, which stays."""
    X = rng.normal(size=(4000, 5))
    X[:, 1] = X[:, 0] + X[:, 1] / 4
    X[:, 3] = X[:, 4] + X[:, 3] / 2
    y = X @ [3, -3, 0.9, 1, 0.1] + rng.normal(size=len(X))
    slopes = np.linalg.lstsq(X, y, rcond=None)[0]
    phi = device.put((X * slopes)[:, None])
    on_device = map(device.put, (X, (X @ slopes)[:, None], y[:, None], np.ones(len(X))))
    rises = loss_rises(
        lambda _: 0.3 * phi,
        *on_device,
        Link.IDENTITY,
        np.arange(5),
        lambda _: 0.7 * phi,
        np.arange(5) == 4,
    )

    def loss(columns):
        return np.linalg.lstsq(X[:, columns], y, rcond=None)[1][0] / len(X) / 2

    sets = [[0, 1, 2, 3, 4], [0, 1, 2, 4], [1, 2, 4], [2, 4], [4]]
    np.testing.assert_allclose(rises[[3, 0, 1, 2]], np.diff(list(map(loss, sets))), atol=0.01)


@pytest.mark.full_learner
@pytest.mark.parametrize("classes", [False, True])
def test_columns_that_tell_only_all_together_get_past_the_screen(classes, device, rng):
    """As in a spectrum: each is mostly a few baselines, and a little of the signal."""
    signal = rng.normal(size=200)
    X = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 8))
    X += 0.01 * signal[:, None] * rng.normal(size=8) + 1e-3 * rng.normal(size=X.shape)
    y = signal > 0 if classes else signal
    options = {"random_state": 0, "device": device.name}
    assert not gpusel.BorutaShap(**options).fit(X, y).selected_
    small = MinimalSet(**options).fit(X, y)
    assert small.path_["score"][len(small.selected_)] > 0.9
    assert not MinimalSet(**options).fit(X, rng.permutation(y)).selected_


@pytest.mark.full_learner
@pytest.mark.parametrize("seed", [0, 5])
def test_rare_flags_of_groups_get_no_second_chance_by_a_few_events(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(200), 10)
    noise = rng.standard_normal((2000, 2), dtype=np.float32)
    X = np.hstack([noise, (rng.random((200, 30)) < 0.015)[groups]])
    y = np.isin(groups, rng.choice(200, 6, replace=False))
    assert MinimalSet(random_state=seed).fit(X, y, groups=groups).selected_ == []


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_fused_kernel_gives_xgboosts_rises(task, device):
    X, y = make_frame(task)
    X[X > 1.5] = np.nan
    options = {"screen": None, "n_features": 7, "device": device.name}
    fused = minimal(explainer="fused", **options).fit(X, y).history_
    native = minimal(explainer="xgboost", **options).fit(X, y).history_
    np.testing.assert_allclose(fused, native, atol=1e-6)


@pytest.mark.parametrize(
    ("task", "model", "scoring", "reference"),
    [
        ("regression", Ridge(), None, "r2"),
        ("regression", Ridge(), "neg_mean_absolute_error", "neg_mean_absolute_error"),
        ("binary", LinearSVC(), None, "roc_auc"),
        ("binary", KNeighborsClassifier(), None, "roc_auc"),
        ("multiclass", KNeighborsClassifier(), None, "roc_auc_ovr"),
        ("multiclass", KNeighborsClassifier(), "f1_macro", "f1_macro"),
        ("binary", KNeighborsClassifier(), "neg_log_loss", "neg_log_loss"),
    ],
)
def test_scores_are_scikit_learns(task, model, scoring, reference):
    X, y = make_frame(task)
    if task != "regression":
        y = "level " + y.astype(str)
    cv = KFold(3)
    selector = minimal(
        model, screen=None, n_features=7, scoring=scoring, cv=cv, importance="permutation"
    )
    expected = cross_val_score(model, X, y, scoring=reference, cv=cv).mean()
    assert selector.fit(X, y).path_["score"][7] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("task", "scoring"), [("binary", "roc_auc"), ("regression", "r2")])
def test_weighted_scores_on_the_device_are_scikit_learns(task, scoring, device, rng):
    X, y = make_frame(task)
    weights = rng.integers(4, size=400)
    options = {"screen": None, "n_features": 6, "device": device.name}
    by_gpusel = minimal(scoring=None, **options).fit(X, y, weights).path_
    by_scikit_learn = minimal(scoring=scoring, **options).fit(X, y, weights).path_
    np.testing.assert_allclose(by_gpusel["score"], by_scikit_learn["score"])


def test_a_score_is_in_the_targets_units():
    X, y = make_frame("regression")
    small = minimal(scoring="neg_mean_absolute_error").fit(X, y + 5).path_["score"]
    large = minimal(scoring="neg_mean_absolute_error").fit(X, y * 1000 + 5).path_["score"]
    np.testing.assert_allclose(large, 1000 * small, rtol=1e-4)


@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("regression", Ridge()),
        ("multiclass", RandomForestClassifier(10, max_depth=5)),
        ("binary", RandomForestClassifier(10, max_depth=5)),
        ("binary", xgboost.XGBClassifier(n_estimators=20, max_depth=3, early_stopping_rounds=3)),
        ("regression", xgboost.XGBRegressor(n_estimators=20, objective="count:poisson")),
    ],
)
def test_a_users_model(task, model):
    X, y = make_frame(task)
    if task == "regression":
        y = y + 7  # The Poisson objective needs a positive target.
    selector = minimal(model, screen=None, n_features=3).fit(X, y)
    assert selector.selected_ == ["a", "b", "c"]


def test_several_targets():
    X, _ = make_frame()
    assert minimal().fit(X, X[["a", "d"]] + X[["b", "b"]].to_numpy()).selected_ == ["a", "b", "d"]
    assert minimal(scoring="f1_macro").fit(X, X[["a", "d"]] > 0).selected_ == ["a", "d"]


@pytest.mark.parametrize("screen", [PowerShap(n_trials=3), SelectKBest(k=4)], ids=repr)
def test_another_screen(screen):
    selector = minimal(screen=screen, keep=["g"]).fit(*make_frame())
    assert selector.selected_ == ["a", "b", "c", "g"]
    assert (selector.results_["reason"] == "screen").any()
    assert not hasattr(screen, "n_features_in_")


def test_nothing_passes_the_screen(rng, tmp_path):
    selector = minimal().fit(make_frame()[0], rng.normal(size=400))
    assert selector.selected_ == selector.warnings_ == []
    assert selector.path_.empty
    selector.report(tmp_path / "report.html")
    assert "<h1>None of 7 columns" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("in_time", [False, True])
def test_every_size_meets_the_same_folds_of_whole_groups_or_stretches(in_time, monkeypatch):
    held_out = []
    score = Scorer.score

    def recording_score(self, predicted, rows):
        held_out.append(rows.indices)
        return score(self, predicted, rows)

    monkeypatch.setattr(Scorer, "score", recording_score)
    groups = None if in_time else np.arange(400) % 40
    minimal(time_ordered=in_time).fit(*make_frame(), groups=groups)
    assert len(held_out) > 3
    assert all(np.array_equal(rows, held_out[fit % 3]) for fit, rows in enumerate(held_out))
    for rows in map(to_host, held_out[:3]):
        if in_time:
            assert (np.diff(rows) > 1).sum() <= 1
        else:
            assert set(np.bincount(groups[rows])) == {0, 10}


def test_a_checkpoint_holds_both_runs_and_continues_from_any_line(tmp_path):
    X, y = make_frame()
    path = tmp_path / "run.jsonl"
    whole = minimal(random_state=None).fit(X, y, checkpoint=path)
    lines = path.read_bytes().splitlines(keepends=True)
    records = [json.loads(line.split(b"\t")[0]) for line in lines]
    headers = [(record["selector"], record["version"]) for record in records if "format" in record]
    assert headers == [("BorutaShap", 1), ("MinimalSet", 2)]
    for n_lines in (3, len(lines) - whole.n_trials_ - 1, len(lines) - 2, len(lines)):
        path.write_bytes(b"".join(lines[:n_lines]))
        resumed = minimal(random_state=None).fit(X, y, checkpoint=path)
        pd.testing.assert_frame_equal(resumed.path_, whole.path_)
        assert path.read_bytes() == b"".join(lines)
    assert minimal(random_state=whole.seed_).fit(X, y).path_.equals(whole.path_)
    assert len(minimal(random_state=None, tolerance=1).fit(X, y, checkpoint=path).selected_) == 1
    with pytest.raises(ValueError, match="was made with scoring=None"):
        minimal(random_state=None, scoring="accuracy").fit(X, y, checkpoint=path)
    assert path.read_bytes() == b"".join(lines)


def test_time_limits_leave_a_usable_set_and_a_checkpoint_that_gets_there(tmp_path):
    X, y = make_frame()
    with pytest.warns(SelectionWarning, match="cut the elimination short"):
        cut = minimal(max_duration=0, n_features=2).fit(X, y, checkpoint=tmp_path / "run")
    assert len(cut.selected_) == 2
    assert cut.stop_reason_ == "max_duration"
    resumed = minimal(n_features=2).fit(X, y, checkpoint=tmp_path / "run")
    assert resumed.path_.equals(minimal(n_features=2).fit(X, y).path_)


def test_folds_side_by_side_give_the_same_path(monkeypatch):
    alone = minimal(screen=None).fit(*make_frame())
    threads = set()
    run = FoldTrials.run

    def recording_run(self, plan, log):
        threads.add(threading.current_thread())
        return run(self, plan, log)

    monkeypatch.setattr(FoldTrials, "run", recording_run)
    assert minimal(screen=None, n_jobs=2).fit(*make_frame()).path_.equals(alone.path_)
    assert len(threads - {threading.main_thread()}) == 2


def test_on_dask(client):
    import dask.dataframe as dd

    X, y = make_frame("regression", n_rows=1200, seed=1)
    options = {"keep": ["g"], "blocks": {"ad": ["a", "d"]}, "scoring": "neg_mean_absolute_error"}
    here = minimal(**options).fit(X, y)
    assert minimal(client=client, **options).fit(X, y).path_.equals(here.path_)
    spread = minimal(client=client, **options).fit(dd.from_pandas(X, 3), dd.from_pandas(y, 3))
    assert spread.selected_ == here.selected_ == ["a", "b", "c", "d", "g"]
    trees_alone = minimal(importance="model", **options).fit(X, y)  # as the shards have
    assert spread.path_["score"][5] == pytest.approx(trees_alone.path_["score"][5], rel=0.2)


def test_stability_repeats_the_screen_too():
    stable = gpusel.stability(minimal(), *make_frame(), n_repeats=2)
    assert stable.frequency.tolist() == [1] * 3 + [0] * 4


def test_the_plot_shows_the_path_and_the_chosen_size():
    selector = minimal(screen=None).fit(*make_frame())
    ax = selector.plot(ax=pytest.importorskip("matplotlib.figure").Figure().subplots())
    scores, chosen = ax.lines
    np.testing.assert_array_equal(scores.get_xydata(), selector.path_["score"].reset_index())
    assert chosen.get_xdata()[0] == len(selector.selected_)
    assert len(ax.collections) == 1


@pytest.mark.parametrize(
    "options",
    [{"n_features": 0}, {"tolerance": -1}, {"tolerance": "2se"}, {"scoring": "auc"}, {"cv": None}]
    + [{"screen": screen} for screen in ("boruta", PowerShap, MinimalSet())],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}"):
        minimal(**options).fit(*make_frame())


def test_a_column_on_which_the_folds_disagree_outlasts_one_that_surely_adds_little(monkeypatch):
    def scripted(self, plan, log):
        rises = {0: 9, 1: 0.1, 2: 2 * (-1) ** plan.index}
        planned_rises = np.array([rises[column] for column in plan.columns], float)
        return Outcome(planned_rises, np.empty(0), score=0.5)

    monkeypatch.setattr(FoldTrials, "run", scripted)
    X, y = make_frame()
    selector = minimal(screen=None, cv=2, n_features=2).fit(X[["a", "b", "c"]], y)
    assert selector.selected_ == ["a", "c"]


def four_signals(rng):
    X = pd.DataFrame(rng.normal(size=(300, 8)), columns=list("abcdefgh"))
    return X, X[list("abcd")] @ [3, 2, 1, 1] + 0.3 * rng.normal(size=300)


@pytest.mark.parametrize(
    ("block", "options", "expected", "warning"),
    [
        ("bgh", {"n_features": 3}, "acd", None),
        ("bgh", {"max_features": 4}, "abgh", None),
        ("agh", {"max_features": 2}, "b[cd]", "Block 'B' has 3 columns, but there is room for 2"),
        ("agh", {"n_features": 2}, "b[cd]", "Block 'B' has 3 columns"),
        ("abcdefgh", {"max_features": 2}, "", "Block 'B' has 8 columns"),
        ("", {"n_features": 4, "max_features": 2}, "ab", None),
        ("", {"n_features": 6}, "abcd", "n_features=6 selects only 4, .* Pass screen=None"),
    ],
)
@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
def test_under_a_limit_the_best_set_that_fits_is_chosen(block, options, expected, warning, rng):
    blocks = {"B": list(block)} if block else None
    selector = minimal(blocks=blocks, **options).fit(*four_signals(rng))
    assert re.fullmatch(expected, "".join(selector.selected_))
    assert len(selector.warnings_) == bool(warning)
    assert re.search(warning or "", "".join(selector.warnings_))


def test_the_knapsack_is_solved(rng):
    for _ in range(20):
        values = rng.random(7)
        widths = rng.integers(1, 4, 7)
        choices = np.array(list(itertools.product([0, 1], repeat=7)))
        taken = best_that_fit(values, widths, capacity=6, prefer_full=False)
        assert widths @ taken <= 6
        assert values @ taken == pytest.approx((choices @ values)[choices @ widths <= 6].max())


def test_kept_columns_are_no_part_of_a_step(rng):
    X = rng.normal(size=(400, 50))
    y = X[:, 25:35].sum(axis=1)
    selector = minimal(screen=None, keep=list(range(30)), cv=2, tolerance=0.01).fit(X, y)
    assert selector.path_.index[:4].tolist() == [50, 44, 40, 39]
    assert selector.selected_ == list(range(35))


def test_the_path_ends_where_the_model_cannot_go_on(rng, tmp_path):
    X, y = four_signals(rng)
    selector = minimal(PLSRegression(3), screen=None, importance="permutation")
    for _ in range(2):
        with pytest.warns(SelectionWarning, match="ends at 3 columns.* on 2: .*n_components"):
            selector.fit(X, y, checkpoint=tmp_path / "run")
        assert selector.path_.index[-1] == 3
        assert selector.selected_[:4] == list("abcd")
    with pytest.raises(ValueError, match="n_components"):
        selector.fit(X[["a", "b"]], y)


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv=2),
        GridSearchCV(xgboost.XGBRegressor(n_estimators=10), {"max_depth": [1, 2]}, cv=2),
        make_pipeline(
            StandardScaler(), GridSearchCV(DecisionTreeRegressor(), {"max_depth": [4]}, cv=2)
        ),
    ],
    ids=["linear", "XGBoost", "in a pipeline"],
)
def test_a_search_is_explained_by_its_best_estimator(model, rng):
    X, y = four_signals(rng)
    selector = minimal(model, screen=None, n_features=2, cv=2).fit(X.iloc[:, :4], y)
    assert selector.selected_ == ["a", "b"]


@pytest.mark.full_learner
def test_faint_signals_that_add_up_pass_the_screen(rng):
    X = rng.normal(size=(600, 24))
    y = 2 * X[:, 0] + X[:, 1:20].sum(axis=1) * 0.15 + rng.normal(size=600)
    candidates = MinimalSet(cv=2, random_state=0).fit(X, y).path_.index[0]
    assert candidates > gpusel.BorutaShap(random_state=0).fit(X, y).support_.sum() + 3


def test_a_column_that_the_others_add_up_to_is_cheap(rng):
    X = pd.DataFrame(rng.normal(size=(500, 4)), columns=["up", "down", "cellar", "age"])
    X["total"] = X[["up", "down", "cellar"]].sum(axis=1)
    y = 3 * X["total"] + 0.7 * X["age"] + rng.normal(size=500)
    assert "age" in minimal(screen=None, n_features=4).fit(X, y).selected_


@pytest.mark.parametrize(("tolerance", "n_selected"), [("auto", 6), ("1se", 1), (0.007, 5)])
def test_a_noisy_path_gives_up_little_unless_told_to(tolerance, n_selected, monkeypatch):
    def scripted(self, plan, log):
        size = len(plan.columns)
        noise = 0.05 * (-1) ** plan.index if size < 7 else 0
        return Outcome(np.array(plan.columns, float), np.empty(0), 0.8 + 0.003 * size + noise)

    monkeypatch.setattr(FoldTrials, "run", scripted)
    selector = minimal(screen=None, cv=2, tolerance=tolerance).fit(*make_frame())
    assert len(selector.selected_) == n_selected
