"""Cross-fitting: each row is predicted by a model that was trained without it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._log import RunLog
from gpusel._plan import Plan
from gpusel._table.row_set import RowSet
from gpusel._trial.folds import FoldModel, FoldTrials
from gpusel._trial.trials import MapTrials
from gpusel._types import Array, Floats, Ints

Columns = tuple[int, ...]
"""A set of columns, numbered among the table's usable ones."""

# A blanked column is held at its median over so many of the first rows. Any typical value serves,
# so the number is a judgement: small enough to sort at no cost, and odd to have a middle.
_ROWS_FOR_MEDIAN = 101


class _FoldPredictions(NamedTuple):
    """What one model predicts for the rows that its fold holds out."""

    positions: Ints  # Of those rows among `CrossFit.rows`.
    variants: list[Floats]  # Rows x outputs each: with no column blanked, then with each blank.


@dataclass(frozen=True)
class CrossFit:
    """Gives out-of-fold predictions for some rows of a table."""

    map_trials: MapTrials
    n_splits: int
    rows: Ints  # Rising.

    def predictions(
        self, column_sets: Sequence[Columns], blanks: Sequence[Columns] = ()
    ) -> list[Floats]:
        """Return out-of-fold predictions from each set of columns, as rows x outputs arrays.

        Each set gives ``1 + len(blanks)`` arrays in a row. The first holds its models' plain
        predictions. In each of the others, the same models see the columns of one of `blanks` held
        constant. A row that several splits hold out gets their mean, and one that none does is NaN.
        """

        def predict_fold(trials: FoldTrials, job: tuple[Columns, int]) -> _FoldPredictions:
            columns, fold = job
            return self._predict_fold(trials, Plan(fold, columns, ()), blanks)

        folds = self.map_trials(predict_fold, product(column_sets, range(self.n_splits)))
        predictions = []
        for start in range(0, len(folds), self.n_splits):
            predictions += self._mean_over_folds(folds[start : start + self.n_splits])
        return predictions

    def _predict_fold(
        self, trials: FoldTrials, plan: Plan, blanks: Sequence[Columns]
    ) -> _FoldPredictions:
        """Train on the fold that the plan's index names, and predict its held-out rows."""
        backend = trials.table.backend
        held_out = to_host(trials.held_out(plan.index).indices)
        is_wanted = np.isin(held_out, self.rows)
        positions = self.rows.searchsorted(held_out[is_wanted])

        if not plan.columns or not is_wanted.any():
            means = to_host(trials.mean_predictions(plan.index))[is_wanted]
            return _FoldPredictions(positions, [means] * (1 + len(blanks)))

        rows = RowSet(backend.asarray(held_out[is_wanted]), None)
        model = trials.fit(plan, RunLog(backend.synchronize))
        variants = _predict_with_blanks(trials, model, rows, blanks)
        return _FoldPredictions(positions, [to_host(variant) for variant in variants])

    def _mean_over_folds(self, folds: list[_FoldPredictions]) -> list[Floats]:
        """Return each variant's predictions for all of `rows`, from the folds of one set."""
        n_variants = len(folds[0].variants)
        n_outputs = folds[0].variants[0].shape[1]
        counts = np.zeros((len(self.rows), 1))
        sums = np.zeros((n_variants, len(self.rows), n_outputs), np.float32)
        for positions, variants in folds:
            counts[positions] += 1
            sums[:, positions] += variants
        return list(sums / np.where(counts, counts, np.nan).astype(np.float32))


def _predict_with_blanks(
    trials: FoldTrials, model: FoldModel, rows: RowSet, blanks: Sequence[Columns]
) -> list[Array]:
    """Return the plain predictions for `rows`, then those with each of `blanks` held constant.

    The trees see a blanked column's median, and the linear start loses that column's SHAP values.
    """
    backend = trials.table.backend
    sources = model.layout.sources
    design = trials.design(model, rows)
    variants = [trials.predict_design(model, design)]

    linear_shap = None  # Rows x outputs x slots.
    if model.start is not None and blanks:
        linear_shap = model.start.shap_values(rows.indices, sources)

    for columns in blanks:
        is_blanked = np.isin(sources, trials.table.usable[list(columns)])
        slots = backend.asarray(np.flatnonzero(is_blanked))
        saved = design.cells[slots]
        sorted_cells = backend.xp.sort(saved[:, :_ROWS_FOR_MEDIAN], axis=1)
        design.cells[slots] = sorted_cells[:, sorted_cells.shape[1] // 2, None]

        margins = None
        if linear_shap is not None:
            margins = design.start - linear_shap[:, :, slots].sum(axis=2)
        variants.append(trials.predict_design(model, replace(design, start=margins)))
        design.cells[slots] = saved
    return variants
