"""Ordered target encoding, for columns with more levels than bins.

The rows are put in a random order, and each gets the mean target of its level's earlier rows
(Prokhorenkova and others, 2018). No row sees its own target, and no two see each other's, so a
column of random levels stays independent noise.
"""

from dataclasses import replace

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.checksums import scrambled
from gpusel._backend.containers import array_module
from gpusel._readers.base import Reader
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import CUT_SAMPLE_ROWS, Encoding
from gpusel._table.cells import Cells
from gpusel._target.target import Target, target_scores
from gpusel._types import Array, Ints

_OUTPUTS_TRIED = 4
_STRETCHES_OF_TIME = 16
_PRIOR_ROWS = 20, 4  # shrink a bin of neighbouring levels to 0, and a level to its bin
_CLUSTERED = 2  # times as many pairs share a level and a unit as by chance
_STEPS = 2**12  # whole numbers add up alike on both backends


def with_many_levels(
    table: BinnedTable, reader: Reader, encoding: Encoding, rows: Ints | None
) -> BinnedTable:
    """Notes the levels of the columns that have more of them than bins."""
    backend = table.backend
    levels = {}
    is_full = True if table.n_bins is None else 2 * table.n_bins >= encoding.level_bins
    for position in np.flatnonzero((table.kinds != Kind.NUMBER) & is_full).tolist():
        if (found := reader.many_levels(position)) is not None:
            found = backend.asarray(found)
            levels[position] = found if rows is None else found[backend.asarray(rows)]
    return replace(table, levels=levels)


def with_levels_encoded(
    table: BinnedTable, target: Target, encoding: Encoding, in_time: bool
) -> BinnedTable:
    """Return a view in which the columns with many levels have the codes of their encoding."""
    assert table.n_bins is not None
    if not table.levels:
        return replace(table, levels_are_encoded=True)

    backend = table.backend
    encoder = _Encoder(target, backend, in_time)
    positions = np.array(list(table.levels))
    codes = backend.xp.empty((len(positions), table.n_rows), np.uint8)
    n_bins = table.n_bins.copy()
    for slot, (position, levels) in enumerate(table.levels.items()):
        bins = table.gather(np.array([position]))[0].astype(np.int64)
        means = encoder.means(levels.astype(np.int64), bins)[:, None]
        sample = means[:: -(-len(means) // CUT_SAMPLE_ROWS)]
        cuts = backend.find_cuts(sample, np.array([encoding.bins]), False)
        backend.apply_cuts(means, cuts, codes, np.array([slot]))
        n_bins[position] = float(cuts.counts[0]) + 1
    cells = table.cells.with_columns_replaced(positions, Cells.of(backend, codes))
    return replace(table, cells=cells, n_bins=n_bins, coarser={}, levels_are_encoded=True)


class _Encoder:
    """A row is not told of its own unit: its group, or its stretch of time."""

    def __init__(self, rows: Target, backend: Backend, in_time: bool) -> None:
        scores = target_scores(rows, None, _OUTPUTS_TRIED, backend).T
        self._scores = (scores * _STEPS).astype(np.int64)
        units = np.arange(len(rows)) if rows.groups is None else rows.groups
        if in_time and rows.groups is None:
            units = units * _STRETCHES_OF_TIME // len(rows)
        sizes = np.bincount(units)
        self._units, self._n_units = backend.asarray(units), len(sizes)
        self._are_rows = len(sizes) == len(rows)
        self._centres = self._scores.sum(axis=0) / len(rows)
        if not self._are_rows:  # the other units' mean, or a unit's effect would show in reverse
            order = backend.xp.arange(len(rows))
            own = self._scores + sum(
                self._earlier(self._units, by)[0] for by in (order, order[::-1])
            )
            others = backend.asarray(len(rows) - sizes[units])[:, None]
            self._centres = (self._scores.sum(axis=0) - own) / others

    def means(self, levels: Array, bins: Array) -> Array:
        """Of the output that the levels predict best."""
        xp, shuffled = array_module(levels), array_module(levels).arange(len(levels))
        if not self._are_rows:
            # Where a level clusters, its rows of one unit stay together, or two units would see
            # each other's effects.
            cells = levels * self._n_units + self._units
            both, level, unit = (
                float(self._earlier(keys, shuffled)[1].sum())
                for keys in (cells, levels, self._units)
            )
            by_chance = level * unit / (len(levels) ** 2 / 2)
            shuffled = cells if both > _CLUSTERED * by_chance else shuffled
        order = xp.argsort(scrambled(shuffled, xp.ones(1, np.uint64)), kind="stable")
        means: Array = 0
        for keys, prior_rows in zip((bins, levels), _PRIOR_ROWS, strict=True):
            sums, counts = self._earlier(keys, order)
            if not self._are_rows:
                own_sums, own_counts = self._earlier(keys * self._n_units + self._units, order)
                sums, counts = sums - own_sums, counts - own_counts
            means = (sums - counts * self._centres + prior_rows * means) / (counts + prior_rows)
        fits = (means * self._scores).sum(axis=0) / ((means * means).sum(axis=0) + 1) ** 0.5
        return means[:, int(float(xp.argsort(fits)[-1]))]

    def _earlier(self, keys: Array, order: Array) -> tuple[Array, Array]:
        """For each row, the scores' sum over the earlier rows with its key, and their number."""
        xp = array_module(keys)
        order = order[xp.argsort(keys[order], kind="stable")]
        scores, starts = self._scores[order], xp.searchsorted(keys[order], keys[order])
        before = xp.cumsum(scores, axis=0) - scores
        sums, counts = xp.zeros(scores.shape, np.int64), xp.zeros(len(keys), np.int64)
        sums[order], counts[order] = before - before[starts], xp.arange(len(keys)) - starts
        return sums, counts[:, None]
