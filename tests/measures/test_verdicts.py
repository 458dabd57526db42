"""Which columns are said to have faded, reversed or shifted."""

import numpy as np
import pytest

from benchmarks import periods as cases
from gpusel._measures import sample, verdicts
from tests.measures.test_measures import profile


@pytest.mark.parametrize("target", cases.TARGETS)
def test_each_kind_of_change_gets_its_verdict_with_each_kind_of_target(target):
    X, y, arguments = cases.changing_feeds(target, seed=100)
    found = profile(X, y, **arguments).by_period
    assert dict(zip(X, found.over_time, strict=True)) == cases.VERDICTS

    def periods_of(name, mask):
        return np.flatnonzero(mask[:, X.columns.get_loc(name)]).tolist()

    assert periods_of("died early", found.has_failed) == [2, 3, 4, 5]
    assert periods_of("reversed halfway", found.has_failed) == [3, 4, 5]
    assert periods_of("dead once", found.has_failed) == [3]
    assert periods_of("new units", found.has_shifted) == [5]
    assert periods_of("died last", found.has_shifted) == []


def test_a_reversal_mirrors_the_usual_gini_and_new_units_keep_it(device):
    X, y, arguments = cases.changing_feeds("two classes", seed=101)
    gini = dict(zip(X, profile(X, y, device.backend, **arguments).by_period.gini.T, strict=True))
    usual = gini["steady"].mean()
    np.testing.assert_allclose(
        gini["reversed once"], usual * np.array([1, 1, -1, 1, 1, 1]), atol=0.1
    )
    np.testing.assert_allclose(gini["new units"], usual, atol=0.1)
    assert gini["empty last"][-1] == pytest.approx(0, abs=1e-6)


def test_the_size_of_the_blocks_changes_nothing(monkeypatch):
    X, y, arguments = cases.changing_feeds("quantity", seed=102, rows_per_year=500)
    whole = profile(X, y, **arguments).by_period
    monkeypatch.setattr(sample, "_BLOCK_SUMS", 4000)
    monkeypatch.setattr(verdicts, "_BLOCK_TESTS", 1)
    in_blocks = profile(X, y, **arguments).by_period
    assert in_blocks.over_time.tolist() == whole.over_time.tolist()
    np.testing.assert_allclose(in_blocks.gini, whole.gini, atol=1e-9)


@pytest.mark.parametrize("make", cases.STEADY)
def test_steady_tables_raise_no_alarm(make):
    for seed in range(200, 203):
        X, y, arguments = make(seed)
        found = profile(X, y, **arguments).by_period
        assert set(found.over_time) == {"steady"}
        assert found.has_shifted.any() == (make is cases.drifting)


def with_strengths(strengths, sizes, rng):
    """Return the measures of one column that has these strengths in periods of these sizes."""
    periods = np.arange(len(sizes)).repeat(sizes)
    y = rng.random(len(periods)) < 0.2
    x = np.array(strengths)[periods] * y + rng.normal(size=len(y))
    return profile(x[:, None], y, periods=periods).by_period


@pytest.mark.parametrize(
    ("strengths", "verdict"),
    [
        ([1, 0], "faded"),
        ([1, -1], "reversed"),
        ([1, 1, 1, 0.5], "steady"),
        ([1, 1, -1, 1], "unsteady"),
        ([1, 1, -1, -1], "reversed"),
        ([0, 0, 1, 1], "unsteady"),
        ([-1, 1, 1, 1, 1], "unsteady"),
        ([1, -1, 1, 1, 0], "faded"),
        ([1, 1, 1, 1, -1, -1], "reversed"),
    ],
)
def test_the_latest_periods_decide_whether_a_failure_lasts(strengths, verdict, rng):
    assert with_strengths(strengths, [3000] * len(strengths), rng).over_time[0] == verdict


def test_small_periods_give_wide_intervals_and_count_only_together(rng):
    one_small = with_strengths([1, 1, 0, 0], [3000, 3000, 20, 1], rng)
    assert one_small.over_time[0] == "steady"
    assert one_small.gini_se[2, 0] > 8 * one_small.gini_se[0, 0]
    assert np.isnan(one_small.gini[3, 0])
    assert not one_small.has_shifted.any()

    many_small = with_strengths([1] * 80 + [0] * 20, [40] * 100, rng)
    assert many_small.over_time[0] == "faded"
    assert 75 <= many_small.has_failed.argmax() <= 85


def test_a_period_that_the_codes_cannot_resolve_is_not_judged(rng):
    periods = np.arange(2).repeat([60_000, 250])
    y = rng.random(len(periods)) < 0.5
    x = (3 * y + rng.normal(size=len(y))) * np.where(periods, 1e-6, 1)
    assert profile(x[:, None], y, periods=periods).by_period.over_time[0] == "steady"


def test_a_column_that_still_works_for_one_target_has_not_faded(rng):
    periods = np.arange(4000) // 1000
    X = rng.normal(size=(4000, 2))
    Y = rng.normal(size=(4000, 2))
    Y[:, 0] += X.sum(axis=1) * (periods < 3)
    Y[:, 1] += 0.5 * X[:, 0]
    assert profile(X, Y, periods=periods).by_period.over_time.tolist() == ["steady", "faded"]
    # Where that target was not recorded, nothing is known.
    Y[periods == 3, 0] = np.nan
    assert profile(X, Y, periods=periods).by_period.over_time.tolist() == ["steady", "steady"]
