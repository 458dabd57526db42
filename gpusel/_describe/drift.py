"""Finds signs that rows which were taken as independent are not."""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.base import MAX_BINS, Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._table.binned import BinnedTable
from gpusel._table.cells import Cells
from gpusel._table.dependence import pair_correlations
from gpusel._target.per_row import evenly_spaced
from gpusel._target.scores import target_scores
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

# Where two series' autocorrelations have the product r, the variance of their correlation grows by
# about (1 + r) / (1 - r). So this product adds half to it.
_HARMFUL_AUTOCORRELATION_PRODUCT = 0.2

# Budgets of time, set by judgement. More pairs would show fainter dependence.
_MAX_NEIGHBOUR_PAIRS = 2048
_MAX_CHECKED_COLUMNS = 256

# The bins of a quantity. More would follow finer curves, but explain part of any drift by chance.
_MAX_BINS = 8
_MIN_ROWS_PER_BIN = 100


def drifting_with_target(table: BinnedTable, target: Target, columns: Ints) -> Ints:
    """Return the columns that are alike in neighbouring rows, as the target is.

    The column and the target are each regressed out of the other first. So a file that is merely
    sorted, by a column or by the target, as a whole or batch by batch, has no such columns.
    Neighbours in one of the target's groups are already known to be alike, and do not count.
    """
    columns = columns[:_MAX_CHECKED_COLUMNS]
    if not len(columns) or _is_sorted_by(target):
        return columns[:0]

    rng = np.random.default_rng(0)
    pairs: Ints | int = len(target) - 1
    n_pairs = len(target) - 1
    if target.groups is not None:
        pairs = np.flatnonzero(np.diff(target.groups))
        n_pairs = len(pairs)
    first_rows = rng.choice(pairs, min(n_pairs, _MAX_NEIGHBOUR_PAIRS), replace=False)
    rows = np.concatenate([first_rows, first_rows + 1])
    of_rows = target.subset(rows)

    # Both are centred and of length 1, so their products are correlations.
    values = table.unit_vectors(columns, rows)
    scores = target_scores(of_rows, 1, table.backend, np.float32)
    scores = scores - row_means(scores)
    length = to_host((scores * scores).sum(axis=1)).item() ** 0.5
    scores = scores * (1 / (length + 1e-30))  # A division would be one more kernel for CuPy.
    correlations = (values * scores).sum(axis=1, keepdims=True)

    basis = _functions_of(of_rows, table.backend)
    column_autocorrelations = pair_correlations(values - values @ basis.T @ basis)
    target_autocorrelations = pair_correlations(scores - values * correlations)
    products = column_autocorrelations * target_autocorrelations
    return columns[products > _HARMFUL_AUTOCORRELATION_PRODUCT]


def _functions_of(target: Target, backend: Backend) -> Array:
    """Return orthonormal functions x rows, whose sums can follow how a column depends on a target.

    They are the indicators of its classes, or those of its first quantity's bins with a slope each.
    """
    slots = np.arange(MAX_BINS)
    if target.classes:
        codes = target.strata.clip(max=MAX_BINS - 1)
        by_slot = (slots == np.unique(codes)[:, None]).astype(float)
    else:
        ranks = pd.Series(target.values[:, 0]).rank().to_numpy()
        codes = ranks * MAX_BINS // (len(target) + 1)
        n_bins = np.clip(len(target) // _MIN_ROWS_PER_BIN, 1, _MAX_BINS)
        indicators = slots * n_bins // MAX_BINS == np.arange(n_bins)[:, None]
        by_slot = np.vstack([indicators, indicators * slots]).astype(float)

    codes = codes.astype(np.uint8)
    counts = np.bincount(codes, minlength=MAX_BINS)
    coefficients, _ = gram_schmidt(by_slot * counts @ by_slot.T, min_share=1e-9)
    cells = Cells.of(backend, backend.asarray(codes[None]))
    rows = backend.xp.arange(len(target), dtype=np.int32)
    return cells.look_up(np.zeros(len(coefficients), int), rows, coefficients @ by_slot)


def _is_sorted_by(target: Target) -> bool:
    """Tell whether the first target only rises or falls, or each class has half its rows in a run.

    The order of such rows is no order of time, even if a batch of others was appended.
    """
    values = target.values[:, 0]
    is_sorted = _classes_are_in_runs if target.classes else _is_monotone
    # A sample of sorted values is sorted too, so a first look settles most tables.
    return is_sorted(values[evenly_spaced(len(values))]) and is_sorted(values)


def _is_monotone(values: Floats) -> bool:
    steps = np.diff(values)
    return bool(steps.min() >= 0 or steps.max() <= 0)


def _classes_are_in_runs(classes: Any) -> bool:
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    class_sizes = np.bincount(classes)
    longest_runs = np.zeros(len(class_sizes), int)
    np.maximum.at(longest_runs, classes[starts], np.diff(starts, append=len(classes)))
    return bool((2 * longest_runs >= class_sizes).all())
