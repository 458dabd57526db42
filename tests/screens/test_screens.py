"""Tests of the screens and of the repairs that come with them.

These use a few seeds. `benchmarks.quality` runs many more.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LinearRegression
from xgboost import XGBRegressor

from benchmarks import generated, kinds
from gpusel import BorutaShap, SelectionWarning, ShadowFDR, compat
from gpusel._screens.stages import screen
from gpusel._stats import holm
from tests.setups import cells_of, setup_of
from tests.tables import SELECTORS, make_table, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def fitted(problem, kind=BorutaShap, **options):
    """Return a selector fitted with two trials, so that Boruta selects only what screens find."""
    selector = quick(kind, **{"n_trials": 2} | problem.options | options)
    return selector.fit(problem.X, problem.y, groups=problem.groups)


def set_up(X, y, weights=None, groups=None, **options):
    return setup_of(quick(**options), X, y, weights, groups)


def screened_p_values(*data, **options):
    """Return each column's best p-value from the screens, adjusted by Holm's method."""
    screened = set_up(*data, **options).screen()
    return holm(screened.p_values)


@pytest.mark.parametrize(
    ("name", "expected_test"),
    [
        ("proxies", "association"),
        ("a spectrum", "association"),
        ("a dominant column", "residual"),
        ("a pair among 400", "pair"),
        ("a mistyped target", "model"),
        ("oversampled", "model"),
        ("postcodes", "model"),
    ],
)
def test_each_kind_of_table_gives_its_relevant_columns(device, name, expected_test):
    problem = kinds.KINDS[name](0)
    selector = fitted(problem, device=device.name)
    np.testing.assert_array_equal(selector.support_, problem.relevant)
    found_by = selector.results_["found_by"]
    assert expected_test in set(found_by)
    np.testing.assert_array_equal(found_by != "", selector.support_)


@pytest.mark.full_learner
@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.parametrize("name", ["exact copies", "seasons"])
def test_every_selector_finds_copies_and_seasons(kind, name):
    problem = kinds.KINDS[name](0)
    assert fitted(problem, kind, n_trials=12).support_[problem.relevant].all()


def test_a_pair_without_any_slope_is_found():
    assert fitted(kinds.epistasis(0, 200)).selected_ == [0, 1]


def test_a_column_that_sets_only_the_spread_is_found(rng):
    X = rng.normal(size=(1000, 5))
    selector = quick(n_trials=1).fit(X, np.exp(X[:, 0] / 2) * rng.normal(size=1000))
    assert selector.selected_ == [0]


@pytest.mark.parametrize(("load", "min_selected"), [(load_breast_cancer, 27), (load_diabetes, 9)])
def test_correlated_real_columns_are_kept(load, min_selected):
    assert quick(n_trials=1).fit(*load(return_X_y=True)).support_.sum() >= min_selected


def test_a_pair_of_rare_columns_without_an_event_is_nothing_special(rng):
    """Their 50 rows have no event in one table of 13."""
    is_set = np.arange(8000) < 50
    y = np.arange(8000) % 20 == 0
    X = np.column_stack([is_set, is_set * rng.lognormal(size=8000), rng.normal(size=(8000, 3))])
    assert screened_p_values(X, y & ~is_set)[:2].min() > 0.2


def test_noise_that_overlaps_a_rare_signal_by_luck_is_no_pair(rng):
    """The signal's rows have 10% events, and the 30 that they share have none."""
    rows = np.arange(20_000)
    X = np.column_stack([rows < 600, (rows < 30) | (rows >= 19_030)])
    y = np.where(X[:, 0], rows % 10 == 0, rows % 200 == 0) & (rows >= 30)
    assert (screened_p_values(X, y) < 0.05).tolist() == [True, False]


# Each of these makes a table of noise: X, y, and perhaps weights and groups.


def rare_flags(rng):
    return rng.random((2000, 100)) < 0.004, rng.random(2000) < 0.01


def class_weights(rng):
    y = rng.random(1000) < 0.02
    return rng.normal(size=(1000, 20)), y, np.where(y, 50, 1)


def columns_that_set_the_weights(rng):
    X = rng.normal(size=(1000, 4))
    return X, rng.normal(size=1000), np.exp(X.sum(axis=1) / 2)


def codes_of_groups(rng):
    groups = rng.integers(200, size=1500)
    codes = [rng.integers(70, size=200)[groups], rng.integers(60, size=1500), groups]
    return np.transpose(codes).astype(str), rng.normal(size=200)[groups], None, groups


@pytest.mark.parametrize(
    "make", [rare_flags, class_weights, columns_that_set_the_weights, codes_of_groups]
)
def test_awkward_noise_stays_within_the_budget(make):
    smallest = [screened_p_values(*make(np.random.default_rng(seed))).min() for seed in range(12)]
    assert np.less_equal(smallest, 0.03).sum() <= 1


def test_drifting_noise_is_compared_with_drifting_shadows():
    problem = generated.drifting(0, correlation=1)
    as_independent = screened_p_values(problem.X, problem.y)
    assert (as_independent[3:] < 0.03).sum() >= 4
    as_time_ordered = screened_p_values(problem.X, problem.y, time_ordered=True)
    assert (as_time_ordered < 0.03).tolist() == [True] * 3 + [False] * 6


def test_a_trend_is_found_beside_drifting_noise():
    assert fitted(generated.hourly(0, trend=True)).selected_ == [0, 1, 2]


def test_rows_count_by_their_weight(rng):
    X = rng.normal(size=(1000, 4))
    in_first_half = np.arange(1000) < 500
    y = np.where(in_first_half, X[:, 0], X[:, 1]) + rng.normal(size=1000)
    weights = np.where(in_first_half, 1, 1e-6)
    assert (screened_p_values(X, y, weights) < 0.03).tolist() == [True, False, False, False]


@pytest.mark.parametrize("name", ["postcodes", "seasons", "oversampled"])
def test_both_backends_screen_alike(cuda, name):
    problem = kinds.KINDS[name](1)
    X = pd.DataFrame(problem.X)
    on_cpu = screened_p_values(X, problem.y, device="cpu", **problem.options)
    on_cuda = screened_p_values(X, problem.y, device=cuda.name, **problem.options)
    np.testing.assert_allclose(on_cuda, on_cpu, rtol=1e-2, atol=1e-12)


def test_screens_download_nothing_that_grows_with_the_rows(double):
    """The search's tables are as many as its nominees, so `test_cuda_path.py` checks those."""
    largest_downloads = []
    for n_rows in (20_000, 40_000):
        setup = set_up(*make_table("regression", n_rows), device="cuda", max_order=1)
        double.downloads.clear()
        screen(setup.table, setup.target, setup.structure, setup.seeds, setup.search)
        largest_downloads.append(max(double.downloads))
    assert largest_downloads[0] == largest_downloads[1] <= 7 * 3 * 256 * 8  # Three sums a bin.


@pytest.mark.parametrize("model", [XGBRegressor(n_estimators=5), LinearRegression()])
def test_a_users_model_has_screens_unless_its_own_verdict_is_asked_for(model):
    problem = kinds.exact_copies(0)
    assert fitted(problem, model=model, screens=False).selected_ == []
    assert fitted(problem, model=model).selected_ == list(range(17))


def test_they_can_be_switched_off_and_the_stand_ins_have_none():
    problem = kinds.spectrum(0)
    assert fitted(problem, screens=False).selected_ == []
    assert compat.PowerShap(power_iterations=3).fit(problem.X, problem.y).get_support().sum() < 100


def test_shadow_fdrs_q_values_cover_the_screens():
    selector = fitted(kinds.exact_copies(0), ShadowFDR, n_trials="auto")
    np.testing.assert_array_equal(selector.results_["q_value"] <= 0.1, selector.support_)
    assert "association" in set(selector.results_["found_by"])


def test_summary_plots_and_report_set_apart_what_the_model_does_without(tmp_path):
    selector = fitted(kinds.dominant(0), n_trials=8)
    lines = selector.summary().splitlines()
    assert lines[2].startswith("Selected, and relied on by the model, best first: 0")
    assert lines[3].startswith("Selected by a screen")
    figure = pytest.importorskip("matplotlib.figure").Figure()
    for plot in (selector.plot, selector.plot_history):
        legend = plot(ax=figure.subplots()).get_legend()
        assert "selected by a screen" in [text.get_text() for text in legend.get_texts()]
    selector.report(tmp_path / "report.html")
    assert "what the strongest columns leave unexplained" in (tmp_path / "report.html").read_text()


def test_an_outlying_target_is_clipped_and_its_row_named():
    problem = kinds.mistyped(0)
    weights = np.arange(1500) != 2
    with pytest.warns(SelectionWarning, match=r"-99999 in row 7 \(.*is clipped"):
        setup = set_up(problem.X, problem.y, weights)
    assert np.abs(setup.target.values).max() < 5
    with pytest.warns(SelectionWarning, match="in row 7 .*can hide every signal"):
        setup = set_up(problem.X, problem.y, model=XGBRegressor())
    assert setup.target.values[7] == -99_999


def test_copies_of_rows_become_groups_with_a_warning(device):
    problem = kinds.oversampled(0)
    with pytest.warns(SelectionWarning, match="copies of other rows.*one group"):
        groups = set_up(device.put(problem.X), problem.y).target.groups
    np.testing.assert_array_equal(groups, pd.factorize(problem.X[:, 0])[0])
    with pytest.warns(SelectionWarning, match="Drop the copies"):
        assert set_up(problem.X, problem.y, screens=False).target.groups is None


def test_a_few_copies_count_if_they_are_of_a_rare_class(rng):
    n_copies = np.where(np.arange(4000) < 25, 6, 1)
    rows = np.arange(4000).repeat(n_copies)
    selector = quick(n_trials=1).fit(rng.normal(size=(4000, 20))[rows], rows < 25)
    assert selector.selected_ == []


def test_a_level_is_encoded_without_its_own_rows_target(device):
    problem = kinds.postcodes(0)
    cells = cells_of(set_up(problem.X, problem.y, device=device.name).table)
    correlations = np.corrcoef(cells[[0, 3]], problem.y)[-1]
    assert correlations[0] > 0.4
    assert abs(correlations[1]) < 0.04
    assert fitted(problem).results_["rank"][0] == 1


def test_dependent_rows_and_counts_get_a_warning(rng):
    walks = rng.normal(size=(1000, 11)).cumsum(axis=0)
    with pytest.warns(SelectionWarning, match="look dependent.*time_ordered=True"):
        quick(n_trials=1).fit(walks[:, 1:], walks[:, 0])
    with pytest.warns(SelectionWarning, match="look like counts"):
        quick(n_trials=1).fit(rng.normal(size=(300, 3)), rng.poisson(2, 300))


def test_ordinary_tables_get_no_warning(rng):
    X, score = make_table("regression", 2000)
    flags = X[:, :5] > 0
    by_target = np.argsort(score)
    by_column = np.argsort(X[:, 0])
    one_hot = np.hstack([np.eye(12)[rng.integers(12, size=2000)] for _ in range(2)])
    tables = {
        "sorted by the target": (X[by_target], score[by_target]),
        "sorted by class": (X[by_target], np.digitize(score, [-1, 1])[by_target] * 2 % 3),
        "sorted by a column": (X[by_column], score[by_column]),
        "rows that repeat by chance": (flags, flags[:, 0] ^ flags[:, 1]),
        "dummies": (one_hot, one_hot[:, 0] + rng.random(2000) > 0.7),
        "ten even classes": (X, np.argsort(by_target) // 200),
        "mostly zero": (X, np.maximum(score - 4.5, 0)),
    }
    for name, table in tables.items():
        warnings = quick(n_trials=1).fit(*table).warnings_
        assert not [warning for warning in warnings if "possible leak" not in warning], name
