"""Divides the CPU's search of combinations into pieces, for its three files of loops."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from gpusel._backend import cpu_parity_loops, cpu_partner_loops, cpu_split_loops
from gpusel._backend.base import N_CODES, WORD_ROWS, BestPartners
from gpusel._backend.combinations import (
    BUNDLE_SPLITS,
    Bundles,
    bundles_of,
    check_sums,
    checked_starts,
    partners_of,
    split_terms,
)
from gpusel._backend.cpu_split_loops import BATCH_WORDS, SIDE_BY_SIDE
from gpusel._backend.cpu_threads import WORK_PER_PIECE, Threaded, aligned_zeros, even_spans
from gpusel._backend.cpu_vectors import LANES
from gpusel._types import Array, Floats, Ints

# How work is divided. None of these changes a result.
_TILE_WORDS = 2**8
_PANEL_WORDS = 2**11  # A tile's panels stay in the first cache while the prefixes take turns.
_PARITY_WORDS = 2**16  # Its prefixes stay in the second or third while the panels take turns.
_MIN_PIECE_PREFIXES = 2**7  # Each span of prefixes has to lay out the panels again.
_PIECES_PER_THREAD = 4  # A thread that is held up then leaves work for the others.
_WORDS_PER_TEST = 8  # Counting so many takes about as long as testing a combination.


class _Pass(NamedTuple):
    """The splits that `cpu_split_loops` makes at a time."""

    splits: slice
    sources: Ints
    masks: Ints


class _Tile(NamedTuple):
    """Some neighbouring words."""

    first_word: int
    n_words: int
    runs: Ints  # Runs x 3: where each ends within the tile, and its two weights.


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
        passes = list(_passes_of(bundles_of(sources, sides)))
        n_pieces = self._n_pieces(len(passes) * SIDE_BY_SIDE * len(rows))
        n_pass_spans = max(1, min(n_pieces, len(passes)))

        def pack(piece: tuple[slice, slice]) -> None:
            span, words = piece
            row_bytes = np.empty(BATCH_WORDS * WORD_ROWS, np.uint8)
            for splits, own_sources, masks in passes[span]:
                cpu_split_loops.pack_pass(
                    bits.view(np.int64),
                    slots[splits],
                    table,
                    own_sources,
                    masks,
                    rows,
                    borders,
                    (words.start, words.stop),
                    row_bytes,
                )

        word_spans = even_spans(n_words, n_pieces // n_pass_spans)
        self._map(pack, list(product(even_spans(len(passes), n_pass_spans), word_spans)))

    def parity_sums(self, bits: Array, weights: Array, prefixes: Ints, starts: Ints) -> Array:
        n_splits, n_words = bits.shape
        starts = checked_starts(starts, len(prefixes), n_splits)
        if not 0 <= prefixes.min() <= prefixes.max() < n_splits:
            raise ValueError(f"a kernel needs {prefixes.size} indices below {n_splits}")
        if weights.shape != (2, n_words):
            raise ValueError(f"a kernel got shape {weights.shape}, not {(2, n_words)}")
        first = int(starts[0])
        shape = 2, len(prefixes), n_splits - first
        if not n_words:
            return np.zeros(shape, np.int64)
        sums = np.empty(shape, np.int64)
        words = np.ascontiguousarray(bits).view(np.int64)
        prefixes = np.ascontiguousarray(prefixes, np.int32)
        tiles = list(_tiles_of(weights))

        def add_up(piece: tuple[slice, slice]) -> None:
            own, splits = piece
            _fill_sums(words, tiles, prefixes[own], starts[own] - first, splits, sums[:, own])

        n_pieces = self._n_pieces(sums[0].size * n_words)
        n_spans = max(
            min(n_pieces, len(prefixes) // _MIN_PIECE_PREFIXES),
            math.ceil(len(prefixes) / (_PARITY_WORDS // tiles[0].n_words)),
        )
        # The last splits go first, as they have the most prefixes.
        split_spans = even_spans(shape[2], math.ceil(n_pieces / n_spans))[::-1]
        self._map(add_up, list(product(even_spans(len(prefixes), n_spans), split_spans)))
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
        prefix_keys = np.zeros(n_prefixes, np.int64)
        split_keys = np.zeros(len(split_columns), np.int64)
        if first == len(split_columns):
            return partners_of(prefix_keys, split_keys)

        sums = np.ascontiguousarray(sums, np.int64)
        prefix_columns = np.ascontiguousarray(prefix_columns, np.int32)
        split_sums = np.ascontiguousarray(split_sums[:, first:], np.int64)
        terms = split_terms(split_sums, totals)
        columns = split_columns[first:].astype(np.int32)
        lowest_columns = columns.copy()
        lowest_columns[:-1] = np.minimum.accumulate(columns[-2::-1])[::-1]

        def test(own: slice) -> Ints:
            own_keys = np.zeros(len(columns), np.int64)
            cpu_partner_loops.raise_keys(
                sums[0, own],
                sums[1, own],
                starts[own] - first,
                prefix_columns[own],
                own.start,
                split_sums,
                terms,
                columns,
                lowest_columns,
                first,
                float(totals[1]),
                float(totals[2]),
                np.empty(len(columns), np.float32),
                prefix_keys[own],
                own_keys,
            )
            return own_keys

        n_pieces = min(n_prefixes, self._n_pieces(sums[0].size * _WORDS_PER_TEST))
        split_keys[first:] = np.max(self._map(test, even_spans(n_prefixes, n_pieces)), axis=0)
        return partners_of(prefix_keys, split_keys)

    def _n_pieces(self, work: int) -> int:
        return max(1, min(_PIECES_PER_THREAD * self.n_threads, work // WORK_PER_PIECE))


def _passes_of(bundles: Bundles) -> Iterator[_Pass]:
    """Yield the bundles in groups of up to SIDE_BY_SIDE, whose splits share one byte."""
    borders = bundles.borders.tolist()
    first = 0
    while first < len(bundles.sources):
        end = min(first + SIDE_BY_SIDE, len(bundles.sources))
        while borders[end] - borders[first] > BUNDLE_SPLITS:
            end -= 1
        # A place that no bundle takes reads the first one's codes again, and adds nothing.
        sources = np.full(SIDE_BY_SIDE, bundles.sources[first])
        masks = np.zeros((SIDE_BY_SIDE, N_CODES), np.uint8)
        shifts = bundles.borders[first:end, None] - borders[first]
        sources[: end - first] = bundles.sources[first:end]
        masks[: end - first] = bundles.masks[first:end] << shifts
        yield _Pass(slice(borders[first], borders[end]), sources, masks)
        first = end


def _tiles_of(weights: Ints) -> Iterator[_Tile]:
    """Yield tiles that cover the words, each with its runs of equal `weights`."""
    n_words = weights.shape[1]
    is_last = np.append((weights[:, 1:] != weights[:, :-1]).any(axis=0), True)
    is_last[_TILE_WORDS - 1 :: _TILE_WORDS] = True
    lasts = np.flatnonzero(is_last)
    runs = np.ascontiguousarray(np.vstack([lasts % _TILE_WORDS + 1, weights[:, lasts]]).T, np.int64)
    first_words = range(0, n_words, _TILE_WORDS)
    borders = np.searchsorted(lasts, [*first_words, n_words])
    for first_word, (start, stop) in zip(first_words, pairwise(borders), strict=True):
        yield _Tile(first_word, min(_TILE_WORDS, n_words - first_word), runs[start:stop])


def _fill_sums(
    words: Ints, tiles: list[_Tile], prefixes: Ints, starts: Ints, span: slice, sums: Ints
) -> None:
    """Fill ``sums[:, :, span]``. The sums are for the last splits, and `starts` count as they do."""
    partners = words[len(words) - sums.shape[2] :]
    tile_words = tiles[0].n_words
    n_panels = _PANEL_WORDS // (tile_words * LANES)
    panels = aligned_zeros(n_panels * tile_words * LANES).reshape(n_panels, tile_words, LANES)
    room = np.empty(len(prefixes) * tile_words, np.int64)
    for first_word, n_words, runs in tiles:
        parities = room[: len(prefixes) * n_words].reshape(-1, n_words)
        cpu_parity_loops.fill_parities(words, prefixes, first_word, parities)
        cpu_parity_loops.add_tile(
            partners, first_word, runs, parities, starts, (span.start, span.stop), panels, *sums
        )
        if starts[0] >= span.stop:  # No combination is here, and the first tile wrote the zeros.
            return
