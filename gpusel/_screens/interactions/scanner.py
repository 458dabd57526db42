"""Goes through combinations of splits, and keeps the best ones of each split.

A combination is a *prefix* of one or more splits, and a last split as its partner. Its statistic is
the squared sum of the residuals times the centred parity of the prefix times the centred partner,
over that sum's variance. It is roughly chi-squared, which is enough to nominate combinations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._screens.interactions.packing import HeldWords, PackedRows, Words
from gpusel._screens.interactions.subsets import Subsets
from gpusel._types import Array, Floats, Ints

# Each split nominates this many of its combinations. It is a judgement: with only one, a column
# that acts with two others could hide the weaker of them.
_NOMINEES_PER_SPLIT = 2


class Nominees(NamedTuple):
    """Combinations of one order. Once they are the `best_of` some, the best come first."""

    splits: Ints  # Combinations x order, rising in each row.
    statistics: Floats

    @classmethod
    def none(cls, order: int) -> Self:
        return cls(np.empty((0, order), int), np.empty(0, np.float32))

    @classmethod
    def best_of(cls, parts: Sequence["Nominees"]) -> Self:
        """Return the distinct combinations that are among the best of any of their splits."""
        splits, statistics = map(np.concatenate, zip(*parts, strict=True))
        best_first = np.lexsort((*splits.T, -statistics))
        best_first = best_first[first_occurrences(splits[best_first])]

        members = splits[best_first].ravel()
        by_member = np.argsort(members, kind="stable")
        sorted_members = members[by_member]
        n_better = np.arange(len(members)) - sorted_members.searchsorted(sorted_members)
        chosen = best_first[np.unique(by_member[n_better < _NOMINEES_PER_SPLIT] // splits.shape[1])]
        return cls(splits[chosen], statistics[chosen])


class Batch(NamedTuple):
    """Some of all combinations of the splits from `first_split` on, by their prefixes' ranks."""

    order: int
    first_split: int
    ranks: range
    min_statistic: float
    piece_size: int  # About so many combinations are held at a time.


@dataclass(frozen=True)
class Scanner:
    """Measures combinations on some packed rows. `columns` has the column of each split."""

    rows: PackedRows | HeldWords
    columns: Ints
    backend: Backend
    split_sums: Ints
    totals: Floats

    @classmethod
    def of(cls, rows: PackedRows, columns: Ints, backend: Backend) -> Self:
        split_sums, (weight, squared_weight, n_rows) = rows.add_up(_own_sums)
        # Each variance gets that of one more row, so that a few rows cannot make a combination.
        totals = np.array([weight, squared_weight + 1, squared_weight / n_rows + 1])
        return cls(rows, np.append(columns, -1).astype(np.int32), backend, split_sums, totals)

    @property
    def n_splits(self) -> int:
        return len(self.columns) - 1

    def portable(self) -> Self:
        """Return this scanner with all its words in host memory, so that it can be sent away."""
        host = CpuBackend(1)
        blocks = self.rows.add_up(lambda words: [words.on(host)])
        return replace(self, rows=HeldWords(blocks), backend=host)

    def on(self, backend: Backend) -> Self:
        """Return a `portable` scanner on another backend."""
        assert isinstance(self.rows, HeldWords)
        return replace(self, rows=self.rows.on(backend), backend=backend)

    def scan(self, batch: Batch) -> Nominees:
        """Return the nominees of a batch. Each prefix meets the splits after its last one."""
        subsets = Subsets(self.n_splits - batch.first_split, batch.order)
        parts = []
        for ranks in subsets.pieces(batch.piece_size, batch.ranks):
            prefixes = batch.first_split + subsets.prefixes(ranks)
            columns = np.sort(self.columns[prefixes], axis=1)
            prefixes = prefixes[(columns[:, 1:] != columns[:, :-1]).all(axis=1)]
            parts.append(self._nominees(prefixes, prefixes[:, -1] + 1, batch.min_statistic))
        return Nominees.best_of(parts)

    def extend(self, prefixes: Ints, first_split: int, min_statistic: float) -> Nominees:
        """Return the nominees among these prefixes with each split from `first_split` on."""
        return self._nominees(prefixes, np.full(len(prefixes), first_split), min_statistic)

    def _nominees(self, prefixes: Ints, starts: Ints, min_statistic: float) -> Nominees:
        if not len(prefixes):
            return Nominees.none(prefixes.shape[1] + 1)
        prefixes = np.ascontiguousarray(prefixes, np.int32)
        starts = starts.astype(np.int32)
        sums = self.rows.add_up(partial(_parity_sums, prefixes, starts))
        with self.backend.activated():
            of_prefixes, partners, of_splits, best_prefixes = self.backend.best_partners(
                sums, self.split_sums, self.totals, self.columns[prefixes], self.columns, starts
            )

        good_prefixes = np.flatnonzero(of_prefixes > min_statistic)
        good_splits = np.flatnonzero(of_splits > min_statistic)
        places = np.append(good_prefixes, best_prefixes[good_splits])
        lasts = np.append(partners[good_prefixes], good_splits)
        statistics = np.append(of_prefixes[good_prefixes], of_splits[good_splits])
        splits = np.sort(np.column_stack([prefixes[places], lasts]), axis=1)
        return Nominees(splits, statistics)


def first_occurrences(rows: Ints) -> Ints:
    """Return the rising places of the rows of a matrix that differ from all rows above them."""
    order = np.lexsort(rows.T)
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    return np.sort(order[is_new])


def _parity_sums(prefixes: Ints, starts: Ints, words: Words) -> Array:
    with words.backend.activated():
        return words.backend.parity_sums(words.bits, words.weights, prefixes, starts)


def _own_sums(words: Words) -> tuple[Ints, Floats]:
    """Return each split's own sums, which are those with the split of zeros, and the totals."""
    zeros = np.array([[len(words.bits) - 1]], np.int32)
    return to_host(_parity_sums(zeros, np.zeros(1, np.int32), words))[:, 0], words.totals()
