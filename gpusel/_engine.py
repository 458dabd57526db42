"""One trial, and the one loop over trials."""

from collections.abc import Callable
from dataclasses import dataclass

from gpusel._importance.measure import Importance
from gpusel._learners.base import Learner
from gpusel._plan import Outcome, Plan, Purpose, Rule, Seeds, Verdict
from gpusel._probes import DesignWriter, lay_out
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
    writer: DesignWriter
    seeds: Seeds
    explain_rows: int | None
    stops_early: bool
    timings: Timings

    def run(self, plan: Plan) -> Outcome:
        index, seeds, timings = plan.index, self.seeds, self.timings
        with timings.stage("probes"):
            layout = lay_out(plan, self.table, seeds)
            train_rows, held_out_rows = self.splitter.split(index)
            train = self.writer.write("train", index, layout, train_rows)
            held_out = None
            if held_out_rows is not None and self.stops_early:
                held_out = self.writer.write("other", index, layout, held_out_rows)

        seed = seeds.integer(index, Purpose.MODEL)
        fitted = self.learner.fit(layout, train, held_out, seed, timings)

        explained = held_out or train
        if self.importance.needs_rows:
            with timings.stage("probes"):
                rng = seeds.rng(index, Purpose.EXPLAIN_ROWS)
                rows = self.splitter.sample(held_out_rows or train_rows, self.explain_rows, rng)
                if rows is not explained.rows:
                    explained = self.writer.write("other", index, layout, rows)
        with timings.stage("explain"):
            rng = seeds.rng(index, Purpose.PERMUTATION)
            scores = self.importance.score(fitted, explained, self.table, rng)
        return Outcome(scores[layout.real_slots], scores[layout.probe_slots])


def run_rule(
    rule: Rule,
    run_trial: Callable[[Plan], Outcome],
    timings: Timings,
    max_duration: float | None = None,
) -> Verdict:
    """Run the rule's plans until it has none left or time is up. One trial always runs."""
    plan = rule.next_plan()
    while plan is not None:
        outcome = run_trial(plan)
        with timings.stage("decide"):
            rule.observe(plan, outcome)
            plan = rule.next_plan()
        if max_duration is not None and timings.elapsed > max_duration:
            break
    with timings.stage("decide"):
        return rule.verdict()
