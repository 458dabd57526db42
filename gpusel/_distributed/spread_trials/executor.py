"""The executor that spreads trials, or whole repeats, over the workers."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, takewhile
from typing import Any

from gpusel._distributed import workers
from gpusel._distributed.spread_trials.speculation import Speculation
from gpusel._plan import Rule
from gpusel._run.executor import RunTrial
from gpusel._run.setup import Setup
from gpusel._trial.log import RunLog
from gpusel._trial.trials import reported_trial


class SpreadTrials(workers.ClusterExecutor):
    @contextmanager
    def runner(self, setup: Setup, rule: Rule, log: RunLog) -> Iterator[RunTrial]:
        with closing(self._speculation(workers.trials_on_worker, setup, reported_trial)) as jobs:
            yield lambda _: log.add(jobs.result(takewhile(bool, map(rule.next_plan, count()))))

    def repeats(self, setup: Setup, work: Callable[[Setup, int], Any], count: int) -> Iterator[Any]:
        with closing(self._speculation(workers.on_worker, setup, work)) as jobs:
            for repeat in range(count):
                yield jobs.result(range(repeat, count))

    def _speculation(self, unpack: Any, setup: Setup, work: Any) -> Speculation:
        payload = workers.Payload(partial(unpack, workers.portable(setup), self.device.name))
        return Speculation(self._client, payload, work)
