"""The rows of the conditional tests: which they are, how they are weighted, and which are alike."""

import numpy as np

from gpusel._backend.base import Backend
from gpusel._plan import Seeds
from gpusel._probes.structure import Shuffle, Structure, groups_by_shuffle
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._trial.samples import HostSample, sampled_rows
from gpusel._types import Array, Floats, Ints

# Budgets of memory and time, which trade against power. They are judgements.
_MAX_TESTED_ROWS = 2**18
_MIN_TESTED_ROWS = 2048
_MAX_KNOWN_CELLS = 2**25  # known columns x tested rows

# A row's curvature is at least this share of the mean, as its residual is divided by the root of
# it. It is a judgement: a lower floor lets a few confident errors dominate the sums.
_MIN_RELATIVE_CURVATURE = 0.1

# Rows in time order are summed by stretches, each a few times as long as the span of rows over
# which the candidate depends on itself. The values are judgements: longer stretches are closer to
# independent, but leave the t-test fewer degrees of freedom.
_SPANS_PER_STRETCH = 4
_MIN_STRETCHES = 12
_MAX_STRETCHES = 512


def draw_rows(target: Target, n_known: int, seeds: Seeds, backend: Backend) -> HostSample:
    """Draw the rows that the tests use. There are fewer of them for many known columns."""
    affordable = _MAX_KNOWN_CELLS // max(n_known, 1)
    max_rows = int(np.clip(affordable, _MIN_TESTED_ROWS, _MAX_TESTED_ROWS))
    return sampled_rows(target, max_rows, seeds, backend)


class HeldOutRows:
    """The drawn rows that some split holds out. Only they have a prediction, and can be tested.

    Parameters
    ----------
    drawn : HostSample
        What `draw_rows` gave.
    predicted : array of shape (n_drawn_rows, n_outputs)
        The held-out predictions of the model of the known columns, with NaN where there is none.
    time_ordered : bool
        Whether neighbouring rows may depend on one another.

    Attributes
    ----------
    positions, indices : arrays of shape (n_rows,)
        The rows' places among the drawn ones, and in the table.
    weights, root_weights : arrays of shape (n_rows,)
        The rows' own weights with a mean of 1, and what the terms of a test are multiplied by.
    """

    def __init__(
        self,
        table: BinnedTable,
        target: Target,
        structure: Structure,
        *,
        drawn: HostSample,
        predicted: Floats,
        time_ordered: bool,
    ) -> None:
        self._backend = table.backend
        self._n_table_rows = table.n_rows
        self._structure = structure
        self._time_ordered = time_ordered

        self.positions = np.flatnonzero(~np.isnan(predicted[:, 0]))
        self.indices = drawn.indices[self.positions]
        self.target = target.subset(self.indices)
        self.weights = drawn.weights[self.positions] / drawn.weights[self.positions].mean()
        self.root_weights = self.root_weights_by(predicted)

    def __len__(self) -> int:
        return len(self.indices)

    def residuals(self, predicted: Floats) -> tuple[Floats, Floats]:
        """Return the negative gradient and the curvature of the loss, each as rows x outputs.

        `predicted` is drawn rows x outputs.
        """
        predicted = predicted[self.positions].astype(float)
        return self.target.kind.prediction_residuals(self.target, predicted)

    def root_weights_by(self, predicted: Floats) -> Floats:
        """Return the root of each row's weight times the relative second derivative of its loss.

        With these weights, a regression is that of a score test in a generalised linear model.
        Several outputs share their mean. `predicted` is drawn rows x outputs.
        """
        _, curvatures = self.residuals(predicted)
        curvatures = curvatures.mean(axis=1)
        relative = np.maximum(curvatures / curvatures.mean(), _MIN_RELATIVE_CURVATURE)
        return (self.weights * relative) ** 0.5

    def subset(self, drawn_positions: Ints) -> RowSet:
        """Return some of the drawn rows by their positions among the held-out ones."""
        positions = self.positions.searchsorted(drawn_positions)
        weights = self._backend.asarray(self.weights[positions]) if np.ptp(self.weights) else None
        return RowSet(self._backend.asarray(positions, np.int32), weights)

    def clusters_for(self, column: int) -> Ints | None:
        """Return each row's group, or stretch of time that suits this column; None for neither."""
        shuffle = self._structure.shuffles[column]
        groupings = groups_by_shuffle(self.target)
        if groupings and shuffle != Shuffle.RUNS:
            return groupings.get(shuffle, groupings[Shuffle.GROUPS])
        if not self._time_ordered:
            return None
        n_stretches = self._n_table_rows / (_SPANS_PER_STRETCH * self._structure.spans[column])
        return self._stretches(int(np.clip(n_stretches, _MIN_STRETCHES, _MAX_STRETCHES)))

    def widest_clusters(self) -> Ints:
        """Return clusters that suit every column. An independent row is a cluster by itself."""
        if self.target.groups is not None:
            return self.target.groups
        return self._stretches(_MIN_STRETCHES if self._time_ordered else self._n_table_rows)

    def on_device(self, per_row: Floats) -> Array:
        """Turn a host array of rows x outputs into float32 outputs x rows on the device."""
        return self._backend.asarray(np.ascontiguousarray(per_row.T, np.float32))

    def _stretches(self, count: int) -> Ints:
        """Return each row's stretch, if the table is cut into so many."""
        return self.indices.astype(np.int64) * count // self._n_table_rows
