"""The one loop over trials, with its progress bar and its handling of Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import numpy as np
from tqdm.auto import tqdm

from gpusel._findings import DECISION_NAMES, Evidence, Rule
from gpusel._log import RunLog, is_watched
from gpusel._plan import Outcome, Plan
from gpusel._run.checkpoint import Checkpoint

_BAR_FORMAT = "{desc} |{bar:10}| trial {n} of at most {total}{postfix}"


def run_rule(
    rule: Rule,
    run_trial: Callable[[Plan], Outcome],
    log: RunLog,
    max_duration: float | None = None,
    checkpoint: Checkpoint | None = None,
    after_trial: Callable[[Plan], None] = lambda _: None,
) -> Evidence:
    """Run the rule's plans until it has none left or time is up, and return its evidence.

    A plan whose outcome the checkpoint holds is not run again. The time is only checked after a new
    trial, so that a resumed run makes progress however small `max_duration` is.
    """
    plan = rule.next_plan()
    while plan is not None:
        outcome = checkpoint.outcome_of(plan) if checkpoint else None
        is_new = outcome is None
        if outcome is None:
            with _deferring_interrupt():
                outcome = run_trial(plan)
                if checkpoint:
                    checkpoint.add(plan, outcome)

        with log.stage("decide"):
            rule.observe(plan, outcome)
            after_trial(plan)
            plan = rule.next_plan()

        if is_new and max_duration is not None and log.elapsed > max_duration:
            break

    with log.stage("decide"):
        return rule.evidence()


@contextmanager
def _deferring_interrupt() -> Iterator[None]:
    """Hold back the first Ctrl-C until the `with` block ends. A second one acts at once.

    XGBoost calls back into Python while it builds a matrix, and an interrupt raised there is lost.
    """
    usual_handler = signal.getsignal(signal.SIGINT)
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(usual_handler):
        yield
        return

    deferred: list[tuple[int, FrameType | None]] = []

    def defer(signal_number: int, frame: FrameType | None) -> None:
        deferred.append((signal_number, frame))
        signal.signal(signal.SIGINT, usual_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual_handler)
        for signal_number, frame in deferred:
            usual_handler(signal_number, frame)


@contextmanager
def progress_bar(
    wanted: bool | None, title: str, rule: Rule, seconds_allowed: float | None
) -> Iterator[Callable[[Plan], None]]:
    """Show the rule's progress on standard error, and yield a function to call after each trial.

    If `wanted` is None, the bar shows only in a terminal or a notebook.
    """
    if wanted is None:
        wanted = is_watched()
    started = time.perf_counter()
    _, max_trials = rule.progress()

    with tqdm(
        desc=title, total=max_trials, disable=not wanted, leave=False, bar_format=_BAR_FORMAT
    ) as bar:

        def show(plan: Plan) -> None:
            votes, bar.total = rule.progress()
            n_done = plan.index + 1
            seconds_spent = time.perf_counter() - started
            remaining = seconds_left(seconds_spent, n_done, bar.total, seconds_allowed)

            facts = [f"at most {bar.format_interval(remaining)} left"]
            counts = np.bincount(votes, minlength=len(DECISION_NAMES))
            facts += [f"{count} {name}" for count, name in zip(counts, DECISION_NAMES, strict=True)]
            bar.set_postfix_str(", ".join(facts), refresh=False)
            bar.update(n_done - bar.n)

        yield show


def seconds_left(
    seconds_spent: float, n_done: int, max_trials: int, seconds_allowed: float | None
) -> float:
    """Return the most seconds that the remaining trials should take, at the pace so far."""
    seconds_per_trial = seconds_spent / n_done
    until_last_trial = seconds_per_trial * (max_trials - n_done)
    if seconds_allowed is None:
        return until_last_trial

    # A trial that starts within the time limit is finished.
    until_time_limit = max(seconds_allowed - seconds_spent, 0) + seconds_per_trial
    return min(until_last_trial, until_time_limit)
