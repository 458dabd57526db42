"""The heat map of a pair: the target's mean by the values of two columns."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.ticker import FuncFormatter, ScalarFormatter

from gpusel._describe.pair_effects import MAX_BEST_COLUMNS, MAX_PAIRS_OF_SETS
from gpusel._display.canvas import (
    MAX_LABEL_LENGTH,
    SLANTED,
    axis_title,
    band_labels,
    name_style,
    new_axes,
    width_of,
)
from gpusel._display.names import MAX_LENGTH_IN_TEXT, labels_for, printable
from gpusel._run.result import Result
from gpusel._table.units import positions_named
from gpusel._types import Floats
from gpusel._words import in_words

SIZE = (3.9, 3.2)  # in the report, in inches

# The rest is only a matter of looks.
_SIZE_OF_OWN_FIGURE = (6.0, 4.6)
_N_COLOURS = 32  # With many more, matplotlib makes an image of the bar, which a report cannot load.
_UPRIGHT_CHARACTERS_PER_INCH = 10  # of the axes. Labels that take more room in all are slanted.
_MAX_NAMED_PAIRS = 12


class _HeatMap(NamedTuple):
    """A stored pair, with the first column across and the second upwards."""

    output_name: str
    labels_across: list[str]
    labels_upwards: list[str]
    means: Floats  # upwards x across, with NaN for a blank cell


def plot_interaction(result: Result, first: Hashable, second: Hashable, ax: Axes | None) -> Axes:
    """Draw the heat map of the two columns with these names."""
    position_by_name = {name: position for position, name in enumerate(result.names)}
    (across,) = positions_named([first], position_by_name, "first")
    (upwards,) = positions_named([second], position_by_name, "second")
    if across == upwards:
        raise ValueError(f"first and second are both {first!r}. plot_effects draws one column.")
    if result.pair_effects is None:
        raise ValueError("This selection was stored without its pairs. Fit it again to see them.")
    if (min(across, upwards), max(across, upwards)) not in stored_pairs(result):
        raise ValueError(_not_stored(result, first, second))

    width, height = _SIZE_OF_OWN_FIGURE
    return plot_pair(result, across, upwards, ax or new_axes(height, width))


def stored_pairs(result: Result) -> list[tuple[int, int]]:
    """Return the rising positions of each pair that can be drawn."""
    if result.pair_effects is None:
        return []
    return list(zip(result.pair_effects["first"], result.pair_effects["second"], strict=True))


def _not_stored(result: Result, first: Hashable, second: Hashable) -> str:
    pairs = [
        f"({', '.join(printable(repr(result.names[at]), MAX_LENGTH_IN_TEXT) for at in pair)})"
        for pair in stored_pairs(result)
    ]
    return (
        f"No heat map is stored for {first!r} and {second!r}: only for up to {MAX_PAIRS_OF_SETS} "
        f"pairs within the sets of interactions_, and for those among the best {MAX_BEST_COLUMNS} "
        f"selected columns. Here that is {in_words(pairs, _MAX_NAMED_PAIRS) or 'none'}."
    )


def plot_pair(result: Result, across: int, upwards: int, ax: Axes) -> Axes:
    """Draw the heat map of a stored pair, which is given by positions in either order."""
    heat_map = _heat_map(result, across, upwards)
    n_upwards, n_across = heat_map.means.shape
    mesh = ax.pcolormesh(
        np.arange(n_across + 1) - 0.5,
        np.arange(n_upwards + 1) - 0.5,
        np.ma.masked_invalid(heat_map.means),
        cmap=matplotlib.colormaps["viridis"].resampled(_N_COLOURS),
        edgecolors="white",
        linewidth=0.5,
    )
    _add_colour_bar(ax, mesh, heat_map.output_name)

    labels = band_labels(heat_map.labels_across)
    style = name_style()
    room = _UPRIGHT_CHARACTERS_PER_INCH * ax.bbox.width / ax.figure.dpi
    if width_of(labels) > room:
        style |= SLANTED
    ax.set_xticks(range(n_across), labels, **style)
    labels = band_labels(heat_map.labels_upwards)
    ax.set_yticks(range(n_upwards), labels, **name_style())
    ax.tick_params(labelsize=9, length=0)

    titles = labels_for([result.names[across], result.names[upwards]], MAX_LABEL_LENGTH)
    ax.set_xlabel(titles[0], **name_style())
    ax.set_ylabel(titles[1], **name_style())
    return ax


def _heat_map(result: Result, across: int, upwards: int) -> _HeatMap:
    assert result.pair_effects is not None
    index = stored_pairs(result).index((min(across, upwards), max(across, upwards)))
    pair = result.pair_effects.iloc[index]
    means = np.array(pair["means"], float)
    if across < upwards:
        return _HeatMap(pair["output_name"], pair["first_labels"], pair["second_labels"], means.T)
    return _HeatMap(pair["output_name"], pair["second_labels"], pair["first_labels"], means)


def _add_colour_bar(ax: Axes, mesh: QuadMesh, output_name: str) -> None:
    options: dict[str, Any] = {"format": ScalarFormatter(useOffset=False)}
    if output_name.startswith("share"):
        options["format"] = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")
    bar = ax.figure.colorbar(mesh, ax=ax, **options)
    bar.set_label(axis_title(output_name), fontsize=9, **name_style())
    bar.ax.tick_params(labelsize=9)
    assert bar.solids is not None
    bar.solids.set_edgecolor("face")  # A browser would show seams between the colours.
