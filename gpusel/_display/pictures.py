"""The report's plots, as SVG for its page."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from markupsafe import Markup
from matplotlib.axes import Axes

from gpusel._display import effect_plots, pair_plots, period_plots, plots, score_plots
from gpusel._display.canvas import NARROW, SMALL_PLOT, WIDE, height_for, svg_of
from gpusel._display.names import MAX_LENGTH_IN_TEXT, labels_for, printable
from gpusel._display.presentation import presentation_of
from gpusel._findings import FORCED
from gpusel._run.result import Comparison, Result
from gpusel._words import in_words

_MAX_PLOTTED_COLUMNS = 60
_MAX_SHARED_BOXES = 4  # The other columns share a box for each category.


class Picture(NamedTuple):
    """A plot in two widths, of which the page shows the one that suits the screen."""

    description: str  # for a reader who cannot see it
    wide: Markup
    narrow: Markup


class _Plot(NamedTuple):
    draw: Callable[[Axes], Any]
    height: float  # in inches
    description: str


def pictures_of(result: Result, comparison: Comparison | None) -> dict[str, Picture]:
    """Return by name the result's main picture, if it has one, and that of the evaluation."""
    pictures = {}
    if comparison is not None:
        pictures["folds"] = _in_both_widths("folds", _plot_of_folds(comparison))

    name = presentation_of(result).picture
    main_plot = _MAIN_PLOTS[name](result)
    if main_plot is not None:
        pictures[name] = _in_both_widths(name, main_plot)
    return pictures


def effect_pictures(result: Result, max_pictures: int) -> dict[int, Markup]:
    """Return by position the effects of the best columns that were selected by a test."""
    is_forced = result.results["reason"].isin(FORCED).to_numpy()
    stored = effect_plots.stored_effects(result)
    positions = [position for position in stored if not is_forced[position]]

    pictures = {}
    for position in positions[:max_pictures]:
        draw = partial(effect_plots.plot_effect, result, position)
        pictures[position] = Markup(svg_of(draw, SMALL_PLOT, key=str(position)))
    return pictures


def period_pictures(result: Result, max_pictures: int) -> dict[int, Markup]:
    """Return by position the ginis of the columns that failed in a period, and of the best."""
    pictures = {}
    for position in period_plots.default_positions(result, max_pictures):
        draw = partial(period_plots.plot_ginis, result, position)
        pictures[position] = Markup(svg_of(draw, SMALL_PLOT, key=f"periods of {position}"))
    return pictures


def pair_pictures(result: Result, max_pictures: int) -> list[tuple[str, Markup]]:
    """Return the names and the heat map of each of the strongest pairs that act together.

    Two columns of a larger set may show nothing without the others, and so are left out.
    """
    stored = pair_plots.stored_pairs(result)
    pairs = [found.members for found in result.partners.sets if found.members in stored]

    pictures = []
    for first, second in pairs[:max_pictures]:
        draw = partial(pair_plots.plot_pair, result, first, second)
        names = labels_for([result.names[first], result.names[second]], MAX_LENGTH_IN_TEXT)
        svg = svg_of(draw, pair_plots.SIZE, key=f"{first} and {second}")
        pictures.append((in_words(names), Markup(svg)))
    return pictures


def _in_both_widths(name: str, plot: _Plot) -> Picture:
    def svg_at(width: float) -> Markup:
        return Markup(svg_of(plot.draw, (width, plot.height), key=f"{name}{width}"))

    return Picture(plot.description, wide=svg_at(WIDE), narrow=svg_at(NARROW))


def _plot_of_folds(comparison: Comparison) -> _Plot:
    return _Plot(
        draw=partial(score_plots.plot_comparison, comparison),
        height=score_plots.HEIGHT,
        description=(
            f"Each fold's {comparison.score_name}: on average {comparison.score_selected:.3g} if "
            f"selected, and {comparison.score_all:.3g} with all."
        ),
    )


def _plot_of_boxes(result: Result) -> _Plot | None:
    if not len(result.history):
        return None
    n_single_boxes = plots.count_single_boxes(result, _MAX_PLOTTED_COLUMNS)
    best = in_words([printable(name, MAX_LENGTH_IN_TEXT) for name in result.ranked.index[:3]])
    return _Plot(
        draw=partial(plots.plot_boxes, result, max_columns=_MAX_PLOTTED_COLUMNS),
        height=height_for(n_single_boxes + _MAX_SHARED_BOXES),
        description=f"Each column's importance in the trials, led by {best}.",
    )


def _plot_of_gains(result: Result) -> _Plot | None:
    n_gains = len(score_plots.measured_gains(result))
    if not n_gains:
        return None
    return _Plot(
        draw=partial(score_plots.plot_gains, result, max_columns=_MAX_PLOTTED_COLUMNS),
        height=height_for(min(n_gains, _MAX_PLOTTED_COLUMNS)),
        description=f"Each selected column's gain in {result.score_name}.",
    )


def _plot_of_path(result: Result) -> _Plot | None:
    assert result.path is not None
    scores = result.path["score"]
    if scores.empty:
        return None
    return _Plot(
        draw=partial(score_plots.plot_path, result),
        height=score_plots.HEIGHT,
        description=(
            f"The {result.score_name} goes from {scores.iloc[-1]:.3g} to {scores.iloc[0]:.3g} as "
            "columns are added."
        ),
    )


# A presentation only names its picture, so that a summary does not need matplotlib.
_MAIN_PLOTS = {"boxes": _plot_of_boxes, "gains": _plot_of_gains, "path": _plot_of_path}
