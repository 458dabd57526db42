"""Plots of held-out scores."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from gpusel._display.canvas import add_legend, height_for, is_narrow, name_rows, new_axes
from gpusel._display.categories import COLOURS
from gpusel._display.elimination import chosen_size
from gpusel._run.result import Comparison, Result

HEIGHT = 3.8  # inches
_MAX_SIZE_ON_A_LINEAR_AXIS = 30


def plot_path(result: Result, ax: Axes | None) -> Axes:
    """Draw the score against the number of columns, with a line at the chosen size."""
    path = result.path
    assert path is not None
    ax = ax or new_axes(HEIGHT)
    ax.set(xlabel="number of columns", ylabel=f"cross-validated {result.score_name}")
    if path.empty:
        _write_in_the_middle(ax, "No set of columns was scored.")
        return ax

    sizes = path.index
    scores = path["score"]
    errors = path["score_se"]
    colour = COLOURS["selected"]
    ax.plot(sizes, scores, "o-", color=colour, ms=4, label="score, with its standard error")
    ax.fill_between(sizes, scores - errors, scores + errors, color=colour, alpha=0.2, lw=0)
    n_chosen = chosen_size(result)
    ax.axvline(n_chosen, color="black", ls="--", lw=1, label=f"chosen: {n_chosen}")

    if sizes.max() > _MAX_SIZE_ON_A_LINEAR_AXIS:
        ax.set_xscale("log", base=2)
        ax.xaxis.set(major_formatter="{x:.0f}", minor_locator=NullLocator())
    else:
        ax.locator_params(axis="x", integer=True)
    add_legend(ax)
    return ax


def plot_comparison(comparison: Comparison, ax: Axes | None) -> Axes:
    """Draw each fold's score with all the columns, and with those that it selected."""
    ax = ax or new_axes(HEIGHT)
    folds = comparison.folds
    with_all = folds["score_all"]
    with_selected = folds["score_selected"]
    ax.vlines(folds.index, with_all, with_selected, color="black", lw=0.6)
    _draw_scores(ax, with_all, "s", COLOURS["rejected"], f"all {comparison.n_columns} columns")
    _draw_scores(ax, with_selected, "o", COLOURS["selected"], "the fold's own selection")

    labels = [f"{fold}\n({n_selected})" for fold, n_selected in folds["n_selected"].items()]
    ax.set_xticks(folds.index, labels)
    ax.set(xlabel="fold (columns selected)", ylabel=f"{comparison.score_name} on unseen rows")
    add_legend(ax)
    return ax


def _draw_scores(ax: Axes, scores: "pd.Series[float]", mark: str, colour: str, label: str) -> None:
    """Draw a mark for each fold, and a dashed line at their mean."""
    mean = scores.mean()
    ax.plot(scores.index, scores, mark, color=colour, label=f"{label}: mean {mean:.4g}")
    ax.axhline(mean, color=colour, ls="--", lw=1)


def measured_gains(result: Result) -> pd.DataFrame:
    """Return the selected rows of the results whose gain was measured, best first."""
    return result.ranked.query("decision == 'selected'").dropna(subset="gain")


def plot_gains(result: Result, ax: Axes | None, max_columns: int) -> Axes:
    """Draw each selected column's gain, with its error."""
    shown = measured_gains(result).iloc[:max_columns]
    ax = ax or new_axes(height_for(len(shown)))
    ax.errorbar(
        shown["gain"],
        range(len(shown)),
        xerr=shown["gain_se"].fillna(0),
        fmt="o",
        color=COLOURS["selected"],
        markersize=5,
        capsize=2,
    )
    ax.axvline(0, color="black", lw=0.8)

    name_rows(ax, list(shown.index))
    ax.set(xlabel=f"gain in held-out {result.score_name}")
    ax.locator_params(axis="x", nbins=4 if is_narrow(ax) else 8)
    if shown.empty:
        _write_in_the_middle(ax, "No gain was measured.")
    return ax


def _write_in_the_middle(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, ha="center", transform=ax.transAxes)
