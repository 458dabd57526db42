"""Divides the CPU's search of combinations into pieces, for its three files of loops."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from gpusel._backend import cpu_parity_loops, cpu_split_loops
from gpusel._backend.base import N_CODES, WORD_ROWS, BestPartners
from gpusel._backend.combinations import (
    BUNDLE_SPLITS,
    Bundles,
    bundles_of,
    check_sums,
    checked_starts,
    split_terms,
)
from gpusel._backend.cpu_parity_loops import ADDER_WORDS
from gpusel._backend.cpu_partner_loops import LEFT_OUT, find_best
from gpusel._backend.cpu_split_loops import SIDE_BY_SIDE
from gpusel._backend.cpu_threads import WORK_PER_PIECE, Threaded, aligned_zeros, even_spans
from gpusel._backend.cpu_vectors import LANES
from gpusel._types import Array, Floats, Ints

# How work is divided. None of these changes a result.
_PACKED_WORDS = 2**11  # The numbers of their rows stay cached while the columns take turns.
_TILE_WORDS = 2**8
_PARITY_WORDS = 2**16  # A piece's prefixes, which stay cached while its panels take turns.
_PIECE_PANEL_WORDS = 2**18  # It bounds the memory that a thread takes for its panels.
_MIN_CHAIN_WORDS = 16  # In a shorter run, the adders save less than it costs to empty them.
_MIN_PIECE_PREFIXES = 2**8  # Each span of prefixes has to lay out the panels again.
_PIECES_PER_THREAD = 4  # A thread that is held up then leaves work for the others.
_WORDS_PER_TEST = 8  # Counting so many takes about as long as testing a combination.


class _Passes(NamedTuple):
    """Groups of splits that `cpu_split_loops` makes at a time."""

    borders: Ints  # Each pass's first split, and lastly the number of splits.
    sources: Ints  # Passes x SIDE_BY_SIDE.
    masks: Ints  # Passes x (SIDE_BY_SIDE x N_CODES).
    is_single: Array  # Whether a pass has only one bundle.


class _Tile(NamedTuple):
    """Some neighbouring words, with their links and runs as `cpu_parity_loops` takes them."""

    first_word: int
    links: Ints
    runs: Ints


class CpuCombinations(Threaded):
    """The CPU backend's search of combinations. `Backend` describes each method."""

    def pack_splits(
        self,
        bits: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        sides: Ints,
        rows: Array,
        borders: Array,
    ) -> None:
        n_words = bits.shape[1]
        sizes = np.diff(borders)
        if len(sizes) != n_words or not ((sizes >= 0) & (sizes <= WORD_ROWS)).all():
            raise ValueError(f"a kernel needs {n_words} words, each of at most {WORD_ROWS} rows")
        slots = slots.astype(np.int32)
        words = bits.view(np.int64)
        passes = _passes_of(bundles_of(sources, sides))
        n_passes = len(passes.sources)

        def pack(piece: tuple[int, slice]) -> None:
            first_word, span = piece
            own_borders = borders[first_word : first_word + _PACKED_WORDS + 1]
            own_rows = rows[own_borders[0] : own_borders[-1]]
            row_bytes = np.empty(len(own_borders) * WORD_ROWS, np.uint8)
            for own in range(span.start, span.stop):
                columns = passes.sources[own]
                masks = passes.masks[own]
                if passes.is_single[own]:
                    cpu_split_loops.read_one_column(table[columns[0]], masks, own_rows, row_bytes)
                else:
                    cpu_split_loops.read_sides(table, columns, masks, own_rows, row_bytes)
                own_slots = slots[passes.borders[own] : passes.borders[own + 1]]
                cpu_split_loops.pack_sides(row_bytes, own_borders, own_slots, first_word, words)

        first_words = range(0, n_words, _PACKED_WORDS)
        n_pieces = self._n_pieces(n_passes * SIDE_BY_SIDE * len(rows))
        spans = even_spans(n_passes, math.ceil(n_pieces / max(len(first_words), 1)))
        self._map(pack, list(product(first_words, spans)))

    def parity_sums(self, bits: Array, weights: Array, prefixes: Ints, starts: Ints) -> Array:
        n_splits, n_words = bits.shape
        starts = checked_starts(starts, len(prefixes), n_splits)
        if not 0 <= prefixes.min() <= prefixes.max() < n_splits:
            raise ValueError(f"a kernel needs {prefixes.size} indices below {n_splits}")
        if weights.shape != (2, n_words):
            raise ValueError(f"a kernel got shape {weights.shape}, not {(2, n_words)}")
        first = int(starts[0])
        width = n_splits - first
        if not n_words or not width:
            return np.zeros((2, len(prefixes), width), np.int64)
        sums = np.empty((2, len(prefixes), width), np.int64)
        words = np.ascontiguousarray(bits).view(np.int64)
        prefixes = np.ascontiguousarray(prefixes, np.int32)
        tiles = list(_tiles_of(weights))

        def add_up(piece: tuple[slice, slice]) -> None:
            own, splits = piece
            _fill_sums(words, tiles, prefixes[own], starts[own] - first, splits, sums[:, own])

        tile_words = len(tiles[0].links)
        n_pieces = self._n_pieces(sums[0].size * n_words)
        n_prefix_spans = max(
            min(n_pieces, len(prefixes) // _MIN_PIECE_PREFIXES),
            math.ceil(len(prefixes) * tile_words / _PARITY_WORDS),
        )
        n_split_spans = max(
            math.ceil(n_pieces / n_prefix_spans),
            math.ceil(width * tile_words / _PIECE_PANEL_WORDS),
        )
        # The last splits go first, as they have the most prefixes.
        split_spans = even_spans(width, n_split_spans)[::-1]
        self._map(add_up, list(product(even_spans(len(prefixes), n_prefix_spans), split_spans)))
        return sums

    def best_partners(
        self,
        sums: Array,
        split_sums: Ints,
        totals: Floats,
        prefix_columns: Ints,
        split_columns: Ints,
        starts: Ints,
    ) -> BestPartners:
        n_prefixes = len(prefix_columns)
        starts = checked_starts(starts, n_prefixes, len(split_columns))
        check_sums(sums, split_sums, starts, len(split_columns))
        first = int(starts[0])
        width = len(split_columns) - first
        by_prefix = np.full((2, n_prefixes), LEFT_OUT, np.int32)
        by_split = np.full((2, len(split_columns)), LEFT_OUT, np.int32)

        sums = np.ascontiguousarray(sums, np.int64)
        starts = starts - np.int32(first)
        prefix_columns = np.ascontiguousarray(prefix_columns, np.int32)
        split_sums = np.ascontiguousarray(split_sums[:, first:], np.int64)
        terms = split_terms(split_sums, totals)
        columns = np.tile(split_columns[first:].astype(np.int32), (2, 1))
        columns[1, :-1] = np.minimum.accumulate(columns[0, -2::-1])[::-1]

        def search(span: slice) -> Ints:
            statistics = np.empty(width, np.float32)
            own_by_split = np.full((2, width), LEFT_OUT, np.int32)
            find_best(
                sums,
                (span.start, span.stop),
                starts,
                prefix_columns,
                split_sums,
                terms,
                columns,
                tuple(map(float, totals)),
                (statistics, statistics.view(np.int32)),
                by_prefix,
                own_by_split,
            )
            return own_by_split

        if width:
            n_pieces = min(n_prefixes, self._n_pieces(sums[0].size * _WORDS_PER_TEST))
            for found in self._map(search, even_spans(n_prefixes, n_pieces)):
                np.copyto(by_split[:, first:], found, where=found[0] > by_split[0, first:])
        return BestPartners(*_unpacked(by_prefix, first), *_unpacked(by_split, 0))

    def _n_pieces(self, work: int) -> int:
        return max(1, min(_PIECES_PER_THREAD * self.n_threads, work // WORK_PER_PIECE))


def _passes_of(bundles: Bundles) -> _Passes:
    """Group the bundles by up to SIDE_BY_SIDE, so that each group's splits fit in one byte."""
    borders = bundles.borders.tolist()
    firsts: list[int] = []
    for bundle, end in enumerate(borders[1:]):
        has_place = firsts and bundle - firsts[-1] < SIDE_BY_SIDE
        if not has_place or end - borders[firsts[-1]] > BUNDLE_SPLITS:
            firsts.append(bundle)
    edges = np.array([*firsts, len(bundles.sources)])

    # A place that no bundle takes repeats the group's last, which sets the same bits again.
    taken = np.minimum(edges[:-1, None] + np.arange(SIDE_BY_SIDE), edges[1:, None] - 1)
    shifts = (bundles.borders[taken] - bundles.borders[taken[:, :1]]).astype(np.uint8)
    masks = bundles.masks[taken] << shifts[:, :, None]
    return _Passes(
        borders=bundles.borders[edges],
        sources=bundles.sources[taken],
        masks=masks.reshape(-1, SIDE_BY_SIDE * N_CODES),
        is_single=np.diff(edges) == 1,
    )


def _tiles_of(weights: Ints) -> Iterator[_Tile]:
    """Yield tiles that cover the words, each with its runs of equal `weights`."""
    n_words = weights.shape[1]
    is_start = np.append(True, (weights[:, 1:] != weights[:, :-1]).any(axis=0))
    is_start[::_TILE_WORDS] = True
    starts = np.flatnonzero(is_start)
    lengths = np.append(starts[1:], n_words) - starts
    n_chained = np.where(lengths < _MIN_CHAIN_WORDS, 0, lengths - lengths % ADDER_WORDS)
    is_chained = np.arange(n_words) < np.repeat(starts + n_chained, lengths)
    links = -(is_chained & ~is_start).astype(np.int64)
    offsets = starts % _TILE_WORDS
    runs = np.column_stack([offsets + n_chained, offsets + lengths, *weights[:, starts]])

    first_words = range(0, n_words, _TILE_WORDS)
    borders = np.searchsorted(starts, [*first_words, n_words])
    for first_word, (start, stop) in zip(first_words, pairwise(borders), strict=True):
        yield _Tile(first_word, links[first_word : first_word + _TILE_WORDS], runs[start:stop])


def _fill_sums(
    words: Ints, tiles: list[_Tile], prefixes: Ints, starts: Ints, span: slice, sums: Ints
) -> None:
    """Fill ``sums[:, :, span]``. Splits count as in `sums`, whose last is the last in `words`."""
    sums[:, :, span] = 0
    starts = np.maximum(starts[starts < span.stop], span.start)
    if not len(starts):
        return
    prefixes = prefixes[: len(starts)]

    # The panels end with the span, and any lanes before the lowest start repeat its split.
    n_panels = math.ceil((span.stop - starts[0]) / LANES)
    first_split = span.stop - n_panels * LANES
    splits = np.maximum(np.arange(first_split, span.stop, dtype=np.int32), starts[0])
    splits += len(words) - sums.shape[2]
    parity_room = np.empty(len(prefixes) * len(tiles[0].links), np.int64)
    panel_room = aligned_zeros(len(splits) * len(tiles[0].links))
    for first_word, links, runs in tiles:
        parities = parity_room[: len(prefixes) * len(links)].reshape(-1, len(links), 1)
        panels = panel_room[: len(splits) * len(links)].reshape(-1, len(links), LANES)
        cpu_parity_loops.lay_out(words, prefixes, first_word, links, parities)
        cpu_parity_loops.lay_out(words, splits.reshape(-1, 1), first_word, links, panels)
        cpu_parity_loops.add_tile(parities, panels, runs, starts, first_split, *sums)


def _unpacked(best: Ints, first_index: int) -> tuple[Floats, Ints]:
    """Return the statistics and indices in a result of `find_best`, with 0 where it found none."""
    bits, indices = best
    is_found = bits != LEFT_OUT
    return (bits * is_found).view(np.float32), (indices.astype(np.int64) + first_index) * is_found
