"""The kernels of histograms and look-ups against plain array versions, on every backend."""

import math

import numpy as np
import pytest

from gpusel._backend import cpu_histograms, cuda_histograms, cuda_launch
from gpusel._backend.base import MISSING_CODE, N_CODES
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend

CPU = CpuBackend(1)


def sums_on(device, codes, values, n_slots, maps=None, recoding=None):
    """Return the sums for all columns of `codes`."""
    maps = None if maps is None else device.put(maps.astype(np.int32))
    values = device.put(np.ascontiguousarray(values, np.float32))
    sources = np.arange(len(codes))
    return device.backend.bin_sums(device.put(codes), sources, maps, values, n_slots, recoding)


def heavy_tailed(rng, shape):
    """Return values of so many sizes that a floating-point sum would depend on their order."""
    return (rng.normal(size=shape) * np.exp(rng.normal(0, 12, shape))).astype(np.float32)


@pytest.mark.parametrize(("n_rows", "n_values"), [(1, 2), (203, 1), (701, 3), (9001, 6)])
def test_bin_sums_are_weighted_counts_with_the_missing_last(device, rng, n_rows, n_values):
    codes = rng.choice(np.array([0, 1, 4, 9, MISSING_CODE], np.uint8), (3, n_rows))
    values = rng.normal(size=(n_values, n_rows)).astype(np.float32)
    sources = np.array([2, 0, 1, 1, 2])
    maps = rng.integers(n_rows, size=(3, n_rows), dtype=np.int32)
    for given, rows in ((None, [np.arange(n_rows)]), (device.put(maps), maps)):
        found = device.backend.bin_sums(device.put(codes), sources, given, device.put(values), 6)
        read = np.minimum(codes[sources], 5)[:, rows].swapaxes(0, 1)
        expected = [[[np.bincount(own, v, 6) for v in values] for own in each] for each in read]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("n_rows", [150, 3001])
def test_no_bit_of_a_sum_depends_on_the_backend_the_order_or_the_view(
    device, rng, monkeypatch, n_rows
):
    monkeypatch.setattr(cuda_histograms, "_MIN_BLOCK_ROWS", 600)
    monkeypatch.setattr(cuda_histograms, "_ROWS_PER_MEASURING_THREAD", 7)
    monkeypatch.setattr(cuda_launch, "_MAX_BLOCKS_ACROSS", 2)
    codes = rng.integers(N_CODES, size=(9, n_rows), dtype=np.uint8)
    values = heavy_tailed(rng, (3, n_rows))
    recoding = rng.integers(40, size=(9, N_CODES), dtype=np.uint8)
    coarse = np.take_along_axis(recoding, codes, axis=1)
    order = rng.permutation(n_rows)

    expected = CPU.bin_sums(coarse, np.arange(9), None, values, 33)
    for found in (
        sums_on(device, coarse, values, 33),
        sums_on(device, codes, values, 33, recoding=recoding),
        sums_on(device, codes, values[:, order], 33, order[None], recoding),
    ):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(sums_on(device, coarse, values[1:2], 33), expected[:, :, 1:2])


@pytest.mark.parametrize("shape", [(3, 9000), (30, 900)])
def test_no_bit_of_a_sum_depends_on_how_the_cpu_divides_the_work(rng, monkeypatch, shape):
    n_columns, n_rows = shape
    codes = rng.integers(N_CODES, size=(n_columns, n_rows + 50), dtype=np.uint8)
    values = heavy_tailed(rng, (5, n_rows))
    run = np.arange(50, n_rows + 50, dtype=np.int32)
    nearly_a_run = run.copy()
    nearly_a_run[[5, 6]] = run[[6, 5]]
    maps = np.stack([run, nearly_a_run, run[::-1]])
    sources = np.arange(n_columns)
    expected = [CPU.bin_sums(codes.take(rows, 1), sources, None, values, 255)[0] for rows in maps]

    for name in ("_TILE", "_MIN_PIECE_ROWS", "WORK_PER_PIECE"):
        monkeypatch.setattr(cpu_histograms, name, 600)
    monkeypatch.setattr(cpu_histograms, "_COPIED_CELLS", 4800)
    np.testing.assert_array_equal(
        CpuBackend(3).bin_sums(codes, sources, maps, values, 255), expected
    )


@pytest.mark.parametrize("scale", [1e-42, 1e-20, 1.0, 1e25])
def test_a_huge_value_leaves_the_small_ones_exact(device, rng, scale):
    values = rng.uniform(1, 2, 2000) * rng.choice([-1, 1], 2000)
    values[0] = 2.0**33
    values = (values * scale).astype(np.float32)
    codes = rng.integers(8, size=(1, 2000), dtype=np.uint8)
    expected = [math.fsum(values[codes[0] == code]) for code in range(8)]
    assert sums_on(device, codes, [values], 8)[0, 0, 0].tolist() == expected


def test_a_value_is_rounded_by_at_most_a_tiny_share_of_all_sizes(device, rng):
    values = heavy_tailed(rng, N_CODES)
    own_bins = np.arange(N_CODES, dtype=np.uint8)[None]
    errors = sums_on(device, own_bins, [values], N_CODES)[0, 0, 0] - values
    assert 0 < np.abs(errors).max() <= 2.0**-60 * math.fsum(np.abs(values))


def test_the_largest_sums_do_not_overflow(device):
    largest = float(np.finfo(np.float32).max)
    values = np.repeat([[largest], [-largest], [0]], 4095, axis=1)
    sums = sums_on(device, np.zeros((1, 4095), np.uint8), values, 1)
    assert sums.ravel().tolist() == [4095 * largest, -4095 * largest, 0]


def test_counts_are_exact_where_float32_ones_stall():
    n_rows = 2**24 + 3
    codes = np.zeros((1, n_rows), np.uint8)
    counts = CPU.bin_sums(codes, np.arange(1), None, np.ones((1, n_rows), np.float32), 2)
    assert counts.ravel().tolist() == [n_rows, 0]


@pytest.mark.parametrize("fault", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_own_vector(device, fault):
    sums = sums_on(device, np.array([[0, 1, 1]], np.uint8), [[1, fault, 2], [1, 2, 3]], 2)
    np.testing.assert_array_equal(sums[0, 0], [[np.nan, np.nan], [1, 5]])


@pytest.mark.parametrize(("n_columns", "n_values", "n_rows"), [(0, 2, 9), (5, 0, 9), (5, 2, 0)])
def test_nothing_to_add_gives_zeros(device, n_columns, n_values, n_rows):
    sums = sums_on(device, np.zeros((n_columns, n_rows), np.uint8), np.ones((n_values, n_rows)), 4)
    np.testing.assert_array_equal(sums, np.zeros((1, n_columns, n_values, 4)), strict=True)


def test_values_for_other_rows_are_refused(device):
    with pytest.raises(ValueError, match="values for 4 rows"):
        sums_on(device, np.zeros((1, 3), np.uint8), np.ones((1, 4)), 2)


def test_look_up_gives_each_code_its_columns_value(device, rng):
    codes = rng.choice(np.array([0, 1, 4, MISSING_CODE], np.uint8), (3, 500))
    rows = rng.integers(500, size=300, dtype=np.int32)
    sources = np.array([2, 0, 2])
    by_slot = rng.normal(size=(3, 6)).astype(np.float32)
    found = device.backend.xp.zeros((3, 300), np.float32)
    device.backend.look_up(
        found, np.arange(3), device.put(codes), sources, device.put(rows), by_slot
    )
    slots = np.minimum(codes[sources][:, rows], 5)
    np.testing.assert_array_equal(to_host(found), np.take_along_axis(by_slot, slots, 1))


def test_threads_look_up_their_own_rows_and_columns(rng, monkeypatch):
    for name in ("_MIN_PIECE_ROWS", "WORK_PER_PIECE"):
        monkeypatch.setattr(cpu_histograms, name, 100)
    codes = rng.integers(N_CODES, size=(4, 500), dtype=np.uint8)
    rows = rng.integers(500, size=301, dtype=np.int32)
    sources = rng.integers(4, size=11)
    slots = rng.permutation(11)
    recoding = rng.integers(6, size=(11, N_CODES), dtype=np.uint8)
    by_slot = rng.normal(size=(11, 6)).astype(np.float32)
    found = np.zeros((11, 301), np.float32)
    CpuBackend(3).look_up(found, slots, codes, sources, rows, by_slot, recoding)
    by_code = np.take_along_axis(by_slot, recoding, 1)
    expected = np.take_along_axis(by_code, codes[sources][:, rows], 1)
    np.testing.assert_array_equal(found[slots], expected)


def test_signed_roots_are_finer_near_zero(device):
    values = np.array([[-4, -1, 0, 1e-3, 4], [0, 0, 9, 36, -9]], np.float32)
    found = device.backend.signed_roots(device.put(values), np.array([4, 36]))
    assert to_host(found).tolist() == [[0, 64, 127, 129, 254], [127, 127, 191, 254, 64]]
