"""Small trees of the known columns, which tell how much of any vector those can predict."""

import threading
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE
from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._types import Floats, Ints, Mask

# The constants are a budget of time, and judgements, which `benchmarks/conditional.py` guards.
_MAX_TREE_ROWS = 2**13  # to train on, and as many to score
_TREE_ROUNDS = 10
_TREE_BINS = 32
_TREE_SETTINGS = {
    "max_depth": 6,
    "eta": 0.4,
    "max_bin": _TREE_BINS,
    "gamma": 16,  # The chi-squared that a split needs, so noise grows no tree and costs little.
    "nthread": 1,
}
_MIN_TREE_STATISTIC = 2  # standard errors of their held-out correlation

_TINY = 1e-30


class KnownTrees:
    """Tells how much of a vector the known columns can predict, by small trees on the host.

    `rows` are the tested rows of the table. Those with an even label in `clusters` train the trees,
    and the others score them, so that dependent rows stay together.
    """

    def __init__(self, table: BinnedTable, columns: Ints, rows: Ints, clusters: Ints) -> None:
        halves = [np.flatnonzero(clusters % 2 == parity) for parity in (0, 1)]
        self._columns = columns
        self._halves = [half[:: len(half) // (_MAX_TREE_ROWS + 1) + 1] for half in halves]
        self._codes = [
            to_host(table.gather(columns, table.backend.asarray(rows[half], np.int32))).T
            for half in self._halves
            if len(columns) and len(half)
        ]
        self._of_thread = threading.local()
        # Finding the cuts takes longer than most trees do, so all share them.
        self._cuts = _matrix(self._codes[0]) if len(self._codes) == 2 else None

    def predictable_share(self, values: Floats, excluded: Ints) -> float:
        """Return the squared held-out correlation of `values` with trees; 0 if it may be chance.

        The trees do without the `excluded` columns.
        """
        is_used = ~np.isin(self._columns, excluded)
        if self._cuts is None or not is_used.any():
            return 0.0
        trained, scored = (values[half] / (values.std() + _TINY) for half in self._halves)
        matrix = self._training_matrix(is_used)
        matrix.set_label(trained)
        trees = xgboost.train(_TREE_SETTINGS, matrix, _TREE_ROUNDS)
        predicted = trees.inplace_predict(self._codes[1], missing=MISSING_CODE)

        products = (predicted - predicted.mean()) * (scored - scored.mean())
        if products.sum() <= _MIN_TREE_STATISTIC * (products @ products) ** 0.5:
            return 0.0
        return float(products.mean() ** 2 / (predicted.var() * scored.var() + _TINY))

    def _training_matrix(self, is_used: Mask) -> xgboost.QuantileDMatrix:
        """Return the used columns. Each thread keeps its last matrix, to give it other labels."""
        last = self._of_thread
        if not np.array_equal(getattr(last, "is_used", ()), is_used):
            last.matrix = _matrix(self._codes[0] * is_used, ref=self._cuts)
            last.is_used = is_used
        return last.matrix


def _matrix(codes: Ints, **options: Any) -> xgboost.QuantileDMatrix:
    return xgboost.QuantileDMatrix(
        codes, missing=MISSING_CODE, max_bin=_TREE_BINS, nthread=1, **options
    )
