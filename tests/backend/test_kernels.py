"""Each kernel against a plain array version, and the CUDA build against the CPU's."""

import numpy as np
import pytest
import xgboost
from scipy import stats

from gpusel._backend import cuda as cuda_module
from gpusel._backend import cuda_launch
from gpusel._backend.base import MAX_BINS, MISSING_CODE, MISSING_KEY, UniformValues, draw_keys
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._models.shap_sums import program_of

CPU = CpuBackend(2)


def codes_of(backend, values, bins, sample=None):
    n_columns = values.shape[1]
    given = backend.asarray(values if sample is None else sample)
    cuts = backend.find_cuts(given, np.full(n_columns, bins), sample is not None)
    codes = backend.xp.empty(values.shape[::-1], np.uint8)
    backend.apply_cuts(backend.asarray(values), cuts, codes, np.arange(n_columns))
    return to_host(codes).T


def permutations(backend, n_rows, keys, rows=None):
    table = backend.asarray(np.arange(n_rows, dtype=np.int32)[None])
    design = backend.xp.empty((len(keys), n_rows if rows is None else len(rows)), np.int32)
    rows = None if rows is None else backend.asarray(rows, np.int32)
    backend.gather_columns(
        design, np.arange(len(keys)), table, np.zeros(len(keys), int), rows, keys
    )
    return to_host(design)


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
    bins = rng.choice([2, 3, 16, 48, MAX_BINS], 200)
    backend = cuda.backend
    found = backend.find_cuts(backend.asarray(values), bins, open_ended)
    for field, expected in zip(found, CPU.find_cuts(values, bins, open_ended), strict=True):
        np.testing.assert_array_equal(to_host(field), expected)


@pytest.mark.parametrize(("count", "below"), [(0, 3), (1, 1), (5, 5), (100, 257), (3000, 70_001)])
def test_distinct_numbers_begin_the_shadows_permutation(device, rng, count, below):
    keys = draw_keys(rng, 1)
    drawn = to_host(device.backend.distinct_numbers(count, below, keys[0]))
    np.testing.assert_array_equal(drawn, permutations(CPU, below, keys)[0, :count], strict=True)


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


@pytest.mark.parametrize("n_rows", [1, 2, 5, 255, 256, 257, 1025, 70_001])
def test_a_shadow_is_the_same_permutation_on_every_backend(device, rng, n_rows):
    keys = draw_keys(rng, 3)
    shuffled = permutations(device.backend, n_rows, keys)
    assert (np.sort(shuffled) == np.arange(n_rows)).all()
    np.testing.assert_array_equal(shuffled, permutations(CPU, n_rows, keys))
    rows = np.arange(0, n_rows, 3)
    np.testing.assert_array_equal(
        permutations(device.backend, n_rows, keys, rows), shuffled[:, rows]
    )


def test_all_orders_of_few_rows_are_equally_likely(rng):
    _, counts = np.unique(permutations(CPU, 5, draw_keys(rng, 24_000)), axis=0, return_counts=True)
    assert len(counts) == 120
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("n_rows", [200, 2000, 40_000])
def test_shadows_keep_no_trace_of_position_or_neighbours(rng, n_rows):
    shuffled = permutations(CPU, n_rows, draw_keys(rng, 300))
    rows = np.arange(n_rows)
    for first, second in (
        (shuffled, rows),
        (shuffled % 2, rows % 2),
        (shuffled[:, 1:], shuffled[:, :-1]),
    ):
        scaled = stats.pearsonr(first, second, axis=-1).statistic * np.sqrt(n_rows)
        assert stats.kstest(scaled, "norm").statistic < 0.15
        assert scaled.std() == pytest.approx(1, abs=0.13)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_columns_land_in_their_slots_and_nowhere_else(device, rng, dtype, monkeypatch):
    monkeypatch.setattr(cuda_launch, "_MAX_BLOCKS_ACROSS", 2)
    backend = device.backend
    table = rng.integers(1, 200, (4, 300)).astype(dtype)
    rows = np.arange(299, 0, -2, dtype=np.int32)
    keys = draw_keys(rng, 3)
    design = backend.xp.zeros((7, len(rows)), dtype)
    on_device = backend.asarray(table), np.array([3, 0, 3]), backend.asarray(rows)
    backend.gather_columns(design, np.array([6, 1, 2]), *on_device)
    backend.gather_columns(design, np.array([0, 5, 3]), *on_device, keys)
    design = to_host(design)
    np.testing.assert_array_equal(design[[6, 1, 2]], table[[3, 0, 3]][:, rows])
    shuffled = np.take_along_axis(table[[3, 0, 3]], permutations(CPU, 300, keys, rows), axis=1)
    np.testing.assert_array_equal(design[[0, 5, 3]], shuffled)
    assert not design[4].any()


@pytest.mark.parametrize(
    ("dtype", "levels"),
    [
        (np.uint8, UniformValues(32, 0.0, 1.0)),
        *((kind, UniformValues(2**24, -1.0, 2.0**-23)) for kind in ("f4", "f8")),
    ],
)
def test_the_uniform_probe_is_uniform_and_the_same_on_every_backend(device, rng, dtype, levels):
    keys = draw_keys(rng, 1)[0, :2]
    backend = device.backend
    expected = np.empty(6400, dtype)
    column = backend.xp.empty(6400, dtype)
    CPU.uniform_column(expected, None, keys, levels)
    backend.uniform_column(column, None, keys, levels)
    np.testing.assert_array_equal(to_host(column), expected)
    backend.uniform_column(
        column[:3], backend.asarray(np.array([7, 0, 99], np.int32)), keys, levels
    )
    np.testing.assert_array_equal(to_host(column[:3]), expected[[7, 0, 99]])
    span = levels.first, levels.first + levels.n_values * levels.step
    assert stats.chisquare(np.histogram(expected, 32, span)[0]).pvalue > 0.001


@pytest.mark.parametrize("row_max", [False, True])
@pytest.mark.parametrize(("dtype", "depth"), [("u1", 3), ("u1", 16), ("f4", 3), ("f4", 16)])
def test_shap_sums_over_several_tiles(device, rng, monkeypatch, dtype, depth, row_max):
    monkeypatch.setattr(cuda_module, "_SHAP_TILE_CELLS", 9 * 300)
    X = rng.integers(0, 256, (700, 9)).astype(dtype)
    weights = rng.random(700)
    X[rng.random(X.shape) < 0.1] = 255
    rows = xgboost.DMatrix(X, rng.normal(size=(700, 2)), missing=255)
    booster = xgboost.train({"max_depth": depth}, rows, 2)
    program = program_of(booster)
    backend = device.backend
    assert program.depth == depth
    sizes = np.abs(booster.predict(rows, pred_contribs=True)[..., program.features])
    expected = weights @ (sizes.max(axis=1) if row_max else sizes.sum(axis=1))
    sums = backend.shap_sums(program, backend.asarray(X).T, weights, 255, row_max)
    np.testing.assert_allclose(sums, expected, rtol=1e-5)
    again = backend.shap_sums(program, backend.asarray(X.T.copy()), weights, 255, row_max)
    np.testing.assert_array_equal(again, sums)


def test_launchers_refuse_what_would_corrupt_memory(cuda):
    backend = cuda.backend
    first = np.zeros(1, int)
    table = backend.xp.zeros((2, 10), np.uint8)
    design = backend.xp.zeros((2, 10), np.uint8)
    with pytest.raises(ValueError, match="indices below 2"):
        backend.gather_columns(design, first + 2, table, first, None)
    with pytest.raises(TypeError, match="got float32"):
        backend.gather_columns(design.astype(np.float32), first, table, first, None)
    with pytest.raises(ValueError, match="shape"):
        backend.gather_columns(design[:, :5], first, table, first, None)
    cuts = backend.find_cuts(backend.xp.zeros((4, 1)), first + 2, False)
    with pytest.raises(ValueError, match="shape"):
        backend.apply_cuts(backend.xp.zeros((4, 1)), cuts, table, first, first_row=7)
    with pytest.raises(ValueError, match="distinct"):
        backend.distinct_numbers(3, 2, draw_keys(np.random.default_rng(0), 1)[0])
    with pytest.raises(ValueError, match="contiguous"):
        backend.gather_columns(design, first, backend.xp.zeros((10, 2), np.uint8).T, first, None)


@pytest.mark.parametrize("n_rows", [1, 700, 5000])
def test_bin_sums_are_weighted_counts_with_the_missing_last(device, rng, n_rows):
    codes = rng.choice(np.array([0, 1, 4, MISSING_CODE], np.uint8), (3, n_rows))
    values = rng.normal(size=(2, n_rows)).astype(np.float32)
    sources = np.array([2, 0, 1, 1, 2])
    maps = rng.integers(n_rows, size=(3, n_rows), dtype=np.int32)
    for given, rows in ((None, [np.arange(n_rows)]), (device.put(maps), maps)):
        found = device.backend.bin_sums(device.put(codes), sources, given, device.put(values), 6)
        read = np.minimum(codes[sources], 5)[:, rows].swapaxes(0, 1)
        expected = [[[np.bincount(own, v, 6) for v in values] for own in each] for each in read]
        np.testing.assert_allclose(found, expected, atol=1e-9)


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


def test_signed_roots_are_finer_near_zero(device):
    values = np.array([[-4, -1, 0, 1e-3, 4], [0, 0, 9, 36, -9]], np.float32)
    found = device.backend.signed_roots(device.put(values), np.array([4, 36]))
    assert to_host(found).tolist() == [[0, 64, 127, 129, 254], [127, 127, 191, 254, 64]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("n_bins", [2, 33, 66, MAX_BINS])
def test_a_wide_block_gets_the_codes_of_a_search_among_its_cuts(device, rng, dtype, n_bins):
    values = (rng.normal(size=(600, 70)) * 1000).astype(dtype)
    values[0] = np.iinfo(dtype).max if dtype is np.int64 else np.inf
    backend = device.backend
    codes = device.put(np.zeros((70, 600), np.uint8))
    cuts = backend.find_cuts(device.put(values), np.full(70, n_bins), False)
    backend.apply_cuts(device.put(values), cuts, codes, np.arange(70))
    ranked = np.take_along_axis(to_host(codes).astype(int), values.T.argsort(axis=1), 1)
    assert np.isin(np.diff(ranked), (0, 1)).all()
    assert (ranked[:, 0] == 0).all()
    np.testing.assert_array_equal(ranked[:, -1], to_host(cuts.counts))
