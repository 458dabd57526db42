"""The progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from tqdm.auto import tqdm

from gpusel._plan import DECISION_NAMES, Plan, Rule

_FORMAT = "{desc} |{bar:10}| trial {n} of at most {total}{postfix}"


@contextmanager
def progress_bar(
    wanted: bool | None, title: str, rule: Rule, seconds_allowed: float | None
) -> Iterator[Callable[[Plan], None]]:
    """A bar on standard error. Unless told, it shows only in a terminal or a notebook."""
    if wanted is None:
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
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
