"""Finds signs that rows which were taken as independent are not."""

import numpy as np

from gpusel._backend.containers import row_means, to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import likeness
from gpusel._target.target import Target, target_scores
from gpusel._types import Ints

_HARMFUL = 0.2  # the product of two autocorrelations, which here adds half to a variance
_ROWS = 4096
_BLOCK_COLUMNS = 256


def drifting_with_target(table: BinnedTable, target: Target, columns: Ints) -> Ints:
    """Those that are alike in neighbouring rows, as the target is, beyond what each explains.

    A file that is merely sorted by the target, or by a column, has none.
    """
    backend, n_rows, columns = table.backend, len(target), columns[:_BLOCK_COLUMNS]
    first = np.random.default_rng(0).choice(n_rows - 1, min(n_rows - 1, _ROWS // 2), replace=False)
    steps, classes = np.diff(target.values[:, 0]), target.classes
    one_way = steps.min() >= 0 or steps.max() <= 0
    if not len(columns) or one_way or (classes and np.count_nonzero(steps) < len(classes[0])):
        return columns[:0]
    rows = np.concatenate([first, first + 1])
    values = table.unit_vectors(columns, rows)
    scores = target_scores(target, backend.asarray(rows), 1, backend, np.float32)
    scores = scores - row_means(scores)
    scores = scores * (1 / (to_host((scores * scores).sum(axis=1)).item() ** 0.5 + 1e-30))
    shared = (values * scores).sum(axis=1, keepdims=True)
    own, of_target = likeness(values - scores * shared), likeness(scores - values * shared)
    return columns[own * of_target > _HARMFUL]
