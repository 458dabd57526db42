"""Scores predictions of held-out rows. Larger is better."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from gpusel._backend.containers import array_module, to_host
from gpusel._table.rows import CLASSIFICATION, Rows
from gpusel._table.table import Table
from gpusel._trial.samples import RowSet
from gpusel._types import Array

NO_FOLD_SCORED = (
    "No fold can be scored: each has one class or value among its held-out rows. Use fewer folds, "
    "or another scoring."
)


def score_name(scoring: Any, task: str) -> str:
    if scoring is None:
        return "AUC" if task == CLASSIFICATION else "R2"
    return scoring if isinstance(scoring, str) else "score"


@dataclass(frozen=True)
class Scorer:
    table: Table
    scoring: Any

    @cached_property
    def expected(self) -> Array:
        return self.table.backend.asarray(self.table.rows.expected)

    def weights(self, rows: RowSet) -> Array:
        ones = self.table.backend.xp.ones(len(rows.take(self.expected)), np.float64)
        return ones if rows.weights is None else rows.weights

    def score(self, predicted: Array, held_out: RowSet) -> float:
        """NaN where the rows leave the task's own score undefined."""
        rows = self.table.rows
        if self.scoring is not None:
            return _by_scikit_learn(self.scoring, to_host(predicted), rows, held_out)
        truth, weights = held_out.take(self.expected), self.weights(held_out)
        score = _auc if rows.task == CLASSIFICATION else _r2
        scores = [score(predicted[:, at], truth[:, at], weights) for at in range(truth.shape[1])]
        defined = [each for each in scores if each is not None]
        return float(np.mean(defined)) if defined else np.nan


def _auc(predicted: Array, positive: Array, weights: Array) -> float | None:
    xp = array_module(predicted)
    order = xp.argsort(predicted)
    rising, ones, zeros = (
        predicted[order],
        (weights * positive)[order],
        (weights * ~positive)[order],
    )
    below = xp.concatenate([xp.zeros(1, np.float64), xp.cumsum(zeros)])
    beaten = sum(below[xp.searchsorted(rising, rising, side=side)] for side in ("left", "right"))
    pairs = float(ones.sum() * below[-1])
    return float((ones * beaten).sum()) / 2 / pairs if pairs else None


def _r2(predicted: Array, truth: Array, weights: Array) -> float | None:
    if truth.min() == truth.max():
        return None
    spread = truth - (weights * truth).sum() / weights.sum()
    return 1 - float((weights * (truth - predicted) ** 2).sum() / (weights * spread**2).sum())


def _by_scikit_learn(scoring: Any, predicted: Any, rows: Rows, held_out: RowSet) -> float:
    """A scorer wants a model and its input: it gets the predictions, and a reader of them."""
    labels, model = held_out.take(rows.labels), _Classifier(rows.classes)
    if rows.task != CLASSIFICATION:
        offset, scale = rows.scaling
        labels, predicted, model = labels * scale + offset, predicted * scale + offset, _Regressor()
    weighted = {} if held_out.weights is None else {"sample_weight": to_host(held_out.weights)}
    return float(get_scorer(scoring)(model, predicted, _flat(labels), **weighted))


def _flat(outputs: Any) -> Any:
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


class _Regressor(RegressorMixin, BaseEstimator):
    def predict(self, predicted: Any) -> Any:
        return _flat(predicted)


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: tuple[Any, ...]) -> None:
        self.classes = classes

    @property
    def classes_(self) -> Any:
        return self.classes[0] if len(self.classes) == 1 else list(self.classes)

    def predict_proba(self, predicted: Any) -> Any:
        chances = self._by_output(predicted)
        return chances[0] if len(chances) == 1 else chances

    def predict(self, predicted: Any) -> Any:
        pairs = zip(self.classes, self._by_output(predicted), strict=True)
        return _flat(np.column_stack([known[each.argmax(axis=1)] for known, each in pairs]))

    def _by_output(self, predicted: Any) -> list[Any]:
        ends = np.cumsum([len(known) if len(known) > 2 else 1 for known in self.classes])
        parts = np.split(predicted, ends[:-1], axis=1)
        parts = [np.hstack([1 - each, each]) if each.shape[1] == 1 else each for each in parts]
        return [each / each.sum(axis=1, keepdims=True) for each in parts]
