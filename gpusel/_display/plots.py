"""Plots of what the columns did over trials or repeats: boxes, histories and frequencies."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gpusel._display.canvas import (
    add_legend,
    height_for,
    is_narrow,
    name_labels,
    name_rows,
    name_style,
    new_axes,
)
from gpusel._display.categories import (
    BY_ANY_SCREEN,
    COLOURS,
    HATCHES,
    LINE_STYLES,
    categories_of,
    category_of,
)
from gpusel._display.presentation import presentation_of
from gpusel._display.reasons import explained, p_text
from gpusel._run.result import Result, Row
from gpusel._types import Floats

# These are only a matter of looks.
_MAX_REJECTED_BOXES = 10
_MAX_LINES = 200
_MAX_NAMED_LINES = 15
_HISTORY_HEIGHT = 4.5  # inches
_THRESHOLD_COLOUR = "#d55e00"
_MAX_LINEAR_RANGE = 10  # Importances past so many typical thresholds get a logarithmic axis.
_MAX_RATIO_OF_LIKE_THRESHOLDS = 2


class _Box(NamedTuple):
    """One row of the box plot, for one column or for several together."""

    name: Any
    category: str
    importances: Floats  # in the trials, with NaN where a column took no part
    evidence: str


def count_single_boxes(result: Result, max_columns: int) -> int:
    """Return how many columns get a box to themselves: all but the worse of the rejected ones."""
    n_not_rejected = int((result.results["decision"] != "rejected").sum())
    return min(max_columns, n_not_rejected + _MAX_REJECTED_BOXES, len(result.results))


def plot_boxes(result: Result, ax: Axes | None, max_columns: int) -> Axes:
    """Draw a box of each column's importances in the trials, best first, with its threshold."""
    ranked = result.ranked
    n_single = count_single_boxes(result, max_columns)
    single = ranked.iloc[:n_single]
    boxes = _single_boxes(result, single) + _shared_boxes(result, ranked.iloc[n_single:])

    ax = ax or new_axes(height_for(len(boxes)))
    _draw_boxes(ax, boxes)
    _label_boxes(ax, boxes)

    categories = dict.fromkeys(box.category for box in boxes)
    patches = [
        Patch(facecolor=COLOURS[name], edgecolor="black", hatch=HATCHES[name], label=name)
        for name in categories
    ]
    marks = _draw_thresholds(ax, result, single)
    _spread_small_importances(ax.set_xscale, result)
    add_legend(ax, handles=[*patches, *marks])
    return ax


def _single_boxes(result: Result, ranked: pd.DataFrame) -> list[_Box]:
    history = result.history.to_numpy()
    return [
        _Box(row["name"], category_of(row), history[:, row["position"]], _brief_evidence(row))
        for row in explained(result, ranked)
    ]


def _shared_boxes(result: Result, ranked: pd.DataFrame) -> list[_Box]:
    """Return one box for each category of these rows of the results."""
    history = result.history.to_numpy()
    return [
        _Box(f"{len(rows)} more {category}", str(category), history[:, rows["position"]], "")
        for category, rows in ranked.groupby(categories_of(ranked), sort=False)
    ]


def _brief_evidence(row: Row) -> str:
    """Return what decided a column, in a few characters."""
    if row["reason"]:
        return str(row["reason"])
    if "hits" in row and not row["has_rate"] and category_of(row) not in BY_ANY_SCREEN:
        return f"{row['hits']}/{row['trials']} hits"
    if pd.notna(row["p"]):
        return p_text(row["p"])

    # PowerShap's p-value is the share of trials lost. Only with screens has it a name of its own.
    share_lost = row["trial_p_value"] if "trial_p_value" in row else row["p_value"]
    return f"{1 - share_lost:.0%} of trials"


def _draw_boxes(ax: Axes, boxes: list[_Box]) -> None:
    artists = ax.boxplot(
        [box.importances[np.isfinite(box.importances)] for box in boxes],
        orientation="horizontal",
        whis=(0, 100),
        widths=0.65,
        patch_artist=True,
        medianprops={"color": "black"},
    )
    for patch, box in zip(artists["boxes"], boxes, strict=True):
        patch.set(facecolor=COLOURS[box.category], hatch=HATCHES[box.category], linewidth=0.6)


def _label_boxes(ax: Axes, boxes: list[_Box]) -> None:
    """Put the names on the left and, if there is room, the evidence on the right."""
    places = range(1, len(boxes) + 1)
    ax.set_yticks(places, name_labels(ax, [box.name for box in boxes]), **name_style())
    if not is_narrow(ax):
        ax.secondary_yaxis("right").set_yticks(places, [box.evidence for box in boxes], fontsize=8)
    ax.set(ylim=(len(boxes) + 0.7, 0.3), xlabel="importance in each trial")


def _draw_thresholds(ax: Axes, result: Result, shown: pd.DataFrame) -> list[Line2D]:
    """Mark the threshold in each row that one decided, and return the marks' legend entries.

    A column above its threshold also gets a mark at its guard, if the method has guards.
    """
    by_a_screen = np.isin(categories_of(shown), BY_ANY_SCREEN)
    faced_threshold = ~by_a_screen & (shown["reason"] == "").to_numpy()
    thresholds = np.where(faced_threshold, shown["threshold"].to_numpy(float), np.nan)
    entries = _draw_marks(ax, thresholds, _THRESHOLD_COLOUR, "-", "what chance reaches")

    if "guard" in shown:
        medians = result.history.iloc[:, shown["position"]].median().to_numpy()
        guards = np.where(medians > thresholds, shown["guard"].to_numpy(float), np.nan)
        entries += _draw_marks(ax, guards, "black", ":", "what the trials alone ask for")
    return entries


def _draw_marks(ax: Axes, levels: Floats, colour: str, line_style: str, label: str) -> list[Line2D]:
    """Draw a stroke across each row whose level is finite. Return a legend entry if any is."""
    is_marked = np.isfinite(levels)
    if not is_marked.any():
        return []
    places = np.flatnonzero(is_marked) + 1
    style: dict[str, Any] = {"color": colour, "ls": line_style, "lw": 2, "label": label}
    ax.vlines(levels[is_marked], places - 0.5, places + 0.5, zorder=3, **style)
    return [Line2D([], [], **style)]


def plot_history(result: Result, ax: Axes | None) -> Axes:
    """Draw a line of importances for each of the best columns, and one for the threshold."""
    ax = ax or new_axes(_HISTORY_HEIGHT)
    presentation = presentation_of(result)
    if presentation.history_by_size:
        history = _mean_by_size(result.history)
        thresholds = pd.Series(0.0, history.index)
        shown = result.ranked.iloc[:_MAX_NAMED_LINES]
    else:
        history = result.history
        thresholds = result.threshold_history
        shown = result.ranked.iloc[:_MAX_LINES]

    handles = _draw_lines(ax, history, shown)
    threshold_label = _threshold_label(result, shown)
    handles += ax.plot(history.index, thresholds, color="black", lw=2, label=threshold_label)
    if "decided_at" in shown:
        handles.append(Line2D([], [], color="black", ls="", marker="o", ms=4, label="decided"))
    _name_lines(ax, history, shown.iloc[:_MAX_NAMED_LINES])

    _spread_small_importances(ax.set_yscale, result)
    ax.xaxis.set_inverted(presentation.history_by_size)  # The sets shrink from left to right.
    y_label = "importance"
    if len(shown) < len(result.results):
        y_label = f"the best {len(shown)} columns' importance"
    ax.set(xlabel=presentation.history_axis, ylabel=y_label)
    ax.locator_params(axis="x", integer=True)
    add_legend(ax, handles=handles)
    return ax


def _mean_by_size(history: pd.DataFrame) -> pd.DataFrame:
    """Return a path's history with one row for each size of the set: the mean of its folds."""
    sizes = history.notna().sum(axis=1).to_numpy()
    return history.groupby(sizes, sort=False).mean()


def _draw_lines(ax: Axes, history: pd.DataFrame, shown: pd.DataFrame) -> list[Line2D]:
    """Draw each column's line, with a mark where it was decided. Return the legend's entries."""
    for row in reversed(shown.to_dict("records")):  # The best come last, and so lie on top.
        importances = history.iloc[:, row["position"]]
        category = category_of(row)
        colour = COLOURS[category]
        ax.plot(history.index, importances, color=colour, ls=LINE_STYLES[category], lw=0.9)

        if "decided_at" in row and pd.notna(row["decided_at"]):
            trial = int(row["decided_at"])
            mark = "o" if row["decision"] == "selected" else "x"
            ax.plot(trial, importances[trial], mark, color=colour, ms=4)

    return [
        Line2D([], [], color=COLOURS[category], ls=LINE_STYLES[category], label=category)
        for category in dict.fromkeys(categories_of(shown))
    ]


def _threshold_label(result: Result, shown: pd.DataFrame) -> str:
    """Return the name of the threshold's line. Boruta's follows the highest of its thresholds."""
    name = result.wording.threshold_name
    if "hits" in shown:
        thresholds = shown["threshold"]
        if thresholds.max() > _MAX_RATIO_OF_LIKE_THRESHOLDS * thresholds.min():
            return f"highest {name}"
    return name


def _name_lines(ax: Axes, history: pd.DataFrame, shown: pd.DataFrame) -> None:
    """Space the names evenly beside the plot, and tie each to the end of its line."""
    line_ends = []
    for index, position in enumerate(shown["position"]):
        line = history.iloc[:, position].dropna()
        if len(line):
            line_ends.append((line.iloc[-1], line.index[-1], index))

    labels = name_labels(ax, shown.index)
    tie = {"arrowstyle": "-", "color": "0.6", "lw": 0.5, "relpos": (0, 0.5), "shrinkB": 0}
    for place, (importance, trial, index) in enumerate(sorted(line_ends)):
        ax.annotate(
            labels[index],
            xy=(trial, importance),
            xytext=(1.05, (place + 0.5) / len(line_ends)),
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            arrowprops=tie,
            **name_style(),
        )


def _spread_small_importances(set_scale: Callable[..., None], result: Result) -> None:
    """Make an axis logarithmic above the threshold, if strong columns would squeeze that to 0."""
    if not presentation_of(result).has_thresholds or not len(result.history):
        return
    thresholds = result.results["threshold"]
    typical = thresholds[thresholds > 0].median()
    if typical > 0 and result.results["importance"].max() > _MAX_LINEAR_RANGE * typical:
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(typical)), linscale=0.5)


def plot_frequencies(
    frequency: "pd.Series[float]", index: float, ax: Axes | None, max_columns: int
) -> Axes:
    """Draw a bar for the share of repeats that selected each column. `index` is the stability."""
    ever_selected = frequency[frequency.to_numpy() > 0]
    shown = ever_selected.sort_values(ascending=False, kind="stable").iloc[:max_columns]

    ax = ax or new_axes(height_for(len(shown)))
    bars = ax.barh(range(len(shown)), shown, color=COLOURS["selected"])
    ax.bar_label(bars, fmt="{:.0%}", padding=3)
    name_rows(ax, list(shown.index))
    ax.set(xlim=(0, 1.1), xlabel="share of repeats that selected it")
    ax.set_title(f"Stability {index:.2f}; columns never selected: {(frequency == 0).sum()}")
    return ax
