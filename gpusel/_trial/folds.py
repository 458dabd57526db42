"""Trials that train on a fold and score its held-out rows."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from gpusel._backend.containers import to_host
from gpusel._log import RunLog
from gpusel._models.estimator import FittedEstimator
from gpusel._models.explainers import reduced
from gpusel._models.learner import Fitted, with_offset
from gpusel._models.loss_rise import link_of, loss_rises
from gpusel._models.shap_sums import Explain
from gpusel._plan import Layout, Outcome, Plan, Purpose
from gpusel._probes.design import lay_out
from gpusel._probes.draws import draws_for
from gpusel._table.fit_table import Design, FitTable
from gpusel._table.row_data import HeldOut, RowSet
from gpusel._table.targets import target_kind
from gpusel._trial.trials import Trials
from gpusel._types import Array, Floats

NO_FOLD_SCORED = (
    "No fold can be scored: each has one class or value among its held-out rows. Use fewer folds, "
    "or another scoring."
)


@dataclass(frozen=True)
class Scorer:
    table: FitTable
    scoring: Any

    def part(self, rows: RowSet) -> HeldOut:
        expected, *others = (None if each is None else rows.take(each) for each in self._on_device)
        assert expected is not None
        ones = self.table.backend.xp.ones(len(expected), np.float64)
        weights = ones if rows.weights is None else rows.weights
        return HeldOut._make([expected, weights, *others, self.table.rows.scaling])

    def score(self, predicted: Array, held_out: RowSet) -> float:
        """NaN where the rows leave the task's own score undefined."""
        rows, part = self.table.rows, self.part(held_out)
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
        rows = self.table.rows
        columns = rows.expected, rows.observed, rows.exposure, rows.removed, rows.groups
        return [None if each is None else self.table.backend.asarray(each) for each in columns]


@dataclass(frozen=True)
class FoldTrials(Trials):
    """Every set of columns meets the same folds, samples and seeds, so that scores pair up."""

    scoring: Any = None

    def run(self, plan: Plan, log: RunLog) -> Outcome:
        """With SHAP, a column's importance is the rise in held-out loss without its value."""
        fold = plan.index % self.splitter.n_splits
        layout, fitted, held_out = self._fit(replace(plan, index=fold), log)
        with log.stage("explain"):
            predicted = self._predicted(fitted, held_out)
            score = self._scorer.score(predicted, held_out.rows)
            draws = draws_for(self.table.backend, self.seeds, fold, Purpose.EXPLAIN_ROWS)
            rows = self.sampler.sample(held_out.rows, self.explain_rows, draws)
            if rows is not held_out.rows:
                held_out = self.writer.write("other", fold, layout, rows)
                predicted = self._predicted(fitted, held_out)
            if self.importance.measure == "shap":
                scores = self._loss_rises(fitted, layout, held_out, predicted, log)
            else:
                rng = self.seeds.rng(fold, Purpose.PERMUTATION)
                scores = self.importance.score(fitted, held_out, self.table, rng, log)
        return Outcome(scores[layout.real_slots], np.empty(0), score)

    def score(self, plan: Plan, log: RunLog) -> float:
        """Without columns, that of the training rows' mean."""
        if plan.columns:
            _, fitted, held_out = self._fit(plan, log)
            return self._scorer.score(self._predicted(fitted, held_out), held_out.rows)
        train, rows = self._split(plan.index)
        known, unseen = self._scorer.part(train), self._scorer.part(rows)
        weights = _loss_weights(known)[:, None]
        mean = (weights * known.expected).sum(axis=0) / weights.sum()
        if self.table.rows.offset is not None:  # it holds the intercept
            mean = 0 * mean + 1 / max(len(mean), 2)
        return self._scorer.score(with_offset(0 * unseen.expected + mean, self.table, rows), rows)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.table, self.scoring)

    def _split(self, fold: int) -> tuple[RowSet, RowSet]:
        train, held_out = self.splitter.split(fold)
        assert held_out is not None
        return train, held_out

    def _fit(self, plan: Plan, log: RunLog) -> tuple[Layout, Fitted, Design]:
        fold, watched = plan.index, None
        with log.stage("probes"):
            layout = lay_out(plan, self.table, self.seeds)
            write = partial(self.writer.write, index=fold, layout=layout)
            rows, held_out = self._split(fold)
            draws = draws_for(self.table.backend, self.seeds, fold, Purpose.TRAIN_ROWS)
            if self.stops_early:
                rows, inner = self.splitter.for_early_stopping(rows, fold)
                watched = write("other", row_set=self.sampler.sample(inner, self.train_rows, draws))
            train = write("train", row_set=self.sampler.sample(rows, self.train_rows, draws))
        seed = self.seeds.integer(fold, Purpose.MODEL)
        fitted = self.learner.fit(layout, train, watched, seed, log)
        return layout, fitted, write("other", row_set=held_out)

    def _predicted(self, fitted: Fitted, design: Design) -> Array:
        """In the shape of `RowData.expected`."""
        model, rows, matrix = fitted.model, self.table.rows, design.cells.T
        has_only_margins = hasattr(model, "decision_function") > hasattr(model, "predict_proba")
        if rows.classes and has_only_margins:
            assert isinstance(fitted, FittedEstimator)
            margins = to_host(model.decision_function(fitted.model_input(matrix))).reshape(
                len(matrix), -1
            )
            predicted = special.expit(margins.astype(float))
        else:
            predicted = fitted.predict(matrix)
        predicted = with_offset(
            self.table.backend.asarray(predicted, np.float64), self.table, design.rows
        )
        if predicted.shape[1] == rows.expected.shape[1]:
            return predicted
        if rows.classes:  # both chances of a pair of classes
            return predicted[:, -1:]
        return predicted.mean(axis=1, keepdims=True)  # several quantiles

    def _loss_rises(
        self, fitted: Fitted, layout: Layout, design: Design, predicted: Array, log: RunLog
    ) -> Floats:
        rows, backend = self.table.rows, self.table.backend
        part, link = self._scorer.part(design.rows), link_of(self.learner.model, rows)
        truth = part.expected
        if isinstance(fitted, FittedEstimator) and len(rows.classes) == 1 < truth.shape[1]:
            known = backend.asarray(np.unique(fitted.train.rows.take(rows.target)))  # its outputs
            predicted, truth = predicted[:, known], truth[:, known]
        weights, leaders = _loss_weights(part), self.writer.leaders[layout.sources]

        def reduce(explain: Explain) -> Floats:
            return loss_rises(explain, design.cells.T, predicted, truth, weights, link, leaders)

        rises, explainer = reduced(self.importance.explainer, fitted, backend, reduce)
        log.explainers.add(explainer)
        return rises


def _loss_weights(part: HeldOut) -> Array:
    return part.weights if part.exposure is None else part.weights * part.exposure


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
