"""BorutaShap's choice of the rows to explain, for ``fit(sample=True)``.

An isolation forest gives each row an anomaly score. Ever larger random samples are then drawn,
until a Kolmogorov-Smirnov test finds a sample's scores to be distributed like those of all rows.
"""

import numpy as np
from scipy import stats
from sklearn.ensemble import IsolationForest

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

# The search for a sample, with the values of the BorutaShap package.
_SIZE_STEP_SHARE = 0.05  # Each size is larger than the last by this share of the rows.
_DRAWS_PER_SIZE = 20
_P_VALUE_TO_EXCEED = 0.95


def sample_sizes(n_rows: int) -> list[int]:
    """Return the sizes to try: a tenth of the rows, and then a twentieth more at a time."""
    step = max(1, round(_SIZE_STEP_SHARE * n_rows))
    return list(range(2 * step, n_rows, step))


def _anomaly_scores(table: BinnedTable, target: Target, seed: int) -> Floats:
    """Return each row's score under an isolation forest, which is fitted on the host."""
    values = np.nan_to_num(to_host(table.cells.array()).T.astype(np.float32))
    forest = IsolationForest(random_state=seed).fit(values, sample_weight=target.weights)
    return forest.score_samples(values)


def _draw_representative(scores: Floats, sizes: list[int], rng: np.random.Generator) -> Ints:
    """Return the sorted positions of the first sample whose scores pass the test.

    If no sample passes, the last one is returned. If there are no sizes, all positions are.
    """
    positions = np.arange(len(scores))
    for size in sizes:
        for _ in range(_DRAWS_PER_SIZE):
            positions = rng.choice(len(scores), size, replace=False)
            if stats.ks_2samp(scores, scores[positions]).pvalue > _P_VALUE_TO_EXCEED:
                return np.sort(positions)
    return np.sort(positions)


class RepresentativeRows:
    """Picks each trial's rows to explain. The forest is fitted once, on the first trial's table.

    A `fraction` fixes the share of the rows in a sample. Without one, all `sample_sizes` are tried.
    """

    def __init__(self, fraction: float | None) -> None:
        self._fraction = fraction
        self._scores: Floats | None = None

    def pick(
        self, table: BinnedTable, target: Target, seed: int, rows: RowSet, rng: np.random.Generator
    ) -> RowSet:
        """Return a sample of `rows`. The forest is seeded by `seed`, and `rng` draws the sample."""
        if self._scores is None:
            self._scores = _anomaly_scores(table, target, seed)
        scores = rows.take(self._scores)

        if self._fraction:
            sizes = [max(1, round(self._fraction * len(scores)))]
        else:
            sizes = sample_sizes(len(scores))
        positions = table.backend.asarray(_draw_representative(scores, sizes, rng), np.int32)

        indices = positions if rows.indices is None else rows.indices[positions]
        weights = None if rows.weights is None else rows.weights[positions]
        return RowSet(indices, weights)
