"""Sums of the target by each column's bins, on a sample of the rows: what describes a selection."""

from itertools import pairwise

import numpy as np
from scipy import special

from gpusel._backend.base import MAX_BINS
from gpusel._backend.containers import to_host
from gpusel._plan import Seeds
from gpusel._readers.columns import Kind
from gpusel._screens.histograms import bin_ranks
from gpusel._screens.tails import TINY
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import coarsened
from gpusel._target.target import Target
from gpusel._trial.rows import sampled_rows
from gpusel._types import Floats, Ints, Mask

_MAX_ROWS = 2**15
_BLOCK_COLUMNS = 4096
_MAX_OUTPUTS = 8
_PURE, _COVERED, _MIN_MARKED = 0.98, 0.5, 10
_STRETCHES, _LATEST, _MIN_PER_STRETCH = 20, (3, 5, 8, 10), 10  # stretches that count as late
_FADING_LEVEL, _LEFT_OF_EFFECT = 0.01, 0.25
_PRIOR_ROWS = 10


class Sample:
    def __init__(self, table: BinnedTable, target: Target, seeds: Seeds) -> None:
        self.rows = sampled_rows(target, _MAX_ROWS, seeds, table.backend)
        self._data = target
        self._at = self.rows.indices
        if table.n_bins is None:
            table = coarsened(table.take(self._at), MAX_BINS // 4)
            self._at = np.arange(len(self._at))
        self._table = table

    def correlations(self) -> Floats:
        """Spearman's, over the rows that have a value. Two levels have their sorted order."""
        table, rows, found = self._table, self._data, np.full(len(self._table.names), np.nan)
        if rows.expected.shape[1] > 1:
            return found
        ranks = self._ranks(self.rows.take(rows.values[:, 0]))
        for columns in np.split(
            table.usable, range(_BLOCK_COLUMNS, len(table.usable), _BLOCK_COLUMNS)
        ):
            if not len(columns):
                break
            sizes, sums, squares = self.sums(columns, ranks ** np.arange(3)[:, None])
            scores, total = bin_ranks(sizes), sizes[:, :-1].sum(axis=1) + TINY
            spread = squares[:, :-1].sum(axis=1) - sums[:, :-1].sum(axis=1) ** 2 / total
            spread = spread * (sizes * scores**2).sum(axis=1)
            has_order = (table.kinds[columns] == Kind.NUMBER) | (
                (sizes[:, :-1] > 0).sum(axis=1) == 2
            )
            spread = np.where(has_order & (spread > 1e-9), spread, np.nan)
            found[columns] = ((scores * sums).sum(axis=1) / spread**0.5).clip(-1, 1)
        return found

    def marking_a_class(self, columns: Ints) -> Ints:
        """Those that leave one value, or take it, only in a rarer class, and in most of that."""
        expected, found = self.rows.take(self._data.expected), np.zeros(len(columns), bool)
        if not (self._data.classes and len(columns)):
            return columns[found]
        is_pair = expected.shape[1] == 1
        expected = np.hstack([~expected, expected]) if is_pair else expected
        totals = self.rows.weights @ expected
        rarer = np.flatnonzero((totals < totals.max()) & (expected.sum(axis=0) >= _MIN_MARKED))
        rarer = rarer[np.argsort(totals[rarer])[:_MAX_OUTPUTS]]
        sums = self.sums(columns, np.vstack([np.ones(len(expected)), expected[:, rarer].T]))
        sizes, *by_class = np.concatenate([sums, sums.sum(axis=2, keepdims=True) - sums], axis=2)
        for output, own in zip(rarer.tolist(), by_class, strict=True):
            marks = (own >= _PURE * sizes) & (own >= _COVERED * totals[output])
            found |= marks.any(axis=1)
        return columns[found]

    def fading(self, columns: Ints) -> tuple[Ints, Mask, Floats]:
        """Those whose effect on the latest rows is gone; whether it is reversed; those rows' share.

        A stretch's effect is its target's covariance with what the column's bins meant in the
        earlier ones. Stretches are the test's units, so that slow changes are allowed for.
        """
        n_rows, expected = len(self._at), self.rows.take(self._data.expected)[:, :_MAX_OUTPUTS]
        if not len(columns) or n_rows < _STRETCHES * _MIN_PER_STRETCH:
            return columns[:0], np.zeros(0, bool), np.zeros(0)
        values = np.vstack([np.ones(n_rows), *map(self._ranks, expected.T)])
        borders = np.arange(_STRETCHES + 1) * n_rows // _STRETCHES
        by_stretch = np.array(
            [self.sums(columns, values, slice(*each)) for each in pairwise(borders)]
        )
        sizes, sums = by_stretch[:, :1], by_stretch[:, 1:]
        totals = sizes.sum(axis=3, keepdims=True)
        sums = sums - sizes * sums.sum(axis=3, keepdims=True) / totals
        best, (reverses, shares) = np.ones(len(columns)), np.zeros((2, len(columns)))
        for n_late in _LATEST:
            is_early = (np.arange(_STRETCHES) < _STRETCHES - n_late)[:, None, None, None]
            others = [(each * is_early).sum(axis=0) - each * is_early for each in (sums, sizes)]
            effects = (others[0] / (others[1] + _PRIOR_ROWS) * sums / totals).sum(axis=(1, 3))
            early, late = effects[:-n_late], effects[-n_late:]
            spread = (len(early) * early.var(axis=0) + n_late * late.var(axis=0)) / (_STRETCHES - 2)
            error = (spread * (1 / len(early) + 1 / n_late)) ** 0.5 + TINY
            before, after = early.mean(axis=0), late.mean(axis=0)
            p_values = special.stdtr(_STRETCHES - 2, (after - before) / error)
            is_clearer = (p_values < best) & (before > 0) & (after < _LEFT_OF_EFFECT * before)
            best[is_clearer], shares[is_clearer] = p_values[is_clearer], n_late / _STRETCHES
            is_reversed = after < -3 * (late.var(axis=0, ddof=1) / n_late) ** 0.5
            reverses[is_clearer] = is_reversed[is_clearer]
        fades = best * len(_LATEST) * len(columns) < _FADING_LEVEL
        return columns[fades], reverses[fades] > 0, shares[fades]

    def codes(self, column: int, span: slice) -> Ints:
        """Of some sampled rows, as slots of the sums."""
        assert self._table.n_bins is not None
        found = to_host(self._table.gather(np.array([column]), self._at[span]))[0]
        return np.minimum(found, self._table.n_bins.max())

    def _ranks(self, values: Floats) -> Floats:
        """From -0.5 to 0.5, by weight."""
        places = np.unique(values, return_inverse=True)[1]
        return bin_ranks(np.append(np.bincount(places, self.rows.weights), 0))[places]

    def sums(self, columns: Ints, values: Floats, span: slice = slice(None)) -> Floats:
        """Values x columns x slots, weighted."""
        table, put = self._table, self._table.backend.asarray
        assert table.n_bins is not None
        rows, n_slots = put(self._at[None, span].astype(np.int32)), int(table.n_bins.max()) + 1
        maps = None if rows.shape[1] == table.n_rows else rows
        weighted = (put(each[None, span].astype(np.float32)) for each in values * self.rows.weights)
        sums = (table.cells.bin_sums(columns, maps, each, n_slots) for each in weighted)
        return np.array([each[0, :, 0] for each in sums])
