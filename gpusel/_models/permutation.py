"""Permutation importance: the rise in squared error (for classes, the Brier score)."""

import numpy as np
from sklearn.pipeline import Pipeline

from gpusel._models.learner import Fitted, training_weights, with_offset
from gpusel._probes.design import Design
from gpusel._probes.draws import draw_keys
from gpusel._table.table import Table
from gpusel._types import Floats


def permutation_importances(
    fitted: Fitted, design: Design, table: Table, rng: np.random.Generator
) -> Floats:
    """Shuffle each column in place in turn, and put it back."""
    backend, expected, exposure = table.backend, table.rows.expected, table.rows.exposure
    cells, xp = design.cells, backend.xp
    truth = backend.asarray(design.rows.take(expected), np.float64)
    given = training_weights(design.rows, None if exposure is None else backend.asarray(exposure))
    weights = 1.0 if given is None else given / given.mean()

    def loss() -> float:
        # A model may give both chances of a pair of classes, or several quantiles of one target.
        predicted = with_offset(fitted.predict(cells.T), table, design.rows)
        paired = expected.dtype == bool and truth.shape[1] == 1
        errors = (predicted[:, -1:] if paired else predicted) - truth
        return float(((errors * errors).sum(axis=1) * weights).mean())

    slots = list(range(len(cells)))
    if fitted.view is not None and not isinstance(fitted.model, Pipeline):
        # A column that no tree uses cannot matter. Behind a pipeline, trees number other columns.
        slots = [int(name[1:]) for name in fitted.view.booster.get_score()]
    base, scores = loss(), np.zeros(len(cells))
    keys, first = draw_keys(rng, len(cells)), np.zeros(1, np.intp)
    saved = xp.empty((1, cells.shape[1]), cells.dtype)
    for slot in slots:
        saved[0] = cells[slot]
        backend.shuffle_columns(cells, first + slot, saved, first, None, keys[slot : slot + 1])
        scores[slot] = loss() - base
        cells[slot] = saved[0]
    return scores
