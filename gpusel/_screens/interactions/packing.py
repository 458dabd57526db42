"""Packs splits into bits, so that a combination costs one popcount for 64 rows.

The rows are first sorted into a few strata by their residuals, and each stratum begins a new word.
All rows of a word then count by one weight, which is the mean residual of their stratum.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np

from gpusel._backend.base import N_CODES, Backend
from gpusel._backend.containers import to_host
from gpusel._screens.response import LEVELS_PER_SIGN, Scores
from gpusel._screens.rows import Kept, RowBlock, Rows, total
from gpusel._screens.tails import TINY
from gpusel._table.cells import Cells
from gpusel._types import Array, Floats, Ints

_Result = TypeVar("_Result")

ROWS_PER_WORD = 64

# In standard deviations. These strata keep over 90% of the variance of normal residuals, and the
# outer ones set the rows of a rare class apart.
_STRATUM_EDGES = np.array([-6, -2.2, -1.2, -0.5, 0.5, 1.2, 2.2, 6])
_N_STRATA = len(_STRATUM_EDGES) + 1
_MIDDLE = _N_STRATA // 2

# The middle stratum's mean is usually 0, and its rows then need no words. That is so unless leaving
# them out would cost more than this share of the weights' variance, as it would with a rare class.
_MAX_LOST_SHARE = 0.02

# Rows are sorted only within chunks of so many, so that their codes stay in the cache.
_CHUNK_ROWS = 2**16

# A weight is a whole number of these parts of a standard deviation, and its square fits 31 bits.
_PARTS = 2**10
_MAX_RESIDUAL = 16


class Words(NamedTuple):
    """Some rows' splits as bits. The last split is all zeros."""

    backend: Backend
    bits: Array  # Splits x words, on the device.
    weights: Array  # Each word's weight, and its square, on the device.
    residuals: Floats  # Of each word's rows, on the host.
    sizes: Ints  # The rows in each word, on the host.

    @classmethod
    def of(cls, backend: Backend, bits: Array, residuals: Floats, sizes: Ints) -> Self:
        return cls(backend, bits, backend.asarray(_weights(residuals, sizes)), residuals, sizes)

    def on(self, backend: Backend) -> Self:
        """Return these words on another backend."""
        return self.of(backend, backend.asarray(self.bits), self.residuals, self.sizes)

    def totals(self) -> Floats:
        """Return the rows' sums of the weights and of their squares, and the number of rows."""
        sums = _weights(self.residuals, self.sizes).astype(float) @ self.sizes
        return np.append(sums, self.sizes.sum())


@dataclass(frozen=True, eq=False)
class Packer(Kept):
    """Gives a block's `Words` for one `output` of the `terms`, which have a variance of 1."""

    columns: Ints  # Each split's position in the table.
    sides: Ints
    terms: Scores
    output: int

    def __call__(self, block: RowBlock) -> Words:
        backend = block.table.backend
        terms = block.value_of(self.terms)[self.output : self.output + 1]
        rows, run_sizes, means = _sorted_into_runs(block.indices, terms, backend)

        n_words = -(-run_sizes // ROWS_PER_WORD)
        run_of_word = np.arange(len(n_words)).repeat(n_words)
        place_in_run = np.arange(len(run_of_word)) - (n_words.cumsum() - n_words)[run_of_word]
        starts = (run_sizes.cumsum() - run_sizes)[run_of_word] + ROWS_PER_WORD * place_in_run
        borders = np.append(starts, len(rows))

        bits = block.table.cells.pack_splits(
            np.append(self.columns, self.columns[-1]),
            np.vstack([self.sides, np.zeros(N_CODES, np.uint8)]),
            rows,
            backend.asarray(borders.astype(np.int32)),
        )
        return Words.of(backend, bits, means[run_of_word % _N_STRATA], np.diff(borders))


@dataclass(frozen=True, eq=False)
class _Extremes(Kept):
    """Gives a `share` of a block's words: those with the lowest and the highest residuals."""

    words: Callable[[RowBlock], Words]
    share: float

    def __call__(self, block: RowBlock) -> Words:
        backend, bits, _, residuals, sizes = block.value_of(self.words)
        order = np.argsort(residuals, kind="stable")
        n_at_each_end = math.ceil(self.share * len(order) / 2)
        chosen = np.union1d(order[:n_at_each_end], order[-n_at_each_end:])

        # The kernel that gathers rows takes each word as two halves.
        halves = (2 * chosen[:, None] + np.arange(2)).ravel()
        cells = Cells.of(backend, bits.view(np.int32))
        bits = cells.gather(np.arange(len(bits)), halves).view(np.uint64)
        return Words.of(backend, bits, residuals[chosen], sizes[chosen])


@dataclass(frozen=True)
class PackedRows:
    """The words of some rows, which stay wherever those are held."""

    rows: Rows
    words: Callable[[RowBlock], Words]

    def add_up(self, function: Callable[[Words], _Result]) -> _Result:
        """Return the total of `function` over the words of each block."""
        return self.rows.add_up(partial(_of_words, function, self.words))

    def extremes(self, share: float) -> "PackedRows":
        """Return the share of the rows that tells most, which have the largest residuals."""
        return self if share >= 1 else PackedRows(self.rows, _Extremes(self.words, share))


@dataclass(frozen=True)
class HeldWords:
    """The words of all rows by themselves, in a form that can go to a worker."""

    blocks: list[Words]

    def add_up(self, function: Callable[[Words], _Result]) -> _Result:
        return total(map(function, self.blocks))

    def on(self, backend: Backend) -> "HeldWords":
        return HeldWords([words.on(backend) for words in self.blocks])


def _of_words(
    function: Callable[[Words], _Result], words: Callable[[RowBlock], Words], block: RowBlock
) -> _Result:
    return function(block.value_of(words))


def _sorted_into_runs(rows: Array, terms: Array, backend: Backend) -> tuple[Array, Ints, Floats]:
    """Return the `rows` that need words, in runs, with the runs' sizes and the strata's means.

    A run holds one chunk's rows of one stratum.
    """
    xp = backend.xp
    strata = _strata(terms, backend)
    chunks = [slice(first, first + _CHUNK_ROWS) for first in range(0, len(rows), _CHUNK_ROWS)]

    def sums_of(chunk: slice) -> Floats:
        own = terms[0, chunk][None]
        with_ones = xp.concatenate([own, xp.ones(own.shape, np.float32)])
        return backend.bin_sums(strata[0, chunk][None], np.arange(1), None, with_ones, _N_STRATA)

    sums, sizes = np.array(backend.side_by_side(sums_of, chunks))[:, 0, 0].swapaxes(0, 1)
    means = sums.sum(axis=0) / sizes.sum(axis=0).clip(1)
    run_sizes = sizes.astype(int)
    if not _needs_middle(means, sizes.sum(axis=0)):
        run_sizes[:, _MIDDLE] = 0

    def sorted_rows(chunk: slice) -> Array:
        return rows[chunk][xp.argsort(strata[0, chunk], kind="stable")]

    pieces = []
    for in_order, sizes in zip(backend.side_by_side(sorted_rows, chunks), run_sizes, strict=True):
        first_above = len(in_order) - int(sizes[_MIDDLE:].sum())
        pieces += [in_order[: int(sizes[:_MIDDLE].sum())], in_order[first_above:]]
    return xp.concatenate(pieces), run_sizes.ravel(), means


def _strata(terms: Array, backend: Backend) -> Array:
    """Return the stratum of each of 1 x rows `terms`, as a byte."""
    largest = to_host((terms * terms).max(axis=1)) ** 0.5 + TINY
    strata = backend.signed_roots(terms, largest)
    roots = np.arange(N_CODES) / LEVELS_PER_SIGN - 1
    of_code = _STRATUM_EDGES.searchsorted(roots * np.abs(roots) * largest)
    backend.recode(strata, np.arange(1), of_code[None].astype(np.uint8))
    return strata


def _needs_middle(means: Floats, sizes: Floats) -> bool:
    """Tell whether the strata's means would lose much of their variance without the middle one."""

    def sum_of_squares(counts: Floats) -> float:
        return float(counts @ means**2 - (counts @ means) ** 2 / (counts.sum() + TINY))

    without_middle = np.where(np.arange(_N_STRATA) == _MIDDLE, 0, sizes)
    return bool(
        sum_of_squares(without_middle) <= (1 - _MAX_LOST_SHARE) * sum_of_squares(sizes) + TINY
    )


def _weights(residuals: Floats, sizes: Ints) -> Ints:
    """Return the words' centred residuals as whole numbers, above the squares of those."""
    clipped = residuals.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    weights = np.round((clipped - np.average(clipped, weights=sizes)) * _PARTS)
    return np.array([weights, weights**2], np.int32)
