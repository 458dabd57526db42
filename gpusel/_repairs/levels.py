"""Ordered target encoding, for columns with more levels than bins.

The rows are put in a random order, and each gets the mean target of its level's earlier rows
(Prokhorenkova and others, 2018). No row sees its own target, and no two see each other's, so a
column of random levels stays independent noise.
"""

import math
from dataclasses import replace

import numpy as np

from gpusel._backend.base import N_CODES, Backend
from gpusel._backend.checksums import scrambled
from gpusel._backend.containers import array_module, to_host
from gpusel._backend.fine_cuts import COARSEST_GRID
from gpusel._readers.base import Reader
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import CUT_SAMPLE_ROWS, Encoding, with_fine_bins
from gpusel._table.cells import Cells
from gpusel._target.scores import target_scores
from gpusel._target.target import Target
from gpusel._types import Array, Ints

# The values of the following constants are judgements.

# A column is encoded by the best of at most so many scores of the target. Each costs time.
_MAX_SCORES_TRIED = 4

# The weight of a prior, in rows. A bin of neighbouring levels is shrunk towards the overall mean,
# and a level towards its bin. More weight steadies the means of rare levels, and blurs them.
_BIN_PRIOR_ROWS = 20
_LEVEL_PRIOR_ROWS = 4

# Rows in time order are divided into so many units. With more, a row learns from closer
# neighbours, which may share its noise. With fewer, it has fewer rows to learn from.
_STRETCHES_OF_TIME = 16

# Levels cluster in units if over so many times as many pairs of rows share both as by chance.
_CLUSTERED_PAIRS_OVER_CHANCE = 2

# Scores from 0 to 1 become whole numbers up to this, as those add up alike on both backends.
_SCORE_SCALE = 2**12


def with_many_levels(
    table: BinnedTable, reader: Reader, encoding: Encoding, rows: Ints | None
) -> BinnedTable:
    """Return the table with a note of each row's level, in columns with more levels than bins.

    `rows` are the reader's rows that the table has, or None for all.
    """
    backend = table.backend
    is_candidate = table.kinds != Kind.NUMBER
    if table.n_bins is not None:
        # A column that uses under half of its bins is not worth another read.
        is_candidate &= 2 * table.n_bins >= encoding.level_bins

    levels_by_column = {}
    for position in np.flatnonzero(is_candidate).tolist():
        levels = reader.many_levels(position)
        if levels is not None:
            levels = backend.asarray(levels)
            levels_by_column[position] = levels if rows is None else levels[backend.asarray(rows)]
    return replace(table, levels=levels_by_column)


def with_levels_encoded(
    table: BinnedTable, target: Target, encoding: Encoding, in_time: bool
) -> BinnedTable:
    """Return a view in which the columns with many levels have the codes of their encoding.

    `with_many_levels` must have noted those columns. `in_time` says that the rows are in time
    order.
    """
    assert table.n_bins is not None
    if not table.levels:
        return replace(table, levels_are_encoded=True)

    backend = table.backend
    encoder = _OrderedTargetEncoder(target, backend, in_time)
    positions = np.array(list(table.levels))
    codes = backend.xp.empty((len(positions), table.n_rows), np.uint8)
    n_bins = np.empty(len(positions), np.int32)
    marks = np.empty((len(positions), N_CODES), np.uint8)
    sample_step = math.ceil(table.n_rows / CUT_SAMPLE_ROWS)
    for slot, (position, levels) in enumerate(table.levels.items()):
        bins = table.gather(np.array([position]))[0].astype(np.int64)
        means = encoder.encode(levels.astype(np.int64), bins)[:, None]
        cuts = backend.find_cuts(means[::sample_step], np.array([encoding.bins]), False)
        backend.apply_cuts(means, cuts, codes, np.array([slot]))
        n_bins[slot] = float(cuts.counts[0]) + 1
        marks[slot] = to_host(cuts.marks)[0]

    cells = Cells.of(backend, codes)
    encoded = replace(table.select(positions), cells=cells, n_bins=n_bins, marks=marks)
    return replace(table.with_columns_replaced(positions, encoded), levels_are_encoded=True)


def with_levels_encoded_for_tests(table: BinnedTable, target: Target, in_time: bool) -> BinnedTable:
    """Return a view in which only the tests see that encoding. The model gets the levels."""
    if not table.levels:
        return table
    fine = with_levels_encoded(with_fine_bins(table), target, Encoding(COARSEST_GRID), in_time)
    return replace(table, fine=fine)


class _OrderedTargetEncoder:
    """Encodes columns of levels by one target.

    A row learns nothing from the rows of its own *unit*, as they may share its noise. A unit is a
    group, or else a stretch of time, or else the row alone.
    """

    def __init__(self, target: Target, backend: Backend, in_time: bool) -> None:
        n_rows = len(target)
        scores = target_scores(target, _MAX_SCORES_TRIED, backend).T
        self._scores = (scores * _SCORE_SCALE).astype(np.int64)  # Rows x scores.

        if target.groups is not None:
            units = target.groups
        elif in_time:
            units = np.arange(n_rows) * _STRETCHES_OF_TIME // n_rows
        else:
            units = np.arange(n_rows)
        unit_sizes = np.bincount(units)
        self._units = backend.asarray(units)
        self._n_units = len(unit_sizes)
        self._units_are_rows = self._n_units == n_rows

        if self._units_are_rows:
            self._overall_means = self._scores.sum(axis=0) / n_rows
        else:
            # A row is compared with the other units' mean. If that mean held its own unit too, the
            # unit's effect would show in the encoding, in reverse.
            n_other_rows = backend.asarray(n_rows - unit_sizes[units])[:, None]
            self._overall_means = (self._scores.sum(axis=0) - self._unit_sums()) / n_other_rows

    def encode(self, levels: Array, bins: Array) -> Array:
        """Return, for each row, how far its level's earlier rows lie above the overall mean.

        `levels` and `bins` give each row's level, and the bin that this shares with neighbouring
        levels. Of the target's scores, the one that the levels predict best is used.
        """
        xp = array_module(levels)
        order = self._random_order(levels)
        means = self._shrunk_means(bins, order, prior=0, prior_rows=_BIN_PRIOR_ROWS)
        means = self._shrunk_means(levels, order, prior=means, prior_rows=_LEVEL_PRIOR_ROWS)

        # The length of each score's projection on its means. The 1 prevents a division by 0.
        fits = (means * self._scores).sum(axis=0) / ((means * means).sum(axis=0) + 1) ** 0.5
        best_score = int(float(xp.argsort(fits)[-1]))
        return means[:, best_score]

    def _random_order(self, levels: Array) -> Array:
        """Return the rows in an order that looks random, and is the same in every fit.

        If levels cluster in units, a level's rows of one unit stay together. Otherwise they would
        interleave with those of another unit, and the two would see each other's effects.
        """
        xp = array_module(levels)
        keys = xp.arange(len(levels))
        if not self._units_are_rows and self._cluster_in_units(levels):
            keys = self._with_units(levels)
        return xp.argsort(scrambled(keys, xp.ones(1, np.uint64)), kind="stable")

    def _cluster_in_units(self, levels: Array) -> bool:
        """Tell whether rows of one level share a unit far more often than by chance."""
        rows = array_module(levels).arange(len(levels))

        def n_pairs_sharing(keys: Array) -> float:
            _, n_earlier = self._earlier_rows(keys, rows)
            return float(n_earlier.sum())

        n_pairs = len(levels) ** 2 / 2
        by_chance = n_pairs_sharing(levels) * n_pairs_sharing(self._units) / n_pairs
        return n_pairs_sharing(self._with_units(levels)) > _CLUSTERED_PAIRS_OVER_CHANCE * by_chance

    def _shrunk_means(self, keys: Array, order: Array, prior: Array, prior_rows: int) -> Array:
        """Return rows x scores: the centred mean of the earlier rows with each row's key.

        Rows of the same unit are left out. The mean is shrunk towards `prior`, which counts as
        `prior_rows` further rows.
        """
        sums, counts = self._earlier_rows(keys, order)
        if not self._units_are_rows:
            sums_in_unit, counts_in_unit = self._earlier_rows(self._with_units(keys), order)
            sums = sums - sums_in_unit
            counts = counts - counts_in_unit
        return (sums - counts * self._overall_means + prior_rows * prior) / (counts + prior_rows)

    def _with_units(self, keys: Array) -> Array:
        """Return new keys, which two rows share only if they share both the key and the unit."""
        return keys * self._n_units + self._units

    def _unit_sums(self) -> Array:
        """Return rows x scores: the sum of the scores over all rows of each row's unit."""
        rows = array_module(self._units).arange(len(self._units))
        sums_before = self._earlier_rows(self._units, rows)[0]
        sums_after = self._earlier_rows(self._units, rows[::-1])[0]
        return sums_before + self._scores + sums_after

    def _earlier_rows(self, keys: Array, order: Array) -> tuple[Array, Array]:
        """Sum up, for each row, the rows that have its key and come before it in `order`.

        Returns the sums of their scores, as rows x scores, and their number, as rows x 1.
        """
        xp = array_module(keys)
        by_key = order[xp.argsort(keys[order], kind="stable")]
        scores = self._scores[by_key]
        first_with_key = xp.searchsorted(keys[by_key], keys[by_key])
        sums_before = xp.cumsum(scores, axis=0) - scores

        sums = xp.zeros(scores.shape, np.int64)
        sums[by_key] = sums_before - sums_before[first_with_key]
        counts = xp.zeros(len(keys), np.int64)
        counts[by_key] = xp.arange(len(keys)) - first_with_key
        return sums, counts[:, None]
