"""One trial, and the one loop over trials."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpusel._checkpoint import Checkpoint
from gpusel._draws import draws_for
from gpusel._importance.measure import Importance
from gpusel._interrupts import interrupt_afterwards
from gpusel._learners.base import Learner
from gpusel._plan import Outcome, Plan, Purpose, Rule, Seeds, Verdict
from gpusel._probes import DesignWriter, lay_out
from gpusel._samples import RowSampler, RowSet
from gpusel._splits import Splitter
from gpusel._table.table import Table
from gpusel._timings import Timings


@dataclass(frozen=True)
class Trials:
    """Runs plans. An outcome depends on the table and the plan alone, never on earlier trials."""

    table: Table
    learner: Learner
    importance: Importance
    splitter: Splitter
    sampler: RowSampler
    writer: DesignWriter
    seeds: Seeds
    train_rows: Any
    explain_rows: Any
    stops_early: bool
    pick_explained: Callable[[RowSet, np.random.Generator], RowSet] | None = None

    def run(self, plan: Plan, timings: Timings) -> Outcome:
        index, seeds, sample = plan.index, self.seeds, self.sampler.sample
        draws_of = partial(draws_for, self.table.backend, seeds, index)
        with timings.stage("probes"):
            layout = lay_out(plan, self.table, seeds)
            train_rows, held_out_rows = self.splitter.split(index)
            draws = draws_of(Purpose.TRAIN_ROWS)
            train = self.writer.write(
                "train", index, layout, sample(train_rows, self.train_rows, draws)
            )
            held_out = None
            if held_out_rows is not None and self.stops_early:
                held_out_rows = sample(held_out_rows, self.train_rows, draws)
                held_out = self.writer.write("other", index, layout, held_out_rows)

        seed = seeds.integer(index, Purpose.MODEL)
        fitted = self.learner.fit(layout, train, held_out, seed, timings)

        explained = held_out or train
        if self.importance.needs_rows:
            with timings.stage("probes"):
                draws = draws_of(Purpose.EXPLAIN_ROWS)
                rows = sample(held_out_rows or train.rows, self.explain_rows, draws)
                rows = self.pick_explained(rows, draws.rng) if self.pick_explained else rows
                if rows is not explained.rows:
                    explained = self.writer.write("other", index, layout, rows)
        with timings.stage("explain"):
            rng = seeds.rng(index, Purpose.PERMUTATION)
            scores = self.importance.score(fitted, explained, self.table, rng)
        return Outcome(scores[layout.real_slots], scores[layout.probe_slots])


def timed_trial(trials: Trials, plan: Plan) -> tuple[Outcome, dict[str, float]]:
    """A trial for another process, with the seconds of its stages."""
    timings = Timings(trials.table.backend.synchronize)
    return trials.run(plan, timings), timings.seconds


def run_rule(
    rule: Rule,
    run_trial: Callable[[Plan], Outcome],
    timings: Timings,
    max_duration: float | None = None,
    checkpoint: Checkpoint | None = None,
    after_trial: Callable[[Plan], None] = lambda _: None,
) -> Verdict:
    """Run the rule's plans until it has none left or time is up. One new trial always runs."""
    plan = rule.next_plan()
    while plan is not None:
        outcome = stored = checkpoint.outcome_of(plan) if checkpoint else None
        if outcome is None:
            with interrupt_afterwards():
                outcome = run_trial(plan)
                if checkpoint:
                    checkpoint.add(plan, outcome)
        with timings.stage("decide"):
            rule.observe(plan, outcome)
            after_trial(plan)
            plan = rule.next_plan()
        if stored is None and max_duration is not None and timings.elapsed > max_duration:
            break
    with timings.stage("decide"):
        return rule.verdict()
