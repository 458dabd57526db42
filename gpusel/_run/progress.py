"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from tqdm.auto import tqdm

from gpusel._plan import DECISION_NAMES, Plan, Rule

_FORMAT = "{desc} |{bar:10}| trial {n} of at most {total}, at most {remaining} left{postfix}"


@contextmanager
def progress_bar(wanted: bool | None, title: str, rule: Rule) -> Iterator[Callable[[Plan], None]]:
    """A bar on standard error. Unless told, it shows only in a terminal or a notebook."""
    if wanted is None:
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    with tqdm(
        desc=title, total=rule.progress()[1], disable=not wanted, leave=False, bar_format=_FORMAT
    ) as bar:

        def show(plan: Plan) -> None:
            decisions, bar.total = rule.progress()
            counts = zip(np.bincount(decisions, minlength=3), DECISION_NAMES, strict=True)
            bar.set_postfix_str(
                ", ".join(f"{count} {name}" for count, name in counts), refresh=False
            )
            bar.update(plan.index + 1 - bar.n)

        yield show
