"""Finds columns that tell so much about the target that they may be leaks."""

from collections.abc import Callable

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._describe.sample import Sample
from gpusel._target import SURVIVAL
from gpusel._target.target import Target
from gpusel._types import Array, Ints

# When a column determines the target. All are judgements: lower limits would find more leaks, and
# warn of more honest columns. The sample's size trades precision against time.
_MIN_EXPLAINED_SHARE = 0.95  # of the target's variance
_MIN_ROWS_TO_CHECK = 50
_MAX_ORDERED_ROWS = 20_000

# When a value marks a class. These are judgements too, and `benchmarks.cautions` counts the
# needless warnings that they give.
_MIN_PURITY = 0.98  # the share of the marked rows that are of the class
_MIN_COVERAGE = 0.5  # the share of the class that is marked
_MIN_CLASS_ROWS = 10
_MAX_CHECKED_CLASSES = 8  # The rarest come first, and each costs a histogram.


def determining_the_target(
    sort_keys: Callable[[int, Ints], Array], target: Target, candidates: Ints, backend: Backend
) -> dict[int, str]:
    """Return the candidates that alone nearly determine a part of the target, each with its name.

    In the order of such a column, neighbouring rows have nearly the same target. `sort_keys` gives
    numbers that order some of the caller's rows by one column.
    """
    n_rows = len(target)
    if n_rows < _MIN_ROWS_TO_CHECK:
        return {}

    # Shuffled, so that the order of a sorted file cannot show through a column's ties.
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _MAX_ORDERED_ROWS), replace=False)
    source_rows = target.source_positions(rows)
    are_classes = bool(target.classes)

    parts = [("the target", values) for values in target.values[rows].T]
    if target.observed is not None:  # A copy of the caller's column would repeat these instead.
        names = ["the time", "the event"] if target.task == SURVIVAL else ["the target"]
        parts += zip(names, target.observed[rows].T, strict=True)
    parts = [(name, values) for name, values in parts if values.any()]

    leaks = {}
    for position in candidates.tolist():
        order = backend.xp.argsort(sort_keys(position, source_rows), kind="stable")
        for name, values in parts:
            if position not in leaks and _is_smooth_in(order, values, are_classes, backend):
                leaks[position] = name
    return leaks


def _is_smooth_in(order: Array, values: Array, are_classes: bool, backend: Backend) -> bool:
    """Tell whether one target's `values` hardly differ between rows that are adjacent in `order`.

    The mean squared step between neighbours is compared with its expectation in a random order.
    Their ratio estimates the share of the variance that the order leaves unexplained.
    """
    if are_classes:
        class_shares = np.bincount(values) / len(values)
        by_chance = 1 - (class_shares**2).sum()
    else:
        values = values / np.abs(values).max()  # so that the range cannot overflow
        values = (values - values.min()) / (np.ptp(values) or 1)
        by_chance = 2 * values.var()

    # As rows of a matrix, the values are taken by the CuPy kernel that samples the table.
    ordered = backend.asarray(values.astype(np.float32)[:, None])[order, :]
    steps = (ordered[1:] - ordered[:-1]).reshape(1, -1)
    squared_steps = backend.xp.minimum(steps * steps, 1)  # Any two classes are one step apart.
    return to_host(row_means(squared_steps)).item() < (1 - _MIN_EXPLAINED_SHARE) * by_chance


def marking_a_class(sample: Sample, columns: Ints) -> Ints:
    """Return the columns that single out most rows of a rarer class, and hardly any other row.

    A column marks the rows in which it has one particular value, or else all its other rows.
    """
    if not sample.target.classes or not len(columns):
        return columns[:0]

    in_class = sample.target.expected_in(sample.rows.indices)  # rows x classes
    if in_class.shape[1] == 1:  # Two classes share one indicator.
        in_class = np.hstack([~in_class, in_class])
    class_weights = sample.rows.weights @ in_class
    is_rarer = class_weights < class_weights.max()
    has_enough_rows = in_class.sum(axis=0) >= _MIN_CLASS_ROWS
    rarer = np.flatnonzero(is_rarer & has_enough_rows)
    rarer = rarer[np.argsort(class_weights[rarer])[:_MAX_CHECKED_CLASSES]]

    in_slot = sample.sums(columns, np.vstack([np.ones(len(in_class)), in_class[:, rarer].T]))
    outside_slot = in_slot.sum(axis=2, keepdims=True) - in_slot
    marked, *marked_by_class = np.concatenate([in_slot, outside_slot], axis=2)

    marks_a_class = np.zeros(len(columns), bool)
    for class_weight, marked_in_class in zip(class_weights[rarer], marked_by_class, strict=True):
        is_pure = marked_in_class >= _MIN_PURITY * marked
        covers_the_class = marked_in_class >= _MIN_COVERAGE * class_weight
        marks_a_class |= (is_pure & covers_the_class).any(axis=1)
    return columns[marks_a_class]
