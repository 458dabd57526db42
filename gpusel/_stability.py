"""Selects again and again on parts of the rows, from one binned table."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpusel import _stats
from gpusel._backend.containers import to_host
from gpusel._plan import Purpose, Seeds
from gpusel._results import column_index, tabulate
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._selectors.fitting import backend_for, set_up
from gpusel._splits import Splitter
from gpusel._timings import Timings
from gpusel._types import SelectionWarning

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
) -> Stability:
    """Repeat a selection on row subsamples, to see which of its columns depend on luck.

    Parameters
    ----------
    selector : Boruta, BorutaShap, PowerShap or ShadowFDR
        It is left as it is. Its `random_state` fixes all repeats, and its `max_duration` holds
        for each.
    X, y, sample_weight, groups
        As for ``fit``. The table is binned once, and stays on its device.
    n_repeats : int, default=20
    fraction : float, default=0.8
        The share of rows in each repeat. Groups and stretches of time stay whole.
    """
    if not isinstance(selector, Selector):
        raise TypeError(
            f"selector must be one of gpusel's selectors, not {type(selector).__name__}"
        )
    params.check_count("n_repeats", n_repeats, least=2)
    params.check_range("fraction", fraction, 0, 1)
    source, rows = selector._read(X, y, sample_weight, groups)
    backend = backend_for(selector, source)
    selections, cautions = [], list[str]()
    with backend.activated():
        whole = set_up(selector, source, rows, backend, None)
        subsamples = Splitter(
            rows, round(1 - fraction, 12), None, selector.time_ordered, whole.seeds
        )
        for repeat in range(n_repeats):
            kept = subsamples.split(repeat)[0].indices
            assert kept is not None
            seeds = Seeds(whole.seeds.integer(repeat, Purpose.REPEAT))
            part = replace(whole, table=whole.table.subset(kept), seeds=seeds)
            verdict = part.selector._run(part.trials(), Timings(backend.synchronize), None)
            results = tabulate(verdict, part.table, selector.max_features)[0]
            selections.append(results["decision"].to_numpy() == "selected")
            cautions = cautions or verdict.warnings
    for message in cautions:
        warnings.warn(f"In a repeat: {message}", SelectionWarning, stacklevel=2)
    return Stability(
        to_host(pd.DataFrame(np.array(selections), columns=column_index(source.names)))
    )
