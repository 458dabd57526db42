"""Measures how stable a selection is, by repeating it on subsamples of one binned table."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpusel import _stats
from gpusel._assess.refits import binned_once, check_repeatable, refit_on_parts
from gpusel._backend.containers import to_host
from gpusel._distributed.executors import open_executor
from gpusel._log import RunLog
from gpusel._plan import Purpose, Seeds
from gpusel._run.data import FitData
from gpusel._run.decide import decide
from gpusel._run.executor import Executor
from gpusel._run.interactions import interaction_table
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.result import column_index
from gpusel._run.run import open_run
from gpusel._run.runner import Runner
from gpusel._run.setup import Setup
from gpusel._run.tabulate import tabulate
from gpusel._run.testing import run_tests
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._trial.splits import Splitter
from gpusel._types import Ints, Mask
from gpusel._warnings import warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Stability:
    """The result of `stability`: how often each column was selected.

    Attributes
    ----------
    selections : DataFrame of shape (n_repeats, n_columns)
        Whether each repeat selected each column.
    frequency : Series
        The share of repeats that selected each column.
    index : float
        The stability of Nogueira, Sechidis and Brown (2018): 1 if all repeats agree, and about 0
        if they agree no more than chance would have it.

    Examples
    --------
    >>> import numpy as np
    >>> import gpusel
    >>> X = np.random.default_rng(0).normal(size=(300, 5))
    >>> y = X[:, 0] + X[:, 1] > 0
    >>> selector = gpusel.BorutaShap(max_features=2, random_state=0)
    >>> result = gpusel.stability(selector, X, y, n_repeats=3)
    >>> result.selections.shape
    (3, 5)
    >>> result.index
    1.0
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
        """Draw the frequency of each column that was ever selected, as a bar."""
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
    periods: Any = None,
) -> Stability:
    """Repeat a selection on row subsamples, to see which of its columns depend on luck.

    Parameters
    ----------
    selector : one of gpusel's selectors
        It is not changed. Its `random_state` fixes all repeats, and its `max_duration` applies to
        each repeat.
    X, y, sample_weight, groups, exposure, offset, periods
        These are as in a selector's ``fit``. The table is binned once, and stays on its device.
    n_repeats : int, default=20
        The number of subsamples.
    fraction : float, default=0.8
        The share of rows in each repeat. Groups and stretches of time stay whole.

    Returns
    -------
    Stability

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import gpusel
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    >>> y = X["a"] + X["b"] > 0
    >>> result = gpusel.stability(gpusel.BorutaShap(random_state=0), X, y, n_repeats=3)
    >>> result.frequency[["a", "b"]].to_dict()
    {'a': 1.0, 'b': 1.0}
    """
    check_repeatable("stability", selector, X)
    params.check_count("n_repeats", n_repeats, least=2)
    params.check_range("fraction", fraction, 0, 1)

    settings = selector._settings()
    data = selector._resolve(FitData(X, y, sample_weight, groups, exposure, offset, periods))
    has_screen = getattr(selector, "screen", None) is not None
    if has_screen:
        data = binned_once(selector, data)

    with (
        open_executor(settings, selector.client, data) as executor,
        open_run(settings, executor) as run,
    ):
        setup = prepare(run, bin_table(run), read_target(run))
        if has_screen:  # A screen may be any selector, so each repeat is a whole fit.
            selections = _repeat_whole_fits(selector, data, setup, n_repeats, fraction)
        else:
            progress = settings.progress if selector.client is None else False
            selections = _repeat_on_shared_table(executor, setup, n_repeats, fraction, progress)

    names = column_index(executor.reader.names)
    return Stability(to_host(pd.DataFrame(np.array(selections), columns=names)))


def _repeat_whole_fits(
    selector: Selector, data: FitData, setup: Setup, n_repeats: int, fraction: float
) -> list[Mask]:
    """Return the columns that a clone of the selector selects on each subsample."""
    subsamples = (
        setup.target.source_positions(_subsample(setup, repeat, fraction))
        for repeat in range(n_repeats)
    )
    return [refitted.support_ for refitted in refit_on_parts(selector, data, subsamples, "repeat")]


def _repeat_on_shared_table(
    executor: Executor, setup: Setup, n_repeats: int, fraction: float, progress: bool | None
) -> list[Mask]:
    """Return the columns that are selected on each subsample, from views of the setup's table."""
    select = partial(_select_on_subsample, fraction=fraction, progress=progress)
    selections = []
    first_warnings: list[str] = []
    for is_selected, warnings in executor.repeats(setup, select, n_repeats):
        selections.append(is_selected)
        # The warnings of the other repeats would be like those of the first that has any.
        if not first_warnings:
            first_warnings = warnings

    for message in first_warnings:
        warn(f"In a repeat: {message}")
    return selections


def _select_on_subsample(
    full_setup: Setup, repeat: int, *, fraction: float, progress: bool | None
) -> tuple[Mask, list[str]]:
    """Return which columns one repeat selects, and what its trials warn of.

    It may run on a Dask worker. It stops at the decisions, as no other detail would be seen.
    """
    seeds = Seeds(full_setup.seeds.integer(repeat, Purpose.REPEAT))
    setup = full_setup.on_rows(_subsample(full_setup, repeat, fraction), seeds)
    tests = run_tests(setup, Runner(), RunLog(setup.table.backend.synchronize), progress=progress)
    decisions = decide(tests.findings, tests.level)
    results = tabulate(tests, decisions, interaction_table(tests, decisions))
    return results["decision"].to_numpy() == "selected", tests.evidence.warnings


def _subsample(setup: Setup, repeat: int, fraction: float) -> Ints:
    """Return the rows of one repeat.

    They are the training rows of a split, which keeps groups and stretches of time whole.
    """
    held_out_share = round(1 - fraction, 12)  # In floating point, 1 - 0.8 falls short of 0.2.
    splitter = Splitter(
        setup.target,
        cv=held_out_share,
        stratify=None,
        time_ordered=setup.settings.time_ordered,
        seeds=setup.seeds,
        backend=setup.table.backend,
    )
    train, _ = splitter.split(repeat)
    return to_host(train.indices)
