"""The residuals of a small boosted model of some columns."""

import math
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE
from gpusel._backend.containers import row_means, to_host
from gpusel._models.learner import best_rounds
from gpusel._screens.histograms import ColumnTests
from gpusel._screens.tails import TINY
from gpusel._types import Array, Ints

# The model trades its fit against time: a closer one would leave less noise to hide faint columns.
# These are judgements.
_MAX_BOOSTED_ROWS = 2**15
_ROWS_PER_HELD_OUT_ROW = 4
_MAX_ROUNDS = 60
_MAX_ROUNDS_WITHOUT_GAIN = 2
_SETTINGS = {"max_depth": 6, "eta": 0.3, "min_child_weight": 10, "max_bin": 64, "base_score": 0}
# The model is used only if it brings the held-out squared error down to this share, or lower.
_MAX_LOSS_RATIO = 0.98

# The codes that are predicted at a time. It bounds memory, and changes no result.
_BLOCK_CELLS = 2**24


def boosted_residuals(tests: ColumnTests, columns: Ints, scores: Array) -> Array | None:
    """Return `scores` less what boosted trees of `columns` predict of them.

    `scores` and the result are outputs x tested rows, and `columns` are positions in the table.
    The trees are fitted by least squares to evenly spaced rows, and stop early on some of those.

    The result is None if the trees find nothing, as when the columns' effects only add up and have
    been taken off already.
    """
    step = math.ceil(tests.n_rows / _MAX_BOOSTED_ROWS)
    places = np.arange(0, tests.n_rows, step)  # Among the tested rows.
    is_held_out = np.arange(len(places)) % _ROWS_PER_HELD_OUT_ROW == 0
    if not len(columns) or is_held_out.all():
        return None

    scale = to_host(row_means(scores * scores)).mean().item() ** 0.5 + TINY
    held_out = _labelled_matrix(tests, columns, places[is_held_out], scores, scale)
    losses: dict[str, Any] = {}
    booster = xgboost.train(
        _SETTINGS | {"device": tests.backend.name, "nthread": tests.backend.n_threads},
        _labelled_matrix(tests, columns, places[~is_held_out], scores, scale),
        num_boost_round=_MAX_ROUNDS,
        evals=[(held_out, "held_out")],
        evals_result=losses,
        early_stopping_rounds=_MAX_ROUNDS_WITHOUT_GAIN,
        verbose_eval=False,
    )

    labels = held_out.get_label().reshape(held_out.num_row(), -1)
    loss_without_model = np.average((labels**2).mean(axis=1), weights=held_out.get_weight())
    best_loss = min(losses["held_out"]["rmse"]) ** 2
    if best_loss > _MAX_LOSS_RATIO * loss_without_model:
        return None

    predictions = _predict(best_rounds(booster), tests, columns, n_outputs=len(scores))
    return scores - scale * predictions.T


def _labelled_matrix(
    tests: ColumnTests, columns: Ints, places: Ints, scores: Array, scale: float
) -> xgboost.DMatrix:
    """Return the codes of the tested rows at `places`, labelled with their scores over `scale`."""
    on_device = tests.backend.asarray(places.astype(np.int32))
    codes = tests.table.gather(columns, tests.indices[on_device]).T
    labels = scores[:, on_device].T * (1 / scale)  # A division would be one more CuPy kernel.
    return xgboost.DMatrix(
        codes,
        labels,
        weight=tests.weights[on_device],
        missing=MISSING_CODE,
        nthread=tests.backend.n_threads,
    )


def _predict(booster: xgboost.Booster, tests: ColumnTests, columns: Ints, n_outputs: int) -> Array:
    """Return the booster's predictions from `columns`, as tested rows x outputs on the device."""
    predictions = tests.backend.xp.empty((tests.n_rows, n_outputs), np.float32)
    height = max(1, _BLOCK_CELLS // len(columns))
    for first in range(0, tests.n_rows, height):
        block = slice(first, first + height)
        codes = tests.table.gather(columns, tests.indices[block]).T
        of_block = booster.inplace_predict(codes, missing=MISSING_CODE)
        predictions[block] = of_block.reshape(len(codes), -1)
    return predictions
