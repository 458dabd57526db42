"""Finds the columns that drive only the censoring, the exposure, a query's level or the offset.

Whatever a model has not yet learnt of the signals shows up along such a column, so trees and
marginal tests pick it. Once the signals are fitted, its residuals are flat.
"""

from dataclasses import replace

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import draws_for
from gpusel._screens.histograms import ColumnTests, Statistics, coarse
from gpusel._screens.tails import TINY
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._trial.rows import RowSampler
from gpusel._types import Floats, Ints, Mask

_MAX_ROWS = 2**17
_MAX_STEPS = 48
_MAX_FITTED = 256
_DRIVES, _MATTERS, _PROXIES = 0.01, 0.01, 0.001  # the levels of the three tests
_PRIOR_CURVATURE = 2.0


def only_nuisance(table: BinnedTable, target: Target, seeds: Seeds) -> Mask:
    """Columns related to the nuisance, but neither to the fitted signals nor to what they leave."""
    kind, found = target.kind, np.zeros(len(table.names), bool)
    if not len(table.usable) or kind.nuisance(target) is None:
        return found
    tests = _Tests(table, target, seeds)
    nuisance = kind.nuisance(tests.rows)
    assert nuisance is not None
    span = kind.nuisance_span(tests.rows)
    suspects = table.usable[tests.p_values(table.usable, nuisance, span) < _DRIVES]
    if len(suspects):
        margin, fitted = tests.fit_signals(table.usable, suspects)
        matters = tests.p_values(suspects, kind.residuals(tests.rows, margin)[0]) < _MATTERS
        proxies = tests.p_values(suspects, margin) < _PROXIES
        found[suspects] = ~(matters | proxies | np.isin(suspects, fitted))
    return found


class _Tests:
    def __init__(self, table: BinnedTable, target: Target, seeds: Seeds) -> None:
        backend, rows = table.backend, target
        if len(rows) > _MAX_ROWS:
            every = RowSet(None, None if rows.weights is None else backend.asarray(rows.weights))
            draws = draws_for(backend, seeds, 1, Purpose.SCREENS)
            sample = RowSampler(rows, backend).sample(every, _MAX_ROWS, draws)
            indices = to_host(sample.indices)
            table = table.take(indices)
            rows = replace(target.subset(indices), weights=to_host(sample.weights))
        self.rows, self._table = rows, coarse(table)
        self._every = RowSet(None, None if rows.weights is None else backend.asarray(rows.weights))

    def p_values(self, columns: Ints, values: Floats, span: float = 1) -> Floats:
        return 2 * self._statistics(columns, values).tails(span)[0].min(axis=1)

    def fit_signals(self, usable: Ints, suspects: Ints) -> tuple[Floats, list[int]]:
        """An additive model, a step for each bin, of the strongest column left in turn."""
        kind, rows, fitted = self.rows.kind, self.rows, list[int]()
        margin, columns = np.zeros(rows.expected.shape), usable
        weights = 1 if rows.weights is None else rows.weights[:, None]
        for step in range(_MAX_STEPS):
            descent, curvature = kind.residuals(rows, margin)
            found = self._statistics(columns, descent)
            p_values, excess = 2 * found.tails()[0].min(axis=1), (found.found - found.freedom)[0]
            strength = np.where(p_values * len(usable) < _MATTERS, excess.max(axis=1), 0)
            if not strength.any():
                break
            fitted.append(columns[strength.argmax()])
            codes = to_host(self._table.gather(np.array(fitted[-1:]))[0])
            for at, pair in enumerate(
                zip((weights * descent).T, (weights * curvature).T, strict=True)
            ):
                pull, resistance = (np.bincount(codes, each) for each in pair)
                margin[:, at] += np.clip(pull / (resistance + _PRIOR_CURVATURE), -1, 1)[codes]
            if not step:
                columns = np.union1d(columns[np.argsort(p_values)[:_MAX_FITTED]], suspects)
        return margin, fitted

    def _statistics(self, columns: Ints, values: Floats) -> Statistics:
        """The values' spread may follow a column."""
        weights = 1 if self.rows.weights is None else self.rows.weights[:, None]
        squares = ((weights * (values - np.average(values, 0, self.rows.weights))) ** 2).sum(axis=1)
        on_device = self._table.backend.asarray
        tests = ColumnTests(self._table, self._every, on_device(squares + TINY))
        return tests.statistics(columns, tests.response(on_device(values).T))
