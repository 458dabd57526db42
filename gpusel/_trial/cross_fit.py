"""Cross-fitting: each row is predicted by a model that was trained without it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from gpusel._backend.containers import to_host
from gpusel._log import RunLog, is_watched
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

_BAR_FORMAT = "{desc} |{bar:10}| {n} of {total}, {remaining} left"


@dataclass(frozen=True)
class Jobs:
    """Runs lists of jobs side by side, with a progress bar, until the time is up."""

    map_trials: MapTrials
    deadline: float  # On `time.perf_counter`.
    progress: bool | None  # With None, the bar shows only in a terminal or a notebook.

    def run(self, title: str, work: Callable[[Any, Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return ``work(trials, item)`` for each item, or None if the time was up before its turn.

        The first item is always worked on, so that there is a result however short the time is.
        """
        is_shown = is_watched() if self.progress is None else self.progress
        with tqdm(
            desc=title, total=len(items), disable=not is_shown, leave=False, bar_format=_BAR_FORMAT
        ) as bar:

            def in_time(trials: Any, position: int) -> Any:
                if position and time.perf_counter() > self.deadline:
                    return None
                result = work(trials, items[position])
                bar.update()
                return result

            return self.map_trials(in_time, range(len(items)))


class _FoldPredictions(NamedTuple):
    """What one model predicts for the rows that its fold holds out."""

    positions: Ints  # Of those rows among `CrossFit.rows`.
    variants: list[Floats]  # Rows x outputs each: with no column blanked, then with each blank.
    on_all_rows: Floats | None = None  # Its plain predictions for all of `CrossFit.rows`.


class Predictions(NamedTuple):
    """What the models of all folds predict. Each array of predictions is rows x outputs."""

    plain: Floats  # Out of fold. A row that several splits hold out gets their mean, or else NaN.
    blanked: list[Floats]  # The same, with the columns of each blank held constant.
    folds: list[Ints]  # The positions that each fold holds out. Empty if it had no time.
    rivals: list[Floats]  # Of up to two models on all rows, to show how much a refit changes.


@dataclass(frozen=True)
class CrossFit:
    """Gives out-of-fold predictions for some rows of a table."""

    jobs: Jobs
    n_splits: int
    rows: Ints  # Rising.

    def predictions(self, columns: Columns, blanks: Sequence[Columns]) -> Predictions:
        """Return the predictions of models of `columns`, also with each of `blanks` blanked."""

        def predict_fold(trials: FoldTrials, fold: int) -> _FoldPredictions:
            return self._predict_fold(trials, Plan(fold, columns, ()), blanks)

        folds = self.jobs.run("Folds of the model", predict_fold, range(self.n_splits))
        positions = [np.empty(0, int) if fold is None else fold.positions for fold in folds]
        finished = list(filter(None, folds))
        plain, *blanked = self._mean_over_folds(finished)
        rivals = [fold.on_all_rows for fold in finished if fold.on_all_rows is not None]
        return Predictions(plain, blanked, positions, rivals)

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
        variants = [to_host(each) for each in _predict_with_blanks(trials, model, rows, blanks)]
        if plan.index > 1:
            return _FoldPredictions(positions, variants)
        all_rows = RowSet(backend.asarray(self.rows, np.int32), None)
        return _FoldPredictions(positions, variants, to_host(trials.predict(model, all_rows)))

    def _mean_over_folds(self, folds: list[_FoldPredictions]) -> list[Floats]:
        """Return each variant's predictions for all of `rows`."""
        n_variants = len(folds[0].variants)
        n_outputs = folds[0].variants[0].shape[1]
        counts = np.zeros((len(self.rows), 1))
        sums = np.zeros((n_variants, len(self.rows), n_outputs), np.float32)
        for positions, variants, _ in folds:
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
