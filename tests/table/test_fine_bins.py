"""Fine codes: the landmarks, and the coarser views that learners and tests get."""

import pickle

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from gpusel import ConditionalFDR, MinimalSet, SelectionWarning, Table
from gpusel._backend.base import MAX_BINS, MISSING_CODE
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.fine_cuts import FINE, GRIDS, ONE_VALUE
from gpusel._readers.base import SourceChangedError
from gpusel._readers.snapshot import Snapshot
from gpusel._table.binning import Encoding, with_fine_bins
from gpusel._user_table import held_codes
from tests.release import cases
from tests.release.test_release import stored_runs
from tests.setups import binned, cells_of, setup_of
from tests.tables import quick

CPU = CpuBackend(1)


def fine_codes(column, backend=None):
    return cells_of(with_fine_bins(binned(column[:, None], backend, 16)))[0]


def have_a_bin_of_their_own(codes, rows):
    return len(set(codes[rows])) == 1 and (codes == codes[rows][0]).sum() == rows.sum()


def tied_columns(rng, n_rows):
    """Return 60 columns, with from one distinct value to as many as rows."""
    X = np.round(rng.lognormal(size=(n_rows, 60)) * np.geomspace(0.01, 1e5, 60))
    X[rng.random(X.shape) < rng.random(60) ** 3] = 7
    X[rng.random(X.shape) < rng.choice([0, 0.3], 60)] = np.nan
    return X


@pytest.mark.parametrize("open_ended", [False, True])
@pytest.mark.parametrize("n_rows", [1, 40, 3000])
def test_each_grid_is_marked_among_the_fine_cuts(n_rows, open_ended, rng):
    X = tied_columns(rng, n_rows)
    fine = CPU.find_cuts(X, np.full(60, FINE), open_ended)
    assert fine.counts.max() < MAX_BINS
    for grid in GRIDS:
        even = CPU.find_cuts(X, np.full(60, grid), open_ended)
        is_marked = fine.marks[:, 1:] & grid != 0
        np.testing.assert_array_equal(is_marked.sum(axis=1), even.counts)
        is_edge = np.arange(255) < even.counts[:, None]
        np.testing.assert_array_equal(fine.edges[:, :-1][is_marked], even.edges[:, :-1][is_edge])


def test_the_bins_that_hold_one_value_are_marked(rng):
    X = tied_columns(rng, 500)
    table = binned(X, bins=128, landmarks=True)
    for values, codes, marks in zip(X.T, cells_of(table), table.marks, strict=True):
        present = set(codes) - {MISSING_CODE}
        expected = {code for code in present if np.ptp(values[codes == code]) == 0}
        assert set(np.flatnonzero(marks & ONE_VALUE)) == expected


@pytest.mark.parametrize(("n_rows", "n_in_tail"), [(600, 5), (20_000, 20), (400_000, 40)])
def test_a_thin_tail_at_either_end_fills_much_of_its_bins(n_rows, n_in_tail, rng):
    values = rng.lognormal(size=n_rows)
    codes = fine_codes(values)[values.argsort()].astype(int)
    assert (codes <= codes[n_in_tail - 1]).sum() <= 4 * n_in_tail
    assert (codes >= codes[-n_in_tail]).sum() <= 4 * n_in_tail


def test_a_tail_is_cut_behind_a_frequent_code(rng):
    values = np.where(rng.random(20_000) < 0.05, 1e9, rng.normal(size=20_000))
    is_measured = values < 1e9
    codes = np.sort(fine_codes(values)[is_measured])
    assert (codes >= codes[-20]).sum() <= 60


@pytest.mark.parametrize("decimals", [0, 6])
def test_codes_and_spikes_get_bins_of_their_own(decimals, device, rng):
    values = rng.gamma(2, 50, 1500).round(decimals)
    special = [*range(-9, 0), 41, 42, 170, 9998, 9999]
    values[:280] = np.repeat(special, 20)
    codes = fine_codes(values, device.backend)
    assert all(have_a_bin_of_their_own(codes, values == value) for value in special)


@pytest.mark.parametrize(("n_rows", "n_even"), [(60, 16), (511, 16), (512, 32), (5000, 128)])
def test_the_number_of_even_bins_follows_the_rows(n_rows, n_even, rng):
    fine = with_fine_bins(binned(rng.normal(size=(n_rows, 1))))
    n_tail_cuts = 2 * sum(24 * 3**power <= n_rows for power in range(1, 9))
    assert n_even <= fine.n_bins[0] <= n_even + n_tail_cuts
    assert with_fine_bins(fine.take(np.arange(9))).n_bins == fine.n_bins


@pytest.mark.parametrize(
    "selector",
    [
        quick(MinimalSet),
        quick(model=XGBClassifier(), screens=True),
        quick(model=XGBClassifier(max_bin=64), screens=True),
        quick(model=DecisionTreeClassifier(), screens=True),
    ],
)
def test_tests_get_the_same_fine_bins_whatever_the_learner_sees(selector, rng):
    X = tied_columns(rng, 600)[:, ::6]
    y = rng.integers(2, size=600)
    expected = cells_of(with_fine_bins(binned(X)))
    for source in (X, Table(X)):
        table = setup_of(selector, source, y).table
        np.testing.assert_array_equal(cells_of(with_fine_bins(table)), expected)
        if table.n_bins is not None:
            moved = table.take(np.arange(100)).compact().on(CPU)
            np.testing.assert_array_equal(cells_of(with_fine_bins(moved)), expected[:, :100])


def test_only_the_predictive_learners_see_the_landmarks(rng):
    X = rng.normal(size=(600, 2))
    X[:10, 0] = -9
    y = rng.integers(2, size=600)
    for selector, sees_them in (
        (quick(), False),
        (quick(MinimalSet), True),
        (ConditionalFDR(), True),
    ):
        codes = cells_of(setup_of(selector, X, y).table)[0]
        assert have_a_bin_of_their_own(codes, X[:, 0] == -9) == sees_them


def test_a_released_table_gets_the_fine_codes_or_else_keeps_its_own(monkeypatch):
    pickled = stored_runs(cases.FOLDER / "9115bb8")["table.pickle"]
    todays = cases.table_view()[0]
    upgraded = pickle.loads(pickled)
    np.testing.assert_array_equal(cells_of(held_codes(upgraded)), cells_of(held_codes(todays)))

    def changed(*_):
        raise SourceChangedError("the file")

    monkeypatch.setattr(Snapshot, "unchanged", changed)
    with pytest.warns(SelectionWarning, match="keeps its even bins"):
        kept = pickle.loads(pickled)
    for bins in (16, 32, 128):
        found, expected = (held_codes(each, Encoding(bins)) for each in (kept, todays))
        np.testing.assert_array_equal(cells_of(found), cells_of(expected))
        np.testing.assert_array_equal(found.n_bins, expected.n_bins)
