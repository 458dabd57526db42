"""BorutaShap's choice of the rows to explain."""

import numpy as np
from scipy import stats
from sklearn.ensemble import IsolationForest

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

_DRAWS_PER_SIZE = 20
_ALIKE_FROM_P = 0.95


def sample_sizes(n_rows: int) -> list[int]:
    """A tenth of the rows, then a twentieth more at a time."""
    step = max(1, round(0.05 * n_rows))
    return list(range(2 * step, n_rows, step))


def anomaly_scores(table: BinnedTable, target: Target, seed: int) -> Floats:
    values = np.nan_to_num(to_host(table.cells.array()).T.astype(np.float32))
    forest = IsolationForest(random_state=seed).fit(values, sample_weight=target.weights)
    return forest.score_samples(values)


def representative(scores: Floats, sizes: list[int], rng: np.random.Generator) -> Ints:
    """The first draw whose scores a Kolmogorov-Smirnov test finds like all; else the last."""
    drawn = np.arange(len(scores))
    for size in sizes:
        for _ in range(_DRAWS_PER_SIZE):
            drawn = rng.choice(len(scores), size, replace=False)
            if stats.ks_2samp(scores, scores[drawn]).pvalue > _ALIKE_FROM_P:
                return np.sort(drawn)
    return np.sort(drawn)


class RepresentativeRows:
    """Picks a trial's rows to explain. The forest is fitted once, on the first trial's table."""

    def __init__(self, fraction: float | None) -> None:
        self._fraction = fraction
        self._scores: Floats | None = None

    def pick(
        self, table: BinnedTable, target: Target, seed: int, rows: RowSet, rng: np.random.Generator
    ) -> RowSet:
        if self._scores is None:
            self._scores = anomaly_scores(table, target, seed)
        scores = rows.take(self._scores)
        fixed = self._fraction and [max(1, round(self._fraction * len(scores)))]
        drawn = representative(scores, fixed or sample_sizes(len(scores)), rng)
        drawn = table.backend.asarray(drawn, np.int32)
        indices = drawn if rows.indices is None else rows.indices[drawn]
        return RowSet(indices, None if rows.weights is None else rows.weights[drawn])
