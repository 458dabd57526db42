"""Runs one trial: trains a model on a plan's columns and probes, and measures their importances."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusel._log import Report, RunLog
from gpusel._models.importance import Importance
from gpusel._models.learner import Design, Fitted, Learner
from gpusel._models.libraries import stops_early
from gpusel._models.training import Training
from gpusel._plan import Outcome, Plan, Purpose, Seeds
from gpusel._probes.design import DesignWriter, lay_out
from gpusel._probes.draws import Draws, draws_for
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._trial.samples import RowSampler
from gpusel._trial.splits import Splitter
from gpusel._types import Floats, Mask
from gpusel._warnings import recording_warnings

MapTrials = Callable[[Callable[[Any, Any], Any], Iterable[Any]], list[Any]]
"""Returns ``work(trials, item)`` for each item, and runs them side by side where that pays."""


@dataclass(frozen=True)
class Trials:
    """Runs plans. An outcome depends on the table and the plan alone, never on earlier trials.

    Design matrices are written into two buffers that all trials reuse. "train" holds the training
    rows. "other" holds the rows that are watched, predicted or explained, one set after another.
    """

    table: BinnedTable
    target: Target
    learner: Learner
    importance: Importance
    splitter: Splitter
    sampler: RowSampler
    writer: DesignWriter
    seeds: Seeds
    train_rows: int | None  # The most rows that a trial trains on. None is all.
    explain_rows: int | None  # The most rows that a trial explains. None is all.
    training: Training
    kept: Mask  # The table's columns that the user keeps in any case.
    # Narrows the rows to explain further, for a selector that has its own way to sample them.
    pick_explained_rows: Callable[[RowSet, np.random.Generator], RowSet] | None = None

    def run(self, plan: Plan, log: RunLog) -> Outcome:
        """Train one model, and return the importances of the plan's columns and probes."""
        index = plan.index
        with log.stage("probes"):
            layout = lay_out(plan, self.table, self.seeds)
            train_rows, held_out_rows = self.splitter.split(index)
            draws = self._draws(index, Purpose.TRAIN_ROWS)
            train_sample = self.sampler.sample(train_rows, self.train_rows, draws)
            train = self.writer.write("train", index, layout, train_sample)

            watched = None
            if held_out_rows is not None and stops_early(self.training.model):
                held_out_rows = self.sampler.sample(held_out_rows, self.train_rows, draws)
                watched = self.writer.write("other", index, layout, held_out_rows)

        seed = self.seeds.integer(index, Purpose.MODEL)
        target, learner = self._target_and_learner(index)
        fitted = learner.fit(layout, train, watched, seed, log)

        explained = watched or train
        if self.importance.needs_rows:
            with log.stage("probes"):
                rows = self._rows_to_explain(held_out_rows or train.rows, index)
                if rows is not explained.rows:
                    explained = self.writer.write("other", index, layout, rows)

        with log.stage("explain"):
            importances = self._importances(fitted, explained, target, index, log)
        return Outcome(importances[layout.real_slots], importances[layout.probe_slots])

    def _target_and_learner(self, index: int) -> tuple[Target, Learner]:
        """Return what trial `index` learns, which is a summary if the outputs are too many."""
        max_outputs = self.training.max_outputs
        if max_outputs is None or self.target.n_predicted <= max_outputs:
            return self.target, self.learner
        rng = self.seeds.rng(index, Purpose.OUTPUTS)
        summary = self.target.kind.with_fewer_outputs(self.target, max_outputs, rng)
        return summary, self.training.learner(self.table, summary, n_jobs=None)

    def _draws(self, index: int, purpose: Purpose) -> Draws:
        return draws_for(self.table.backend, self.seeds, index, purpose)

    def _rows_to_explain(self, rows: RowSet, index: int) -> RowSet:
        """Return trial `index`'s sample of `rows`, which is `rows` itself if it takes them all."""
        draws = self._draws(index, Purpose.EXPLAIN_ROWS)
        sample = self.sampler.sample(rows, self.explain_rows, draws)
        return self.pick_explained_rows(sample, draws.rng) if self.pick_explained_rows else sample

    def _importances(
        self, fitted: Fitted, design: Design, target: Target, index: int, log: RunLog
    ) -> Floats:
        rng = self.seeds.rng(index, Purpose.PERMUTATION)
        return self.importance.score(fitted, design, target, self.table.backend, rng, log)


def reported_trial(trials: Trials, plan: Plan) -> Report:
    """Run a plan, and return its outcome together with its timings and warnings."""
    log = RunLog(trials.table.backend.synchronize)
    with recording_warnings() as warned:
        outcome = trials.run(plan, log)
        return Report(outcome, log.seconds, log.explainers, warned)
