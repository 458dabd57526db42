"""Scores predictions on held-out rows, by the task's own score or by the user's `scoring`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._table.row_set import RowSet
from gpusel._target import target_kind
from gpusel._target.held_out import HeldOut
from gpusel._target.target import Target
from gpusel._types import Array

NO_FOLD_SCORED = (
    "No fold can be scored: each has one class or value among its held-out rows. Use fewer folds, "
    "or another scoring."
)


@dataclass(frozen=True)
class Scorer:
    """Compares predictions with one target. A larger score is better."""

    target: Target
    backend: Backend
    scoring: Any  # A scikit-learn scorer or its name, or None for the task's own score.

    def truth_of(self, rows: RowSet) -> HeldOut:
        """Return what is known of the target on `rows`, on the backend's device."""
        arrays: dict[str, Any] = {
            name: None if values is None else rows.take(values)
            for name, values in self._arrays_on_device.items()
        }
        weights = rows.weights
        if weights is None:
            weights = self.backend.xp.ones(len(arrays["expected"]), np.float64)
        return HeldOut(weights=weights, scaling=self.target.scaling, **arrays)

    def score(self, predicted: Array, held_out: RowSet) -> float:
        """Return the score of rows x outputs predictions for the rows `held_out`.

        The task's own score is the mean over the outputs for which these rows define it, and NaN
        if they define it for none.
        """
        if self.scoring is not None:
            return self._users_score(predicted, held_out)
        scores = self.target.kind.score(predicted, self.truth_of(held_out))
        defined = [score for score in scores if score is not None]
        return float(np.mean(defined)) if defined else np.nan

    def _users_score(self, predicted: Array, held_out: RowSet) -> float:
        """Call the user's scorer, on the host and in the user's own units and labels.

        A scorer wants a model and its input. It gets the predictions as the input, and a stand-in
        for a model that hands them back.
        """
        target = self.target
        if target.gaps is not None:
            raise ValueError(
                "A scorer cannot leave out the gaps in the targets. Leave scoring at its default, "
                "which does, or drop the rows that have a gap."
            )
        truth = self.truth_of(held_out)
        y, predicted = map(to_host, target.kind.in_callers_terms(predicted, truth))
        if target.classes:
            y = held_out.take(target.labels)

        model = _Classifier(target.classes) if target.classes else _Regressor()
        keywords = {} if held_out.weights is None else {"sample_weight": to_host(held_out.weights)}
        return float(get_scorer(self.scoring)(model, predicted, _squeezed(y), **keywords))

    @cached_property
    def _arrays_on_device(self) -> dict[str, Array | None]:
        """The fields of `HeldOut` that come from the target, for every row."""
        arrays = {
            "expected": self.target.expected,
            "observed": self.target.observed,
            "exposure": self.target.exposure,
            "removed": self.target.removed,
            "groups": self.target.groups,
            "gaps": None if self.target.gaps is None else self.target.gaps_in(slice(None)),
        }
        return {
            name: None if values is None else self.backend.asarray(values)
            for name, values in arrays.items()
        }


def loss_weights(truth: HeldOut) -> Array:
    """Return each row's weight in the loss: its own weight, times its exposure if it has one."""
    return truth.weights if truth.exposure is None else truth.weights * truth.exposure


def score_name(scoring: Any, task: str) -> str:
    """Return what summaries and plots call the score."""
    if scoring is None:
        return target_kind(task).score_name
    return scoring if isinstance(scoring, str) else "score"


def _squeezed(outputs: Any) -> Any:
    """Return rows x outputs as scikit-learn takes it, which is a vector if there is one output."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


class _Regressor(RegressorMixin, BaseEstimator):
    """A stand-in for a fitted regressor, whose input is its own predictions."""

    def predict(self, predicted: Any) -> Any:
        return _squeezed(predicted)


class _Classifier(ClassifierMixin, BaseEstimator):
    """A stand-in for a fitted classifier, whose input is its own probabilities.

    They are laid out like `Target.expected`. `classes` holds the classes of each target column.
    """

    def __init__(self, classes: tuple[Any, ...]) -> None:
        self.classes = classes

    @property
    def classes_(self) -> Any:
        return self.classes[0] if len(self.classes) == 1 else list(self.classes)

    def predict_proba(self, predicted: Any) -> Any:
        by_column = self._probabilities_by_column(predicted)
        return by_column[0] if len(by_column) == 1 else by_column

    def predict(self, predicted: Any) -> Any:
        by_column = self._probabilities_by_column(predicted)
        labels = [
            classes[probabilities.argmax(axis=1)]
            for classes, probabilities in zip(self.classes, by_column, strict=True)
        ]
        return _squeezed(np.column_stack(labels))

    def _probabilities_by_column(self, predicted: Any) -> list[Any]:
        """Return for each target column a rows x classes matrix, whose rows add up to 1."""
        # Of a pair of classes, only the second has a column in `predicted`.
        widths = [len(classes) if len(classes) > 2 else 1 for classes in self.classes]
        by_column = []
        for block in np.split(predicted, np.cumsum(widths)[:-1], axis=1):
            probabilities = np.hstack([1 - block, block]) if block.shape[1] == 1 else block
            by_column.append(probabilities / probabilities.sum(axis=1, keepdims=True))
        return by_column
