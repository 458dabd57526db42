"""`ConditionalFDR`: what it selects, its error rate, its gains, and the regression behind it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor

import gpusel
from benchmarks import conditional, targets
from gpusel import ConditionalFDR, SelectionWarning
from gpusel._backend.containers import to_host
from gpusel._cli.main import main
from gpusel._screens.projection import Projection
from tests.tables import make_frame, quick

pytestmark = pytest.mark.full_learner


def conditional_fdr(model=None, **options):
    return quick(ConditionalFDR, model, **{"cv": 3, "fdr": 0.02, **options})


def with_proxies(task="regression", **options):
    """Return `make_frame`'s table with three noisy functions of a and b, which add nothing."""
    X, y = make_frame(task, **options)
    noise = 0.3 * np.random.default_rng(1).normal(size=(3, len(X)))
    X = X.assign(
        copy=X["a"] + noise[0],
        sum=X["a"] + X["b"] + noise[1],
        product=X["a"] * X["b"] + noise[2],
    )
    return X, y


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_it_selects_what_the_given_columns_do_not_tell(task, device):
    X, y = with_proxies(task)
    X = X.assign(c=-X["c"], text=list("wxyz") * 100, e=X["e"].mask(X["f"] > 1))
    selector = conditional_fdr(given=["a", "b"], keep=["text"], device=device.name)
    weights = np.arange(400) % 7
    results = selector.fit(device.put_frame(X), y, weights).results_

    assert selector.selected_ == ["a", "b", "c", "text"]
    assert results["reason"][selector.selected_].tolist() == ["given", "given", "", "keep"]
    assert results["gain"].dropna().index.tolist() == ["c"]
    assert results["gain"]["c"] > 3 * results["gain_se"]["c"] > 0
    assert results["p_value"].isna().equals(results["reason"] != "")
    assert ((results["adjusted_p_value"] <= 0.02) == (results.index == "c")).all()

    correlation = results["partial_correlation"]["c"]
    if task == "multiclass":
        assert np.isnan(correlation)
    else:
        assert correlation < -0.4


def test_the_gain_and_the_partial_correlation_are_a_linear_models():
    X, y = make_frame("regression")
    cv = KFold(3)
    results = conditional_fdr(LinearRegression(), given=["a"], cv=cv).fit(X, y).results_

    scores_without = cross_val_score(LinearRegression(), X[["a"]], y, cv=cv)
    scores_with = cross_val_score(LinearRegression(), X[["a", "b"]], y, cv=cv)
    fold_gains = scores_with - scores_without
    assert results["gain"]["b"] == pytest.approx(fold_gains.mean())
    assert results["gain_se"]["b"] == pytest.approx(fold_gains.std(ddof=1) / 3**0.5)

    precision = np.linalg.inv(np.corrcoef([X["b"], y, X["a"]]))
    expected = -precision[0, 1] / (precision[0, 0] * precision[1, 1]) ** 0.5
    assert results["partial_correlation"]["b"] == pytest.approx(expected, abs=0.02)


def test_curves_levels_gaps_and_effects_only_with_a_given_column(device, rng):
    X = pd.DataFrame(
        rng.normal(size=(1000, 6)), columns=["known", "partner", "curve", "gaps", "local", "noise"]
    )
    X = X.assign(
        site=rng.choice(list("pqr"), 1000),
        level=rng.choice(list("stuvw"), 1000),
        gaps=X["gaps"].mask(rng.random(1000) < 0.3),
    )
    y = (
        X["known"] * X["partner"]
        + X["curve"].abs()
        + X["gaps"].isna()
        + X["level"].isin(["s", "v"])
    )
    y += X["local"] * X["site"].map({"p": 1, "q": 0, "r": -1}) + rng.normal(size=1000)

    results = conditional_fdr(given=["known", "site"], cv=2, device=device.name).fit(X, y).results_
    assert dict(results["found_by"].drop(["known", "site"])) == {
        "partner": "interaction",
        "local": "interaction",
        "curve": "shape",
        "gaps": "shape",
        "level": "shape",
        "noise": "",
    }
    assert np.isnan(results["partial_correlation"]["level"])


def test_among_all_the_others_twins_hide_each_other_unless_they_are_a_block(device, rng):
    X, y = make_frame("regression")
    X = X.assign(
        twin=X["a"] + 1e-3 * rng.normal(size=400), proxy=X["b"] + 0.5 * rng.normal(size=400)
    )
    selector = conditional_fdr(device=device.name).fit(X, y)
    assert selector.selected_ == ["b", "c"]
    explanation = selector.explain("a")
    assert "duplicates 'twin', and such twins hide each other, unless blocks" in explanation

    selector.set_params(blocks={"both": ["a", "twin"]}).fit(X, y)
    assert selector.selected_ == ["a", "b", "c", "twin"]
    assert selector.results_["gain"]["a"] == selector.results_["gain"]["twin"] > 0.1


def test_more_columns_than_rows(device, rng):
    X = rng.normal(size=(120, 200))
    y = 2 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=120)
    selector = conditional_fdr(device=device.name).fit(X, y)
    assert selector.selected_ == [0, 1]


@pytest.mark.parametrize("n_terms", [6, 60])
def test_a_projection_is_a_ridge_fit_on_the_terms_that_are_not_excluded(n_terms, device, rng):
    basis = rng.normal(size=(n_terms, 40))
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    values = rng.normal(size=(2, 40))
    excluded = np.array([1, 4])
    projection = Projection(device.put(basis.astype("f4")))

    others = np.delete(basis, excluded, axis=0)
    penalised = others @ others.T + projection._penalty * np.eye(len(others))
    hat = others.T @ np.linalg.solve(penalised, others)

    residuals = to_host(projection.residualize(device.put(values.astype("f4")), excluded))
    np.testing.assert_allclose(residuals, values - values @ hat, atol=1e-4)

    residuals = to_host(projection.residualize_basis_terms([excluded]))
    np.testing.assert_allclose(residuals, basis[excluded] - basis[excluded] @ hat, atol=1e-4)


def test_a_rough_projection_skips_only_what_the_basis_does_not_explain(device, rng):
    basis, values = rng.normal(size=(2, 2, 5000)).astype("f4")
    values[0] += 0.2 * basis[1]
    projection = Projection(device.put(basis))
    exact = to_host(projection.residualize(device.put(values)))
    rough = to_host(projection.residualize_roughly(device.put(values.copy())))
    np.testing.assert_allclose(rough, [exact[0], values[1]], atol=1e-5)


def p_values_of_noise(make_problem, n_seeds, **options):
    """Return the p-values of all candidates over several seeds, given column 0.

    `make_problem` returns X, y and groups in which no other column adds anything to column 0.
    """
    p_values = []
    for seed in range(n_seeds):
        X, y, groups = make_problem(np.random.default_rng(seed))
        selector = conditional_fdr(given=[0], cv=2, fdr=1e-6, **options).fit(X, y, groups=groups)
        p_values += list(selector.results_["p_value"][1:])
    return np.array(p_values)


def by_site(rng):
    """Column 0 names one of many sites, which shift the target and every other column."""
    site = rng.integers(120, size=1200)
    X = pd.DataFrame(rng.normal(size=(120, 41))[site] + rng.normal(size=(1200, 41)))
    X[0] = site.astype(str)
    y = 2 * rng.normal(size=120)[site] + rng.normal(size=1200)
    return X, y, None


def in_groups(rng):
    """The columns and the target's noise are nearly constant within groups of ten rows."""
    groups = np.arange(600) // 10
    draws = rng.normal(size=(60, 42))[groups] + 0.3 * rng.normal(size=(600, 42))
    X = draws[:, :-1]
    noise = draws[:, -1]
    return X, X[:, 0] + noise, groups


def drifting(rng):
    """The columns and the target's noise change slowly from row to row."""
    draws = pd.DataFrame(rng.normal(size=(1500, 42))).ewm(alpha=0.05).mean().to_numpy()[300:]
    X = draws[:, :-1]
    noise = draws[:, -1]
    return X, X[:, 0] + noise, None


def rare_and_skewed(rng):
    """The columns are rare flags, and the target is mostly 0 with a long tail."""
    X = (rng.random((600, 41)) < 0.02).astype(float)
    y = rng.lognormal(0, 2, 600) * (rng.random(600) < 0.1)
    return X, y, None


@pytest.mark.parametrize("make_problem", [by_site, in_groups, drifting, rare_and_skewed])
def test_noise_seldom_gets_a_small_p_value(make_problem):
    p_values = p_values_of_noise(make_problem, n_seeds=5, time_ordered=make_problem is drifting)
    assert (p_values < 0.01).sum() <= 5
    assert p_values.min() > 1e-4


def test_markers_are_found_nearly_as_by_the_true_regressions():
    """The first ten markers depend on the outcome, and the last two columns are given."""
    n_true = 0
    n_false = 0
    n_true_by_regressions = 0
    for seed in range(3):
        problem = conditional.markers(None, seed, n_markers=100)
        selector = conditional_fdr(given=problem.given, fdr=0.1, cv=2).fit(problem.X, problem.y)
        n_true += selector.support_[:10].sum()
        n_false += selector.support_[10:-2].sum()
        n_true_by_regressions += conditional.regressions(problem, seed)[:10].sum()

    assert n_true >= 0.9 * n_true_by_regressions
    assert n_false <= 0.2 * n_true


@pytest.mark.parametrize("name", list(targets.CASES)[::2])
def test_every_kind_of_target(name, device):
    case = targets.CASES[name](0, 1500)
    selector = conditional_fdr(given=[0], task=case.task, cv=2, device=device.name)
    support = selector.fit(np.asarray(case.X), case.y, **case.per_row).support_
    assert support[1]
    assert not support[targets.DECOY :].any()


@pytest.mark.parametrize("given", [["a", "b"], "others"])
@pytest.mark.parametrize("model", [RandomForestRegressor(10), KNeighborsRegressor()], ids=repr)
def test_a_users_model_needs_no_shap(model, given):
    X, y = make_frame("regression")
    selector = conditional_fdr(model, given=given, fdr=0.001).fit(X, y)
    assert selector.selected_ == ["a", "b", "c"]


@pytest.mark.parametrize("cv", [0.3, TimeSeriesSplit(3)], ids=repr)
def test_splits_that_leave_some_rows_untested(cv):
    assert conditional_fdr(given="a", cv=cv).fit(*make_frame()).selected_ == ["a", "b", "c"]


def test_a_table_threads_and_a_checkpoint_give_the_same_result(tmp_path):
    X, y = with_proxies()
    selector = conditional_fdr(given=["a"])
    expected = selector.fit(X, y).results_
    pd.testing.assert_frame_equal(selector.fit(gpusel.Table(X), y).results_, expected)

    threaded = conditional_fdr(given=["a"], n_jobs=2).fit(X, y)
    pd.testing.assert_frame_equal(threaded.results_, expected, atol=1e-5)

    path = tmp_path / "run"
    with pytest.warns(SelectionWarning, match="left some columns untested"):
        stopped = conditional_fdr(given=["a"], max_duration=0).fit(X, y, checkpoint=path)
    assert stopped.stop_reason_ == "max_duration"
    assert len(stopped.history_) == 1
    assert len(stopped.selected_) == 2
    left_open = min(set(selector.selected_) - set(stopped.selected_))
    assert "is undecided: max_duration ended the run" in stopped.explain(left_open)
    pd.testing.assert_frame_equal(selector.fit(X, y, checkpoint=path).results_, expected)


def test_refits_that_the_time_limit_cut_short_go_on_from_a_checkpoint(tmp_path, monkeypatch):
    X, y = make_frame("regression")
    selector = conditional_fdr(LinearRegression(), given=["a"])
    expected = selector.fit(X, y).results_

    monkeypatch.setattr("gpusel._log.RunLog.deadline", lambda *_: np.inf)  # The tests have time.
    stopped = conditional_fdr(LinearRegression(), given=["a"], max_duration=0)
    with pytest.warns(SelectionWarning, match="left some gains unmeasured"):
        stopped.fit(X, y, checkpoint=tmp_path / "run")
    assert stopped.selected_ == selector.selected_
    np.testing.assert_allclose(stopped.results_["gain"], expected["gain"], rtol=0.15)
    resumed = selector.fit(X, y, checkpoint=tmp_path / "run")
    pd.testing.assert_frame_equal(resumed.results_, expected)


def test_every_phase_shows_progress(capsys):
    conditional_fdr(given=["a"], progress=True).fit(*make_frame())
    shown = capsys.readouterr().err
    assert all(title in shown for title in ("Folds of the", "First tests", "Tests and gains"))


@pytest.mark.filterwarnings("ignore:The model made no split")
def test_a_column_that_passes_the_tests_but_does_not_improve_the_model_is_rejected():
    X, y = make_frame("regression")
    selector = conditional_fdr(DummyRegressor(), given=["a"]).fit(X, y)
    assert selector.selected_ == ["a"]
    assert selector.results_["p_value"]["b"] < 1e-6
    assert selector.results_["adjusted_p_value"]["b"] == 1
    assert "passed the tests (p" in selector.explain("b")
    assert "does not surely improve a model of the given columns" in selector.explain("b")


@pytest.mark.filterwarnings("ignore:The target is")
def test_of_derived_columns_only_one_that_trees_cannot_make_up_for_is_selected(rng):
    X = pd.DataFrame(rng.lognormal(0, 0.5, (8000, 4)), columns=list("abcd"))
    X["d"] = X["c"] * rng.lognormal(0, 0.05, len(X))
    y = X["a"] * X["b"] * X["c"] + 4 * X["d"] / X["c"] + 0.3 * rng.normal(size=len(X))
    derived = {"ratio": X["d"] / X["c"], "flag": X["a"] > 1, "log": np.log(X["b"])}
    selector = conditional_fdr(given=list(X), fdr=0.1).fit(X.assign(**derived), y)
    assert selector.selected_ == [*X, "ratio"]


def test_an_exact_product_that_the_model_needs_is_selected(rng):
    X = pd.DataFrame(rng.normal(size=(3000, 4)), columns=list("abcd"))
    y = X["a"] * X["b"] + X["c"] + rng.normal(size=len(X))
    derived = X.assign(needed=X["a"] * X["b"], needless=X["c"] * X["d"])
    assert conditional_fdr(given=list(X), fdr=1e-6).fit(derived, y).selected_ == [*X, "needed"]


def test_it_is_saved_shown_evaluated_and_repeated(tmp_path):
    X, y = with_proxies()
    selector = conditional_fdr(given=["a", "b"]).fit(X, y)
    selector.save(tmp_path / "s.json")
    for loaded in (gpusel.load(tmp_path / "s.json"), pickle.loads(pickle.dumps(selector))):
        pd.testing.assert_frame_equal(loaded.results_, selector.results_)
        assert list(loaded.subset(X)) == ["a", "b", "c"]
        summary = loaded.summary()
        assert "Beside 2 given columns, 1 of 8 other columns tells something new" in summary

    figure = pytest.importorskip("matplotlib.figure").Figure()
    plotted_gains = selector.plot(ax=figure.subplots()).lines[0].get_xdata()
    assert plotted_gains == [selector.results_["gain"]["c"]]
    assert selector.plot_history(ax=figure.subplots()).get_xlabel() == "fold"

    evaluation = gpusel.evaluate(selector, X, y, cv=2, model=LinearRegression())
    assert evaluation.score_selected - evaluation.score_kept == pytest.approx(0.33, abs=0.08)
    assert gpusel.stability(selector, X, y, 2).frequency.tolist() == [1] * 3 + [0] * 7


def test_on_dask(client):
    import dask.dataframe as dd

    X, y = with_proxies(n_rows=1200)
    local = conditional_fdr(given=["a", "b"]).fit(X, y)

    trials_spread = conditional_fdr(given=["a", "b"], client=client).fit(X, y)
    assert trials_spread.history_.equals(local.history_)

    rows_spread = conditional_fdr(given=["a", "b"], client=client)
    rows_spread.fit(dd.from_pandas(X, 3), dd.from_pandas(y, 3))
    assert rows_spread.selected_ == local.selected_ == ["a", "b", "c"]


@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
@pytest.mark.parametrize(
    ("given", "expected"), [([], "abc"), (list("abcdefg"), "abcdefg"), (["same"], "abc")]
)
def test_nothing_everything_or_a_constant_is_given(given, expected, tmp_path):
    X, y = make_frame()
    selector = conditional_fdr(given=given).fit(X.assign(same=1), y)
    assert [name for name in selector.selected_ if name != "same"] == list(expected)
    selector.report(tmp_path / "report.html")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": ["a", "bb"]}, "given names 'bb', which is no column of X. Did you mean 'b'"),
        ({"given": "other"}, "given names 'other'"),
        ({"given": None}, "given must be a list of columns"),
        ({"given": ["a", "b"], "max_features": 1}, "given and keep hold 2 columns"),
        ({"fdr": 1}, "fdr must be"),
        ({"cv": None}, "cv must be"),
    ],
)
def test_a_bad_parameter_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        conditional_fdr(**options).fit(*make_frame())


def test_on_the_command_line(tmp_path, capsys):
    X, y = with_proxies()
    table_path = tmp_path / "table.csv"
    results_path = tmp_path / "r.parquet"
    X.assign(y=y).to_csv(table_path, index=False)
    command = ["select", str(table_path), "--target", "y", "--seed", "0", "--given", "A,b"]
    options = ["--method", "conditional", "--fdr", "0.02", "--output", str(results_path)]

    assert main(command + options) == 0
    assert capsys.readouterr().out.startswith("3 selected")
    assert pd.read_parquet(results_path)["reason"].tolist()[:3] == ["given", "given", ""]

    assert main(command) == 2
    assert "--given needs --method conditional" in capsys.readouterr().err
