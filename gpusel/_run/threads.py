"""Runs small trials side by side, where one would leave most cores waiting."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from gpusel._backend.cpu import CpuBackend
from gpusel._log import Report, RunLog
from gpusel._plan import Outcome, Plan, Rule
from gpusel._run.setup import Setup
from gpusel._trial.trials import reported_trial

_MOST_CELLS = 2**23  # past this, XGBoost fills the cores by itself
_HISTOGRAM_ROWS = 2048  # a column's histograms take as much memory as so many of its cells


def suits_threads(setup: Setup) -> bool:
    """Only with gpusel's own learner: a user's own code need not be safe in threads."""
    table, n_columns = setup.table, int((setup.units.of_column >= 0).sum())
    is_small = max(len(table.rows), _HISTOGRAM_ROWS) * n_columns <= _MOST_CELLS
    has_cores = table.backend.name == "cpu" and table.backend.n_threads > 1
    return is_small and has_cores and setup.training.is_own and not callable(setup.spec.importance)


@contextmanager
def side_by_side(setup: Setup, rule: Rule, log: RunLog) -> Iterator[Callable[[Plan], Outcome]]:
    n_cores, own = setup.table.backend.n_threads, threading.local()
    n_threads = min(n_cores, setup.spec.method.trials_side_by_side)
    started: dict[Plan, Future[Report]] = {}

    def in_thread(plan: Plan) -> Report:
        if not hasattr(own, "trials"):
            own.trials = setup.on(CpuBackend(n_cores // n_threads)).trials()
        return reported_trial(own.trials, plan)

    def run(plan: Plan) -> Outcome:
        coming = list(filter(None, map(rule.next_plan, range(n_threads))))
        for mistaken in started.keys() - coming:
            started.pop(mistaken).cancel()
        for each in coming:
            if each not in started:
                started[each] = pool.submit(in_thread, each)
        return log.add(started.pop(plan).result())

    pool = ThreadPoolExecutor(n_threads)
    try:
        yield run
    finally:
        pool.shutdown(cancel_futures=True)
