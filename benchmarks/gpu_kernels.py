"""The kernels that pass over a whole table: each against the CPU's result and a copy's time.

The tests run them on small tables. Only a large one fills the GPU, so that threads can race.
"""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.gpu_bench import N_CODES, Bench, Figures, expect
from gpusel._backend.base import Cuts, draw_keys
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.fine_cuts import FINE
from gpusel._table.binning import CUT_SAMPLE_ROWS

_SHAPE = 1_000_000, 500
_COMPARED_COLUMNS = 40  # The CPU checks the last so many, which include those that are not uniform.


def binning(bench: Bench) -> Figures:
    """Find the fine cuts and write the codes, for both widths of float in both orders."""
    X, _ = bench.table(*_SHAPE)
    X[:, -1] = bench.xp.exp(20 * X[:, -1])
    X[:, -2] = bench.xp.where(X[:, -2] < 0.2, np.float32(0.6), X[:, -2])
    X[::3, -3] = np.nan
    for dtype in ("float32", "float64"):
        by_rows = X.astype(dtype, copy=False)
        yield from _binning_of(bench, by_rows, f"{dtype}, C order")
        yield from _binning_of(bench, bench.xp.ascontiguousarray(by_rows.T).T, f"{dtype}, F order")


def _binning_of(bench: Bench, values: Any, name: str) -> Figures:
    backend = bench.backend
    columns = np.arange(values.shape[1])
    codes = bench.xp.empty(values.shape[::-1], np.uint8)
    find = partial(backend.find_cuts, values[:CUT_SAMPLE_ROWS], np.full(len(columns), FINE), True)
    cuts = find()
    coding = bench.best(partial(backend.apply_cuts, values, cuts, codes, columns))
    copy = _copy_seconds(bench, values if values.flags.c_contiguous else values.T)
    yield {name: {"cuts s": bench.best(find), "codes s": coding, "copy s": copy}}

    cpu = CpuBackend(backend.n_threads)
    compared = slice(-_COMPARED_COLUMNS, None)
    on_host = to_host(values[:, compared])
    n_compared = on_host.shape[1]
    cpu_cuts = cpu.find_cuts(on_host[:CUT_SAMPLE_ROWS], np.full(n_compared, FINE), True)
    for field, own, expected in zip(Cuts._fields, cuts, cpu_cuts, strict=True):
        same = np.array_equal(to_host(own[compared]), expected)
        expect(same, f"the cuts' {field} differ from the CPU's for {name}")
    cpu_codes = np.empty(on_host.shape[::-1], np.uint8)
    cpu.apply_cuts(on_host, cpu_cuts, cpu_codes, np.arange(n_compared))
    same = np.array_equal(to_host(codes[compared]), cpu_codes)
    expect(same, f"the codes differ from the CPU's for {name}")


def histograms(bench: Bench) -> Figures:
    """Sum two vectors by every column's codes, which are even and then nearly all alike."""
    table = bench.codes(*_SHAPE)[0].T
    columns = np.arange(len(table))
    compared = slice(-_COMPARED_COLUMNS, None)
    values = np.random.default_rng(0).standard_t(3, (2, table.shape[1])).astype(np.float32)
    on_device = bench.xp.asarray(values)
    cpu = CpuBackend(bench.backend.n_threads)
    yield {"copy s": _copy_seconds(bench, table)}

    # Where most rows share a bin, the threads contend for its atomic.
    crowded = bench.xp.where(table < N_CODES - 1, np.uint8(0), table)
    for name, codes in (("even", table), ("crowded", crowded)):
        add_up = partial(bench.backend.bin_sums, codes, columns, None, on_device, N_CODES + 1)
        sums = add_up()
        yield {f"{name} bins s": bench.best(add_up)}
        expect(np.array_equal(sums, add_up()), f"two runs differ on {name} bins")
        on_host = to_host(codes[compared])
        expected = cpu.bin_sums(on_host, np.arange(len(on_host)), None, values, N_CODES + 1)
        expect(np.array_equal(sums[:, compared], expected), f"{name} bins differ from the CPU's")


def shadow_bandwidth(bench: Bench) -> Figures:
    table = bench.codes(*_SHAPE)[0].T
    design = bench.xp.empty(table.shape, np.uint8)
    columns = np.arange(len(table))
    keys = draw_keys(np.random.default_rng(0), len(table))
    copy = _copy_seconds(bench, table)
    shuffle = bench.best(
        lambda: bench.backend.gather_columns(design, columns, table, columns, None, keys)
    )
    yield {"copy s": copy, "shadows s": shuffle, "share of copy bandwidth": copy / shuffle}
    shadow = to_host(design[-1])
    source = to_host(table[-1])
    shuffled = np.array_equal(np.sort(shadow), np.sort(source)) and (shadow == source).mean() < 0.1
    expect(shuffled, "a shadow is no shuffle of its source")


def _copy_seconds(bench: Bench, array: Any) -> float:
    target = bench.xp.empty(array.shape, array.dtype)
    return bench.best(lambda: target.__setitem__(Ellipsis, array))
