"""The kernels that search combinations of splits against plain array versions, on every backend."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from gpusel._backend import cpu_combinations, cuda_combinations, cuda_launch
from gpusel._backend.base import N_CODES, WORD_ROWS
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._table.cells import Cells

CPU = CpuBackend(1)


def plain_bits(codes, sides, rows, borders):
    """Pack one split of each row of `codes`."""
    by_row = np.take_along_axis(sides, codes[:, rows], axis=1)
    padded = np.zeros((len(codes), len(borders) - 1, WORD_ROWS), np.uint8)
    for word, (start, stop) in enumerate(pairwise(borders)):
        padded[:, word, : stop - start] = by_row[:, start:stop]
    return np.packbits(padded, axis=2, bitorder="little").view(np.uint64)[..., 0]


def weight_of(bits, weights):
    """Return both weights' sums over the set bits, with the axis of the weights first."""
    counts = np.unpackbits(bits[..., None].view(np.uint8), axis=-1).sum(axis=-1, dtype=np.int64)
    return np.moveaxis(counts @ weights.T.astype(np.int64), -1, 0)


def random_borders(rng, n_words):
    """Return the borders of words that are full, partly full and empty."""
    sizes = rng.choice([WORD_ROWS, WORD_ROWS, WORD_ROWS, 63, 33, 8, 1, 0], n_words)
    return np.append(0, sizes.cumsum()).astype(np.int32)


class Search(NamedTuple):
    """The combinations of some prefixes, on the host."""

    bits: np.ndarray
    weights: np.ndarray
    prefixes: np.ndarray
    starts: np.ndarray
    columns: np.ndarray

    @classmethod
    def random(cls, rng, n_prefixes, prefix_length, n_splits, n_words, mean_run=3):
        bits = rng.integers(2**64, size=(n_splits, n_words), dtype=np.uint64)
        bits[::3] &= rng.integers(2**64, size=bits[::3].shape, dtype=np.uint64)
        bits[-1] = 0
        runs = np.cumsum(rng.random(n_words) < 1 / mean_run)
        residuals = rng.integers(-(2**15), 2**15, n_words + 1)[runs]
        return cls(
            bits=bits,
            weights=np.stack([residuals, residuals**2]).astype(np.int32),
            prefixes=rng.integers(n_splits, size=(n_prefixes, prefix_length), dtype=np.int32),
            starts=np.sort(rng.integers(n_splits, size=n_prefixes, dtype=np.int32)),
            columns=np.arange(n_splits, dtype=np.int32) // 2,
        )

    @property
    def totals(self):
        return np.append(WORD_ROWS * self.weights.sum(axis=1, dtype=np.int64), 1e6)

    @property
    def parities(self):
        return np.bitwise_xor.reduce(self.bits[self.prefixes], axis=1)

    def plain_sums(self):
        sums = weight_of(self.parities[:, None] ^ self.bits, self.weights)
        return (sums * (np.arange(len(self.bits)) >= self.starts[:, None]))[:, :, self.starts[0] :]

    def plain_statistics(self):
        """Return prefixes x splits, from the four cells of each pair, with -1 where left out."""
        _, squares, floor = self.totals
        first = self.parities[:, None]
        a = weight_of(first, self.weights)[1] / squares
        b = weight_of(self.bits, self.weights)[1] / squares
        total = variance = 0
        for prefix_rows, prefix_side in ((first, 1 - a), (~first, -a)):
            for split_rows, split_side in ((self.bits, 1 - b), (~self.bits, -b)):
                cell = weight_of(prefix_rows & split_rows, self.weights)
                total = total + prefix_side * split_side * cell[0]
                variance = variance + (prefix_side * split_side) ** 2 * cell[1]
        statistics = total**2 / (np.maximum(variance, a * (1 - a) * b * (1 - b) * squares) + floor)
        statistics[(self.columns[self.prefixes][:, :, None] == self.columns).any(axis=1)] = -1
        statistics[np.arange(len(self.bits)) < self.starts[:, None]] = -1
        statistics[:, -1] = -1
        return statistics

    def sums_on(self, backend):
        bits = backend.asarray(self.bits)
        return backend.parity_sums(bits, backend.asarray(self.weights), self.prefixes, self.starts)

    def best_on(self, backend, sums=None):
        return backend.best_partners(
            self.sums_on(backend) if sums is None else sums,
            weight_of(self.bits, self.weights),
            self.totals,
            self.columns[self.prefixes],
            self.columns,
            self.starts,
        )


def assert_same_partners(found, expected):
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


# Prefixes, their length, splits and words.
SHAPES = [(1, 1, 2, 1), (7, 1, 9, 5), (70, 2, 67, 33), (150, 4, 21, 3), (5, 7, 140, 70)]


@pytest.mark.parametrize("n_words", [1, 7, 150])
def test_a_split_has_a_bit_for_each_row_and_none_past_them(device, rng, n_words):
    borders = random_borders(rng, n_words)
    codes = rng.integers(N_CODES, size=(7, borders[-1] + 5), dtype=np.uint8)
    rows = rng.permutation(codes.shape[1])[: borders[-1]].astype(np.int32)
    sources = np.repeat([3, 0, 6, 3, 1, 2, 5, 4], [2, 1, 15, 8, 9, 2, 17, 2])
    sides = rng.integers(2, size=(len(sources), N_CODES), dtype=np.uint8)
    slots = rng.permutation(len(sources) + 3)[3:]
    expected = np.full((len(sources) + 3, n_words), 77, np.uint64)
    bits = device.put(expected.copy())
    device.backend.pack_splits(
        bits, slots, device.put(codes), sources, sides, device.put(rows), device.put(borders)
    )
    expected[slots] = plain_bits(codes[sources], sides, rows, borders)
    np.testing.assert_array_equal(to_host(bits), expected)


def test_the_splits_of_a_view_are_those_of_its_copy(device, rng):
    first, second = rng.integers(N_CODES, size=(2, 4, 900), dtype=np.uint8)
    recoding = rng.integers(9, size=(4, N_CODES), dtype=np.uint8)
    kept_rows = rng.permutation(900)[:700]
    kept_columns = np.array([5, 0, 7, 2, 3])
    coarse = Cells.of(device.backend, device.put(first)).recoded(recoding)
    view = coarse.join(Cells.of(device.backend, device.put(second)))
    view = view.take(kept_rows).select(kept_columns)
    copy = np.vstack([np.take_along_axis(recoding, first, 1), second])[kept_columns][:, kept_rows]

    borders = random_borders(rng, 10)
    rows = rng.permutation(700)[: borders[-1]].astype(np.int32)
    columns = np.array([0, 0, 1, 1, 1, 2, 4, 4, 0])
    sides = rng.integers(2, size=(len(columns), N_CODES), dtype=np.uint8)
    bits = view.pack_splits(columns, sides, device.put(rows), device.put(borders))
    expected = plain_bits(copy[columns], sides, rows, borders)
    np.testing.assert_array_equal(to_host(bits), expected, strict=True)


@pytest.mark.parametrize(("n_splits", "n_words"), [(0, 3), (2, 0)])
def test_there_may_be_nothing_to_pack(device, n_splits, n_words):
    cells = Cells.of(device.backend, device.put(np.zeros((1, 3), np.uint8)))
    rows = device.put(np.arange(n_words, dtype=np.int32))
    borders = device.put(np.arange(n_words + 1, dtype=np.int32))
    sides = np.ones((n_splits, N_CODES), np.uint8)
    bits = cells.pack_splits(np.zeros(n_splits, int), sides, rows, borders)
    assert bits.shape == (n_splits, n_words)


@pytest.mark.parametrize("shape", [*SHAPES, (3, 1, 4, 0)])
def test_parity_sums_weigh_the_rows_with_an_odd_number_of_bits(device, rng, shape):
    search = Search.random(rng, *shape)
    found = to_host(search.sums_on(device.backend))
    np.testing.assert_array_equal(found, search.plain_sums(), strict=True)


@pytest.mark.parametrize("mean_run", [1, 20, 10_000])
def test_runs_of_any_length_are_summed_exactly_at_the_largest_weights(device, rng, mean_run):
    search = Search.random(rng, 4, 1, 11, 601, mean_run)
    search.bits[0] = 2**64 - 1
    search.prefixes[0] = 0
    search.weights[0] = np.where(search.weights[0] % 2, 2**30, -(2**30))
    search.weights[1, 300:] = 2**30
    np.testing.assert_array_equal(to_host(search.sums_on(device.backend)), search.plain_sums())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_best_partners_have_the_largest_statistics(device, rng, shape, is_shuffled):
    search = Search.random(rng, *shape)
    if is_shuffled:
        rng.shuffle(search.columns)
    best = search.best_on(device.backend)
    statistics = search.plain_statistics()
    for found, indices, by_index in ((*best[:2], statistics), (*best[2:], statistics.T)):
        largest = by_index.max(axis=1)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, largest.clip(0), rtol=1e-6, atol=1e-12)
        named = by_index[np.arange(len(indices)), indices]
        np.testing.assert_allclose(named, largest, rtol=1e-6, atol=1e-12)
        assert not indices[largest < 0].any()


def test_sums_past_the_precision_of_a_float_round_alike_on_every_backend(cuda, rng):
    search = Search.random(rng, 9, 1, 30, 6)
    sums = search.plain_sums() * (2**21 + 1)
    own_sums = weight_of(search.bits, search.weights) * (2**21 + 1)
    rest = search.totals * (2**21 + 1), search.columns[search.prefixes], search.columns
    assert sums.max() > 2**53
    assert_same_partners(
        cuda.backend.best_partners(sums, own_sums, *rest, search.starts),
        CPU.best_partners(sums, own_sums, *rest, search.starts),
    )


def test_ties_go_to_the_lowest_index(device, rng):
    search = Search.random(rng, 40, 1, 80, 4)
    search.bits[2:-1] = search.bits[2]
    search.prefixes[:] = 0
    search.starts[:] = 1
    search.starts[20:] = 9
    best = search.best_on(device.backend)
    assert best.prefix_partners.tolist() == [2] * 20 + [9] * 20
    assert not best.split_prefixes.any()
    assert set(best.split_statistics[2:-1]) == set(best.prefix_statistics) != {0}


def test_residuals_that_are_all_zero_give_statistics_of_zero(device, rng):
    search = Search.random(rng, 5, 1, 30, 4)
    search.weights[:] = 0
    best = search.best_on(device.backend)
    assert not best.prefix_statistics.any()
    assert not best.split_statistics.any()


@pytest.mark.parametrize("first", [3, 6])
def test_a_prefix_may_start_past_the_last_split(device, rng, first):
    search = Search.random(rng, 2, 1, 6, 4)
    search.starts[:] = first, 6
    np.testing.assert_array_equal(to_host(search.sums_on(device.backend)), search.plain_sums())
    assert search.best_on(device.backend).prefix_statistics[1] == 0


def test_no_bit_depends_on_the_backend_or_on_how_a_gpu_divides_the_work(cuda, rng, monkeypatch):
    monkeypatch.setattr(cuda_combinations, "_MIN_SPAN_WORDS", 35)
    monkeypatch.setattr(cuda_launch, "_MAX_BLOCKS_ACROSS", 3)
    search = Search.random(rng, 130, 2, 150, 110)
    sums = search.sums_on(CPU)
    np.testing.assert_array_equal(to_host(search.sums_on(cuda.backend)), sums)
    assert_same_partners(search.best_on(cuda.backend), search.best_on(CPU))
    assert_same_partners(search.best_on(cuda.backend, np.asfortranarray(sums)), search.best_on(CPU))


@pytest.mark.parametrize("shape", [(90, 2, 70, 100), (3, 1, 45, 100), (40, 3, 3, 30)])
def test_no_bit_depends_on_how_the_cpu_divides_the_work(rng, monkeypatch, shape):
    search = Search.random(rng, *shape, mean_run=25)
    half = len(search.prefixes) // 2
    search.prefixes[-half:] = search.prefixes[:half]  # So pieces find equal statistics.
    expected = search.best_on(CPU)
    sizes = {"WORK_PER_PIECE": 50, "_TILE_WORDS": 41, "_PARITY_WORDS": 900}
    for name, size in (sizes | {"_MIN_PIECE_PREFIXES": 20, "_PIECE_PANEL_WORDS": 800}).items():
        monkeypatch.setattr(cpu_combinations, name, size)
    np.testing.assert_array_equal(search.sums_on(CpuBackend(3)), search.plain_sums())
    assert_same_partners(search.best_on(CpuBackend(3)), expected)


def test_threads_pack_their_own_words_and_splits(rng, monkeypatch):
    monkeypatch.setattr(cpu_combinations, "WORK_PER_PIECE", 50)
    monkeypatch.setattr(cpu_combinations, "_PACKED_WORDS", 7)
    borders = random_borders(rng, 22)
    codes = rng.integers(N_CODES, size=(30, borders[-1]), dtype=np.uint8)
    rows = rng.permutation(borders[-1]).astype(np.int32)
    columns = np.arange(30).repeat(rng.integers(1, 4, 30))
    sides = rng.integers(2, size=(len(columns), N_CODES), dtype=np.uint8)
    bits = Cells.of(CpuBackend(3), codes).pack_splits(columns, sides, rows, borders)
    np.testing.assert_array_equal(bits, plain_bits(codes[columns], sides, rows, borders))


def test_the_cpu_refuses_a_word_of_too_many_rows():
    cells = Cells.of(CPU, np.zeros((1, 65), np.uint8))
    rows = np.arange(65, dtype=np.int32)
    with pytest.raises(ValueError, match="at most 64 rows"):
        cells.pack_splits(np.arange(1), np.ones((1, N_CODES)), rows, np.array([0, 65], np.int32))


@pytest.mark.parametrize("starts", [[2, 1], [-1, 0], [0, 7], [0]])
def test_starts_that_would_leave_the_sums_are_refused(device, rng, starts):
    search = Search.random(rng, 2, 1, 6, 4)._replace(starts=np.array(starts))
    with pytest.raises(ValueError, match="start"):
        search.sums_on(device.backend)


def test_a_prefix_of_unknown_splits_is_refused(device, rng):
    search = Search.random(rng, 2, 1, 6, 4)
    search.prefixes[1] = 6
    with pytest.raises(ValueError, match="indices below 6"):
        search.sums_on(device.backend)


def test_the_sums_of_other_combinations_are_refused(device, rng):
    search = Search.random(rng, 2, 1, 6, 4)
    with pytest.raises(ValueError, match="sums of shapes"):
        search.best_on(device.backend, search.plain_sums()[:, :1])
