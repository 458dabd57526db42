"""The plots. Decisions differ in hatching or line style as well as in colour."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gpusel._display.canvas import (
    add_legend,
    as_names,
    height_for,
    is_narrow,
    name_labels,
    new_axes,
)
from gpusel._display.prose import COLOURS, ECHO, category_of
from gpusel._display.reasons import explained, p_text
from gpusel._run.result import Result, Row

_HATCHES = {"selected": "", ECHO: "..", "tentative": "////", "rejected": ""}
_LINES = {"selected": "-", ECHO: "-.", "tentative": "--", "rejected": ":"}
_MAX_REJECTED_SHOWN = 10
_MAX_LINES = 200
_MAX_LABELLED_LINES = 15
_THRESHOLD_COLOUR = "#d55e00"


def own_rows(result: Result, max_columns: int) -> int:
    """How many columns get a box of their own: the kept ones, and the best rejected ones."""
    kept = int((result.results["decision"] != "rejected").sum())
    return min(max_columns, kept + _MAX_REJECTED_SHOWN, len(result.results))


def plot_boxes(result: Result, ax: Axes | None, max_columns: int) -> Axes:
    ranked, history = result.ranked, result.history.to_numpy()
    count = own_rows(result, max_columns)
    boxes = [
        (row["name"], category_of(row), history[:, row["position"]], _evidence(row))
        for row in explained(result, ranked.iloc[:count])
    ]
    others = ranked.iloc[count:]
    for decision, rest in others.groupby(_categories(others), sort=False):
        boxes.append((f"{len(rest)} more {decision}", decision, history[:, rest["position"]], ""))
    labels, decisions, samples, evidence = zip(*boxes, strict=True)

    ax = ax or new_axes(height_for(len(boxes)))
    drawn = ax.boxplot(
        [sample[np.isfinite(sample)] for sample in samples],
        orientation="horizontal",
        whis=(0, 100),
        widths=0.65,
        patch_artist=True,
        medianprops={"color": "black"},
    )
    for box, decision in zip(drawn["boxes"], decisions, strict=True):
        box.set(facecolor=COLOURS[decision], hatch=_HATCHES[decision], linewidth=0.6)
    places = range(1, len(boxes) + 1)
    ax.set_yticks(places, name_labels(ax, labels), **as_names())
    if not is_narrow(ax):
        ax.secondary_yaxis("right").set_yticks(places, evidence, fontsize=8)
    ax.set(ylim=(len(boxes) + 0.7, 0.3), xlabel="importance in each trial")
    handles: list[Any] = [
        Patch(facecolor=COLOURS[name], edgecolor="black", hatch=_HATCHES[name], label=name)
        for name in dict.fromkeys(decisions)
    ]
    handles += _draw_own_thresholds(ax, result, ranked.iloc[:count])
    if len(result.threshold_history):
        _spread_small_values(ax.set_xscale, result)
    add_legend(ax, handles=handles)
    return ax


def _draw_own_thresholds(ax: Axes, result: Result, shown: pd.DataFrame) -> list[Any]:
    """A mark in each row that a threshold decided. A stored result may have one for all."""
    history = result.history.iloc[:, shown["position"]]
    is_tested = (_categories(shown) != ECHO) & (shown["reason"] == "").to_numpy()
    thresholds = np.asarray(shown.get("threshold", result.threshold_history.median()), float)
    thresholds = np.where(is_tested, thresholds, np.nan)
    passes = history.median().to_numpy() > thresholds
    guards = np.where(passes, np.asarray(shown.get("guard", np.nan), float), np.nan)
    rows, handles = np.arange(1, len(shown) + 1), []
    for levels, colour, line, label in (
        (thresholds, _THRESHOLD_COLOUR, "-", "what chance reaches"),
        (guards, "black", ":", "what the trials alone ask for"),
    ):
        if (known := np.isfinite(levels)).any():
            at, style = rows[known], dict[str, Any](color=colour, ls=line)
            ax.vlines(levels[known], at - 0.5, at + 0.5, lw=2, zorder=3, label=label, **style)
            handles.append(Line2D([], [], lw=2, label=label, **style))
    return handles


def plot_history(result: Result, ax: Axes | None) -> Axes:
    ax = ax or new_axes(4.5)
    if on_a_path := result.path is not None:
        result = _by_size(result)
    trials, shown = (
        result.history.index,
        result.ranked.iloc[: _MAX_LABELLED_LINES if on_a_path else _MAX_LINES],
    )
    for _, row in shown[::-1].iterrows():
        values, colour = result.history.iloc[:, row["position"]], COLOURS[category_of(row)]
        ax.plot(trials, values, c=colour, ls=_LINES[category_of(row)], lw=0.9)
        if pd.notna(row.get("decided_at")):
            at = int(row["decided_at"])
            ax.plot(at, values[at], "o" if row["decision"] == "selected" else "x", c=colour, ms=4)
    handles = [
        Line2D([], [], c=COLOURS[name], ls=_LINES[name], label=name)
        for name in dict.fromkeys(_categories(shown))
    ]
    differ = "hits" in shown and shown["threshold"].max() > 2 * shown["threshold"].min()
    label = f"{'highest ' * bool(differ)}{result.wording.threshold_name}"
    handles += ax.plot(trials, result.threshold_history, c="black", lw=2, label=label)
    _label_lines(ax, result, shown.iloc[:_MAX_LABELLED_LINES])
    if "decided_at" in shown:
        handles.append(Line2D([], [], c="black", ls="", marker="o", ms=4, label="decided"))
    if len(trials):
        _spread_small_values(ax.set_yscale, result)
    some = f"the best {len(shown)} columns' " if len(shown) < len(result.results) else ""
    ax.xaxis.set_inverted(on_a_path)
    ax.set(
        xlabel="number of columns" if on_a_path else "fold" if "gain" in shown else "trial",
        ylabel=f"{some}importance",
    )
    ax.locator_params(axis="x", integer=True)
    add_legend(ax, handles=handles)
    return ax


def _by_size(result: Result) -> Result:
    """One point for each size of a path: the mean of its folds."""
    sizes = result.history.notna().sum(axis=1).to_numpy()
    history = result.history.groupby(sizes, sort=False).mean()
    return replace(result, history=history, threshold_history=pd.Series(0.0, history.index))


def _label_lines(ax: Axes, result: Result, shown: pd.DataFrame) -> None:
    """The names are evenly spaced beside the plot, each tied to the end of its line."""
    lines = [result.history.iloc[:, at].dropna() for at in shown["position"]]
    ends = sorted((line.iloc[-1], line.index[-1], at) for at, line in enumerate(lines) if len(line))
    labels = name_labels(ax, shown.index)
    tie = {"arrowstyle": "-", "color": "0.6", "lw": 0.5, "relpos": (0, 0.5), "shrinkB": 0}
    for place, (value, trial, at) in enumerate(ends):
        ax.annotate(
            labels[at],
            (trial, value),
            (1.05, (place + 0.5) / len(ends)),
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            arrowprops=tie,
            **as_names(),
        )


def plot_frequencies(
    frequency: "pd.Series[float]", index: float, ax: Axes | None, max_columns: int
) -> Axes:
    shown = (
        frequency[frequency.to_numpy() > 0]
        .sort_values(ascending=False, kind="stable")
        .iloc[:max_columns]
    )
    ax = ax or new_axes(height_for(len(shown)))
    ax.bar_label(
        ax.barh(range(len(shown)), shown, color=COLOURS["selected"]), fmt="{:.0%}", padding=3
    )
    ax.set_yticks(range(len(shown)), name_labels(ax, shown.index), **as_names())
    ax.set(
        xlim=(0, 1.1),
        ylim=(max(len(shown), 1) - 0.3, -0.7),
        xlabel="share of repeats that selected it",
    )
    ax.set_title(f"Stability {index:.2f}; columns never selected: {(frequency == 0).sum()}")
    return ax


def _categories(ranked: pd.DataFrame) -> Any:
    return np.array([category_of(row) for row in ranked.to_dict("records")])


def _evidence(row: Row) -> str:
    """What decided, in a few characters."""
    if row["reason"]:
        return str(row["reason"])
    if "hits" in row and not row["has_rate"] and category_of(row) != ECHO:
        return f"{row['hits']}/{row['trials']} hits"
    if pd.isna(row["p"]):
        return f"{1 - row.get('trial_p_value', row['p_value']):.0%} of trials"
    return p_text(row["p"])


def _spread_small_values(set_scale: Any, result: Result) -> None:
    """Logarithmic above the threshold where strong columns would squeeze it against the axis."""
    own = result.results.get("threshold", result.threshold_history)
    typical = own[own > 0].median()
    if typical > 0 and result.results["importance"].max() > 10 * typical:
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(typical)), linscale=0.5)
