"""What all plots share: new axes, users' names as labels, and a figure as inline SVG."""

import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpusel._display.names import labels_for

WIDE, NARROW = 8.5, 3.9  # inches
_MORE_SCRIPTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "PingFang SC", "Microsoft YaHei"),
    *("Yu Gothic", "Malgun Gothic", "WenQuanYi Zen Hei", "Droid Sans Fallback", "Arial Unicode MS"),
)
_UNMEASURED = 0.06  # inches, by which a wide character outgrows the box that stands in for it


def height_for(n_rows: int) -> float:
    return 1.7 + 0.24 * n_rows


def new_axes(height: float) -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(WIDE, height), layout="constrained")[1]


def is_narrow(ax: Axes) -> bool:
    return bool(ax.figure.bbox.width / ax.figure.dpi < WIDE * 0.6)


def add_legend(ax: Axes, **options: Any) -> None:
    """Above the axes, and on a narrow figure in one column that ends where they do."""
    place: Any = ("lower right", (1, 1), 1) if is_narrow(ax) else ("lower left", (0, 1), 2)
    ax.legend(
        loc=place[0], bbox_to_anchor=place[1], ncols=place[2], frameon=False, fontsize=9, **options
    )


def as_names() -> dict[str, Any]:
    """For text that holds users' names: never a formula, and in any script that a font has."""
    return {"parse_math": False, "fontfamily": [*matplotlib.rcParams["font.family"], *_fonts()]}


def name_labels(ax: Axes, names: Iterable[object]) -> list[str]:
    return labels_for(names, 20 if is_narrow(ax) else 36)


@cache
def _fonts() -> list[str]:
    installed = {each.name for each in font_manager.fontManager.ttflist}
    return [name for name in _MORE_SCRIPTS if name in installed]


def svg_of(draw: Callable[[Axes], Any], size: tuple[float, float], key: str) -> str:
    """Its text stays text, for the browser's fonts to draw. `key` keeps its ids its own."""
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": key, "text.usetex": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure, text = Figure(figsize=size), io.StringIO()
        draw(ax := figure.subplots())
        labels = (label.get_text() for label in ax.get_yticklabels())
        n_wide = max(
            (sum(unicodedata.east_asian_width(char) in "WF" for char in each) for each in labels),
            default=0,
        )
        margin = min(n_wide * _UNMEASURED / size[0], 0.2)
        figure.set_layout_engine("constrained", rect=(margin, 0, 1 - margin, 1))
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    inside = text.getvalue().partition("<svg")[2].partition(">")[2]
    inside = re.sub(r'<g id="[^"]*"', "<g", inside)
    return f'<svg viewBox="0 0 {72 * size[0]:g} {72 * size[1]:g}" aria-hidden="true">{inside}'
