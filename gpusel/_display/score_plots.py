"""Plots of held-out scores."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from gpusel._display.canvas import (
    add_legend,
    as_names,
    height_for,
    is_narrow,
    name_labels,
    new_axes,
)
from gpusel._display.prose import COLOURS
from gpusel._run.result import Comparison, Result
from gpusel._stats import half_width

HEIGHT = 3.8
_MAX_SIZES_ON_A_LINEAR_AXIS = 30


def plot_path(result: Result, ax: Axes | None) -> Axes:
    path, chosen = result.path, int((result.results["decision"] == "selected").sum())
    assert path is not None
    ax = ax or new_axes(HEIGHT)
    ax.set(xlabel="number of columns", ylabel=f"cross-validated {result.score_name}")
    if path.empty:
        ax.text(0.5, 0.5, "No set of columns was scored.", ha="center", transform=ax.transAxes)
        return ax
    sizes, scores, errors = path.index, path["score"], path["score_se"]
    label = "score, with its standard error"
    ax.plot(sizes, scores, "o-", c=COLOURS["selected"], ms=4, label=label)
    ax.fill_between(
        sizes, scores - errors, scores + errors, color=COLOURS["selected"], alpha=0.2, lw=0
    )
    ax.axvline(chosen, c="black", ls="--", lw=1, label=f"chosen: {chosen}")
    if sizes.max() > _MAX_SIZES_ON_A_LINEAR_AXIS:
        ax.set_xscale("log", base=2)
        ax.xaxis.set(major_formatter="{x:.0f}", minor_locator=NullLocator())
    else:
        ax.locator_params(axis="x", integer=True)
    add_legend(ax)
    return ax


def plot_comparison(comparison: Comparison, ax: Axes | None) -> Axes:
    ax, folds = ax or new_axes(HEIGHT), comparison.folds
    ax.vlines(folds.index, folds["score_all"], folds["score_selected"], color="black", lw=0.6)
    for column, mark, decision, label in (
        ("score_all", "s", "rejected", f"all {comparison.n_columns} columns"),
        ("score_selected", "o", "selected", "the fold's own selection"),
    ):
        mean, colour = folds[column].mean(), COLOURS[decision]
        ax.plot(folds.index, folds[column], mark, c=colour, label=f"{label}: mean {mean:.4g}")
        ax.axhline(mean, c=colour, ls="--", lw=1)
    ax.set_xticks(folds.index, [f"{at}\n({count})" for at, count in folds["n_selected"].items()])
    ax.set(xlabel="fold (columns selected)", ylabel=f"{comparison.score_name} on unseen rows")
    add_legend(ax)
    return ax


def measured_gains(result: Result) -> pd.DataFrame:
    return result.ranked.query("decision == 'selected'").dropna(subset="gain")


def plot_gains(result: Result, ax: Axes | None, max_columns: int) -> Axes:
    shown = measured_gains(result).iloc[:max_columns]
    ax, places = ax or new_axes(height_for(len(shown))), range(len(shown))
    reach = half_width(shown["gain_se"].fillna(0), max(len(result.history), 2))
    ax.errorbar(shown["gain"], places, xerr=reach, fmt="o", c=COLOURS["selected"], ms=5, capsize=2)
    ax.axvline(0, c="black", lw=0.8)
    ax.set_yticks(places, name_labels(ax, shown.index), **as_names())
    ax.set(ylim=(max(len(shown), 1) - 0.3, -0.7), xlabel=f"gain in held-out {result.score_name}")
    ax.locator_params(axis="x", nbins=4 if is_narrow(ax) else 8)
    if shown.empty:
        ax.text(0.5, 0.5, "No gain was measured.", ha="center", transform=ax.transAxes)
    return ax
