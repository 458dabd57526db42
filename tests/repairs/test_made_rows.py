"""Rows that SMOTE made are left out, or refused where they cannot be told from the originals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import gpusel
from benchmarks.dependent_rows import interpolated
from tests.setups import setup_of
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")

N_ORIGINALS = 1000


def rows_used(X, y, **options):
    return setup_of(quick(**options), X, y).target.source_rows


@pytest.mark.parametrize("model", [None, LogisticRegression()])
def test_only_the_original_rows_are_tested(device, model):
    problem = interpolated(0)
    selector = quick(model=model, n_trials=2, device=device.name if model is None else "cpu")
    selector.fit(problem.X, problem.y)
    assert selector.selected_ == [0, 1, 2]
    (warning,) = selector.warnings_
    assert warning.startswith("840 rows of the class 1 lie between two others")
    assert "840 rows that oversampling had made were left out" in selector.summary()


SAVED_AS = {
    "float32": lambda X: X.astype(np.float32),
    "two decimals": lambda X: X.round(2),
    "integers": lambda X: (100 * X).astype(int),
    "rescaled": lambda X: X * np.geomspace(1e-6, 1e6, 20) + 5,
    "three columns": lambda X: X[:, :3],
    "with a row number": lambda X: pd.DataFrame(X).reset_index().rename(columns=str),
    "a Table": gpusel.Table,
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_appended_rows_are_found_however_they_were_saved(name):
    problem = interpolated(1, n_classes=3)
    used = rows_used(SAVED_AS[name](problem.X), problem.y)
    np.testing.assert_array_equal(used, np.arange(N_ORIGINALS))


@pytest.mark.parametrize("fill", [0.1, 1])
@pytest.mark.parametrize("then_sorted", [False, True])
def test_shuffled_rows_are_told_apart(rng, fill, then_sorted):
    problem = interpolated(2, fill=fill)
    rows = rng.permutation(len(problem.y))
    if then_sorted:
        rows = rows[np.argsort(problem.y[rows], kind="stable")]
    used = rows_used(problem.X[rows], problem.y[rows])
    np.testing.assert_array_equal(np.sort(rows[used]), np.arange(N_ORIGINALS))


def test_a_large_class_is_searched_in_a_slab(monkeypatch):
    monkeypatch.setattr("gpusel._repairs.oversampling._MIN_SLAB_ROWS", 150)
    problem = interpolated(3)
    np.testing.assert_array_equal(rows_used(problem.X, problem.y), np.arange(N_ORIGINALS))


@pytest.mark.parametrize(("n_kept", "digits"), [(1500, 17), (None, 2)])
def test_rows_that_cannot_be_told_apart_are_refused_with_the_remedy(n_kept, digits):
    problem = interpolated(4, shuffled=True, digits=digits)
    X = problem.X[:n_kept]
    y = problem.y[:n_kept]
    with pytest.raises(ValueError, match=r"as after SMOTE.*before oversampling.*groups="):
        quick().fit(X, y)
    assert setup_of(quick(), X, y, groups=range(len(y))).target.source_rows is None
    assert "as after SMOTE" in quick(screens=False, n_trials=1).fit(X, y).warnings_[0]


def test_evaluate_scores_no_made_row():
    problem = interpolated(5)
    scored = []

    def n_rare(model, X, y):
        scored.append(y.sum())
        return 0

    gpusel.evaluate(quick(n_trials=1), problem.X, problem.y, scoring=n_rare, cv=2)
    assert set(scored) == {40}


def test_rows_that_are_in_line_for_other_reasons_are_kept(rng):
    y = np.arange(1200) // 600
    hours = rng.normal(size=(121, 6))
    grid = np.stack(np.meshgrid(*[np.arange(20.0)] * 3), axis=-1).reshape(-1, 3)
    amounts = rng.lognormal(size=1200) * y
    tables = {
        "filled gaps": np.column_stack(
            [np.interp(np.arange(1200) / 10, np.arange(121), each) for each in hours.T]
        ),
        "a grid": grid[np.sort(rng.choice(8000, 1200, replace=False))],
        "multiples in one class": np.column_stack([amounts, 0.03 * amounts, 1.03 * amounts]),
        "a curve in one class": np.column_stack([amounts, amounts**2, np.log1p(amounts)]).round(3),
    }
    assert [name for name, X in tables.items() if rows_used(X, y) is not None] == []
