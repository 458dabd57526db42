"""Predictions for rows that their model never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._log import RunLog
from gpusel._plan import Plan
from gpusel._table.row_set import RowSet
from gpusel._trial.folds import FoldModel, FoldTrials
from gpusel._trial.trials import MapTrials
from gpusel._types import Array, Floats, Ints

Columns = tuple[int, ...]
_MEDIAN_ROWS = 101


@dataclass(frozen=True)
class CrossFit:
    map_trials: MapTrials
    n_splits: int
    rows: Ints  # rising

    def predictions(self, sets: Sequence[Columns], blanks: Sequence[Columns] = ()) -> list[Floats]:
        """Rows x outputs for each set of columns, each followed by those with one of `blanks`
        held constant. Rows that no split holds out are NaN.
        """

        def of_fold(trials: FoldTrials, job: tuple[Columns, int]) -> tuple[Ints, list[Floats]]:
            backend, (columns, fold) = trials.table.backend, job
            held_out, plan = to_host(trials.held_out(fold).indices), Plan(fold, columns, ())
            taken = np.isin(held_out, self.rows)
            log, places = RunLog(backend.synchronize), self.rows.searchsorted(held_out[taken])
            if not (columns and taken.any()):
                return places, [to_host(trials.mean_predictions(fold))[taken]] * (1 + len(blanks))
            rows = RowSet(backend.asarray(held_out[taken]), None)
            return places, list(map(to_host, _blanked(trials, trials.fit(plan, log), rows, blanks)))

        parts, found = self.map_trials(of_fold, product(sets, range(self.n_splits))), []
        for first in range(0, len(parts), self.n_splits):
            counts = np.zeros((len(self.rows), 1))
            sums = np.zeros((1 + len(blanks), len(self.rows), parts[0][1][0].shape[1]), np.float32)
            for places, predicted in parts[first : first + self.n_splits]:
                counts[places] += 1
                sums[:, places] += predicted
            found += list(sums / np.where(counts, counts, np.nan).astype(np.float32))
        return found


def _blanked(
    trials: FoldTrials, model: FoldModel, rows: RowSet, blanks: Sequence[Columns]
) -> list[Array]:
    design, sources, start = trials.design(model, rows), model.layout.sources, model.start
    found, backend = [trials.predicted(model, design)], trials.table.backend
    linear = start.shap_values(rows.indices, sources) if start and blanks else None
    for columns in blanks:
        slots = backend.asarray(
            np.flatnonzero(np.isin(sources, trials.table.usable[list(columns)]))
        )
        saved = design.cells[slots]
        some = backend.xp.sort(saved[:, :_MEDIAN_ROWS], axis=1)
        design.cells[slots] = some[:, some.shape[1] // 2, None]
        margins = None if linear is None else design.start - linear[:, :, slots].sum(axis=2)
        found.append(trials.predicted(model, replace(design, start=margins)))
        design.cells[slots] = saved
    return found
