"""Finds the columns that drive only the censoring, the exposure, a query's level or the offset.

Whatever a model has not yet learnt of the signals shows up along such a column, so trees and
marginal tests pick it. Once the signals are fitted, its residuals are flat.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from gpusel._backend.containers import to_host
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import draws_for
from gpusel._screens.histograms import Response, coarse, statistics
from gpusel._table.rows import RowSet
from gpusel._table.table import Table
from gpusel._trial.samples import RowSampler
from gpusel._types import Floats, Ints, Mask

_MOST_ROWS = 2**17
_MOST_STEPS = 48
_MOST_FITTED = 256
_BLOCK_CELLS = 2**24
_DRIVES, _MATTERS, _PROXIES = 0.01, 0.01, 0.001  # the levels of the three tests
_PRIOR_CURVATURE = 2.0


def only_nuisance(table: Table, seeds: Seeds) -> Mask:
    """Columns related to the nuisance, but neither to the fitted signals nor to what they leave."""
    kind, found = table.rows.kind, np.zeros(len(table.names), bool)
    if not len(table.usable) or kind.nuisance(table.rows) is None:
        return found
    tests = _Tests(table, seeds)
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
    def __init__(self, table: Table, seeds: Seeds) -> None:
        backend, rows = table.backend, table.rows
        if len(rows) > _MOST_ROWS:
            every = RowSet(None, None if rows.weights is None else backend.asarray(rows.weights))
            draws = draws_for(backend, seeds, 1, Purpose.SCREENS)
            sample = RowSampler(rows, backend).sample(every, _MOST_ROWS, draws)
            table, weights = table.subset(to_host(sample.indices)), to_host(sample.weights)
            rows = replace(table.rows, weights=weights)
        table = coarse(table)
        assert table.n_bins is not None
        self.rows, self._backend, self._cells = rows, backend, table.cells
        self._n_slots = int(table.n_bins.max()) + 1
        self._weights = None if rows.weights is None else backend.asarray(rows.weights)

    def p_values(self, columns: Ints, values: Floats, span: float = 1) -> Floats:
        found, freedom = self._statistics(columns, values)
        return 2 * special.chdtrc(freedom, found / span).min(axis=1)

    def fit_signals(self, usable: Ints, suspects: Ints) -> tuple[Floats, list[int]]:
        """An additive model, a step for each bin, of the strongest column left in turn."""
        kind, rows, fitted = self.rows.kind, self.rows, list[int]()
        margin, columns = np.zeros(rows.expected.shape), usable
        weights = 1 if rows.weights is None else rows.weights[:, None]
        for step in range(_MOST_STEPS):
            descent, curvature = kind.residuals(rows, margin)
            found, freedom = self._statistics(columns, descent)
            p_values = 2 * special.chdtrc(freedom, found).min(axis=1)
            strength = np.where(p_values * len(usable) < _MATTERS, (found - freedom).max(axis=1), 0)
            if not strength.any():
                break
            fitted.append(columns[strength.argmax()])
            codes = to_host(self._cells[fitted[-1]])
            for at, pair in enumerate(
                zip((weights * descent).T, (weights * curvature).T, strict=True)
            ):
                pull, resistance = (np.bincount(codes, each) for each in pair)
                margin[:, at] += np.clip(pull / (resistance + _PRIOR_CURVATURE), -1, 1)[codes]
            if not step:
                columns = np.union1d(columns[np.argsort(p_values)[:_MOST_FITTED]], suspects)
        return margin, fitted

    def _statistics(self, columns: Ints, values: Floats) -> Floats:
        """With their degrees of freedom: 2 x columns x 2."""
        backend, step = self._backend, max(1, _BLOCK_CELLS // len(values))
        response = Response.of(backend.asarray(values), self._weights, backend)
        if not response.terms.shape[1]:
            return np.zeros((1, len(columns), 2)) + np.arange(2)[:, None, None]
        response = replace(response, is_weighted=True)  # their spread may follow a column
        blocks = (backend.asarray(columns[at : at + step]) for at in range(0, len(columns), step))
        found = [statistics(self._cells[each], response, self._n_slots, backend) for each in blocks]
        return np.concatenate(found, axis=1)
