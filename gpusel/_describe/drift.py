"""Finds signs that rows which were taken as independent are not."""

import numpy as np

from gpusel._backend.containers import row_means, to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import pair_correlations
from gpusel._target.per_row import evenly_spaced
from gpusel._target.scores import target_scores
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

# Where two series' autocorrelations have the product r, the variance of their correlation grows by
# about (1 + r) / (1 - r). So this product adds half to it.
_HARMFUL_AUTOCORRELATION_PRODUCT = 0.2

# Budgets of time, set by judgement. More pairs would show fainter dependence.
_MAX_NEIGHBOUR_PAIRS = 2048
_MAX_CHECKED_COLUMNS = 256


def drifting_with_target(table: BinnedTable, target: Target, columns: Ints) -> Ints:
    """Return the columns that are alike in neighbouring rows, as the target is.

    The column and the target are each regressed out of the other first. So a file that is merely
    sorted by the target, or by a column, has no such columns.
    """
    columns = columns[:_MAX_CHECKED_COLUMNS]
    if not len(columns) or _is_sorted_by(target):
        return columns[:0]

    n_pairs = len(target) - 1
    rng = np.random.default_rng(0)
    first_rows = rng.choice(n_pairs, min(n_pairs, _MAX_NEIGHBOUR_PAIRS), replace=False)
    rows = np.concatenate([first_rows, first_rows + 1])

    # Both are centred and of length 1, so their products are correlations.
    values = table.unit_vectors(columns, rows)
    scores = target_scores(target.subset(rows), 1, table.backend, np.float32)
    scores = scores - row_means(scores)
    length = to_host((scores * scores).sum(axis=1)).item() ** 0.5
    scores = scores * (1 / (length + 1e-30))  # A division would be one more kernel for CuPy.
    correlations = (values * scores).sum(axis=1, keepdims=True)

    column_autocorrelations = pair_correlations(values - scores * correlations)
    target_autocorrelations = pair_correlations(scores - values * correlations)
    products = column_autocorrelations * target_autocorrelations
    return columns[products > _HARMFUL_AUTOCORRELATION_PRODUCT]


def _is_sorted_by(target: Target) -> bool:
    """Tell whether the first target only rises or falls, or has each class in one run of rows."""
    values = target.values[:, 0]
    n_classes = len(target.classes[0]) if target.classes else 0
    # A sample of sorted values is sorted too, so a first look settles most tables.
    first_look = values[evenly_spaced(len(values))]
    return _is_sorted(first_look, n_classes) and _is_sorted(values, n_classes)


def _is_sorted(values: Floats, n_classes: int) -> bool:
    steps = np.diff(values)
    return bool(steps.min() >= 0 or steps.max() <= 0 or np.count_nonzero(steps) < n_classes)
