"""The one loop over trials."""

from collections.abc import Callable

from gpusel._log import RunLog
from gpusel._plan import Outcome, Plan, Rule, Verdict
from gpusel._run.checkpoint import Checkpoint
from gpusel._run.interrupts import interrupt_afterwards


def run_rule(
    rule: Rule,
    run_trial: Callable[[Plan], Outcome],
    log: RunLog,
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
        with log.stage("decide"):
            rule.observe(plan, outcome)
            after_trial(plan)
            plan = rule.next_plan()
        if stored is None and max_duration is not None and log.elapsed > max_duration:
            break
    with log.stage("decide"):
        return rule.verdict()
