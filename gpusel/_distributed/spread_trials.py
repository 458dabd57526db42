"""Each worker holds the whole table, and runs trials, or whole repeats, ahead of the caller."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, takewhile
from typing import Any

from gpusel._distributed.speculation import Speculation
from gpusel._distributed.workers import (
    ClusterExecutor,
    Payload,
    on_worker,
    portable,
    trials_on_worker,
)
from gpusel._findings import Rule
from gpusel._log import RunLog
from gpusel._run.runner import RunTrial
from gpusel._run.setup import Setup
from gpusel._trial.trials import reported_trial


class SpreadTrials(ClusterExecutor):
    @contextmanager
    def running(self, setup: Setup, rule: Rule, log: RunLog) -> Iterator[RunTrial]:
        with closing(self._speculation(trials_on_worker, setup, reported_trial)) as jobs:
            yield lambda _: log.add(jobs.result(takewhile(bool, map(rule.next_plan, count()))))

    def repeats(self, setup: Setup, work: Callable[[Setup, int], Any], count: int) -> Iterator[Any]:
        with closing(self._speculation(on_worker, setup, work)) as jobs:
            for repeat in range(count):
                yield jobs.result(range(repeat, count))

    def _speculation(self, unpack: Any, setup: Setup, work: Any) -> Speculation:
        payload = Payload(partial(unpack, portable(setup), self.device.name))
        return Speculation(self._client, payload, work)
