"""Each worker holds the whole table, and runs trials, or whole repeats, ahead of the caller."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from gpusel._distributed.speculation import Speculation
from gpusel._distributed.workers import (
    ClusterExecutor,
    Payload,
    portable,
    setup_on_worker,
    trials_on_worker,
)
from gpusel._findings import Rule
from gpusel._log import RunLog
from gpusel._plan import Outcome, Plan
from gpusel._run.runner import RunTrial
from gpusel._run.setup import Setup
from gpusel._trial.trials import reported_trial


class SpreadTrials(ClusterExecutor):
    """The executor for a table that fits one worker. Its results are those of a serial run."""

    @contextmanager
    def running(self, setup: Setup, rule: Rule, log: RunLog) -> Iterator[RunTrial]:
        """Give a function that runs the rule's next trial, while workers run the later ones."""
        with closing(self._speculation(setup, trials_on_worker, reported_trial)) as speculation:

            def run_trial(plan: Plan) -> Outcome:
                # `plan` is the first of the coming plans.
                return log.add(speculation.result(_coming_plans(rule)))

            yield run_trial

    def repeats(self, setup: Setup, work: Callable[[Setup, int], Any], count: int) -> Iterator[Any]:
        with closing(self._speculation(setup, setup_on_worker, work)) as speculation:
            for repeat in range(count):
                yield speculation.result(range(repeat, count))

    def _speculation(
        self, setup: Setup, unpack: Callable[[Setup, str], Any], work: Callable[[Any, Any], Any]
    ) -> Speculation:
        """Each worker calls `unpack` once, and then `work` with that result and each job."""
        payload = Payload(partial(unpack, portable(setup), self.device.name))
        return Speculation(self._client, payload, work)


def _coming_plans(rule: Rule) -> Iterator[Plan]:
    """Yield the rule's next plan, and those that would follow if no outcome decided anything."""
    for n_ahead in itertools.count():
        plan = rule.next_plan(n_ahead)
        if plan is None:
            return
        yield plan
