"""Notices rows that are not independent, from their order."""

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.scores import target_scores
from gpusel._table.table import Table, centred
from gpusel._types import Array, Floats, Ints

_PAIRS = 2048
_MOST_COLUMNS = 256
_HARMFUL = 0.2  # the product of two autocorrelations, which here adds half to a variance
_CLEAR_OF_CHANCE = 4  # standard errors


def drifting_with_target(table: Table, columns: Ints) -> Ints:
    """Those that are alike in neighbouring rows, as the target is, beyond what each explains.

    A file that is merely sorted by the target, or by a column, has none.
    """
    backend, n_rows, columns = table.backend, len(table.rows), columns[:_MOST_COLUMNS]
    first = np.random.default_rng(0).choice(n_rows - 1, min(n_rows - 1, _PAIRS), replace=False)
    steps, classes = np.diff(table.rows.target[:, 0]), table.rows.classes
    one_way = steps.min() >= 0 or steps.max() <= 0
    if not len(columns) or one_way or (classes and np.count_nonzero(steps) < len(classes[0])):
        return columns[:0]
    rows = backend.asarray(np.concatenate([first, first + 1]))
    values = centred(table.cells[backend.asarray(columns)[:, None], rows])
    scores = centred(target_scores(table.rows, rows, 1, backend).T)
    own, of_target = _autocorrelation(values, scores), _autocorrelation(scores, values)
    clear = np.minimum(own, of_target) > _CLEAR_OF_CHANCE / np.sqrt(len(first))
    return columns[clear & (own * of_target > _HARMFUL)]


def _autocorrelation(values: Array, beyond: Array) -> Floats:
    """Of what a line through `beyond` leaves. Each row holds the pairs' firsts, then seconds."""
    slopes = (values * beyond).sum(axis=1) / ((beyond * beyond).sum(axis=1) + 1e-300)
    left, half = values - slopes[:, None] * beyond, values.shape[1] // 2
    shared = (left[:, :half] * left[:, half:]).sum(axis=1)
    return to_host(2 * shared / ((left * left).sum(axis=1) + 1e-300))
