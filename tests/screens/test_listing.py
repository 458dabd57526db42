"""Tests of which sets are listed as acting together. `benchmarks.interactions` has more seeds."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import targets, together
from gpusel._run.data import FitData
from gpusel._run.executor import Executor
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.run import open_run
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def listed(case):
    """Return the sets that the screens list at a level of 0.05, by their columns."""
    settings = quick(max_order=3, **case.options)._settings()
    with open_run(settings, Executor(settings, FitData(case.X, case.y, **case.per_row))) as run:
        screened = prepare(run, bin_table(run), read_target(run)).screen()
    return {each.columns: each for each in screened.interactions if each.adjusted_p_value <= 0.05}


@pytest.mark.parametrize("kind", together.KINDS)
def test_products_are_listed_for_every_kind_of_target(kind):
    case = together.product_in(0, kind)
    sets = listed(case._replace(X=case.X[:, :8]))
    assert sets.keys() == set(case.sets)
    assert sets[2, 3].is_pure
    assert not sets[0, 1].is_pure


@pytest.mark.parametrize("second", ["category", "number"])
def test_a_category_acts_with_another_or_with_a_slope(second):
    case = together.with_category(0, second, z=20, n_rows=4000)
    assert list(listed(case._replace(X=case.X.iloc[:, :10]))) == case.sets


@pytest.mark.parametrize("kind", together.KINDS)
def test_a_sum_of_curves_of_correlated_columns_is_no_interaction(kind, rng):
    X = rng.normal(size=(6000, 5)) / 2 + rng.normal(size=(6000, 1))
    X[:, 0] = np.exp(X[:, 0])
    margin = X[:, 0] / 3 - X[:, 1] ** 2 / 2 + np.sin(2 * X[:, 2]) + (X[:, 3] > 0.3)
    assert listed(together.with_target(X, margin, kind, rng, sets=[])) == {}


# Log-normal times have no proportional hazards.
ADDITIVE = [name for name in targets.CASES if "log-normal" not in name]


def test_a_product_is_listed_for_ranking(rng):
    X = rng.normal(size=(3000, 6))
    grades = np.digitize(X[:, 0] * X[:, 1] + rng.normal(size=3000), [-1, 0, 1])
    case = together.Case(
        X, grades, [(0, 1)], {"task": "ranking"}, {"groups": np.arange(3000) // 15}
    )
    assert list(listed(case)) == case.sets


@pytest.mark.parametrize("name", ADDITIVE)
def test_exposures_offsets_and_grades_make_no_interaction(name):
    X, y, task, per_row = targets.CASES[name](1)
    assert listed(together.Case(X, y, [], {"task": task}, per_row)) == {}


def test_a_slope_by_one_of_many_levels_is_listed(rng):
    levels = rng.integers(100, size=8000)
    X = pd.DataFrame({"shop": levels.astype(str), "price": rng.normal(size=8000)})
    y = rng.normal(size=100)[levels] * (1 + X["price"] / 2) + rng.normal(size=8000)
    assert list(listed(together.Case(X, y, []))) == [(0, 1)]


@pytest.mark.parametrize("n_levels", [60, 200, 1000])
def test_an_encoded_column_of_many_levels_makes_no_interaction(n_levels, rng):
    levels = rng.integers(n_levels, size=8000)
    of_level = rng.normal(size=(3, n_levels))
    X = pd.DataFrame(
        {"model": levels.astype(str), "a": of_level[0, levels], "b": of_level[1, levels]}
    )
    y = of_level[2, levels] + X["a"] + X["b"] + rng.normal(size=8000) / 20
    assert listed(together.Case(X, y, [])) == {}


@pytest.mark.parametrize("across", ["groups", "time"])
def test_a_slope_must_follow_a_column_beyond_how_it_varies_by_chance(across):
    for seed in range(3):
        assert listed(together.varying_slope(seed, across)) == {}
    assert list(listed(together.varying_slope(0, across, interacts=True))) == [(0, 1)]


def test_strength_is_the_share_of_what_the_separate_effects_leave(rng):
    X = rng.normal(size=(4000, 4))
    y = 3 * X[:, 2] + np.sign(X[:, 0] * X[:, 1]) + rng.normal(size=4000) * 3**0.5
    assert listed(together.Case(X, y, []))[0, 1].strength == pytest.approx(0.25, abs=0.06)


def test_a_near_copy_leaves_a_pair_pure_and_listed_once(rng):
    X = rng.normal(size=(900, 6))
    X[:, 4] = X[:, 0] + rng.normal(size=900) / 50
    y = X[:, 0] * X[:, 1] + X[:, 3] + rng.normal(size=900) / 2
    (only,) = listed(together.Case(X, y, [])).values()
    assert only.columns in [(0, 1), (1, 4)]
    assert only.is_pure


def test_rows_count_by_their_weight(rng):
    X = rng.normal(size=(3000, 4))
    in_first_half = np.arange(3000) < 1500
    y = np.where(in_first_half, X[:, 0] * X[:, 1], X[:, 2] * X[:, 3]) + X.sum(axis=1)
    per_row = {"sample_weight": np.where(in_first_half, 1, 1e-6)}
    assert list(listed(together.Case(X, y + rng.normal(size=3000), [], {}, per_row))) == [(0, 1)]


def test_each_output_has_sets_of_its_own(rng):
    X = rng.normal(size=(2000, 6))
    Y = np.column_stack([X[:, 0] * X[:, 1], X[:, 4], X[:, 2] * X[:, 3]]) + rng.normal(
        size=(2000, 3)
    )
    assert listed(together.Case(X, Y, [])).keys() == {(0, 1), (2, 3)}
