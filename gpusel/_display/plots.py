"""The plots. Decisions differ in hatching or line style as well as in colour."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gpusel._display.style import COLOURS, ECHO, printable, standing_of
from gpusel._run.result import Result

_HATCHES = {"selected": "", ECHO: "..", "tentative": "////", "rejected": ""}
_LINES = {"selected": "-", ECHO: "-.", "tentative": "--", "rejected": ":"}
_NAME_LENGTH = 36
_MOST_REJECTED_SHOWN = 10
_MOST_LINES = 200


def size_for(n_rows: int) -> tuple[float, float]:
    return 8.5, 1.6 + 0.24 * n_rows


def new_axes(size: tuple[float, float]) -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def own_rows(result: Result, max_columns: int) -> int:
    """How many columns get a box of their own: the kept ones, and the best rejected ones."""
    kept = int((result.results["decision"] != "rejected").sum())
    return min(max_columns, kept + _MOST_REJECTED_SHOWN, len(result.results))


def plot_boxes(result: Result, ax: Axes | None, max_columns: int) -> Axes:
    ranked, history = result.ranked, result.history.to_numpy()
    count = own_rows(result, max_columns)
    boxes = [
        (
            printable(name, _NAME_LENGTH),
            standing_of(row),
            history[:, row["position"]],
            _evidence(row),
        )
        for name, row in ranked.iloc[:count].iterrows()
    ]
    others = ranked.iloc[count:]
    for decision, rest in others.groupby(_standings(others), sort=False):
        boxes.append((f"{len(rest)} more {decision}", decision, history[:, rest["position"]], ""))
    labels, decisions, samples, evidence = zip(*boxes, strict=True)

    ax = ax or new_axes(size_for(len(boxes)))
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
    ax.set_yticks(places, labels, parse_math=False)
    ax.secondary_yaxis("right").set_yticks(places, evidence, fontsize=8)
    ax.set(ylim=(len(boxes) + 0.7, 0.3), xlabel="importance in each trial")
    handles: list[Any] = [
        Patch(facecolor=COLOURS[name], edgecolor="black", hatch=_HATCHES[name], label=name)
        for name in dict.fromkeys(decisions)
    ]
    if len(result.threshold_history):
        ax.axvspan(
            result.threshold_history.min(),
            result.threshold_history.max(),
            color="black",
            alpha=0.1,
            lw=0,
        )
        handles.append(
            ax.axvline(
                result.threshold_history.median(),
                c="black",
                ls="--",
                lw=1,
                label=result.threshold_name,
            )
        )
        _spread_small_values(ax.set_xscale, result)
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax


def plot_history(result: Result, ax: Axes | None) -> Axes:
    ax = ax or new_axes((8.5, 4.5))
    trials, shown = result.history.index, result.ranked.iloc[:_MOST_LINES]
    for _, row in shown[::-1].iterrows():
        values, colour = result.history.iloc[:, row["position"]], COLOURS[standing_of(row)]
        ax.plot(trials, values, c=colour, ls=_LINES[standing_of(row)], lw=0.9)
        if pd.notna(row.get("decided_at")):
            at = int(row["decided_at"])
            ax.plot(at, values[at], "o" if row["decision"] == "selected" else "x", c=colour, ms=4)
    handles = [
        Line2D([], [], c=COLOURS[name], ls=_LINES[name], label=name)
        for name in dict.fromkeys(_standings(shown))
    ]
    handles += ax.plot(
        trials, result.threshold_history, c="black", lw=2, label=result.threshold_name
    )
    if "decided_at" in shown:
        handles.append(Line2D([], [], c="black", ls="", marker="o", ms=4, label="decided"))
    if len(trials):
        _spread_small_values(ax.set_yscale, result)
    some = f"the best {len(shown)} columns' " if len(shown) < len(result.results) else ""
    ax.set(xlabel="trial", ylabel=f"{some}importance")
    ax.locator_params(axis="x", integer=True)
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax


def plot_frequencies(
    frequency: "pd.Series[float]", index: float, ax: Axes | None, max_columns: int
) -> Axes:
    shown = (
        frequency[frequency.to_numpy() > 0]
        .sort_values(ascending=False, kind="stable")
        .iloc[:max_columns]
    )
    ax = ax or new_axes(size_for(len(shown)))
    ax.bar_label(
        ax.barh(range(len(shown)), shown, color=COLOURS["selected"]), fmt="{:.0%}", padding=3
    )
    ax.set_yticks(range(len(shown)), _labels(shown.index), parse_math=False)
    ax.set(
        xlim=(0, 1.1),
        ylim=(max(len(shown), 1) - 0.3, -0.7),
        xlabel="share of repeats that selected it",
    )
    ax.set_title(f"Stability {index:.2f}; columns never selected: {(frequency == 0).sum()}")
    return ax


def _standings(ranked: pd.DataFrame) -> Any:
    return np.array([standing_of(row) for row in ranked.to_dict("records")])


def _labels(names: Iterable[object]) -> list[str]:
    return [printable(name, _NAME_LENGTH) for name in names]


def _evidence(row: "pd.Series[Any]") -> str:
    if row["reason"]:
        return str(row["reason"])
    if standing_of(row) == ECHO:
        return str(row["found_by"])
    if "hits" in row:
        return f"{row['hits']}/{row['trials']} hits"
    return f"q = {row['q_value']:.2g}" if "q_value" in row else f"p = {row['p_value']:.2g}"


def _spread_small_values(set_scale: Any, result: Result) -> None:
    """Logarithmic above the threshold where strong columns would squeeze it against the axis."""
    typical = result.threshold_history.median()
    if typical > 0 and result.results["importance"].max() > 10 * typical:
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(typical)), linscale=0.5)
