"""A small boosted model of some columns, whose fit the screens take off the residuals."""

import math
from typing import Any, NamedTuple

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE, Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._backend.host import run_fork_safe
from gpusel._models.learner import best_rounds
from gpusel._screens.response import Scores, weighted_means
from gpusel._screens.rows import RowBlock
from gpusel._screens.tails import TINY
from gpusel._types import Array, Ints

# The model trades its fit against time: a closer one would leave less noise to hide faint columns.
# These are judgements.
_MAX_BOOSTED_ROWS = 2**15
_ROWS_PER_HELD_OUT_ROW = 4
_MAX_ROUNDS = 60
_MAX_ROUNDS_WITHOUT_GAIN = 2
_SETTINGS = {"max_depth": 6, "eta": 0.3, "min_child_weight": 10, "max_bin": 32, "base_score": 0}
# The model is used only if it brings the held-out squared error down to this share, or lower.
_MAX_LOSS_RATIO = 0.98

# The codes that are predicted at a time. It bounds memory, and changes no result.
_BLOCK_CELLS = 2**24


class BoostedTrees(NamedTuple):
    """Trees that predict scores from some `columns`, in units of `scale`, as a `Fit`."""

    booster: xgboost.Booster
    columns: Ints
    scale: float

    def on(self, block: RowBlock) -> Array:
        return self.scale * run_fork_safe(self._predict, block).T

    def _predict(self, block: RowBlock) -> Array:
        """Return rows x outputs. The block may be on another device than the trees were made on."""
        backend = block.table.backend
        self.booster.set_param(_placement(backend))
        predictions = backend.xp.empty((block.n_rows, len(block.scores)), np.float32)
        height = max(1, _BLOCK_CELLS // len(self.columns))
        for first in range(0, block.n_rows, height):
            rows = slice(first, first + height)
            codes = block.table.gather(self.columns, block.indices[rows]).T
            of_rows = self.booster.inplace_predict(codes, missing=MISSING_CODE)
            predictions[rows] = of_rows.reshape(len(codes), -1)
        return predictions


def boosted_trees(sample: RowBlock, columns: Ints, residuals: Scores) -> BoostedTrees | None:
    """Return trees that predict the `residuals` from `columns`, which are positions in the table.

    The trees are fitted by least squares to evenly spaced rows, and stop early on some of those.
    The result is None if they find nothing, as when the columns' effects only add up and have been
    taken off already.
    """
    step = math.ceil(sample.n_rows / _MAX_BOOSTED_ROWS)
    places = np.arange(0, sample.n_rows, step)  # Among the sampled rows.
    is_held_out = np.arange(len(places)) % _ROWS_PER_HELD_OUT_ROW == 0
    if not len(columns) or is_held_out.all():
        return None

    means = weighted_means(sample, residuals)
    scores = sample.value_of(residuals) - sample.table.backend.asarray(means, np.float32)
    scale = to_host(row_means(scores * scores)).mean().item() ** 0.5 + TINY
    held_out = _labelled_matrix(sample, columns, places[is_held_out], scores, scale)
    losses: dict[str, Any] = {}
    booster = xgboost.train(
        _SETTINGS | _placement(sample.table.backend),
        _labelled_matrix(sample, columns, places[~is_held_out], scores, scale),
        num_boost_round=_MAX_ROUNDS,
        evals=[(held_out, "held_out")],
        evals_result=losses,
        early_stopping_rounds=_MAX_ROUNDS_WITHOUT_GAIN,
        verbose_eval=False,
    )

    labels = held_out.get_label().reshape(held_out.num_row(), -1)
    weights = None if sample.weights is None else held_out.get_weight()
    loss_without_model = np.average((labels**2).mean(axis=1), weights=weights)
    best_loss = min(losses["held_out"]["rmse"]) ** 2
    if best_loss > _MAX_LOSS_RATIO * loss_without_model:
        return None
    return BoostedTrees(best_rounds(booster), columns, scale)


def _placement(backend: Backend) -> dict[str, Any]:
    return {"device": backend.name, "nthread": backend.n_threads}


def _labelled_matrix(
    sample: RowBlock, columns: Ints, places: Ints, scores: Array, scale: float
) -> xgboost.DMatrix:
    """Return the codes of the sampled rows at `places`, labelled with their scores over `scale`."""
    on_device = sample.table.backend.asarray(places.astype(np.int32))
    codes = sample.table.gather(columns, sample.indices[on_device]).T
    labels = scores.T[on_device] * (1 / scale)  # A division would be one more CuPy kernel.
    return xgboost.DMatrix(
        codes,
        labels,
        weight=None if sample.weights is None else sample.weights[on_device],
        missing=MISSING_CODE,
        nthread=sample.table.backend.n_threads,
    )
