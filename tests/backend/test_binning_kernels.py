"""The kernels that cut and bin, against plain array versions and against each other."""

import numpy as np
import pytest

from gpusel._backend.base import MAX_BINS, MISSING_CODE, MISSING_KEY
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.fine_cuts import FINE

CPU = CpuBackend(2)


def codes_of(backend, values, bins, sample=None):
    n_columns = values.shape[1]
    given = backend.asarray(values if sample is None else sample)
    cuts = backend.find_cuts(given, np.full(n_columns, bins), sample is not None)
    codes = backend.xp.empty(values.shape[::-1], np.uint8)
    backend.apply_cuts(backend.asarray(values), cuts, codes, np.arange(n_columns))
    return to_host(codes).T


def awkward_values(rng, dtype):
    if dtype == np.int64:
        values = np.column_stack([2**60 + rng.integers(900, size=700), rng.integers(-3, 3, 700)])
        values[::9] = MISSING_KEY
        values[1, 1] = 2**63 - 1
        return values
    tiny = np.finfo(dtype).smallest_subnormal
    special = rng.choice([-np.inf, -1, -0.0, 0.0, tiny, 2 * tiny, np.inf, np.nan], 700)
    mostly_zero = rng.normal(size=700) * (rng.random(700) < 0.3)
    return np.column_stack([rng.normal(size=700), special, mostly_zero]).astype(dtype)


@pytest.mark.parametrize("bins", [2, 32, MAX_BINS])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_codes_keep_order_ties_and_gaps(device, rng, dtype, bins):
    values = awkward_values(rng, dtype)
    codes = codes_of(device.backend, values, bins)
    np.testing.assert_array_equal(codes, codes_of(CPU, np.asfortranarray(values), bins))
    for column, coded in zip(values.T, codes.T, strict=True):
        missing = column == MISSING_KEY if dtype == np.int64 else np.isnan(column)
        np.testing.assert_array_equal(coded == MISSING_CODE, missing)
        distinct, ranks = np.unique(column[~missing], return_inverse=True)
        present = coded[~missing].astype(int)
        if len(distinct) <= bins:
            np.testing.assert_array_equal(present, ranks)
        assert bins // 2 <= present.max() + 1 <= bins or len(distinct) <= bins
        assert (np.diff(present[np.argsort(ranks)]) >= 0).all()
        assert len(set(zip(ranks, present, strict=True))) == len(distinct)


@pytest.mark.parametrize("open_ended", [False, True])
@pytest.mark.parametrize("n_rows", [1, 2, 40, 900])
def test_cuts_found_in_parallel_are_those_of_one_walk(cuda, rng, n_rows, open_ended):
    spread = np.geomspace(0.1, 3000, 200)
    gaps = rng.choice([0, 0.3, 1], 200, p=[0.5, 0.45, 0.05])
    values = np.round(rng.lognormal(size=(n_rows, 200)) * spread)
    values[rng.random(values.shape) < rng.random(200)] = 7
    values[rng.random(values.shape) < gaps] = np.nan
    bins = rng.choice([2, 3, 16, 48, MAX_BINS, *[FINE] * 5], 200)
    backend = cuda.backend
    found = backend.find_cuts(backend.asarray(values), bins, open_ended)
    for field, expected in zip(found, CPU.find_cuts(values, bins, open_ended), strict=True):
        np.testing.assert_array_equal(to_host(field), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_both_backends_find_the_same_fine_cuts_in_a_tall_sample(cuda, rng, dtype):
    """Here the CPU leaps over most values."""
    values = (rng.normal(size=(30_000, 3)) * [1e9, 1e4, 3]).astype(dtype)
    values[:60, 0] = np.repeat(values[60:80, 0], 3)
    values[100:110] = np.nan if dtype is np.float32 else MISSING_KEY
    bins = np.full(3, FINE)
    found = cuda.backend.find_cuts(cuda.put(values), bins, True)
    for field, expected in zip(found, CPU.find_cuts(values, bins, True), strict=True):
        np.testing.assert_array_equal(to_host(field), expected)


def test_continuous_values_fill_their_bins_evenly(device, rng):
    codes = codes_of(device.backend, rng.lognormal(size=(3200, 1)), 32)
    assert np.bincount(codes[:, 0]).tolist() == [100] * 32


def test_a_flag_that_the_sample_missed_gets_its_own_bin(device):
    values = np.array([[-1.0], [0.0], [1.0]])
    assert codes_of(device.backend, values, 32, sample=np.zeros((50, 1))).ravel().tolist() == [
        0,
        1,
        2,
    ]
