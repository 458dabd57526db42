"""Rows that belong together are found and tested as groups, and categories are left alone."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import gpusel
from benchmarks import dependent_rows, kinds
from benchmarks.dependent_rows import PANELS, panel
from tests.setups import setup_of
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def target_of(X, y, **options):
    return setup_of(quick(**options), X, y).target


def assert_same_groups(groups, labels):
    np.testing.assert_array_equal(pd.factorize(groups)[0], pd.factorize(np.asarray(labels))[0])


def test_a_panel_gives_its_signals_and_says_what_its_groups_are(device):
    problem = panel(0)
    selector = quick(n_trials=2, device=device.name).fit(problem.X, problem.y)
    assert selector.selected_ == ["signal", "trait"]
    (warning,) = selector.warnings_
    assert "agree in 'customer'" in warning
    assert "300 groups" in warning
    for stored in (selector, pickle.loads(pickle.dumps(selector))):
        assert "tested as 300 groups that agree in 'customer'" in stored.summary()


@pytest.mark.parametrize("name", sorted(set(PANELS) - {"customers and products"}))
def test_each_kind_of_panel_has_its_customers_as_groups(name):
    problem = PANELS[name](1)
    groups = target_of(problem.X, problem.y, **problem.options).groups
    fixed = problem.X.filter(["customer"] if "customer" in problem.X else problem.X.columns[1:17])
    assert_same_groups(groups, fixed.groupby(list(fixed), sort=False).ngroup())


def test_crossed_groups_each_test_their_own_columns(device):
    problem = dependent_rows.purchases(0)
    selector = quick(n_trials=2, device=device.name).fit(problem.X, problem.y)
    assert selector.selected_ == ["income", "price"]
    assert len(selector.warnings_) == 2


def test_conditional_tests_sum_each_column_by_its_own_groups():
    problem = dependent_rows.purchases(0)
    selector = gpusel.ConditionalFDR(given=["income"], fdr=0.01, cv=2, random_state=0)
    assert selector.fit(problem.X, problem.y).selected_ == ["income", "price"]


def test_a_users_model_gets_the_groups_too():
    problem = panel(0, key="number")
    selector = quick(model=LogisticRegression(), n_trials=2)
    assert selector.fit(problem.X / problem.X.std(), problem.y).selected_ == ["signal", "trait"]


@pytest.mark.parametrize("unknown", [np.nan, 0])
def test_rows_with_an_unknown_id_stand_alone(unknown):
    problem = panel(0, traits="alike", key="number")
    ids = problem.X["customer"].astype(float)
    is_known = np.arange(3000) % 5 > 0
    X = problem.X.assign(customer=ids.where(is_known, unknown))
    assert_same_groups(target_of(X, problem.y).groups, ids.where(is_known, -1.0 - X.index))


def test_a_tall_table_finds_its_key_in_the_sample_that_gives_the_cuts(monkeypatch):
    monkeypatch.setattr("gpusel._table.binning.CUT_SAMPLE_ROWS", 1000)
    problem = panel(0, traits="alike", key="number")
    weights = np.arange(3000) % 7
    groups = setup_of(quick(), problem.X, problem.y, weights).target.groups
    assert_same_groups(groups, problem.X["customer"][weights > 0])


def test_a_table_and_its_views_find_the_groups_of_their_source():
    problem = panel(0, key="number", traits="alike")
    table = pickle.loads(pickle.dumps(gpusel.Table(problem.X)))
    rows = np.arange(1000, 3000)
    assert_same_groups(target_of(table, problem.y).groups, problem.X["customer"])
    view = table.drop(["fixed3"]).take(rows).with_columns(pd.DataFrame({"new": np.sin(rows)}))
    groups = target_of(view, problem.y.to_numpy()[rows]).groups
    assert_same_groups(groups, problem.X["customer"][rows])


def ordinary_tables(rng):
    X = pd.DataFrame(rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 8))).add_prefix("x")
    levels = pd.DataFrame(rng.integers(5, size=(3000, 3))).astype(str)
    dummies = pd.get_dummies(levels)
    regions = dependent_rows.regions(0)
    postcodes = kinds.postcodes(0)
    customers = panel(0)
    return {
        "regions": (regions.X, regions.y),
        "many levels": (postcodes.X, postcodes.y),
        "rounded measurements": ((30 * X).round().assign(twice=(60 * X["x0"]).round()), X["x0"]),
        "dummies": (dummies, dummies @ rng.normal(size=15) + X["x0"]),
        "a target that is not alike": (customers.X, customers.X["signal"] + X["x0"]),
    }


def test_ordinary_tables_have_no_groups(rng):
    tables = ordinary_tables(rng)
    assert [name for name, table in tables.items() if target_of(*table).groups is not None] == []


def test_days_are_no_groups_of_rows_in_time_order_and_else_still_get_that_advice(rng):
    day = np.arange(200).repeat(10)
    walks = rng.normal(size=(200, 6)).cumsum(axis=0)[day]
    X = pd.DataFrame(walks[:, 1:]).assign(noise=rng.normal(size=2000)).rename(columns=str)
    y = walks[:, :2].sum(axis=1) + rng.normal(size=2000)
    assert target_of(X, y, time_ordered=True).groups is None
    assert any("time_ordered=True" in each for each in quick(n_trials=1).fit(X, y).warnings_)


def test_a_panel_is_refused_with_its_rows_spread(client):
    problem = panel(0, key=None)
    X, y = (dd.from_pandas(each, npartitions=2) for each in (problem.X, problem.y))
    with pytest.raises(ValueError, match=r"belong together.*rows spread.*computed"):
        quick(client=client).fit(X, y)


def test_the_caller_has_the_last_word():
    problem = panel(0)
    assert "fixed0" in quick(n_trials=1).fit(problem.X, problem.y, groups=range(3000)).selected_
    published = quick(n_trials=1, screens=False).fit(problem.X, problem.y)
    assert "Mark them with groups=" in published.warnings_[0]


@pytest.mark.parametrize(
    ("options", "divides_groups"),
    [({"cv": 3}, False), ({"cv": KFold(3)}, True), ({"cv": 3, "time_ordered": True}, True)],
)
def test_folds_hold_out_whole_groups_unless_they_are_the_callers_or_of_time(
    options, divides_groups
):
    problem = panel(0)
    setup = setup_of(quick(**options), problem.X, problem.y)
    train, held_out = (setup.target.groups[side.indices] for side in setup.splitter().split(0))
    assert bool(set(train) & set(held_out)) == divides_groups
