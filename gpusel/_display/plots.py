"""The plots. Decisions differ in hatching or line style as well as in colour."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from gpusel._display.prose import COLOURS, ECHO, category_of, p_text, p_value_of, printable
from gpusel._run.result import Comparison, Result

_HATCHES = {"selected": "", ECHO: "..", "tentative": "////", "rejected": ""}
_LINES = {"selected": "-", ECHO: "-.", "tentative": "--", "rejected": ":"}
_NAME_LENGTH = 36
_MOST_REJECTED_SHOWN = 10
_MOST_LINES = 200
_MOST_LABELLED_LINES = 15
_THRESHOLD_COLOUR = "#d55e00"
SCORES_SIZE = 8.5, 4.0
_MOST_SIZES_ON_A_LINEAR_AXIS = 30
_LEGEND: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "ncols": 2,
    "frameon": False,
}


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
            category_of(row),
            history[:, row["position"]],
            _evidence(result, row),
        )
        for name, row in ranked.iloc[:count].iterrows()
    ]
    others = ranked.iloc[count:]
    for decision, rest in others.groupby(_categories(others), sort=False):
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
    handles += _draw_own_thresholds(ax, result, ranked.iloc[:count])
    if len(result.threshold_history):
        _spread_small_values(ax.set_xscale, result)
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def _draw_own_thresholds(ax: Axes, result: Result, shown: pd.DataFrame) -> list[Any]:
    """A mark in each row that a threshold decided. Release 0.1.0 stored only one for some."""
    history = result.history.iloc[:, shown["position"]]
    is_tested = (_categories(shown) != ECHO) & (shown["reason"] == "").to_numpy()
    thresholds = np.asarray(shown.get("threshold", result.threshold_history.median()), float)
    thresholds = np.where(is_tested, thresholds, np.nan)
    passes = history.median().to_numpy() > thresholds
    guards = np.where(passes, np.asarray(shown.get("guard", np.nan), float), np.nan)
    rows, handles = np.arange(1, len(shown) + 1), []
    for levels, colour, line, label in (
        (thresholds, _THRESHOLD_COLOUR, "-", "the threshold it had to beat"),
        (guards, "black", ":", "the level its median had to clear"),
    ):
        if (known := np.isfinite(levels)).any():
            at, style = rows[known], dict[str, Any](color=colour, ls=line)
            ax.vlines(levels[known], at - 0.5, at + 0.5, lw=2, zorder=3, label=label, **style)
            handles.append(Line2D([], [], lw=2, label=label, **style))
    return handles


def plot_history(result: Result, ax: Axes | None) -> Axes:
    ax = ax or new_axes((8.5, 4.5))
    trials, shown = result.history.index, result.ranked.iloc[:_MOST_LINES]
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
    _label_lines(ax, result, shown.iloc[:_MOST_LABELLED_LINES])
    if "decided_at" in shown:
        handles.append(Line2D([], [], c="black", ls="", marker="o", ms=4, label="decided"))
    if len(trials):
        _spread_small_values(ax.set_yscale, result)
    some = f"the best {len(shown)} columns' " if len(shown) < len(result.results) else ""
    ax.set(xlabel="trial", ylabel=f"{some}importance")
    ax.locator_params(axis="x", integer=True)
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax


def _label_lines(ax: Axes, result: Result, shown: pd.DataFrame) -> None:
    """The names are evenly spaced beside the plot, each tied to the end of its line."""
    lines = [result.history.iloc[:, at].dropna() for at in shown["position"]]
    ends = sorted((line.iloc[-1], line.index[-1], at) for at, line in enumerate(lines) if len(line))
    tie = {"arrowstyle": "-", "color": "0.6", "lw": 0.5, "relpos": (0, 0.5), "shrinkB": 0}
    for place, (value, trial, at) in enumerate(ends):
        ax.annotate(
            printable(shown.index[at], _NAME_LENGTH),
            (trial, value),
            (1.05, (place + 0.5) / len(ends)),
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            arrowprops=tie,
            parse_math=False,
        )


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


def _categories(ranked: pd.DataFrame) -> Any:
    return np.array([category_of(row) for row in ranked.to_dict("records")])


def _labels(names: Iterable[object]) -> list[str]:
    return [printable(name, _NAME_LENGTH) for name in names]


def _evidence(result: Result, row: Any) -> str:
    if row["reason"]:
        return str(row["reason"])
    if category_of(row) == ECHO:
        return f"{row['found_by']}, {p_text(p_value_of(row))}"
    in_trials = result.history.iloc[:, row["position"]].notna().any()
    return result.wording.label(row) if in_trials else f"not listed, {p_text(row['p_value'])}"


def _spread_small_values(set_scale: Any, result: Result) -> None:
    """Logarithmic above the threshold where strong columns would squeeze it against the axis."""
    own = result.results.get("threshold", result.threshold_history)
    typical = own[own > 0].median()
    if typical > 0 and result.results["importance"].max() > 10 * typical:
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(typical)), linscale=0.5)


def plot_path(result: Result, ax: Axes | None) -> Axes:
    path, chosen = result.path, int((result.results["decision"] == "selected").sum())
    assert path is not None
    ax = ax or new_axes(SCORES_SIZE)
    ax.set(xlabel="number of columns", ylabel=f"cross-validated {result.score_name}")
    if path.empty:
        ax.text(0.5, 0.5, "No set of columns was scored.", ha="center", transform=ax.transAxes)
        return ax
    sizes, scores, errors = path.index, path["score"], path["score_se"]
    label = "score, with the standard error of its gap to the best"
    ax.plot(sizes, scores, "o-", c=COLOURS["selected"], ms=4, label=label)
    ax.fill_between(
        sizes, scores - errors, scores + errors, color=COLOURS["selected"], alpha=0.2, lw=0
    )
    ax.axvline(chosen, c="black", ls="--", lw=1, label=f"chosen: {chosen}")
    if sizes.max() > _MOST_SIZES_ON_A_LINEAR_AXIS:
        ax.set_xscale("log", base=2)
        ax.xaxis.set(major_formatter="{x:.0f}", minor_locator=NullLocator())
    else:
        ax.locator_params(axis="x", integer=True)
    ax.legend(**_LEGEND)
    return ax


def plot_comparison(comparison: Comparison, ax: Axes | None) -> Axes:
    ax, folds = ax or new_axes(SCORES_SIZE), comparison.folds
    ax.vlines(folds.index, folds["score_all"], folds["score_selected"], color="black", lw=0.6)
    for column, mark, decision, label in (
        ("score_all", "s", "rejected", f"all {comparison.n_columns} columns"),
        ("score_selected", "o", "selected", "selected columns"),
    ):
        mean, colour = folds[column].mean(), COLOURS[decision]
        ax.plot(folds.index, folds[column], mark, c=colour, label=f"{label}: mean {mean:.4g}")
        ax.axhline(mean, c=colour, ls="--", lw=1)
    ax.set_xticks(folds.index, [f"{at}\n({count})" for at, count in folds["n_selected"].items()])
    ax.set(xlabel="fold (columns selected)", ylabel=f"{comparison.score_name} on unseen rows")
    ax.legend(**_LEGEND)
    return ax
