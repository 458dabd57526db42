"""The kernels that turn values into byte codes, against a plain search."""

import numpy as np
import pytest

from gpusel._backend import cpu_codes, cuda_launch
from gpusel._backend.base import CUTS_PER_COLUMN, MAX_BINS, MISSING_CODE, MISSING_KEY, Cuts
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.cpu_instructions import WINDOW

DTYPES = [np.float32, np.float64, np.int64]


def keys_of(values):
    if values.dtype.kind == "i":
        return values
    magnitudes = np.abs(values).view(f"i{values.itemsize}").astype(np.int64)
    keys = np.where(np.signbit(values), -magnitudes, magnitudes)
    return np.where(np.isnan(values), MISSING_KEY, keys)


def hard_columns(rng, n_rows, dtype):
    """Return columns that are even, skewed, tied, clustered, gappy or of any bits at all."""
    normal = rng.normal(size=n_rows)
    uniform = rng.random(n_rows)
    columns = [
        normal * 1000,
        uniform * 1e6,
        -np.exp(3 * normal + 5),
        1e4 + np.tan(np.pi * uniform),
        np.where(uniform < 0.7, 0, normal * 1000),
        np.where(uniform < 0.1, -999, 5000 + 100 * normal),
        100 * normal + 1e6 * np.floor(5 * uniform),
        np.round(normal),
        np.zeros(n_rows),
    ]
    columns = [column.astype(dtype) for column in columns]
    columns.append(np.frombuffer(rng.bytes(columns[0].nbytes), dtype))
    if dtype is np.int64:
        missing = MISSING_KEY
        extremes = [MISSING_KEY, MISSING_KEY + 1, MISSING_KEY + 2, -1, 0, 2**63 - 2, 2**63 - 1]
        columns.append(2**60 + rng.integers(900, size=n_rows))
    else:
        missing = np.nan
        tiny = np.finfo(dtype).smallest_subnormal
        extremes = [-np.nan, -np.inf, -tiny, -0.0, 0.0, tiny, np.finfo(dtype).max, np.inf]
        columns.append((rng.integers(-400, 400, n_rows) * float(tiny)).astype(dtype))
    columns.append(rng.choice(np.array(extremes, dtype), n_rows))
    columns += [np.where(uniform < 0.3, missing, column) for column in columns]
    return np.column_stack(columns)


def cuts_among(rng, values, n_cuts):
    """Return cuts at some of the values and just above others, so that ties must be exact."""
    cuts = Cuts(
        np.zeros((values.shape[1], CUTS_PER_COLUMN), np.int64), np.zeros(values.shape[1], np.int32)
    )
    for column, keys in enumerate(keys_of(values).T):
        present = keys[keys != MISSING_KEY]
        candidates = np.union1d(present, present[::5][present[::5] < 2**63 - 1] + 1)
        edges = np.sort(rng.permutation(candidates)[:n_cuts])
        cuts.edges[column, : len(edges)] = edges
        cuts.counts[column] = len(edges)
    return cuts


def searched(values, cuts):
    keys = keys_of(values).T
    codes = [
        edges[:n].searchsorted(own, "right") for own, edges, n in zip(keys, *cuts[:2], strict=True)
    ]
    return np.where(keys == MISSING_KEY, MISSING_CODE, codes)


def coded(backend, values, cuts):
    codes = backend.xp.empty(values.shape[::-1], np.uint8)
    backend.apply_cuts(values, Cuts(*map(backend.asarray, cuts[:2])), codes, np.arange(len(codes)))
    return to_host(codes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_cuts", [0, 1, 4, 5, 6, 31, 150, MAX_BINS - 1])
def test_a_code_is_the_number_of_cuts_at_or_below_the_value(device, rng, dtype, n_cuts):
    values = hard_columns(rng, 601, dtype)
    cuts = cuts_among(rng, values[:400], n_cuts)
    codes = coded(device.backend, device.put(values), cuts)
    np.testing.assert_array_equal(codes, searched(values, cuts))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "part", [np.s_[:, :], np.s_[::-1, ::-1], np.s_[1::2, 2::3], np.s_[:1], np.s_[:, 5:6]], ids=str
)
def test_every_layout_gives_the_same_codes(device, rng, dtype, order, part):
    whole = np.array(np.tile(hard_columns(rng, 263, dtype), 3), order=order)
    cuts = cuts_among(rng, whole[part], 100)
    codes = coded(device.backend, device.put(whole)[part], cuts)
    np.testing.assert_array_equal(codes, searched(whole[part], cuts))


@pytest.mark.parametrize("dtype", DTYPES)
def test_usual_columns_seldom_need_the_cpus_slower_search(rng, dtype):
    normal = rng.normal(size=20_000)
    columns = [normal * 1e4, rng.random(20_000) * 1e6, np.exp(2 * normal + 5), normal * 1e3 + 1e6]
    columns += [np.round(normal), normal > 0, np.where(normal > 0, 0, normal[::-1] * 1e4)]
    values = np.column_stack(columns).astype(dtype)
    cuts = CpuBackend(1).find_cuts(values, np.full(len(columns), 128), True)
    first_bins = cpu_codes._cut_index(cuts, values.dtype).first_bins[:, :-1]
    cuts_in_slots = np.diff(first_bins.astype(int), axis=1)
    assert cuts_in_slots.max() < WINDOW


def test_the_cpu_reads_packed_records_and_repeated_rows(rng):
    records = np.zeros(300, [("flag", np.uint8), ("values", np.float64, 3)])
    records["values"] = rng.normal(size=(300, 3))
    cuts = cuts_among(rng, records["values"].copy(), 40)
    for values in (records["values"], np.broadcast_to(rng.normal(size=3), (300, 3))):
        codes = coded(CpuBackend(1), values, cuts)
        np.testing.assert_array_equal(codes, searched(values, cuts))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_grid_lower_than_the_table_is_wide_reads_every_column(
    cuda, rng, monkeypatch, dtype, order
):
    monkeypatch.setattr(cuda_launch, "_MAX_BLOCKS_ACROSS", 2)
    values = np.array(np.tile(hard_columns(rng, 1030, dtype), 3), order=order)
    cuts = cuts_among(rng, values, 100)
    codes = coded(cuda.backend, cuda.put(values), cuts)
    np.testing.assert_array_equal(codes, searched(values, cuts))
    keys = cuda.backend._order_keys(cuda.put(values))
    np.testing.assert_array_equal(to_host(keys), keys_of(values).T)


def test_more_threads_give_the_same_codes(rng):
    values = rng.normal(size=(9001, 9)).astype(np.float32)
    cuts = cuts_among(rng, values, 200)
    np.testing.assert_array_equal(coded(CpuBackend(3), values, cuts), searched(values, cuts))


def test_recoding_changes_only_its_slots(device, rng):
    before = rng.integers(256, size=(5, 300), dtype=np.uint8)
    recoding = rng.integers(256, size=(2, 256), dtype=np.uint8)
    codes = device.put(before.copy())
    device.backend.recode(codes, np.array([3, 1]), recoding)
    before[[3, 1]] = np.take_along_axis(recoding, before[[3, 1]], axis=1)
    np.testing.assert_array_equal(to_host(codes), before)


def test_codes_go_to_their_columns_and_rows_and_nowhere_else(device, rng, monkeypatch):
    monkeypatch.setattr(cpu_codes, "PANEL_ROWS", 300)
    values = rng.normal(size=(1100, 139))
    cuts = cuts_among(rng, values, 200)
    positions = rng.permutation(145)[:139]
    expected = np.full((145, 1120), 254, np.uint8)
    codes = device.put(expected.copy())
    on_device = Cuts(*map(device.put, cuts[:2]))
    device.backend.apply_cuts(device.put(values), on_device, codes, positions, first_row=7)
    expected[positions, 7:1107] = searched(values, cuts)
    np.testing.assert_array_equal(to_host(codes), expected)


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


def test_the_launcher_refuses_rows_beyond_the_codes(cuda):
    backend = cuda.backend
    first = np.zeros(1, int)
    table = backend.xp.zeros((2, 10), np.uint8)
    cuts = backend.find_cuts(backend.xp.zeros((4, 1)), first + 2, False)
    with pytest.raises(ValueError, match="shape"):
        backend.apply_cuts(backend.xp.zeros((4, 1)), cuts, table, first, first_row=7)
