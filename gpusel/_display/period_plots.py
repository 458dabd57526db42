"""Plots of each column's gini, period by period."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from gpusel._describe.by_period import period_text
from gpusel._display.canvas import (
    ERRORS_TO_95_PERCENT,
    SLANTED,
    grid_of_plots,
    name_style,
    positions_to_plot,
)
from gpusel._display.categories import COLOURS
from gpusel._display.names import labels_for
from gpusel._display.over_time import unsteady_rows
from gpusel._run.result import Result

# All of these are only a matter of looks.
_MAX_PLOTS = 24
_MAX_TICKS = 6
_MAX_LABEL_LENGTH = 12
_COLOUR_OF_FAILURE = "#d55e00"


def default_positions(result: Result, max_plots: int) -> list[int]:
    """Return the columns that failed in some period, and then the best other selected ones."""
    if result.period_table is None:
        return []
    selected = result.ranked.query("decision == 'selected'")["position"]
    return list(dict.fromkeys([*unsteady_rows(result), *selected]))[:max_plots]


def plot_periods(result: Result, columns: Any) -> NDArray[Any]:
    """Draw a grid of these columns' ginis, or of the default ones', and return its axes."""
    if result.period_table is None:
        raise ValueError("There are no periods: fit with periods= or time_ordered=True.")
    if columns is None:
        positions = default_positions(result, _MAX_PLOTS)
    else:
        refusal = (
            "No periods are stored for {}: only for the columns that passed the tests, or that "
            "failed in some period."
        )
        positions = positions_to_plot(columns, result.names, result.period_table, refusal)
    return grid_of_plots(partial(plot_ginis, result), positions, result.names)


def plot_ginis(result: Result, position: int, ax: Axes) -> Axes:
    """Draw one column's gini in each period, with its 95% interval, and mark where it failed."""
    assert result.period_table is not None
    assert result.period_labels is not None
    own = result.period_table[result.period_table["position"] == position]
    ax.axhline(0, color="black", lw=0.8)
    ax.errorbar(
        own["period"],
        own["gini"],
        yerr=ERRORS_TO_95_PERCENT * own["gini_se"],
        fmt="o-",
        color=COLOURS["selected"],
        markersize=3.5,
        linewidth=1.2,
    )
    failed = own[own["has_failed"]]
    ax.plot(failed["period"], failed["gini"], "X", color=_COLOUR_OF_FAILURE, ms=7, zorder=3)
    bottom, top = ax.get_ylim()
    ax.set_ylim(max(bottom, -1.05), min(top, 1.05))  # A tiny period's interval may be far wider.

    # The latest period matters most, so the ticks are counted back from it.
    n_periods = len(result.period_labels)
    ticks = np.arange(n_periods)[:: -math.ceil(n_periods / _MAX_TICKS)][::-1]
    labels = labels_for((period_text(result.period_labels[at]) for at in ticks), _MAX_LABEL_LENGTH)
    ax.set_xticks(ticks, labels, **SLANTED, **name_style())
    ax.set_title(result.results["over_time"].iloc[position], fontsize=9, loc="left")
    ax.set_ylabel("gini", fontsize=9)
    ax.tick_params(labelsize=9)
    return ax
