"""A heat map of the pairs that `select_each` selected."""

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gpusel._display.canvas import height_for, name_labels, name_rows, name_style, new_axes
from gpusel._types import Ints
from gpusel._words import counted

_HEIGHT_OF_COLUMN_LABELS = 1.0  # In inches.
_MIN_COLOUR_RANGE = 0.05


def plot_associations(
    pairs: pd.DataFrame, ax: Axes | None, max_targets: int, max_columns: int
) -> Axes:
    """Draw the targets that have the most `pairs` down the side, and their columns across."""
    shown = pairs[_is_among_commonest(pairs["target"], max_targets)]
    shown = shown[_is_among_commonest(shown["column"], max_columns)]
    # In the order of their first pairs, each target's own columns lie side by side.
    rows, targets = _numbered(shown["target"])
    places, columns = _numbered(shown["column"])
    if ax is None:
        ax = new_axes(height_for(len(targets)) + _HEIGHT_OF_COLUMN_LABELS)
    if pairs.empty:
        ax.text(0.5, 0.5, "No pair was selected.", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax

    correlations = np.full((len(targets), len(columns)), np.nan)
    correlations[rows, places] = shown["correlation"].fillna(0)
    limit = max(float(np.nanmax(np.abs(correlations))), _MIN_COLOUR_RANGE)
    mesh = ax.pcolormesh(
        np.arange(len(columns) + 1) - 0.5,
        np.arange(len(targets) + 1) - 0.5,
        np.ma.masked_invalid(correlations),
        cmap=matplotlib.colormaps["coolwarm"],
        vmin=-limit,
        vmax=limit,
    )
    ax.scatter(places, rows, s=6, color="black")
    ax.figure.colorbar(mesh, ax=ax, label="correlation")

    name_rows(ax, targets)
    ax.set_xticks(range(len(columns)), name_labels(ax, columns), rotation=90, **name_style())
    ax.tick_params(labelsize=8, length=0)
    ax.set_xlabel("column")
    ax.set_ylabel("target")
    title = counted(len(pairs), "selected pair")
    ax.set_title(title if len(shown) == len(pairs) else f"{len(shown):,} of {title}")
    return ax


def _is_among_commonest(names: "pd.Series[Any]", count: int) -> Any:
    numbers, _ = _numbered(names)
    commonest = np.argsort(-np.bincount(numbers), kind="stable")[:count]
    return np.isin(numbers, commonest)


def _numbered(names: "pd.Series[Any]") -> tuple[Ints, list[Any]]:
    """Return the number of each entry's name, in the order of appearance, and the names."""
    numbers, distinct = pd.factorize(names.to_numpy(object), use_na_sentinel=False)
    return numbers, list(distinct)
