"""Stratified samples of rows, which keep rare classes and are weighted to match."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import Draws, draws_for
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

# This share of a sample is reserved in equal parts for the classes, so that a rare one gets enough
# rows. It is a judgement: the more is reserved, the more unequal the rows' weights become.
_RESERVED_SHARE = 0.5

# Which of the screens' random streams `sampled_rows` draws from. It is part of every seeded result.
_SAMPLE_STREAM = 2


class RowSampler:
    """Draws stratified samples of a target's rows, on the device and without replacement."""

    def __init__(self, target: Target, backend: Backend) -> None:
        self._target = target
        self._backend = backend

    def sample(self, rows: RowSet, max_rows: int | None, draws: Draws) -> RowSet:
        """Return a sample of `rows`, or `rows` itself if they are no more than `max_rows`.

        Rare classes are over-sampled, and the weights restore each class's true share.
        """
        n_rows = len(self._target if rows.indices is None else rows.indices)
        if max_rows is None or max_rows >= n_rows:
            return rows

        if rows.indices is None:
            members, borders = self._all_rows_by_class
        else:
            members, borders = self._by_class(rows.indices)
        present = np.flatnonzero(np.diff(borders))
        starts = borders[present]
        sizes = np.diff(borders)[present]
        quotas = _quotas(sizes, max_rows)

        xp = self._backend.xp
        drawn_by_class = [
            members[start:][draws.distinct(quota, size)]
            for quota, size, start in np.column_stack([quotas, sizes, starts]).tolist()
        ]
        drawn = xp.sort(xp.concatenate(drawn_by_class))

        # Each row is weighted by the inverse of its chance to be drawn. The scale lets the rarest
        # class keep its weight, since a few lighter rows would be too light to make a leaf.
        class_weights = np.zeros(len(borders))
        class_weights[present] = sizes / quotas / (sizes / quotas).min()
        if rows.weights is None and np.ptp(class_weights[present]) == 0:
            return RowSet(drawn, None)
        return RowSet(drawn, self._weights_of(drawn, rows, class_weights))

    def _weights_of(self, drawn: Array, rows: RowSet, class_weights: Floats) -> Array | None:
        """Return each drawn row's class weight times its weight in `rows`. None means all equal."""
        weights = self._backend.asarray(class_weights)[self._strata[drawn]]
        if rows.weights is None:
            return weights
        xp = self._backend.xp
        positions = drawn if rows.indices is None else xp.searchsorted(rows.indices, drawn)
        weights *= rows.weights[positions]
        are_equal = float((weights - weights.min()).sum()) == 0
        return None if are_equal else weights

    def _by_class(self, indices: Array) -> tuple[Array, Ints]:
        """Return the rows sorted by class, and where each class begins and the last one ends."""
        if len(self._target.stratum_sizes) == 1:
            return indices, np.array([0, len(indices)])
        xp = self._backend.xp
        strata = self._strata[indices]
        order = xp.argsort(strata, kind="stable")
        return indices[order], to_host(xp.searchsorted(xp.sort(strata), self._stratum_numbers))

    @cached_property
    def _all_rows_by_class(self) -> tuple[Array, Ints]:
        """What `_by_class` would return for all rows."""
        sizes = self._target.stratum_sizes
        if len(sizes) == 1:
            members = self._backend.xp.arange(len(self._target), dtype=np.int32)
        else:
            members = self._backend.asarray(self._target.rows_by_stratum)
        return members, np.append(0, sizes.cumsum())

    @cached_property
    def _strata(self) -> Array:
        """Each row's class, in 16 bits because NumPy sorts those by radix."""
        return self._backend.asarray(self._target.strata, np.uint16)

    @cached_property
    def _stratum_numbers(self) -> Array:
        """The number of each class, and one more to mark the end of the last."""
        return self._backend.xp.arange(len(self._target.stratum_sizes) + 1, dtype=np.uint16)


def _quotas(class_sizes: Ints, max_rows: int) -> Ints:
    """Return how many rows to draw from each class.

    Each class first gets its reserved rows, of which there is at least one. The rest of the sample
    is shared in proportion to the rows that the classes have left.
    """
    reserved_per_class = max(1, int(_RESERVED_SHARE * max_rows / len(class_sizes)))
    reserved = np.minimum(class_sizes, reserved_per_class)
    remaining = class_sizes - reserved
    n_unreserved = max(max_rows - int(reserved.sum()), 0)
    return reserved + n_unreserved * remaining // max(int(remaining.sum()), 1)


class HostSample(NamedTuple):
    """A sample of rows on the host. Unlike a `RowSet`, it always lists its rows and weights."""

    indices: Ints  # Rising.
    weights: Floats

    def take(self, values: Any) -> Any:
        """Return these rows of `values`."""
        return values[self.indices]


def sampled_rows(target: Target, max_rows: int, seeds: Seeds, backend: Backend) -> HostSample:
    """Return a sample of all the target's rows, drawn and weighted as `RowSampler` does."""
    all_rows = RowSet(None, None if target.weights is None else backend.asarray(target.weights))
    draws = draws_for(backend, seeds, _SAMPLE_STREAM, Purpose.SCREENS)
    sample = RowSampler(target, backend).sample(all_rows, max_rows, draws)
    indices = np.arange(len(target)) if sample.indices is None else to_host(sample.indices)
    weights = np.ones(len(indices)) if sample.weights is None else to_host(sample.weights)
    return HostSample(indices, weights)
