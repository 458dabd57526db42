"""The one loop over trials, with its progress bar and its patience with Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gpusel._findings import DECISION_NAMES, Evidence, Rule
from gpusel._log import RunLog, is_watched
from gpusel._plan import Outcome, Plan
from gpusel._run.checkpoint import Checkpoint

_FORMAT = "{desc} |{bar:10}| trial {n} of at most {total}{postfix}"


def run_rule(
    rule: Rule,
    run_trial: Callable[[Plan], Outcome],
    log: RunLog,
    max_duration: float | None = None,
    checkpoint: Checkpoint | None = None,
    after_trial: Callable[[Plan], None] = lambda _: None,
) -> Evidence:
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
        return rule.evidence()


@contextmanager
def interrupt_afterwards() -> Iterator[None]:
    """Hold back the first Ctrl-C; a second one acts at once.

    XGBoost calls back into Python while it builds a matrix, and an interrupt raised there is lost.
    """
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    held: list[Any] = []

    def hold(number: int, frame: Any) -> None:
        held.extend((number, frame))
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            usual(*held)


@contextmanager
def progress_bar(
    wanted: bool | None, title: str, rule: Rule, seconds_allowed: float | None
) -> Iterator[Callable[[Plan], None]]:
    """A bar on standard error. Unless told, it shows only in a terminal or a notebook."""
    wanted = is_watched() if wanted is None else wanted
    started = time.perf_counter()
    with tqdm(
        desc=title, total=rule.progress()[1], disable=not wanted, leave=False, bar_format=_FORMAT
    ) as bar:

        def show(plan: Plan) -> None:
            (decisions, bar.total), done = rule.progress(), plan.index + 1
            left = seconds_left(time.perf_counter() - started, done, bar.total, seconds_allowed)
            counts = zip(np.bincount(decisions, minlength=3), DECISION_NAMES, strict=True)
            facts = [f"{count} {name}" for count, name in counts]
            left_text = f"at most {bar.format_interval(left)} left"
            bar.set_postfix_str(", ".join([left_text, *facts]), refresh=False)
            bar.update(done - bar.n)

        yield show


def seconds_left(spent: float, done: int, total: int, allowed: float | None) -> float:
    """A trial that starts within the limit is finished."""
    left = spent / done * (total - done)
    return left if allowed is None else min(left, max(allowed - spent, 0) + spent / done)
