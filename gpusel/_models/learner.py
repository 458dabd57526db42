"""What trials and importances ask of a learner, and of the model that it fits.

A trial trains on a *design matrix*, which holds real columns and probes in a shuffled order. A
*slot* is a position in that order, and the trial's `Layout` tells which column lies in each slot.
"""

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

    cells: Array  # Slots x rows.
    rows: RowSet
    start: Array | None = None  # Rows x outputs: the margins that the trees add to.


@dataclass(frozen=True)
class BoosterView:
    """A booster, with what XGBoost must be told to read a matrix as it did in training."""

    booster: xgboost.Booster
    missing: float
    feature_types: Sequence[str] | None = None


class Fitted(Protocol):
    """A model that was trained on one trial's design matrix."""

    @property
    def model(self) -> Any:
        """The fitted estimator, or the bare booster if it was trained on byte codes."""

    @property
    def view(self) -> BoosterView | None:
        """The booster, or None if the model is not XGBoost's."""

    @property
    def train(self) -> Design:
        """The design matrix that the model was trained on."""

    def own_importances(self) -> Floats:
        """Return the importance that the model itself gives to each slot."""

    def predict(self, matrix: Array) -> Array:
        """Return predictions for a rows x slots matrix.

        They are rows x outputs, to be compared with `Target.expected`.
        """


class Learner(Protocol):
    """Trains a fresh model for each trial."""

    model: Any  # It stays unfitted.

    def fit(
        self, layout: Layout, train: Design, held_out: Design | None, seed: int, log: RunLog
    ) -> Fitted:
        """Train a model on `train`. One that stops early watches its loss on `held_out`."""


def best_rounds(booster: xgboost.Booster) -> xgboost.Booster:
    """Leave out the rounds after the best one, as an estimator that stopped early does."""
    best_iteration = booster.attr("best_iteration")
    if best_iteration is None:
        return booster
    n_rounds = int(best_iteration) + 1
    return booster if n_rounds >= booster.num_boosted_rounds() else booster[:n_rounds]


def with_offset(predicted: Array, target: Target, rows: RowSet, backend: Backend) -> Array:
    """Apply the target's offset, if it has one, to the predictions for `rows`.

    A model that started from an offset predicts without it.
    """
    if target.offset is None:
        return predicted
    offset = backend.asarray(rows.take(target.offset))
    return target.kind.shifted(backend.asarray(predicted), offset)


def training_weights(rows: RowSet, exposure: Array | None) -> Array | None:
    """Return the weight of each of `rows` times its exposure, or None if there is neither.

    `exposure` has a value for every row of the table.
    """
    if exposure is None:
        return rows.weights
    return rows.take(exposure) * (1 if rows.weights is None else rows.weights)
