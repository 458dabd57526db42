"""Runs one trial."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpusel._log import Report, RunLog
from gpusel._models.importance import Importance
from gpusel._models.learner import Learner
from gpusel._models.libraries import stops_early
from gpusel._models.training import Training
from gpusel._plan import Outcome, Plan, Purpose, Seeds
from gpusel._probes.design import DesignWriter, lay_out
from gpusel._probes.draws import draws_for
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._trial.rows import RowSampler, Splitter
from gpusel._types import Mask
from gpusel._warnings import recording_warnings


@dataclass(frozen=True)
class Trials:
    """Runs plans. An outcome depends on the table and the plan alone, never on earlier trials."""

    table: BinnedTable
    target: Target
    learner: Learner
    importance: Importance
    splitter: Splitter
    sampler: RowSampler
    writer: DesignWriter
    seeds: Seeds
    train_rows: int | None
    explain_rows: int | None
    training: Training
    kept: Mask  # of the table's columns
    pick_explained: Callable[[RowSet, np.random.Generator], RowSet] | None = None

    def run(self, plan: Plan, log: RunLog) -> Outcome:
        index, seeds, sample = plan.index, self.seeds, self.sampler.sample
        draws_of = partial(draws_for, self.table.backend, seeds, index)
        with log.stage("probes"):
            layout = lay_out(plan, self.table, seeds)
            train_rows, held_out_rows = self.splitter.split(index)
            draws = draws_of(Purpose.TRAIN_ROWS)
            train = self.writer.write(
                "train", index, layout, sample(train_rows, self.train_rows, draws)
            )
            held_out = None
            if held_out_rows is not None and stops_early(self.training.model):
                held_out_rows = sample(held_out_rows, self.train_rows, draws)
                held_out = self.writer.write("other", index, layout, held_out_rows)

        seed = seeds.integer(index, Purpose.MODEL)
        fitted = self.learner.fit(layout, train, held_out, seed, log)

        explained = held_out or train
        if self.importance.needs_rows:
            with log.stage("probes"):
                draws = draws_of(Purpose.EXPLAIN_ROWS)
                rows = sample(held_out_rows or train.rows, self.explain_rows, draws)
                rows = self.pick_explained(rows, draws.rng) if self.pick_explained else rows
                if rows is not explained.rows:
                    explained = self.writer.write("other", index, layout, rows)
        with log.stage("explain"):
            rng = seeds.rng(index, Purpose.PERMUTATION)
            scores = self.importance.score(
                fitted, explained, self.target, self.table.backend, rng, log
            )
        return Outcome(scores[layout.real_slots], scores[layout.probe_slots])


def reported_trial(trials: Trials, plan: Plan) -> Report:
    log = RunLog(trials.table.backend.synchronize)
    with recording_warnings() as warned:
        return Report(trials.run(plan, log), log.seconds, log.explainers, warned)


MapTrials = Callable[[Callable[[Any, Any], Any], Iterable[Any]], list[Any]]
"""Calls a function of the trials and of each item in turn, side by side where that pays."""
