"""A view gives, to the last bit, what a copy of its cells would."""

import tracemalloc
from itertools import product

import numpy as np
import pytest

from gpusel import Table
from gpusel._backend.base import MISSING_CODE, N_CODES, draw_keys
from gpusel._backend.containers import to_host
from gpusel._table.binned import empty_and_constant
from gpusel._table.binning import coarsened
from gpusel._table.cells import Cells
from tests.setups import binned, cells_of
from tests.tables import quick

N_ROWS = 5000
N_SLOTS = 9


def random_view(backend, rng, steps):
    """Return a view that is made by these steps, and the array that it should equal."""

    def stored(n_columns, n_rows):
        codes = rng.choice(
            np.array([*range(N_SLOTS - 1), MISSING_CODE], np.uint8), (n_columns, n_rows)
        )
        return Cells.of(backend, backend.asarray(codes)), codes

    cells, expected = stored(7, N_ROWS)
    for step in steps:
        n_columns, n_rows = expected.shape
        if step == "take":
            rows = rng.integers(n_rows, size=n_rows - 100)
            cells = cells.take(rows)
            expected = expected[:, rows]
        elif step == "select":
            columns = rng.permutation(n_columns)[1:]
            cells = cells.select(columns)
            expected = expected[columns]
        elif step == "join":
            other, codes = stored(3, n_rows)
            cells = cells.join(other)
            expected = np.vstack([expected, codes])
        else:
            recoding = rng.integers(N_SLOTS - 1, size=(n_columns, N_CODES), dtype=np.uint8)
            recoding[:, MISSING_CODE] = MISSING_CODE
            cells = cells.recoded(recoding)
            expected = np.take_along_axis(recoding, expected, axis=1)
    return cells, expected


@pytest.mark.parametrize(
    "steps",
    [
        "take",
        "recode",
        "select",
        "take join take",
        "recode join select",
        "join recode take select recode",
    ],
)
def test_every_kernel_reads_a_view_as_it_would_a_copy(steps, device, rng):
    backend = device.backend
    view, expected = random_view(backend, rng, steps.split())
    copy = Cells.of(backend, backend.asarray(np.ascontiguousarray(expected)))
    n_columns, n_rows = expected.shape
    np.testing.assert_array_equal(to_host(view.array()), expected)

    columns = rng.integers(n_columns, size=34)
    maps = backend.asarray(rng.integers(n_rows, size=(2, n_rows), dtype=np.int32))
    for n_values, sigma in product((1, 3), (0.1, 10)):
        # Sizes close together have exact sums. With sizes far apart, any change of order shows.
        values = rng.lognormal(sigma=sigma, size=(n_values, n_rows)).astype(np.float32)
        values = backend.asarray(values)
        for rows in (None, maps):
            sums = view.bin_sums(columns, rows, values, N_SLOTS)
            reference = copy.bin_sums(columns, rows, values, N_SLOTS)
            np.testing.assert_array_equal(sums, reference)

    by_slot = rng.normal(size=(len(columns), N_SLOTS))
    looked_up = [to_host(cells.look_up(columns, maps[0], by_slot)) for cells in (view, copy)]
    np.testing.assert_array_equal(*looked_up)

    keys = draw_keys(rng, len(columns))
    slots = rng.permutation(len(columns))
    shadows = backend.xp.zeros((2, len(columns), n_rows), np.uint8)
    view.write(shadows[0], slots, columns, maps[1], keys)
    copy.write(shadows[1], slots, columns, maps[1], keys)
    np.testing.assert_array_equal(*to_host(shadows))


@pytest.mark.parametrize("n_rows", [900, 70_000])
def test_merged_bins_are_those_of_binning_the_codes(n_rows, device, rng):
    X = rng.integers([2, 60, 200, 10**6], size=(n_rows, 4)).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    fine = binned(X, device.backend, 254)
    merged = coarsened(fine, 48)
    expected = binned(cells_of(fine).T, bins=48, missing=MISSING_CODE)
    np.testing.assert_array_equal(cells_of(merged), cells_of(expected))
    np.testing.assert_array_equal(merged.n_bins, expected.n_bins)
    assert merged.cells.view.parts[0] is fine.cells.view.parts[0]


def test_one_odd_row_anywhere_makes_a_column_vary(device):
    codes = np.zeros((5, 70_001), np.uint8)
    codes[1] = codes[2] = MISSING_CODE
    codes[2, 33_333] = 0
    codes[3, -1] = 1
    codes[4, 1] = MISSING_CODE
    empty, constant = empty_and_constant(Cells.of(device.backend, device.put(codes)))
    assert empty.tolist() == [False, True, False, False, False]
    assert constant.tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("share", [1, 0.8])
def test_a_fit_on_a_table_makes_no_copy_of_its_codes(share, rng):
    """The largest array of the fit is found among those that are alive at its first trial."""
    X = rng.standard_normal((20_000, 60), np.float32)
    rows = np.flatnonzero(rng.random(len(X)) < share)
    table = Table(X) if share == 1 else Table(X).take(rows)
    sizes = []

    def run_first_trial(*_):
        sizes.extend(trace.size for trace in tracemalloc.take_snapshot().traces)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpusel._run.testing.run_rule", run_first_trial)
        tracemalloc.start()
        try:
            with pytest.raises(KeyboardInterrupt):
                quick(screens=False).fit(table, X[rows, 0] > 0)
        finally:
            tracemalloc.stop()
    assert 0 < max(sizes) < len(rows) * X.shape[1] / 2
