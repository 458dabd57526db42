"""Each worker holds the whole table, and runs trials, or whole repeats, ahead of the caller.

A search for combinations that goes past the budget is spread too.
"""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from gpusel._distributed.speculation import Speculation
from gpusel._distributed.workers import (
    ClusterExecutor,
    Payload,
    portable,
    setup_on_worker,
    trials_on_worker,
    worker_backend,
)
from gpusel._findings import Rule, Screened
from gpusel._log import RunLog
from gpusel._plan import Outcome, Plan
from gpusel._run.runner import RunTrial
from gpusel._run.setup import Setup
from gpusel._screens.interactions.scanner import Batch, Nominees, Scanner
from gpusel._trial.trials import reported_trial

# The batches that are made ahead, which is enough to keep 128 workers busy.
_BATCHES_AHEAD = 256


class SpreadTrials(ClusterExecutor):
    """The executor for a table that fits one worker. Its results are those of a serial run."""

    def screen(self, setup: Setup) -> Screened:
        """Run the screens here, but for the batches of a long search."""
        scan_all = partial(self._scan_all, setup.settings.n_threads)
        return replace(setup, search=setup.search._replace(scan_all=scan_all)).screen()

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

    def _scan_all(
        self, n_threads: int | None, scanner: Scanner, batches: Iterator[Batch]
    ) -> Generator[Nominees, None, None]:
        """Yield each batch's nominees. The workers get the packed bits, and none of the codes."""
        unpack = partial(_scanner_on_worker, scanner.portable(), self.device.name, n_threads)
        with closing(Speculation(self._client, Payload(unpack), Scanner.scan)) as speculation:
            coming = deque(itertools.islice(batches, _BATCHES_AHEAD))
            while coming:
                yield speculation.result(coming)
                coming.popleft()
                coming.extend(itertools.islice(batches, 1))

    def _speculation(
        self, setup: Setup, unpack: Callable[[Setup, str], Any], work: Callable[[Any, Any], Any]
    ) -> Speculation:
        """Each worker calls `unpack` once, and then `work` with that result and each job."""
        payload = Payload(partial(unpack, portable(setup), self.device.name))
        return Speculation(self._client, payload, work)


def _scanner_on_worker(scanner: Scanner, device: str, n_threads: int | None) -> Scanner:
    backend = worker_backend(device, n_threads)
    with backend.activated():
        return scanner.on(backend)


def _coming_plans(rule: Rule) -> Iterator[Plan]:
    """Yield the rule's next plan, and those that would follow if no outcome decided anything."""
    for n_ahead in itertools.count():
        plan = rule.next_plan(n_ahead)
        if plan is None:
            return
        yield plan
