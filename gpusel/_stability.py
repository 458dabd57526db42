"""Selects again and again on parts of the rows, from one binned table."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpusel import _stats
from gpusel._backend.containers import to_host
from gpusel._distributed.cluster import is_dask
from gpusel._plan import Purpose, Seeds
from gpusel._results import column_index, tabulate
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._selectors.clusters import open_venue
from gpusel._selectors.fitting import Setup, set_up
from gpusel._splits import Splitter
from gpusel._timings import Timings
from gpusel._types import Mask, SelectionWarning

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
    if is_dask(X):
        raise ValueError("stability cannot be honoured with the rows spread: compute X first.")
    with open_venue(selector, X, y, sample_weight, groups) as venue:
        done = venue.repeats(set_up(selector, venue, None), partial(_repeat, fraction), n_repeats)
        selections, cautions = zip(*done, strict=True)
    for message in next(filter(None, cautions), ()):
        warnings.warn(f"In a repeat: {message}", SelectionWarning, stacklevel=2)
    names = column_index(venue.source.names)
    return Stability(to_host(pd.DataFrame(np.array(selections), columns=names)))


def _repeat(fraction: float, whole: Setup, repeat: int) -> tuple[Mask, list[str]]:
    selector, backend = whole.selector, whole.table.backend
    left_out = round(1 - fraction, 12)
    parts = Splitter(whole.table.rows, left_out, None, selector.time_ordered, whole.seeds, backend)
    kept = to_host(parts.split(repeat)[0].indices)
    part = whole.on_rows(kept, Seeds(whole.seeds.integer(repeat, Purpose.REPEAT)))
    verdict = selector._run(part, Timings(backend.synchronize), backend.name)
    results = tabulate(verdict, part.table, selector.max_features)[0]
    return results["decision"].to_numpy() == "selected", verdict.warnings
