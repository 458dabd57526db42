"""Tests whether each column tells of the target what the known columns do not.

All candidates meet the held-out residuals of a model of the known columns. Those that look
promising are tested again, with more taken out of them, and with dependent rows summed.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpusel._backend.base import MAX_BINS, Backend
from gpusel._backend.containers import row_means, row_squares, to_host
from gpusel._findings import Finding, Screened
from gpusel._plan import Seeds
from gpusel._probes.structure import Structure
from gpusel._readers.columns import Kind
from gpusel._screens.covariance import SHARES, Against, Clusters, Left, p_values, uncorrelated
from gpusel._screens.known import Known
from gpusel._screens.stages import listed
from gpusel._stats import q_values
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import coarsened
from gpusel._table.units import Units
from gpusel._target.target import Target
from gpusel._trial.cross_fit import CrossFit
from gpusel._trial.rows import Drawn, sampled_rows
from gpusel._types import Array, Floats, Ints

_MAX_ROWS, _MAX_BASIS_CELLS, _MIN_ROWS = 2**18, 2**25, 2048
_MAX_OUTPUTS = 16
_BLOCK_CELLS = 2**23
_MIN_CURVATURE = 0.1  # of the mean
_STRETCHES, _SPANS_PER_STRETCH = (12, 512), 4


def tested_rows(target: Target, n_known: int, seeds: Seeds, backend: Backend) -> Drawn:
    most = int(np.clip(_MAX_BASIS_CELLS // max(n_known, 1), _MIN_ROWS, _MAX_ROWS))
    return sampled_rows(target, most, seeds, backend)


class ConditionalTests:
    """The `modelled` units predict the target. They are all that is known, unless `of_others`."""

    def __init__(
        self,
        table: BinnedTable,
        target: Target,
        structure: Structure,
        units: Units,
        fits: CrossFit,
        weights: Floats,
        modelled: Sequence[int],
        of_others: bool,
        in_time: bool,
    ) -> None:
        self._table, self._units, self._fits = coarsened(table, MAX_BINS), units, fits
        self._spans, self._in_time, self._modelled = structure.spans, in_time, modelled
        self._of_others, backend = of_others, table.backend
        inside = [unit for unit in modelled if unit < units.n_tested]
        blanks = [units.columns_of([unit]) for unit in inside]
        predicted, *blanked = fits.predictions([units.columns_of(modelled)], blanks)
        self._without = dict(zip(inside, blanked, strict=True))  # each unit's part
        self._seen = np.flatnonzero(~np.isnan(predicted[:, 0]))
        self._predicted, self._indices = predicted, fits.rows[self._seen]
        self._rows, self._weights = target.subset(self._indices), weights[self._seen]

        curvature = self._rows.kind.prediction_residuals(self._rows, predicted[self._seen])[1].mean(
            axis=1
        )
        curvature = np.maximum(curvature / curvature.mean(), _MIN_CURVATURE)
        self._roots = (self._weights / self._weights.mean() * curvature) ** 0.5
        in_model = table.usable[list(units.columns_of(modelled))]
        self._known = Known(
            self._table,
            table.usable if of_others else in_model,
            np.where(units.take_part, units.of_column, -1 - np.arange(len(units.kept))),
            backend.asarray(self._indices.astype(np.int32)),
            backend.asarray(self._roots, np.float32),
            None if of_others else self._on_device(predicted[self._seen]),
        )
        self._side_columns, self._sides = self._known.sides(in_model)
        self._misses = self._misses_of(predicted)
        self._shrinkage = self._known.projection.shrinkage
        self._p_values = np.ones((len(SHARES), len(table.names)))
        self._correlations = np.full(len(table.names), np.nan)

    def run(self, fdr: float) -> Screened:
        table, units = self._table, self._units
        tested = table.usable[sorted(units.columns_of(range(units.n_tested)))]
        apart = np.isin(units.of_column[tested], list(self._without))
        step = max(_BLOCK_CELLS // len(self._indices) // 2, 1)
        against = Against(self._misses, self._sides, self._shrinkage)
        blocks = np.split(tested[~apart], range(step, (~apart).sum(), step))
        self._for_each(
            filter(len, blocks),
            lambda some: self._test(some, self._known.left_of(some, roughly=True), against),
        )
        self._for_each(tested[apart].tolist(), self._test_modelled)
        best = self._p_values[:, tested].min(axis=0)
        self._for_each(tested[listed(best) | (q_values(best) <= fdr)].tolist(), self._test_again)

        has_order = (table.kinds == Kind.NUMBER) | ~np.isin(
            np.arange(len(table.names)), list(table.levels)
        )
        correlations = np.where(has_order, self._correlations, np.nan)[table.usable]
        by_test = [
            Finding(name, p_values[table.usable])
            for name, p_values in zip(SHARES, self._p_values, strict=True)
        ]
        return Screened(
            by_test, False, {"partial_correlation": correlations}, tuple(self._modelled)
        )

    def _for_each(self, items: Iterable[Any], test: Callable[[Any], None]) -> None:
        """Side by side where trials are. Each item has columns of its own."""
        self._fits.map_trials(lambda _, item: test(item), items)

    def _test_modelled(self, column: int) -> None:
        misses = self._misses_of(self._without[self._units.of_column[column]], column)
        against, one = Against(misses, self._sides_of(column), self._shrinkage), np.array([column])
        self._test(one, self._known.left_of(one), against)

    def _test_again(self, column: int) -> None:
        predicted = self._without.get(self._units.of_column[column], self._predicted)
        misses = self._misses_of(predicted, column) if self._of_others else self._misses
        sides, on_device = self._sides_of(column), self._on_device(predicted[self._seen])
        left, misses = self._known.thoroughly_left_of(column, sides, on_device, misses)
        against = Against(misses, sides, self._shrinkage)
        self._test(np.array([column]), uncorrelated(left), against, self._clusters(column))

    def _test(
        self, columns: Ints, left: Left, against: Against, clusters: Clusters | None = None
    ) -> None:
        self._p_values[:, columns] = 1
        if not len(left.owners):
            return
        self._p_values[:, columns] = p_values(left, against, len(columns), clusters)
        if len(misses := against.misses) == 1:
            sums = to_host(left.values @ misses.T)[:, 0]
            sizes = row_squares(left.values) * row_squares(misses)
            found = (sums / (sizes + 1e-300) ** 0.5)[left.is_line]
            self._correlations[columns[left.owners[left.is_line]]] = found

    def _misses_of(self, predicted: Floats, column: int | None = None) -> Array:
        """Outputs x rows, weighted so that their products with a weighted term are scores."""
        descent = self._rows.kind.prediction_residuals(
            self._rows, predicted[self._seen].astype(float)
        )[0]
        if descent.shape[1] > _MAX_OUTPUTS:
            descent = descent @ np.linalg.eigh(descent.T @ descent)[1][:, -_MAX_OUTPUTS:]
        descent = descent / (np.abs(descent).max(axis=0) + 1e-300)
        misses = self._on_device(
            descent * (self._weights / self._weights.mean() / self._roots)[:, None]
        )
        if column is not None or not self._of_others:
            spared = None if column is None else self._known.terms_of_unit(column)
            misses = self._known.projection.left_of(misses, spared)
        return misses / (row_means(misses * misses) ** 0.5 + 1e-30)

    def _sides_of(self, column: int) -> Array:
        units = self._units.of_column
        others = np.flatnonzero(units[self._side_columns] != units[column])
        is_all = len(others) == len(self._sides)
        return self._sides if is_all else self._sides[self._table.backend.asarray(others)]

    def _clusters(self, column: int) -> Clusters | None:
        if self._rows.groups is not None:
            return Clusters.of(self._rows.groups, self._misses)
        if not self._in_time:
            return None
        n_rows = self._table.n_rows
        count = int(np.clip(n_rows / (_SPANS_PER_STRETCH * self._spans[column]), *_STRETCHES))
        return Clusters.of(self._indices.astype(np.int64) * count // n_rows, self._misses)

    def _on_device(self, by_row: Floats) -> Array:
        return self._table.backend.asarray(np.ascontiguousarray(by_row.T, np.float32))
