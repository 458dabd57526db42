"""The plots of scores: along a path of elimination, and over outer folds."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from gpusel._display.plots import new_axes
from gpusel._display.style import COLOURS
from gpusel._run.comparison import Comparison
from gpusel._run.result import Result

SIZE = 8.5, 4.0
_MOST_SIZES_ON_A_LINEAR_AXIS = 30
_LEGEND: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "ncols": 2,
    "frameon": False,
}


def plot_path(result: Result, ax: Axes | None) -> Axes:
    path, chosen = result.path, int((result.results["decision"] == "selected").sum())
    assert path is not None
    ax = ax or new_axes(SIZE)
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
    ax, folds = ax or new_axes(SIZE), comparison.folds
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
