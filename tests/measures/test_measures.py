"""The gini, the information value and the PSI, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from gpusel._backend.cpu import CpuBackend
from gpusel._measures import sample
from gpusel._measures.profile import profile_of
from gpusel._plan import Seeds
from gpusel._probes.structure import measure_structure
from gpusel._run.data import FitData
from gpusel._table.binning import Encoding
from gpusel._target.reading import read_target


def profile(X, y, backend=None, task="auto", time_ordered=False, bins=32, **per_row):
    """Return the measures of a table, without any selection."""
    per_row = {"sample_weight": None, "groups": None} | per_row
    target = read_target(y, n_rows=len(X), task=task, model_task=None, **per_row)
    table = FitData(X, y).table(target, Encoding(bins), backend or CpuBackend(1))
    return profile_of(table, target, measure_structure(table, target, time_ordered, 32), Seeds(0))


def divergence(one, other):
    one, other = one / one.sum(), other / other.sum()
    return ((one - other) * np.log(one / other)).sum()


def credit_table(rng, n_rows=4000):
    """Return columns of so few values that each is a bin, and a target of two classes."""
    grade = rng.integers(9, size=n_rows).astype(float)
    region = rng.integers(30, size=n_rows)
    odds = 0.1 * (grade - 3) ** 2 + np.sin(region) - 1.5
    y = odds + rng.logistic(size=n_rows) > 0
    grade[rng.random(n_rows) < 0.1 + 0.1 * y] = np.nan
    return pd.DataFrame({"grade": grade, "region": pd.Categorical(region)}), y


@pytest.mark.parametrize("is_weighted", [False, True])
def test_two_classes_get_the_credit_scorers_figures(is_weighted, device, rng):
    X, y = credit_table(rng)
    weights = rng.uniform(0.5, 2, len(y)) if is_weighted else np.ones(len(y))

    found = profile(X, y, device.backend, sample_weight=weights)

    for position, name in enumerate(X):
        bins = X[name].astype(float).fillna(-1).factorize()[0]
        events, others = np.bincount(bins, weights * y), np.bincount(bins, weights * ~y)
        auc = roc_auc_score(y, (events / others)[bins], sample_weight=weights)
        assert found.gini[position] == pytest.approx(2 * auc - 1, abs=1e-6)
        assert found.information_value[position] == pytest.approx(divergence(events, others))
    assert found.by_period is None


@pytest.mark.parametrize("bins", [32, None], ids=["codes", "real values"])
def test_each_period_has_its_own_gini_psi_and_missing_share(bins, device, rng):
    X, y = credit_table(rng)
    periods = rng.integers(3, size=len(y))
    X.loc[(periods == 2) & (rng.random(len(y)) < 0.1), "grade"] = 4
    grades = X["grade"].fillna(-1)
    excess = y - pd.Series(y).groupby(periods).transform("mean")
    usual_effect = excess.groupby(grades).transform("mean")

    found = profile(X, y, device.backend, bins=bins, periods=periods)

    for period in range(3):
        rows = periods == period
        gini = 2 * roc_auc_score(y[rows], usual_effect[rows]) - 1
        assert found.by_period.gini[period, 0] == pytest.approx(gini, abs=0.002)
        assert found.by_period.missing[period, 0] == pytest.approx((grades[rows] < 0).mean(), 1e-5)
    counts = pd.crosstab(periods, grades).to_numpy()
    psi = [0, divergence(counts[1], counts[0]), divergence(counts[2], counts[:2].sum(axis=0))]
    np.testing.assert_allclose(found.by_period.psi[:, 0], psi, atol=1e-6)
    assert found.by_period.n_rows == np.bincount(periods).tolist()
    np.testing.assert_allclose(found.gini, profile(X, y).gini, atol=1e-6)


def test_a_bin_of_one_class_leaves_the_information_value_finite():
    y = np.arange(400) < 100
    found = profile(np.column_stack([y, np.ones(400)]), y)
    assert found.gini == pytest.approx([1, 0])
    assert 5 < found.information_value[0] < 15
    assert found.information_value[1] == pytest.approx(0)


@pytest.mark.parametrize(("n_values", "tolerance"), [(4, 1e-6), (10**6, 0.005)])
def test_the_gini_of_a_quantity_is_somers_d(n_values, tolerance, rng):
    x = rng.integers(6, size=300)
    y = (stats.norm.cdf((x - 2.5) / 3 + rng.normal(size=300)) * n_values) // 1
    found = profile(x[:, None], y, task="regression")
    exact = stats.somersd(y, pd.Series(y).rank().groupby(x).transform("mean")).statistic
    assert found.gini[0] == pytest.approx(exact, abs=tolerance)
    assert np.isnan(found.information_value[0])


def test_several_outputs_give_the_largest_gini_and_gaps_do_not_count(rng):
    x = rng.integers(5, size=1000)
    Y = np.column_stack([rng.random(1000) < 0.5, x + 2 * rng.normal(size=1000) > 2]).astype(float)
    Y[:400, 1] = np.nan
    auc = roc_auc_score(Y[400:, 1], pd.Series(Y[400:, 1]).groupby(x[400:]).transform("mean"))
    assert profile(x[:, None], Y).gini[0] == pytest.approx(2 * auc - 1, abs=1e-6)


def test_counts_set_events_against_exposure(rng):
    x = rng.integers(5, size=(2000, 2))
    exposure = rng.uniform(1, 2, 2000) * (1 + x[:, 1])
    counts = rng.poisson(0.2 * exposure * (1 + x[:, 0]))
    rate = (np.bincount(x[:, 0], counts) / np.bincount(x[:, 0], exposure))[x[:, 0]]
    is_event = np.repeat([True, False], 2000)
    auc = roc_auc_score(is_event, np.tile(rate, 2), sample_weight=np.append(counts, exposure))

    gini = profile(x, counts, exposure=exposure).gini

    assert gini[0] == pytest.approx(2 * auc - 1, abs=1e-6)
    assert gini[1] < 0.03


@pytest.mark.parametrize("event_rate", [0.1, None], ids=["two classes", "quantity"])
def test_the_standard_error_is_the_spread_between_steady_periods(event_rate, rng):
    cause = rng.normal(size=60_000)
    X = cause[:, None] * [0.3, 1] + rng.normal(size=(60_000, 2))
    y = cause if event_rate is None else cause > stats.norm.isf(event_rate)
    found = profile(X, y, periods=np.arange(60_000) % 100).by_period
    np.testing.assert_allclose(found.gini_se.mean(axis=0), found.gini.std(axis=0), rtol=0.25)


def test_a_sample_of_each_period_stands_for_all_its_rows(monkeypatch, device, rng):
    X, y = credit_table(rng, 12_000)
    periods = rng.choice(3, len(y), p=[0.7, 0.25, 0.05])
    of_all = profile(X, y, periods=periods)
    for name in ("_MIN_ROWS", "_MAX_ROWS", "_MIN_ROWS_PER_PERIOD"):
        monkeypatch.setattr(sample, name, 2000)

    sampled = profile(X, y, device.backend, periods=periods)

    assert sampled.by_period.n_rows == of_all.by_period.n_rows
    assert (sampled.by_period.gini_se[0] > 1.5 * of_all.by_period.gini_se[0]).all()
    np.testing.assert_allclose(sampled.gini, of_all.gini, atol=0.04)
    np.testing.assert_allclose(sampled.by_period.missing, of_all.by_period.missing, atol=0.02)
