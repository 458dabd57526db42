"""The target by a column's own values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from gpusel._describe.effects import MAX_COLUMNS
from gpusel._display.canvas import as_names
from gpusel._display.names import labels_for, printable
from gpusel._run.result import Result
from gpusel._table.units import positions_named

SIZE = 3.5, 2.7
_ACROSS = 3
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
_SKEWED = 30  # times the smallest value


def stored_effects(result: Result) -> list[int]:
    """The positions of the selected columns that have one, best first."""
    stored = set() if result.effects is None else set(result.effects["position"])
    selected = result.ranked.query("decision == 'selected'")["position"]
    return [position for position in selected if position in stored]


def plot_effects(result: Result, columns: Any) -> NDArray[Any]:
    from matplotlib import pyplot

    if result.effects is None:
        raise ValueError("This selection was stored without its effects. Fit it again to see them.")
    positions = stored_effects(result)
    if columns is not None:
        positions = positions_named(
            columns, {name: at for at, name in enumerate(result.names)}, "columns"
        )
    if lacking := [
        result.names[at] for at in positions if at not in result.effects["position"].array
    ]:
        raise ValueError(
            f"No effect is stored for {lacking}: only for the best {MAX_COLUMNS} selected or "
            "tentative columns that vary."
        )
    across, down = min(len(positions), _ACROSS) or 1, -(-len(positions) // _ACROSS) or 1
    figure = pyplot.figure(figsize=(SIZE[0] * across, SIZE[1] * down), layout="constrained")
    axes = np.empty(len(positions), object)
    titles = labels_for((result.names[at] for at in positions), 36)
    for at, position in enumerate(positions):
        axes[at] = plot_effect(result, position, figure.add_subplot(down, across, at + 1))
        axes[at].set_xlabel(titles[at], **as_names())
    return axes


def plot_effect(result: Result, position: int, ax: Axes) -> Axes:
    """Numbers lie at their values. Beside them, the rows without one are a dotted line."""
    assert result.effects is not None
    assert result.output_names is not None
    effect, names = result.effects[result.effects["position"] == position], result.output_names
    for output, name in enumerate(names):
        own, colour = effect[effect["output"] == output], _COLOURS[output]
        numbers = own.dropna(subset="value")
        is_line = len(numbers) > 2
        shown, places = (
            (numbers, numbers["value"]) if is_line else (own, np.arange(len(own)) + 0.08 * output)
        )
        label = printable(
            name.removeprefix("share of ").removeprefix(f"{result.target_name} = "), 18
        )
        ax.errorbar(
            places,
            shown["mean"],
            1.96 * shown["se"],
            fmt="o-" if is_line else "o",
            c=colour,
            ms=3.5,
            lw=1.2,
            label=label,
        )
        for label, mean in own.drop(shown.index)[["label", "mean"]].itertuples(index=False):
            ax.axhline(mean, c=colour, ls=":", lw=1.2, label=label if not output else None)
    if not is_line:
        labels = labels_for(own["label"], 16)
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        slanted = slanted if max(map(len, labels)) * len(labels) > 32 else {}
        ax.set_xticks(range(len(own)), labels, **slanted, **as_names())
        ax.set_xlim(-0.5, len(own) - 0.5 + 0.08 * len(names))
    elif places.max() > _SKEWED * places.min() > 0 and places.max() > 5 * np.median(places):
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=bool((places % 1 == 0).all())))
    are_shares = names[0].startswith("share")
    if are_shares:
        ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))
        ax.set_ylim(max(ax.get_ylim()[0], -0.02), min(ax.get_ylim()[1], 1.02))
    what = printable(names[0], 36) if len(names) == 1 else "share" if are_shares else "mean"
    ax.set_ylabel(what, fontsize=9, **as_names())
    ax.tick_params(labelsize=9)
    handles = [
        (each, text)
        for each, text in zip(*ax.get_legend_handles_labels(), strict=True)
        if len(names) > 1 or each in ax.lines
    ]
    if handles:
        legend = ax.legend(
            *zip(*handles, strict=True),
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
            text.set(**as_names())
    return ax
