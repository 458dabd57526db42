"""Selects again and again on parts of the rows, from one binned table."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpusel import _stats
from gpusel._assess.refits import check_repeatable, held, refits
from gpusel._backend.containers import to_host
from gpusel._distributed.executors import open_executor
from gpusel._log import RunLog
from gpusel._plan import Purpose, Seeds
from gpusel._run.data import FitData
from gpusel._run.decide import decide
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.result import column_index
from gpusel._run.run import open_run
from gpusel._run.runner import Runner
from gpusel._run.setup import Setup
from gpusel._run.tabulate import tabulate
from gpusel._run.testing import run_tests
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._trial.rows import Splitter
from gpusel._types import Ints, Mask
from gpusel._warnings import warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Stability:
    """How often each column was selected.

    Attributes
    ----------
    selections : DataFrame of shape (n_repeats, n_columns)
        Whether each repeat selected each column.
    frequency : Series
        The share of repeats that selected each column.
    index : float
        The stability of Nogueira, Sechidis and Brown (2018): 1 if all repeats agree, and about 0
        if they agree no more than chance would have it.
    """

    __module__ = "gpusel"

    selections: pd.DataFrame

    @property
    def frequency(self) -> "pd.Series[float]":
        return self.selections.mean().rename("frequency")

    @property
    def index(self) -> float:
        return _stats.stability_index(self.selections.to_numpy())

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """A bar for each column that was ever selected."""
        from gpusel._display.plots import plot_frequencies

        return plot_frequencies(self.frequency, self.index, ax, max_columns)


def stability(
    selector: Selector,
    X: Any,
    y: Any,
    n_repeats: int = 20,
    *,
    fraction: float = 0.8,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
    offset: Any = None,
) -> Stability:
    """Repeat a selection on row subsamples, to see which of its columns depend on luck.

    Parameters
    ----------
    selector : one of gpusel's selectors
        It is left as it is. Its `random_state` fixes all repeats, and its `max_duration` holds
        for each.
    X, y, sample_weight, groups, exposure, offset
        As for ``fit``. The table is binned once, and stays on its device.
    n_repeats : int, default=20
    fraction : float, default=0.8
        The share of rows in each repeat. Groups and stretches of time stay whole.
    """
    check_repeatable("stability", selector, X)
    params.check_count("n_repeats", n_repeats, least=2)
    params.check_range("fraction", fraction, 0, 1)
    settings = selector._settings()
    data = FitData(X, y, sample_weight, groups, exposure, offset)
    has_screen = getattr(selector, "screen", None) is not None
    if has_screen:
        data = held(selector, data)

    with (
        open_executor(settings, selector.client, data) as executor,
        open_run(settings, executor) as run,
    ):
        whole = prepare(run, bin_table(run), read_target(run))
        if has_screen:  # A screen may be any selector, so each repeat is a whole fit.
            parts = (_rows_of(fraction, whole, repeat) for repeat in range(n_repeats))
            fits = refits(selector, data, map(whole.target.in_source, parts), "repeat")
            selections = tuple(fitted.support_ for fitted in fits)
        else:
            progress = settings.progress if selector.client is None else False
            repeats = executor.repeats(whole, partial(_repeat, fraction, progress), n_repeats)
            selections, warnings = zip(*repeats, strict=True)
            # The warnings of the other repeats would be like those of the first that has any.
            for message in next((messages for messages in warnings if messages), []):
                warn(f"In a repeat: {message}")
    names = column_index(executor.reader.names)
    return Stability(to_host(pd.DataFrame(np.array(selections), columns=names)))


def _rows_of(fraction: float, whole: Setup, repeat: int) -> Ints:
    """Return the rows of one repeat. They are the training rows of a split."""
    left_out = round(1 - fraction, 12)
    time_ordered = whole.settings.time_ordered
    splitter = Splitter(
        whole.target, left_out, None, time_ordered, whole.seeds, whole.table.backend
    )
    return to_host(splitter.split(repeat)[0].indices)


def _repeat(
    fraction: float, progress: bool | None, whole: Setup, repeat: int
) -> tuple[Mask, list[str]]:
    """Return which columns one repeat selects, and what its trials warn of."""
    seeds = Seeds(whole.seeds.integer(repeat, Purpose.REPEAT))
    setup = whole.on_rows(_rows_of(fraction, whole, repeat), seeds)
    tests = run_tests(setup, Runner(), RunLog(setup.table.backend.synchronize), progress=progress)
    results = tabulate(tests, decide(tests.findings, tests.level))
    return results["decision"].to_numpy() == "selected", tests.evidence.warnings
