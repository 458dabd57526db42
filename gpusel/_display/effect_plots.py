"""Plots of effects: the target's mean by a column's own values."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from gpusel._describe.bands import TIMES
from gpusel._describe.effects import MAX_COLUMNS
from gpusel._display.canvas import (
    ERRORS_TO_95_PERCENT,
    SLANTED,
    axis_title,
    band_labels,
    grid_of_plots,
    name_style,
    positions_to_plot,
    width_of,
)
from gpusel._display.names import printable
from gpusel._run.result import Result

# All of these are only a matter of looks.
_OUTPUT_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9")
_OUTPUT_SHIFT = 0.08  # At one level, the points of several outputs stand so far apart.
_MIN_POINTS_OF_A_LINE = 3
_MAX_LEGEND_LABEL_LENGTH = 18
_MAX_UPRIGHT_CHARACTERS = 32  # Levels' labels that take more room in all are slanted.

# An axis is logarithmic if its largest value is so many times its smallest, and its median.
_SKEWED_TO_SMALLEST = 30
_SKEWED_TO_MEDIAN = 5


def stored_effects(result: Result) -> list[int]:
    """Return the positions of the selected columns that have a stored effect, best first."""
    if result.effects is None:
        return []
    stored = set(result.effects["position"])
    selected = result.ranked.query("decision == 'selected'")["position"]
    return [position for position in selected if position in stored]


def plot_effects(result: Result, columns: Any) -> NDArray[Any]:
    """Draw a grid of these columns' effects, or of the selected ones', and return its axes."""
    if result.effects is None:
        raise ValueError("This selection was stored without its effects. Fit it again to see them.")
    if columns is None:
        positions = stored_effects(result)
    else:
        refusal = (
            "No effect is stored for {}: "
            f"only for the best {MAX_COLUMNS} selected or tentative columns that vary."
        )
        positions = positions_to_plot(columns, result.names, result.effects, refusal)
    return grid_of_plots(partial(plot_effect, result), positions, result.names)


def plot_effect(result: Result, position: int, ax: Axes) -> Axes:
    """Draw each output's mean, with its 95% interval, in the bands of one column.

    A band of numbers or times lies at its mean, on a line. Beside those, any other band is a dotted
    line. The bands of any other column stand side by side.
    """
    assert result.effects is not None
    assert result.output_names is not None
    effect = result.effects[result.effects["position"] == position]
    outputs = effect["output"].unique().tolist()
    output_names = [result.output_names[output] for output in outputs]

    first_output = effect[effect["output"] == outputs[0]]  # All outputs have the same bands.
    places = first_output["value"].dropna()
    is_line = len(places) >= _MIN_POINTS_OF_A_LINE

    for series, (output, output_name) in enumerate(zip(outputs, output_names, strict=True)):
        bands = effect[effect["output"] == output]
        short_name = output_name.removeprefix("share of ").removeprefix(f"{result.target_name} = ")
        label = printable(short_name, _MAX_LEGEND_LABEL_LENGTH)
        if is_line:
            _draw_line(ax, bands, series, label)
        else:
            side_by_side = np.arange(len(bands)) + _OUTPUT_SHIFT * series
            _draw_means(ax, side_by_side, bands, marks="o", series=series, label=label)

    if not is_line:
        _set_axis_of_levels(ax, first_output["label"], n_outputs=len(outputs))
    elif first_output["kind"].iloc[0] == TIMES:
        _set_axis_of_times(ax)
    else:
        _set_axis_of_numbers(ax, places)
    _set_axis_of_means(ax, output_names)
    ax.tick_params(labelsize=9)
    _add_legend(ax, names_outputs=len(outputs) > 1)
    return ax


def _draw_line(ax: Axes, bands: pd.DataFrame, series: int, label: str) -> None:
    has_place = bands["value"].notna()
    placed = bands[has_place]
    _draw_means(ax, placed["value"], placed, marks="o-", series=series, label=label)

    others = bands[~has_place].dropna(subset="mean")
    for band_label, mean in zip(others["label"], others["mean"], strict=True):
        legend_label = band_label if series == 0 else None  # The legend needs it only once.
        ax.axhline(mean, color=_OUTPUT_COLOURS[series], ls=":", lw=1.2, label=legend_label)


def _draw_means(
    ax: Axes, places: Any, bands: pd.DataFrame, marks: str, series: int, label: str
) -> None:
    ax.errorbar(
        places,
        bands["mean"],
        yerr=ERRORS_TO_95_PERCENT * bands["se"],
        fmt=marks,
        color=_OUTPUT_COLOURS[series],
        markersize=3.5,
        linewidth=1.2,
        label=label,
    )


def _set_axis_of_times(ax: Axes) -> None:
    """Label an axis of days since 1970, which is how matplotlib counts too."""
    locator = AutoDateLocator(minticks=2, maxticks=6)
    ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))


def _set_axis_of_numbers(ax: Axes, numbers: "pd.Series[float]") -> None:
    is_skewed = (
        numbers.min() > 0
        and numbers.max() > _SKEWED_TO_SMALLEST * numbers.min()
        and numbers.max() > _SKEWED_TO_MEDIAN * np.median(numbers)
    )
    if is_skewed:
        ax.set_xscale("log")
    else:
        are_whole = bool(np.allclose(numbers, numbers.round(), rtol=1e-12, atol=1e-12))
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=are_whole))


def _set_axis_of_levels(ax: Axes, levels: "pd.Series[str]", n_outputs: int) -> None:
    labels = band_labels(levels)
    style = name_style()
    if width_of(labels) > _MAX_UPRIGHT_CHARACTERS:
        style |= SLANTED
    ax.set_xticks(range(len(labels)), labels, **style)
    ax.set_xlim(-0.5, len(labels) - 0.5 + _OUTPUT_SHIFT * n_outputs)


def _set_axis_of_means(ax: Axes, output_names: list[str]) -> None:
    are_shares = output_names[0].startswith("share")
    if are_shares:
        ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, -0.02), min(top, 1.02))
    else:
        ax.ticklabel_format(axis="y", useOffset=False)  # Beside "+2.5e2", ticks would mislead.

    if len(output_names) == 1:
        title = axis_title(output_names[0])
    else:
        title = "share" if are_shares else "mean"
    ax.set_ylabel(title, fontsize=9, **name_style())


def _add_legend(ax: Axes, names_outputs: bool) -> None:
    """Name the dotted lines, and the outputs if asked to. With nothing to name, add no legend."""
    handles = []
    labels = []
    for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
        is_dotted_line = handle in ax.lines
        if is_dotted_line or names_outputs:
            handles.append(handle)
            labels.append(label)
    if not handles:
        return

    legend = ax.legend(
        handles,
        labels,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=3,
        fontsize=8,
        frameon=False,
        borderpad=0,
        columnspacing=0.8,
        handlelength=1.2,
    )
    for text in legend.get_texts():
        text.set(**name_style())
