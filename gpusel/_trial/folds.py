"""Trials that train on a fold and score its held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.containers import to_host
from gpusel._log import RunLog
from gpusel._models.binned import FittedBooster
from gpusel._models.estimator import FittedEstimator
from gpusel._models.explainers import reduced
from gpusel._models.learner import Design, Fitted, with_offset
from gpusel._models.libraries import stops_early
from gpusel._models.linear_start import LinearStart, fit_linear_start, most_rows
from gpusel._models.link import Link, link_of
from gpusel._models.loss_rise import loss_rises
from gpusel._models.shap_sums import Explain
from gpusel._plan import Layout, Outcome, Plan, Purpose
from gpusel._probes.design import lay_out
from gpusel._probes.draws import Draws, draws_for
from gpusel._table.row_set import RowSet
from gpusel._table.terms import TermMaker, together
from gpusel._target.target import HeldOut
from gpusel._trial.scoring import Scorer
from gpusel._trial.trials import Trials
from gpusel._types import Array, Floats, Ints

_REMEMBERED_ROWS = 2**20


class FoldModel(NamedTuple):
    layout: Layout
    fitted: Fitted
    start: LinearStart | None
    watched: RowSet | None


@dataclass(frozen=True)
class FoldTrials(Trials):
    """Every set of columns meets the same folds, samples and seeds, so that scores pair up."""

    scoring: Any = None

    def run(self, plan: Plan, log: RunLog) -> Outcome:
        """With SHAP, a column's importance is the rise in held-out loss without its value."""
        fold = self._fold_of(plan)
        try:
            model, held_out = self.fit(replace(plan, index=fold), log), self.held_out(fold)
        except Exception as error:  # a user's model may raise anything
            has_worked = plan.index >= self.splitter.n_splits
            if self.training.is_own or not has_worked or isinstance(error, MemoryError):
                raise
            return Outcome(np.zeros(len(plan.columns)), np.empty(0), failure=str(error).strip())
        with log.stage("explain"):
            design = self.design(model, held_out)
            predicted = self.predicted(model, design)
            score = self._scorer.score(predicted, held_out)
            draws = draws_for(self.table.backend, self.seeds, fold, Purpose.EXPLAIN_ROWS)
            rows = self.sampler.sample(held_out, self.explain_rows, draws)
            if rows is not held_out:
                design = self.design(model, rows)
                predicted = self.predicted(model, design)
            if self.importance.measure == "shap":
                scores = self._loss_rises(model, design, predicted, log)
            else:
                rng = self.seeds.rng(fold, Purpose.PERMUTATION)
                scores = self.importance.score(
                    model.fitted, design, self.target, self.table.backend, rng, log
                )
        return Outcome(scores[model.layout.real_slots], np.empty(0), score)

    def score(self, plan: Plan, log: RunLog) -> float:
        rows = self.held_out(plan.index)
        if not plan.columns:
            predicted = self.mean_predictions(plan.index)
        elif self.training.n_pairs:
            predicted = self._by_committee(plan, log)
        else:
            predicted = self.predict(self.fit(plan, log), rows)
        return self._scorer.score(predicted, rows)

    def linear_score(self, plan: Plan) -> float:
        """That of the ridge fit, without any tree."""
        if not plan.columns:
            return self._scorer.score(self.mean_predictions(plan.index), self.held_out(plan.index))
        train, rows = self._split(plan.index)
        draws = draws_for(self.table.backend, self.seeds, plan.index, Purpose.TRAIN_ROWS)
        start = self._linear_start(self.table.usable[list(plan.columns)], train, draws)
        predicted = self._link.predictions(start.margins(rows.indices).astype(np.float64))
        return self._scorer.score(
            with_offset(predicted, self.target, rows, self.table.backend), rows
        )

    def held_out(self, fold: int) -> RowSet:
        return self._split(fold)[1]

    def mean_predictions(self, fold: int) -> Array:
        """Those of a model without columns."""
        train, rows = self._split(fold)
        known, unseen = self._scorer.part(train), self._scorer.part(rows)
        weights = _loss_weights(known)[:, None]
        mean = (weights * known.expected).sum(axis=0) / weights.sum()
        if self.target.offset is not None:  # it holds the intercept
            mean = 0 * mean + 1 / max(len(mean), 2)
        return with_offset(0 * unseen.expected + mean, self.target, rows, self.table.backend)

    def fit(self, plan: Plan, log: RunLog, member: int = 0, linear: bool = True) -> FoldModel:
        """Each member of a committee has its own seeds, and stops on other rows."""
        index, start = plan.index + member * self.splitter.n_splits, None
        with log.stage("probes"):
            layout = lay_out(replace(plan, index=index), self.table, self.seeds)
            draws = draws_for(self.table.backend, self.seeds, index, Purpose.TRAIN_ROWS)
            rows = whole = self._split(plan.index)[0]
            watched = None
            if self._stops_early:
                rows, watched = self._inner_split(plan.index, index)
                most = self.train_rows and -(-self.train_rows // (4 if self.training.is_own else 1))
                watched = self.sampler.sample(watched, most, draws)
            rows = self.sampler.sample(rows, self.train_rows, draws)
        with log.stage("train"):
            if linear and self.training.linear_start:
                # A committee weighs its members by the watched rows, so it must not learn those.
                seen = rows if self.training.n_pairs else whole
                start = self._linear_start(layout.sources, seen, draws)
        with log.stage("probes"):
            train = self._design("train", layout, start, rows)
            other = self._design("other", layout, start, watched) if watched else None
        seed = self.seeds.integer(index, Purpose.MODEL)
        return FoldModel(layout, self.learner.fit(layout, train, other, seed, log), start, watched)

    def predict(self, model: FoldModel, rows: RowSet) -> Array:
        return self.predicted(model, self.design(model, rows))

    def _fold_of(self, plan: Plan) -> int:
        return plan.index % self.splitter.n_splits if plan.fold is None else plan.fold

    def _linear_start(self, columns: Ints, rows: RowSet, draws: Draws) -> LinearStart:
        maker = TermMaker(self.table, np.sort(columns))
        terms = together(maker.numbers(), maker.levels())
        most = min(filter(None, [most_rows(len(terms.columns)), self.train_rows]))
        return fit_linear_start(
            self.table, self.target, terms, self.sampler.sample(rows, most, draws), self._link
        )

    def _by_committee(self, plan: Plan, log: RunLog) -> Array:
        """Pairs of models, with a linear start and without, mixed as their watched rows say."""
        held_out, n_pairs = self.held_out(plan.index), self.training.n_pairs
        plain: Array = 0
        leads: Array = 0
        agreement = size = 0.0
        for member in range(n_pairs):
            pair = [self.fit(plan, log, member, linear) for linear in (False, True)]
            first, second = (self.predict(each, held_out) for each in pair)
            plain, leads, watched = plain + first, leads + second - first, pair[0].watched
            assert watched is not None
            first, second = (self.predict(each, watched) for each in pair)
            part = self._scorer.part(watched)
            lead = (second - first) * _loss_weights(part)[:, None]
            agreement += float((lead * (part.expected - first)).sum())
            size += float((lead * (second - first)).sum())
        return (plain + min(max(agreement / (size or 1), 0), 1) * leads) / n_pairs

    def design(self, model: FoldModel, rows: RowSet) -> Design:
        return self._design("other", model.layout, model.start, rows)

    def _design(
        self, buffer: str, layout: Layout, start: LinearStart | None, rows: RowSet
    ) -> Design:
        design = self.writer.write(buffer, 0, layout, rows)
        return replace(design, start=start and start.margins(rows.indices))

    @cached_property
    def _link(self) -> Link:
        return link_of(self.learner.model, self.target)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.target, self.table.backend, self.scoring)

    def _split(self, fold: int) -> tuple[RowSet, RowSet]:
        train, held_out = self._outer_split(fold)
        assert held_out is not None
        return train, held_out

    @cached_property
    def _stops_early(self) -> bool:
        return stops_early(self.training.model)

    @cached_property
    def _outer_split(self) -> Callable[[int], tuple[RowSet, RowSet | None]]:
        """Every size meets the same splits, so a small table's are all remembered."""
        return lru_cache(max(_REMEMBERED_ROWS // len(self.target), 1))(self.splitter.split)

    @cached_property
    def _inner_split(self) -> Callable[[int, int], tuple[RowSet, RowSet]]:
        splitter, outer = self.splitter, self._outer_split
        remembering = lru_cache(_REMEMBERED_ROWS // len(self.target))
        return remembering(lambda fold, index: splitter.for_early_stopping(outer(fold)[0], index))

    def predicted(self, of: FoldModel, design: Design) -> Array:
        """In the shape of `Target.expected`."""
        fitted = of.fitted
        model, rows, matrix = fitted.model, self.target, design.cells.T
        has_only_margins = hasattr(model, "decision_function") > hasattr(model, "predict_proba")
        if rows.classes and has_only_margins:
            assert isinstance(fitted, FittedEstimator)
            margins = to_host(model.decision_function(fitted.model_input(matrix))).reshape(
                len(matrix), -1
            )
            predicted = special.expit(margins.astype(float))
        elif isinstance(fitted, FittedBooster):
            predicted = fitted.predict(matrix, design.start)
        else:
            predicted = fitted.predict(matrix)
        predicted = with_offset(
            self.table.backend.asarray(predicted, np.float64),
            self.target,
            design.rows,
            self.table.backend,
        )
        if predicted.shape[1] == rows.expected.shape[1]:
            return predicted
        if rows.classes:  # both chances of a pair of classes
            return predicted[:, -1:]
        return predicted.mean(axis=1, keepdims=True)  # several quantiles

    def _loss_rises(
        self, model: FoldModel, design: Design, predicted: Array, log: RunLog
    ) -> Floats:
        (layout, fitted, start, _), rows, backend = model, self.target, self.table.backend
        part, link = self._scorer.part(design.rows), self._link
        truth = part.expected
        if isinstance(fitted, FittedEstimator) and len(rows.classes) == 1 < truth.shape[1]:
            known = backend.asarray(np.unique(fitted.train.rows.take(rows.values)))  # its outputs
            predicted, truth = predicted[:, known], truth[:, known]
        weights, leaders = _loss_weights(part), self.writer.leaders[layout.sources]

        def linear_part(chunk: slice) -> Array:
            assert design.rows.indices is not None
            return start.shap_values(design.rows.indices[chunk], layout.sources) if start else 0

        def reduce(explain: Explain) -> Floats:
            given = design.cells.T, predicted, truth, weights, link, leaders
            return loss_rises(explain, *given, linear_part, self.kept[layout.sources])

        rises, explainer = reduced(self.importance.explainer, fitted, backend, reduce)
        log.explainers.add(explainer)
        return rises


def _loss_weights(part: HeldOut) -> Array:
    return part.weights if part.exposure is None else part.weights * part.exposure


class ScoreTrials(FoldTrials):
    """They explain nothing."""

    def run(self, plan: Plan, log: RunLog) -> Outcome:
        fold = replace(plan, index=self._fold_of(plan))
        return Outcome(np.empty(0), np.empty(0), self.score(fold, log))
