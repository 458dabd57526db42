"""Scores predictions on held-out rows."""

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
from gpusel._target.target import HeldOut, Target
from gpusel._types import Array

NO_FOLD_SCORED = (
    "No fold can be scored: each has one class or value among its held-out rows. Use fewer folds, "
    "or another scoring."
)


@dataclass(frozen=True)
class Scorer:
    target: Target
    backend: Backend
    scoring: Any

    def part(self, rows: RowSet) -> HeldOut:
        expected, *others = (None if each is None else rows.take(each) for each in self._on_device)
        assert expected is not None
        ones = self.backend.xp.ones(len(expected), np.float64)
        weights = ones if rows.weights is None else rows.weights
        return HeldOut._make([expected, weights, *others, self.target.scaling])

    def score(self, predicted: Array, held_out: RowSet) -> float:
        """NaN where the rows leave the task's own score undefined."""
        rows, part = self.target, self.part(held_out)
        kind = rows.kind
        if self.scoring is None:
            defined = [each for each in kind.score(predicted, part) if each is not None]
            return float(np.mean(defined)) if defined else np.nan
        # A scorer wants a model and its input: it gets the predictions, and a reader of them.
        truth, predicted = map(to_host, kind.in_callers_terms(predicted, part))
        model = _Classifier(rows.classes) if rows.classes else _Regressor()
        truth = _flat(held_out.take(rows.labels) if rows.classes else truth)
        weighted = {} if held_out.weights is None else {"sample_weight": to_host(held_out.weights)}
        return float(get_scorer(self.scoring)(model, predicted, truth, **weighted))

    @cached_property
    def _on_device(self) -> list[Array | None]:
        rows = self.target
        columns = rows.expected, rows.observed, rows.exposure, rows.removed, rows.groups
        return [None if each is None else self.backend.asarray(each) for each in columns]


def score_name(scoring: Any, task: str) -> str:
    if scoring is None:
        return target_kind(task).score_name
    return scoring if isinstance(scoring, str) else "score"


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
