"""Runs small trials side by side, where one would leave most cores waiting."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, takewhile

from gpusel._backend.cpu import CpuBackend
from gpusel._plan import Outcome, Plan, Rule
from gpusel._run.setup import Setup
from gpusel._trial.log import Report, RunLog
from gpusel._trial.trials import reported_trial

_MOST_CELLS = 2**22  # past this, XGBoost fills the cores by itself


def suits_threads(setup: Setup) -> bool:
    """Only with gpusel's own learner: a user's own code need not be safe in threads."""
    table, n_columns = setup.table, (setup.units.of_column >= 0).sum()
    is_small = len(table.rows) * int(n_columns) <= _MOST_CELLS
    has_cores = table.backend.name == "cpu" and table.backend.n_threads > 1
    return setup.spec.method.plans_in_batches and is_small and has_cores and setup.training.is_own


@contextmanager
def side_by_side(setup: Setup, rule: Rule, log: RunLog) -> Iterator[Callable[[Plan], Outcome]]:
    n_cores, own = setup.table.backend.n_threads, threading.local()
    n_threads = min(n_cores, setup.splitter().n_splits)
    started: dict[Plan, Future[Report]] = {}

    def in_thread(plan: Plan) -> Report:
        if not hasattr(own, "trials"):
            own.trials = setup.on(CpuBackend(n_cores // n_threads)).trials()
        return reported_trial(own.trials, plan)

    def run(plan: Plan) -> Outcome:
        for coming in takewhile(bool, map(rule.next_plan, count())):
            if coming and coming not in started:
                started[coming] = pool.submit(in_thread, coming)
        return log.add(started.pop(plan).result())

    pool = ThreadPoolExecutor(n_threads)
    try:
        yield run
    finally:
        pool.shutdown(cancel_futures=True)
