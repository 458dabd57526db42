"""What a small boosted model of some columns leaves of a response."""

from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE
from gpusel._backend.containers import row_means, to_host
from gpusel._models.learner import best_rounds
from gpusel._screens.histograms import ColumnTests
from gpusel._screens.tails import TINY
from gpusel._types import Array, Ints

_MAX_ROWS = 2**15
_HELD_OUT = 4  # one row in so many
_MAX_ROUNDS, _PATIENCE = 60, 2
_SETTINGS = {"max_depth": 6, "eta": 0.3, "min_child_weight": 10, "max_bin": 64, "base_score": 0}
_WORTH_TAKING_OFF = 0.98  # of the held-out loss
_BLOCK_CELLS = 2**24


def boosted_residual(tests: ColumnTests, columns: Ints, scores: Array) -> Array | None:
    """None if trees find nothing in `scores`, as when the columns' effects only add up."""
    backend, xp = tests.backend, tests.backend.xp
    places = np.arange(0, len(tests.indices), -(-len(tests.indices) // _MAX_ROWS))
    is_held_out = np.arange(len(places)) % _HELD_OUT == 0
    if not len(columns) or is_held_out.all():
        return None
    scale = to_host(row_means(scores * scores)).mean().item() ** 0.5 + TINY

    def matrix(some: Ints) -> xgboost.DMatrix:
        at = backend.asarray(some.astype(np.int32))
        codes, labels = (
            tests.table.gather(columns, tests.indices[at]).T,
            scores[:, at].T * (1 / scale),
        )
        options = {"missing": MISSING_CODE, "nthread": backend.n_threads}
        return xgboost.DMatrix(codes, labels, weight=tests.weights[at], **options)

    held_out, losses = matrix(places[is_held_out]), dict[str, Any]()
    booster = xgboost.train(
        _SETTINGS | {"device": backend.name, "nthread": backend.n_threads},
        matrix(places[~is_held_out]),
        _MAX_ROUNDS,
        evals=[(held_out, "held_out")],
        evals_result=losses,
        early_stopping_rounds=_PATIENCE,
        verbose_eval=False,
    )
    labels = held_out.get_label().reshape(held_out.num_row(), -1)
    before = np.average((labels**2).mean(axis=1), weights=held_out.get_weight())
    if min(losses["held_out"]["rmse"]) ** 2 > _WORTH_TAKING_OFF * before:
        return None
    booster, step = best_rounds(booster), max(1, _BLOCK_CELLS // len(columns))
    predicted = xp.empty(scores.shape[::-1], np.float32)
    for first in range(0, len(predicted), step):
        codes = tests.table.gather(columns, tests.indices[first : first + step]).T
        block = booster.inplace_predict(codes, missing=MISSING_CODE)
        predicted[first : first + step] = block.reshape(len(codes), -1)
    return scores - scale * predicted.T
