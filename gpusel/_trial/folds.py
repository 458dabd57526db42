"""Trials that train on the training rows of a fold, and are scored on its held-out rows.

A model that stops early must not see the rows that will score it. So the training rows are split
again, and the model watches its loss on the smaller part, the *watched* rows.
"""

import math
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
from gpusel._models.linear_start import LinearStart, fit_linear_start, max_training_rows
from gpusel._models.link import Link, link_of
from gpusel._models.loss_rise import loss_rises
from gpusel._models.shap_sums import Explain
from gpusel._plan import Layout, Outcome, Plan, Purpose
from gpusel._probes.design import lay_out
from gpusel._probes.draws import Draws
from gpusel._table.row_set import RowSet
from gpusel._table.terms import TermMaker, Terms, merge_by_column
from gpusel._target.target import Target
from gpusel._trial.scoring import Scorer, loss_weights
from gpusel._trial.trials import Trials
from gpusel._types import Array, Floats, Ints

# Under a limit on the training rows, gpusel's own learner watches one row for every so many. That
# is the proportion of the inner split itself, which holds out a fifth.
_TRAINED_ROWS_PER_WATCHED_ROW = 4

# The outer splits, and the inner ones, may each fill so much of the device's free memory. This
# changes no result.
_SHARE_OF_MEMORY_FOR_SPLITS = 1 / 32


class FoldModel(NamedTuple):
    """A model that was trained on one fold, with all that is needed to predict from it."""

    layout: Layout
    fitted: Fitted
    start: LinearStart | None  # The ridge fit that its trees add to.
    watched: RowSet | None  # The rows that it stopped early on.


@dataclass(frozen=True)
class FoldTrials(Trials):
    """Trials that also give a held-out score.

    Every set of columns meets the same folds, samples and seeds, so that their scores pair up. All
    predictions are rows x outputs, laid out like `Target.expected`.
    """

    scoring: Any = None  # See `Scorer`.

    def run(self, plan: Plan, log: RunLog) -> Outcome:
        """Train on one fold, and return the held-out score and each column's importance."""
        fold = self._fold_of(plan)
        try:
            model = self.fit(replace(plan, index=fold), log)
            held_out = self.held_out(fold)
        except Exception as error:  # A user's model may raise anything.
            # Such a model may fail on too few columns, once it has worked on the first set.
            has_worked_before = plan.index >= self.splitter.n_splits
            if self.training.is_own or not has_worked_before or isinstance(error, MemoryError):
                raise
            return Outcome(np.zeros(len(plan.columns)), np.empty(0), failure=str(error).strip())

        with log.stage("explain"):
            design = self.design(model, held_out)
            predicted = self.predict_design(model, design)
            score = self._scorer.score(predicted, held_out)

            draws = self._draws(fold, Purpose.EXPLAIN_ROWS)
            explained_rows = self.sampler.sample(held_out, self.explain_rows, draws)
            if explained_rows is not held_out:
                design = self.design(model, explained_rows)
                predicted = self.predict_design(model, design)

            if self.importance.measure == "shap":
                importances = self._loss_rises(model, design, predicted, log)
            else:
                importances = self._importances(model.fitted, design, self.target, fold, log)
        return Outcome(importances[model.layout.real_slots], np.empty(0), score=score)

    def score(self, plan: Plan, log: RunLog) -> float:
        """Return the held-out score of the plan's columns, on the fold that its index names."""
        held_out = self.held_out(plan.index)
        if not plan.columns:
            predicted = self.mean_predictions(plan.index)
        elif self.training.n_pairs:
            predicted = self._committee_predictions(plan, log)
        else:
            predicted = self.predict(self.fit(plan, log), held_out)
        return self._scorer.score(predicted, held_out)

    def linear_error(self, plan: Plan) -> float:
        """Return the held-out sum of squared errors of a ridge fit alone, without any tree."""
        train_rows, held_out = self._split(plan.index)
        if plan.columns:
            # Least squares take one step, where a link takes several. Only an offset needs one.
            link = Link.IDENTITY if self.target.offset is None else self._link
            draws = self._draws(plan.index, Purpose.TRAIN_ROWS)
            columns = self.table.usable[list(plan.columns)]
            start = self._fit_linear_start(columns, train_rows, draws, link)
            predicted = link.predictions(start.margins(held_out.indices).astype(np.float64))
            predicted = self._with_offset(predicted, held_out)
        else:
            predicted = self.mean_predictions(plan.index)

        truth = self._scorer.truth_of(held_out)
        residuals = truth.expected - predicted
        return float((loss_weights(truth)[:, None] * residuals * residuals).sum())

    def held_out(self, fold: int) -> RowSet:
        """Return the rows that a fold is scored on."""
        _, held_out = self._split(fold)
        return held_out

    def mean_predictions(self, fold: int) -> Array:
        """Return the held-out predictions of a model without columns: the training rows' mean."""
        train_rows, held_out = self._split(fold)
        train_truth = self._scorer.truth_of(train_rows)
        held_out_truth = self._scorer.truth_of(held_out)
        weights = loss_weights(train_truth)[:, None]
        mean = (weights * train_truth.expected).sum(axis=0) / weights.sum()

        # Here `0 * x + value` fills an array like x, with kernels that CuPy has compiled anyway.
        if self.target.offset is not None:
            # The offset holds the intercept, so all classes start out equally likely.
            mean = 0 * mean + 1 / max(len(mean), 2)
        return self._with_offset(0 * held_out_truth.expected + mean, held_out)

    def fit(self, plan: Plan, log: RunLog, member: int = 0, linear: bool = True) -> FoldModel:
        """Train a model on the plan's columns, and on the fold that its index names.

        Each `member` of a committee has its own seeds, and stops early on other rows. With
        ``linear=False``, the trees get no linear start even if the training has one.
        """
        fold = plan.index
        seed_index = fold + member * self.splitter.n_splits
        with log.stage("probes"):
            layout = lay_out(
                replace(plan, index=seed_index), self.table, self.seeds, self.training.is_faithful
            )
            draws = self._draws(seed_index, Purpose.TRAIN_ROWS)
            fold_rows, _ = self._split(fold)
            train_rows = fold_rows
            watched_rows = None
            if self._stops_early:
                train_rows, watched_rows = self._inner_split(fold, seed_index)
                watched_rows = self.sampler.sample(watched_rows, self._max_watched_rows, draws)
            train_rows = self.sampler.sample(train_rows, self.train_rows, draws)

        start = None
        with log.stage("train"):
            if linear and self.training.linear_start:
                # A committee weighs its members by the watched rows, so it must not learn those.
                linear_rows = train_rows if self.training.n_pairs else fold_rows
                start = self._fit_linear_start(layout.sources, linear_rows, draws, self._link)

        with log.stage("probes"):
            train = self._write_design("train", layout, start, train_rows)
            watched = None
            if watched_rows is not None:
                watched = self._write_design("other", layout, start, watched_rows)

        seed = self.seeds.integer(seed_index, Purpose.MODEL)
        fitted = self.learner.fit(layout, train, watched, seed, log)
        return FoldModel(layout, fitted, start, watched_rows)

    def design(self, model: FoldModel, rows: RowSet) -> Design:
        """Return the model's design matrix on `rows`. It lasts until the next one is written."""
        return self._write_design("other", model.layout, model.start, rows)

    def predict(self, model: FoldModel, rows: RowSet) -> Array:
        """Return the model's predictions for `rows`."""
        return self.predict_design(model, self.design(model, rows))

    def predict_design(self, model: FoldModel, design: Design) -> Array:
        """Return the model's predictions for a design matrix, as float64 on the device."""
        predicted = self.table.backend.asarray(
            _raw_predictions(model.fitted, design, self.target), np.float64
        )
        predicted = self._with_offset(predicted, design.rows)
        if predicted.shape[1] == self.target.expected.shape[1]:
            return predicted
        if self.target.classes:  # The model gave the probabilities of both classes of a pair.
            return predicted[:, -1:]
        return predicted.mean(axis=1, keepdims=True)  # It gave several quantiles.

    def _with_offset(self, predicted: Array, rows: RowSet) -> Array:
        return with_offset(predicted, self.target, rows, self.table.backend)

    def _write_design(
        self, buffer: str, layout: Layout, start: LinearStart | None, rows: RowSet
    ) -> Design:
        # The trial's index, here 0, would only seed probes, and these trials have none.
        design = self.writer.write(buffer, 0, layout, rows)
        return design if start is None else replace(design, start=start.margins(rows.indices))

    def _fit_linear_start(
        self, columns: Ints, rows: RowSet, draws: Draws, link: Link
    ) -> LinearStart:
        """Fit a ridge model to the values and levels of `columns`, on a sample of `rows`."""
        terms = self._linear_terms(tuple(np.sort(columns)))
        max_rows = max_training_rows(len(terms.columns))
        if self.train_rows:
            max_rows = min(max_rows, self.train_rows)
        sample = self.sampler.sample(rows, max_rows, draws)
        return fit_linear_start(self.table, self.target, terms, sample, link)

    def _committee_predictions(self, plan: Plan, log: RunLog) -> Array:
        """Return the held-out predictions of a committee, which stacks pairs of models.

        Each pair has a plain model and one with a linear start. The result is the mean of
        ``plain + share * (linear - plain)`` over the pairs. One share, from 0 to 1, is fitted by
        weighted least squares on the watched rows of all pairs.
        """
        held_out = self.held_out(plan.index)
        plain_sum: Array = 0
        difference_sum: Array = 0
        cross_product = 0.0  # Of the differences with the plain models' residuals.
        sum_of_squares = 0.0  # Of the differences.

        for member in range(self.training.n_pairs):
            plain_model = self.fit(plan, log, member, linear=False)
            linear_model = self.fit(plan, log, member, linear=True)

            plain = self.predict(plain_model, held_out)
            linear = self.predict(linear_model, held_out)
            plain_sum = plain_sum + plain
            difference_sum = difference_sum + linear - plain

            watched = plain_model.watched  # Both models of a pair watch the same rows.
            assert watched is not None
            plain = self.predict(plain_model, watched)
            linear = self.predict(linear_model, watched)
            truth = self._scorer.truth_of(watched)
            weighted_difference = (linear - plain) * loss_weights(truth)[:, None]
            cross_product += float((weighted_difference * (truth.expected - plain)).sum())
            sum_of_squares += float((weighted_difference * (linear - plain)).sum())

        share = min(max(cross_product / (sum_of_squares or 1), 0), 1)
        return (plain_sum + share * difference_sum) / self.training.n_pairs

    def _loss_rises(
        self, model: FoldModel, design: Design, predicted: Array, log: RunLog
    ) -> Floats:
        """Return for each slot how much the loss on `design` rises without its SHAP value."""
        backend = self.table.backend
        fitted = model.fitted
        sources = model.layout.sources
        truth = self._scorer.truth_of(design.rows)
        expected = truth.expected

        is_multiclass = len(self.target.classes) == 1 and expected.shape[1] > 1
        if is_multiclass and isinstance(fitted, FittedEstimator):
            # An estimator has SHAP values only for the classes that it was trained on.
            trained_classes = backend.asarray(fitted.trained_classes())
            predicted = predicted[:, trained_classes]
            expected = expected[:, trained_classes]

        weights = loss_weights(truth)
        leaders = self.writer.leaders[sources]  # The columns of a block share a leader.
        is_kept = self.kept[sources]

        def linear_shap(chunk: slice) -> Array:
            if model.start is None:
                return 0
            assert design.rows.indices is not None
            return model.start.shap_values(design.rows.indices[chunk], sources)

        def rises_by(explain: Explain) -> Floats:
            return loss_rises(
                explain,
                design.cells.T,
                predicted,
                expected,
                weights,
                self._link,
                leaders,
                linear_shap,
                is_kept,
            )

        rises, explainer = reduced(self.importance.explainer, fitted, backend, rises_by)
        log.explainers.add(explainer)
        return rises

    def _fold_of(self, plan: Plan) -> int:
        """Return the fold that a rule's plan names. Without one, the folds take turns."""
        return plan.index % self.splitter.n_splits if plan.fold is None else plan.fold

    def _split(self, fold: int) -> tuple[RowSet, RowSet]:
        train_rows, held_out = self._outer_split(fold)
        assert held_out is not None
        return train_rows, held_out

    @cached_property
    def _outer_split(self) -> Callable[[int], tuple[RowSet, RowSet | None]]:
        """A function from a fold to its training rows and its held-out rows.

        Every set of columns meets the same splits, so as many are cached as there is room for.
        """
        return lru_cache(max(self._n_cached_splits, 1))(self.splitter.split)

    @cached_property
    def _inner_split(self) -> Callable[[int, int], tuple[RowSet, RowSet]]:
        """A function from a fold and a seed's index to the rows to train on and those to watch."""
        # If the function held `self`, the cycle would keep the trials' buffers alive for longer.
        splitter = self.splitter
        outer_split = self._outer_split

        @lru_cache(self._n_cached_splits)
        def inner_split(fold: int, seed_index: int) -> tuple[RowSet, RowSet]:
            train_rows, _ = outer_split(fold)
            return splitter.for_early_stopping(train_rows, seed_index)

        return inner_split

    @cached_property
    def _linear_terms(self) -> Callable[[tuple[int, ...]], Terms]:
        """A function from sorted columns to their terms. All folds of a set share them."""
        table = self.table

        @lru_cache(1)
        def linear_terms(columns: tuple[int, ...]) -> Terms:
            maker = TermMaker(table, np.array(columns))
            return merge_by_column(maker.numbers(), maker.levels())

        return linear_terms

    @cached_property
    def _n_cached_splits(self) -> int:
        """A split holds an int32 for each row, and the rows' weights."""
        weights = self.target.weights
        split_bytes = 4 * len(self.target) + (0 if weights is None else weights.nbytes)
        return int(_SHARE_OF_MEMORY_FOR_SPLITS * self.table.backend.free_bytes()) // split_bytes

    @property
    def _max_watched_rows(self) -> int | None:
        if self.train_rows and self.training.is_own:
            return math.ceil(self.train_rows / _TRAINED_ROWS_PER_WATCHED_ROW)
        return self.train_rows

    @cached_property
    def _stops_early(self) -> bool:
        return stops_early(self.training.model)

    @cached_property
    def _link(self) -> Link:
        return link_of(self.learner.model, self.target)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.target, self.table.backend, self.scoring)


class ScoreTrials(FoldTrials):
    """Trials that give only the held-out score, and no importances."""

    def run(self, plan: Plan, log: RunLog) -> Outcome:
        score = self.score(replace(plan, index=self._fold_of(plan)), log)
        return Outcome(np.empty(0), np.empty(0), score=score)


def _raw_predictions(fitted: Fitted, design: Design, target: Target) -> Array:
    """Return rows x outputs as the model gives them, without any offset.

    For a classifier that gives margins but no probabilities, it is the margins' logistic function.
    """
    model = fitted.model
    matrix = design.cells.T
    has_only_margins = hasattr(model, "decision_function") and not hasattr(model, "predict_proba")
    if target.classes and has_only_margins:
        assert isinstance(fitted, FittedEstimator)
        margins = to_host(model.decision_function(fitted.model_input(matrix)))
        return special.expit(margins.reshape(len(matrix), -1).astype(float))
    if isinstance(fitted, FittedBooster):
        return fitted.predict(matrix, design.start)
    return fitted.predict(matrix)
