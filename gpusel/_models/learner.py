"""What the engine and the importances ask of a learner and of its fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import xgboost

from gpusel._backend.base import Backend
from gpusel._log import RunLog
from gpusel._plan import Layout
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._types import Array, Floats


@dataclass(frozen=True)
class Design:
    """The design matrix of one trial, on some rows."""

    cells: Array  # slots x rows
    rows: RowSet
    start: Array | None = None  # rows x outputs: the margins that trees add to


@dataclass(frozen=True)
class BoosterView:
    """A booster, with what XGBoost must be told to read a matrix as it did in training."""

    booster: xgboost.Booster
    missing: float
    feature_types: Sequence[str] | None = None


class Fitted(Protocol):
    @property
    def model(self) -> Any:
        """The estimator; on the fast path, the booster."""

    @property
    def view(self) -> BoosterView | None:
        """The booster, where the model is XGBoost's."""

    @property
    def train(self) -> Design: ...

    def own_importances(self) -> Floats: ...

    def predict(self, matrix: Array) -> Array:
        """Rows x outputs, to be compared with `Target.expected`."""


class Learner(Protocol):
    model: Any  # unfitted

    def fit(
        self, layout: Layout, train: Design, held_out: Design | None, seed: int, log: RunLog
    ) -> Fitted: ...


def best_rounds(booster: xgboost.Booster) -> xgboost.Booster:
    """Leave out the rounds after the best one, as an estimator that stopped early does."""
    best = booster.attr("best_iteration")
    if best is None or int(best) + 1 >= booster.num_boosted_rounds():
        return booster
    return booster[: int(best) + 1]


def with_offset(predicted: Array, target: Target, rows: RowSet, backend: Backend) -> Array:
    """A model that started from an offset predicts without it."""
    if target.offset is None:
        return predicted
    offset = backend.asarray(rows.take(target.offset))
    return target.kind.shifted(backend.asarray(predicted), offset)


def training_weights(rows: RowSet, exposure: Array | None) -> Array | None:
    if exposure is None:
        return rows.weights
    return rows.take(exposure) * (1 if rows.weights is None else rows.weights)
