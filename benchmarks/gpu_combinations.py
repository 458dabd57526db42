"""The search of combinations at full size: each kernel against the CPU's result, and the time."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu_bench import Bench, Figures, expect
from gpusel._backend.base import N_CODES, WORD_ROWS, Backend, BestPartners
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._table.cells import Cells

_CALL_COMBINATIONS = 2**22
_CHUNK_ROWS = 2**16  # The rows of a chunk stay together, and are sorted into strata within it.
_N_STRATA = 8
_COMPARED_COLUMNS = 40  # The CPU packs the last so many.
_COMPARED_PREFIXES = 100


class _Splits(NamedTuple):
    """Two splits of each column, and lastly one without any bit."""

    bits: Any
    weights: Any
    columns: Any
    totals: Any


def all_pairs(bench: Bench) -> Figures:
    """Pack 10,000,000 x 500 codes into 1,000 splits, and test every pair of those."""
    yield from _search(bench, 10_000_000, 500, order=2, aim=1)


def all_triples(bench: Bench) -> Figures:
    """Pack 10,000 x 2,000 codes into 4,000 splits, and test every triple of those."""
    yield from _search(bench, 10_000, 2_000, order=3, aim=10)


def _search(bench: Bench, n_rows: int, n_columns: int, order: int, aim: int) -> Figures:
    """A missed aim is no fault."""
    backend = bench.backend
    cpu = CpuBackend(backend.n_threads)
    rng = np.random.default_rng(0)
    cells = _random_cells(bench, *bench.shape(n_rows, n_columns))
    is_full_size = cells.shape == (n_columns, n_rows)
    n_columns, n_rows = cells.shape
    strata = np.arange(n_rows) // _CHUNK_ROWS * _N_STRATA + rng.integers(_N_STRATA, size=n_rows)
    rows = np.argsort(strata, kind="stable").astype(np.int32)
    borders = np.append(np.arange(0, n_rows, WORD_ROWS), n_rows).astype(np.int32)
    columns = np.append(np.arange(n_columns).repeat(2), n_columns - 1)
    sides = rng.integers(2, size=(len(columns), N_CODES), dtype=np.uint8)
    sides[-1] = 0
    pack = partial(cells.pack_splits, columns, sides, *map(backend.asarray, (rows, borders)))
    bits = pack()
    packing = bench.best(pack)

    residuals = rng.integers(-(2**15), 2**15, strata.max() + 1)[strata[rows[borders[:-1]]]]
    weights = np.stack([residuals, residuals**2]).astype(np.int32)
    totals = np.append(weights @ np.diff(borders).astype(np.int64), 1.0)
    splits = _Splits(bits, backend.asarray(weights), columns, totals)
    prefixes = _prefixes(len(columns) - 1, order)
    _search_all(backend, splits, prefixes[-1:])  # CuPy compiles here.
    searching = bench.best(partial(_search_all, backend, splits, prefixes), repeats=1)
    n_words = int((len(columns) - 2 - prefixes[:, -1]).sum(dtype=np.int64)) * bits.shape[1]
    yield {"packing s": packing, "search s": searching, "words a second": n_words / searching}
    seconds = packing + searching
    yield {f"aim of {aim} s": {"seconds": seconds, "met": is_full_size and seconds <= aim}}

    first_column = max(0, n_columns - _COMPARED_COLUMNS)
    last = slice(2 * first_column, None)
    on_host = Cells.of(cpu, to_host(cells.array()[first_column:]))
    expected = on_host.pack_splits(columns[last] - first_column, sides[last], rows, borders)
    expect(np.array_equal(to_host(bits[last]), expected), "the splits differ from the CPU's")

    # The CPU can afford all splits of a short table, but only the last ones of a tall one.
    compared = last if order == 2 else slice(None)
    splits = splits._replace(bits=bits[compared], columns=columns[compared])
    some = _prefixes(len(splits.columns) - 1, order)
    some = some[:: max(1, len(some) // _COMPARED_PREFIXES)]
    sums, best = _search_some(backend, splits, _own_sums(backend, splits), some)
    splits = splits._replace(bits=to_host(splits.bits), weights=weights)
    cpu_sums, cpu_best = _search_some(cpu, splits, _own_sums(cpu, splits), some)
    expect(np.array_equal(to_host(sums), cpu_sums), "the sums differ from the CPU's")
    expect(all(map(np.array_equal, best, cpu_best)), "the best partners differ from the CPU's")


def _random_cells(bench: Bench, n_rows: int, n_columns: int) -> Cells:
    """Draw the columns in turn, as a table of floats would take four times the memory."""
    codes = bench.xp.empty((n_columns, n_rows), np.uint8)
    generator = bench.xp.random.default_rng(0)
    for column in range(n_columns):
        codes[column] = (generator.random(n_rows, np.float32) * (N_CODES - 1)).astype(np.uint8)
    return Cells.of(bench.backend, codes)


def _prefixes(n_splits: int, order: int) -> Any:
    """Return all prefixes of pairs or of triples, in the order of their last splits."""
    members = (np.arange(n_splits - 1),) if order == 2 else np.tril_indices(n_splits - 1, -1)[::-1]
    return np.column_stack(members).astype(np.int32)


def _own_sums(backend: Backend, splits: _Splits) -> Any:
    empty = np.array([[len(splits.columns) - 1]])
    return to_host(backend.parity_sums(splits.bits, splits.weights, empty, np.array([0])))[:, 0]


def _calls(prefixes: Any, n_splits: int) -> Iterator[Any]:
    first = 0
    while first < len(prefixes):
        count = _CALL_COMBINATIONS // (n_splits - int(prefixes[first, -1]))
        yield prefixes[first : first + count]
        first += count


def _search_all(backend: Backend, splits: _Splits, prefixes: Any) -> None:
    own_sums = _own_sums(backend, splits)
    for some in _calls(prefixes, len(splits.columns)):
        _search_some(backend, splits, own_sums, some)


def _search_some(
    backend: Backend, splits: _Splits, own_sums: Any, prefixes: Any
) -> tuple[Any, BestPartners]:
    starts = prefixes[:, -1] + 1
    sums = backend.parity_sums(splits.bits, splits.weights, prefixes, starts)
    columns = splits.columns
    best = backend.best_partners(sums, own_sums, splits.totals, columns[prefixes], columns, starts)
    return sums, best
