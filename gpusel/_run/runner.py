"""Runs screens and trials in the caller's own process, in turn or side by side."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager

from gpusel._backend.host import run_fork_safe, thread_pool
from gpusel._findings import Rule, Screened
from gpusel._log import Report, RunLog
from gpusel._plan import Outcome, Plan
from gpusel._run.setup import Setup
from gpusel._trial.trials import reported_trial

RunTrial = Callable[[Plan], Outcome]


class Runner:
    """Where a setup's screens and trials run. Subclasses send them to a cluster."""

    def screen(self, setup: Setup) -> Screened:
        """Run the screens."""
        return setup.screen()

    def running(self, setup: Setup, rule: Rule, log: RunLog) -> AbstractContextManager[RunTrial]:
        """Return a context that gives a function from each of the rule's plans to its outcome."""
        return _side_by_side(setup, rule, log) if setup.suits_threads() else _in_turn(setup, log)

    def device_of(self, setup: Setup) -> str:
        """Return the name of the device that runs the trials."""
        return setup.table.backend.name


@contextmanager
def _in_turn(setup: Setup, log: RunLog) -> Iterator[RunTrial]:
    trials = setup.trials()

    def run(plan: Plan) -> Outcome:
        return run_fork_safe(setup.choices.method.trials_for_plan(trials, plan).run, plan, log)

    with setup.within_n_jobs():
        yield run


@contextmanager
def _side_by_side(setup: Setup, rule: Rule, log: RunLog) -> Iterator[RunTrial]:
    """Threads run the rule's guesses at its next plans, and a guess that fails is dropped."""
    n_threads, trials_of_this_thread = setup.threads()
    started: dict[Plan, Future[Report]] = {}

    def in_thread(plan: Plan) -> Report:
        return reported_trial(trials_of_this_thread(), plan)

    def run(plan: Plan) -> Outcome:
        # One more waits its turn, for the thread that finishes before the oldest trial does.
        guesses = (rule.next_plan(ahead) for ahead in range(n_threads + 1))
        coming = [guess for guess in guesses if guess is not None]
        for mistaken in started.keys() - coming:
            started.pop(mistaken).cancel()
        for guess in coming:
            if guess not in started:
                started[guess] = pool.submit(in_thread, guess)
        return log.add(started.pop(plan).result())

    with thread_pool(n_threads) as pool:
        yield run
