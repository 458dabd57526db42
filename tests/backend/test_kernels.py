"""Each kernel against a plain array version, and the CUDA build against the CPU's."""

import numpy as np
import pytest
import xgboost
from scipy import stats

from gpusel._backend import cuda as cuda_module
from gpusel._backend import cuda_launch
from gpusel._backend.base import UniformValues, draw_keys
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._models.shap_sums import program_of

CPU = CpuBackend(2)


def permutations(backend, n_rows, keys, rows=None):
    table = backend.asarray(np.arange(n_rows, dtype=np.int32)[None])
    design = backend.xp.empty((len(keys), n_rows if rows is None else len(rows)), np.int32)
    rows = None if rows is None else backend.asarray(rows, np.int32)
    backend.gather_columns(
        design, np.arange(len(keys)), table, np.zeros(len(keys), int), rows, keys
    )
    return to_host(design)


@pytest.mark.parametrize(("count", "below"), [(0, 3), (1, 1), (5, 5), (100, 257), (3000, 70_001)])
def test_distinct_numbers_begin_the_shadows_permutation(device, rng, count, below):
    keys = draw_keys(rng, 1)
    drawn = to_host(device.backend.distinct_numbers(count, below, keys[0]))
    np.testing.assert_array_equal(drawn, permutations(CPU, below, keys)[0, :count], strict=True)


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
    with pytest.raises(ValueError, match="distinct"):
        backend.distinct_numbers(3, 2, draw_keys(np.random.default_rng(0), 1)[0])
    with pytest.raises(ValueError, match="contiguous"):
        backend.gather_columns(design, first, backend.xp.zeros((10, 2), np.uint8).T, first, None)
