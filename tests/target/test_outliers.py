"""An extreme target that a column explains is signal. Any other is clipped, with a warning."""

import warnings

import numpy as np
import pytest
from xgboost import XGBRegressor

from gpusel import BorutaShap, ConditionalFDR, MinimalSet, SelectionWarning
from gpusel._run.checkpoint import open_checkpoint
from tests.setups import setup_of

N_ROWS = 4000


def clipped_rows(X, y, groups=None, **settings):
    """Return the rows whose target the learner gets changed, and the warnings."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", SelectionWarning)
        target = setup_of(BorutaShap(**settings), X, y, groups=groups).target
    centre, scale = target.scaling
    is_changed = ~np.isclose(target.values * scale + centre, y.reshape(len(y), -1))
    return np.flatnonzero(is_changed.any(axis=1)).tolist(), [str(w.message) for w in warned]


def table_with_a_jump(rng, where="high tail", n_jumps=12, n_rows=N_ROWS):
    """Column 0 has a slope, and column 1 singles out the rows in which the target jumps."""
    X = rng.normal(size=(n_rows, 5))
    rows = np.argsort(X[:, 1] if where == "low tail" else -X[:, 1])[:n_jumps]
    if where in ("spike", "gap"):
        X[rows, 1] = 0.25 if where == "spike" else np.nan
    y = X[:, 0] + rng.normal(size=n_rows)
    y[rows] += 45
    return X, y, rows


@pytest.mark.parametrize("n_jumps", [4, 12, 30])
@pytest.mark.parametrize("where", ["high tail", "low tail", "spike", "gap"])
def test_values_that_a_column_explains_are_neither_clipped_nor_named(where, n_jumps, rng):
    X, y, _ = table_with_a_jump(rng, where, n_jumps)
    assert clipped_rows(X, y) == ([], [])
    assert clipped_rows(X, np.column_stack([X[:, 2], -y])) == ([], [])


def test_a_users_model_gets_no_warning_of_them_either(rng):
    X, y, _ = table_with_a_jump(rng)
    assert clipped_rows(X, y, model=XGBRegressor()) == ([], [])


def test_outliers_beside_and_among_them_are_still_clipped(device, rng):
    X, y, rows = table_with_a_jump(rng)
    codes = np.flatnonzero(X[:, 1] < 0)[:40]
    y[codes] = 9999
    y[rows[0]] = 1e6
    clipped, (warning,) = clipped_rows(device.put(X), y)
    assert clipped == sorted([rows[0], *codes])
    assert f"1e+06 in row {rows[0]} " in warning
    assert "41 rows have" in warning


def test_codes_that_come_with_a_gap_in_a_column_are_clipped(rng):
    X, y, rows = table_with_a_jump(rng, "gap")
    y[rows] = -9999
    y[rows[:5]] = -8888
    y[0] = -500
    assert clipped_rows(X, y)[0] == sorted([0, *rows])


def test_no_noise_column_explains_anything(rng):
    X = rng.normal(size=(1000, 300)).round(1)
    for _ in range(5):
        y = rng.normal(size=1000)
        rows = rng.choice(1000, 8, replace=False)
        y[rows] += 50
        assert clipped_rows(X, y)[0] == sorted(rows)


def test_one_extreme_group_is_one_observation_for_a_column_of_groups(rng):
    groups = np.append(np.repeat(np.arange(1000), 4), np.full(35, 1000))
    X = rng.normal(size=(1001, 3))[groups]
    X[groups == 1000, 0] = 5
    y = rng.normal(size=len(X)) + 50 * (groups == 1000)
    assert len(clipped_rows(X, y, groups)[0]) == 35


@pytest.mark.full_learner
@pytest.mark.parametrize("selector", [MinimalSet(cv=3), ConditionalFDR(cv=3, fdr=0.01)])
def test_the_explaining_column_is_kept(selector, rng):
    X, y, _ = table_with_a_jump(rng, n_jumps=27)
    selector.set_params(random_state=0).fit(X, y)
    assert selector.selected_ == [0, 1]
    assert selector.warnings_ == []


def test_an_earlier_releases_run_goes_on_with_the_target_that_it_learnt(rng, tmp_path):
    X, y, _ = table_with_a_jump(rng)
    selector = BorutaShap(n_trials=1, random_state=0)
    selector.fit(X, y, checkpoint=tmp_path / "new.jsonl")
    with open_checkpoint(tmp_path / "new.jsonl") as new:
        header = new.header | {"rule": 2}
        trial = new.trials[0]
    del header["choices"]["keeps_extremes"]
    with open_checkpoint(tmp_path / "old.jsonl") as old:
        old.start(header)
        old.add(*trial)
    with pytest.warns(SelectionWarning, match="is clipped.*12 rows have"):
        selector.fit(X, y, checkpoint=tmp_path / "old.jsonl")
