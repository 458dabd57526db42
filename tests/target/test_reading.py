"""The shortcuts by which a tall target is read must give what a look at every row would."""

import math

import numpy as np
import pandas as pd
import pytest

from gpusel import BorutaShap
from gpusel._describe.drift import drifting_with_target
from gpusel._plan import Seeds
from gpusel._repairs import copied_rows
from gpusel._target.quantities import range_without_outliers
from gpusel._target.reading import read_target
from gpusel._target.scores import design_effect, max_design_effect
from gpusel._trial.samples import sampled_rows
from tests.conftest import Device
from tests.setups import binned, setup_of

N_ROWS = 40_001  # The first look sees the even rows alone.


def read(y, task="auto"):
    return read_target(y, None, None, len(y), task, None)


def defined_range(values):
    distinct = np.unique(values)
    n_in_tail = math.ceil(len(distinct) / 100)
    if len(distinct) > 4 * n_in_tail:
        low = distinct[n_in_tail]
        high = distinct[-1 - n_in_tail]
        distinct = distinct[np.abs(distinct - np.clip(distinct, low, high)) <= 3 * (high - low)]
    return distinct[0], distinct[-1]


QUANTITIES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
    "heavy tails": lambda rng, n: rng.standard_t(4, n),
    "rounded": lambda rng, n: rng.standard_t(3, n).round(1),
    "mostly zeros": lambda rng, n: rng.exponential(size=n) * (np.arange(n) % 30 == 1),
    "one mistyped": lambda rng, n: np.where(np.arange(n) == 1, -99999, rng.normal(size=n)),
    "wider odd rows": lambda rng, n: rng.normal(size=n) * (1 + 50 * (np.arange(n) % 2)),
}


@pytest.mark.parametrize("n_rows", [4, 90, 1000, N_ROWS])
@pytest.mark.parametrize("name", QUANTITIES)
def test_the_usual_range_and_the_scale_are_those_of_their_definitions(name, n_rows, rng):
    values = QUANTITIES[name](rng, n_rows)
    low, high = defined_range(values)
    assert range_without_outliers(values[:, None]) == (low, high)

    target = read(values, "regression")
    clipped = values.clip(low, high)
    expected = (clipped - np.median(clipped)) / clipped.std()
    whole = target.kind.standardised(target, target, clips=True)
    part = target.kind.standardised(target.subset(np.arange(3)), target, clips=True)
    np.testing.assert_allclose(whole.values[:, 0], expected, atol=1e-12)
    np.testing.assert_array_equal(part.values, whole.values[:3])
    np.testing.assert_array_equal(target.values[:, 0], values)


def test_a_plain_quantity_is_neither_sorted_nor_hashed_whole(rng, monkeypatch):
    lengths = []

    def logged(unique):
        return lambda values: lengths.append(len(values)) or unique(values)

    monkeypatch.setattr(np, "unique", logged(np.unique))
    monkeypatch.setattr(pd.Series, "unique", logged(pd.Series.unique))
    target = read(rng.normal(size=10 * N_ROWS))
    target.kind.standardised(target, target, clips=True)
    assert 0 < max(lengths) < len(target) / 20


@pytest.mark.parametrize(
    ("unseen", "task"),
    [([2], "classification"), ([0.5], "regression"), (range(100, 300), "regression")],
)
def test_rows_that_the_first_look_misses_still_decide_the_task(unseen, task, rng):
    y = rng.integers(2, size=N_ROWS).astype(float)
    y[1 : 2 * len(unseen) : 2] = unseen
    assert read(y).task == task


def test_strata_leave_no_gap_for_a_class_that_some_rows_lack():
    target = read(np.array(list("abcabc")))
    assert target.strata.tolist() == [0, 1, 2, 0, 1, 2]
    assert target.subset(np.array([0, 2, 5])).strata.tolist() == [0, 1, 1]


def test_the_bound_on_the_design_effect_is_reached_by_copies_of_the_rarest_class():
    target = read(np.arange(100) < 4)
    among_rare = np.maximum(np.arange(100), 2)  # Three pairs.
    among_common = np.minimum(np.arange(100), 97)
    assert max_design_effect(3, target) == pytest.approx(design_effect(among_rare, target))
    assert max_design_effect(3, target) > design_effect(among_common, target)


@pytest.mark.parametrize("n_columns", [2, 20])
def test_rows_are_not_hashed_for_matches_that_are_few_or_by_chance(n_columns, rng, monkeypatch):
    monkeypatch.delattr(copied_rows, "_repeated_rows")
    X = rng.normal(size=(2000, n_columns))
    X[:5] = X[5:10]
    assert setup_of(BorutaShap(), X, X[:, 0] + X[:, 1]).target.groups is None


@pytest.mark.parametrize("container", ["cupy", "cudf"])
def test_a_quantity_leaves_the_device_once_and_no_sample_sends_it_back(container, double, rng):
    device = Device("cuda:0")
    table = binned(rng.normal(size=(N_ROWS, 1)), device.backend)
    y = rng.normal(size=N_ROWS)
    y = device.put(y) if container == "cupy" else device.put_frame(pd.Series(y))
    double.uploads.clear()
    double.downloads.clear()

    target = read(y)
    sampled_rows(target, 100, Seeds(0), table.backend)
    drifting_with_target(table, target, np.arange(1))
    assert [size for size in double.downloads if size >= N_ROWS] == [8 * N_ROWS]
    assert max(double.uploads) < N_ROWS
