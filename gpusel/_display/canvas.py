"""What all plots share: new axes, users' names as labels, and a figure as inline SVG."""

import io
import math
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gpusel._display.names import labels_for, printable
from gpusel._table.units import positions_named

# The widths of a figure on a desktop and on a phone, in inches.
WIDE = 8.5
NARROW = 3.9

# The lengths of a name on an axis, in characters.
MAX_LABEL_LENGTH = 36
_MAX_NARROW_LABEL_LENGTH = 20
_MAX_LINE_OF_A_TITLE = 30
_MAX_LINE_OF_A_BAND = 15  # Its label may take two lines, as a range of dates does.

SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}

SMALL_PLOT = (3.5, 2.7)  # The size of one plot of a grid, in inches.
_PLOTS_PER_ROW = 3

ERRORS_TO_95_PERCENT = 1.96  # the normal distribution's quantile at 0.975

# Fonts for the scripts that matplotlib's own font lacks.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "Hiragino Sans",
    "PingFang SC",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
)

# Matplotlib measures a character that it has no font for as a box. A browser draws an East Asian
# one wider than that, by so many inches.
_WIDE_CHARACTER_EXCESS = 0.06
_MAX_MARGIN_SHARE = 0.2  # of the figure's width, to make room for that
_POINTS_PER_INCH = 72


def height_for(n_rows: int) -> float:
    """Return the height in inches of a figure that has this many labelled rows."""
    return 1.7 + 0.24 * n_rows


def new_axes(height: float, width: float = WIDE) -> Axes:
    from matplotlib import pyplot  # A report draws without it, and so without a window system.

    _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    return ax


def positions_to_plot(
    columns: Any, names: list[Hashable], stored: pd.DataFrame, refusal: str
) -> list[int]:
    """Return the positions of the named columns, each of which must have rows in `stored`.

    Otherwise the error is `refusal`, with the names that have none in place of its braces.
    """
    position_by_name = {name: position for position, name in enumerate(names)}
    positions = positions_named(columns, position_by_name, "columns")
    stored_positions = set(stored["position"])
    lacking = [names[position] for position in positions if position not in stored_positions]
    if lacking:
        raise ValueError(refusal.format(lacking))
    return positions


def grid_of_plots(
    draw: Callable[[int, Axes], Axes], positions: list[int], names: list[Hashable]
) -> NDArray[Any]:
    """Draw the column at each of these positions on a small plot of its own, and return those."""
    from matplotlib import pyplot

    n_across = min(len(positions), _PLOTS_PER_ROW) or 1
    n_down = math.ceil(len(positions) / _PLOTS_PER_ROW) or 1
    width, height = SMALL_PLOT
    figure = pyplot.figure(figsize=(width * n_across, height * n_down), layout="constrained")

    titles = labels_for((names[position] for position in positions), MAX_LABEL_LENGTH)
    axes = np.empty(len(positions), object)
    for index, position in enumerate(positions):
        ax = draw(position, figure.add_subplot(n_down, n_across, index + 1))
        ax.set_xlabel(titles[index], **name_style())
        axes[index] = ax
    return axes


def is_narrow(ax: Axes) -> bool:
    width_in_inches = ax.figure.bbox.width / ax.figure.dpi
    return bool(width_in_inches < WIDE * 0.6)


def add_legend(ax: Axes, **options: Any) -> None:
    """Put a legend above the axes. On a narrow figure it is one column that ends where they do."""
    options |= {"frameon": False, "fontsize": 9}
    if is_narrow(ax):
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=1, **options)
    else:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, **options)


def name_style() -> dict[str, Any]:
    """Return the options for text that holds users' names: in any script, and never a formula."""
    fonts = [*matplotlib.rcParams["font.family"], *_installed_fallback_fonts()]
    return {"parse_math": False, "fontfamily": fonts}


def name_labels(ax: Axes, names: Iterable[object]) -> list[str]:
    """Return labels for these names that are short enough for the figure."""
    return labels_for(names, _MAX_NARROW_LABEL_LENGTH if is_narrow(ax) else MAX_LABEL_LENGTH)


def band_labels(labels: Iterable[object]) -> list[str]:
    """Return the labels of a column's bands as an axis shows them."""
    shortened = labels_for(labels, 2 * _MAX_LINE_OF_A_BAND)
    wrapper = textwrap.TextWrapper(_MAX_LINE_OF_A_BAND, break_on_hyphens=False)
    return list(map(wrapper.fill, shortened))


def width_of(labels: list[str]) -> int:
    """Return how many characters wide these labels are side by side, at equal distances."""
    lines = "\n".join(labels).split("\n")
    return len(labels) * max(map(len, lines))


def axis_title(output_name: str) -> str:
    """Return the name of an output in at most a few lines, so that its unit is not cut off."""
    return textwrap.fill(printable(output_name, 2 * MAX_LABEL_LENGTH), _MAX_LINE_OF_A_TITLE)


def name_rows(ax: Axes, names: list[Any]) -> None:
    """Label the rows at 0, 1, 2 and so on with these names, from the top down."""
    ax.set_yticks(range(len(names)), name_labels(ax, names), **name_style())
    ax.set_ylim(max(len(names), 1) - 0.3, -0.7)


@cache
def _installed_fallback_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _FALLBACK_FONTS if name in installed]


def svg_of(draw: Callable[[Axes], Any], size: tuple[float, float], key: str) -> str:
    """Draw on a new figure of `size` inches, and return it as an SVG element for a page.

    Its text stays text, which the browser draws with its own fonts. Figures with different `key`s
    share no ids, so that they can be on one page.
    """
    width, height = size
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": key, "text.usetex": False}
    document = io.StringIO()
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")
        ax = figure.subplots()
        draw(ax)
        margin = min(_most_wide_characters(ax) * _WIDE_CHARACTER_EXCESS / width, _MAX_MARGIN_SHARE)
        figure.set_layout_engine("constrained", rect=(margin, 0, 1 - margin, 1))
        no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        # `savefig` would draw the figure twice, the first time only to lay it out.
        FigureCanvasSVG(figure).print_svg(document, metadata=no_metadata)

    # The opening tag gives way to one without a fixed size. The groups' ids are alike in all
    # figures, so they go too.
    after_opening_tag = document.getvalue().partition("<svg")[2].partition(">")[2]
    content = re.sub(r'<g id="[^"]*"', "<g", after_opening_tag)
    view_box = f"0 0 {_POINTS_PER_INCH * width:g} {_POINTS_PER_INCH * height:g}"
    return f'<svg viewBox="{view_box}" aria-hidden="true">{content}'


def _most_wide_characters(ax: Axes) -> int:
    """Return the largest number of wide or full-width characters in a label of the y axis."""
    counts = [
        sum(unicodedata.east_asian_width(char) in ("W", "F") for char in label.get_text())
        for label in ax.get_yticklabels()
    ]
    return max(counts, default=0)
