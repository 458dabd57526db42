"""One self-contained HTML page. The template escapes all that it is given, but for the plots."""

import platform
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from gpusel import __version__
from gpusel._display import answers, effect_plots, plots, prose, score_plots
from gpusel._display.canvas import NARROW, WIDE, height_for, svg_of
from gpusel._display.fields import fields_of
from gpusel._display.names import printable
from gpusel._display.output import replacing
from gpusel._display.reasons import explained
from gpusel._findings import FORCED
from gpusel._run.result import Comparison, Result
from gpusel._words import counted, in_words

_LIBRARIES = {"numba", "numpy", "pandas", "scikit-learn", "scipy", "shap", "lightgbm", "catboost"}
_LIBRARY_FAMILIES = ("xgboost", "cupy", "cudf", "cuml")
_LONG_NAME = 28
_MAX_BOXES, _MAX_DESCRIBED = 60, 24


class Picture(NamedTuple):
    description: str  # for a reader who cannot see it
    wide: Markup
    narrow: Markup


def write_report(result: Result, path: Path, comparison: Comparison | None = None) -> None:
    with replacing(path) as draft:
        draft.write_text(report_page(result, comparison), encoding="utf-8", errors="replace")


def report_page(result: Result, comparison: Comparison | None = None) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gpusel._display", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "counted": counted, "breakable": _breakable}
    rows = list(explained(result, result.ranked))
    settings = result.settings | {"random_state": result.seed, "client": None}
    selected = [row for row in rows if row["decision"] == "selected"]
    return templates.get_template("page.html").render(
        result=result,
        comparison=comparison,
        answers=answers,
        prose=prose,
        rows=rows,
        found=[row for row in selected if row["reason"] not in FORCED],
        forced=[row for row in selected if row["reason"] in FORCED],
        fields=fields_of(result, rows),
        effects=_effects(result, rows),
        pictures=dict(_pictures(result, comparison)),
        settings=[f"{name}={value!r}" for name, value in settings.items()],
        versions=_versions(),
        long_name=_LONG_NAME,
        most_described=_MAX_DESCRIBED,
    )


def _breakable(name: str) -> str:
    """A long name may break between its parts."""
    return Markup("<wbr>").join(re.split("(?<=[_./])", name)) if len(name) > _LONG_NAME else name


def _effects(result: Result, rows: list[dict[Any, Any]]) -> dict[int, Markup]:
    forced = {row["position"] for row in rows if row["reason"] in FORCED}
    shown = [at for at in effect_plots.stored_effects(result) if at not in forced][:_MAX_DESCRIBED]
    draw = partial(effect_plots.plot_effect, result)
    return {at: Markup(svg_of(partial(draw, at), effect_plots.SIZE, str(at))) for at in shown}


def _pictures(result: Result, comparison: Comparison | None) -> Iterator[tuple[str, Picture]]:
    def picture(
        key: str, draw: Callable[[Any], Any], height: float, description: str
    ) -> tuple[str, Picture]:
        both = (svg_of(draw, (width, height), f"{key}{width}") for width in (WIDE, NARROW))
        return key, Picture(description, *map(Markup, both))

    best = in_words([printable(name, 60) for name in result.ranked.index[:3]])
    if comparison is not None:
        draw = partial(score_plots.plot_comparison, comparison)
        means = (
            f"{comparison.score_selected:.3g} if selected, and {comparison.score_all:.3g} with all"
        )
        yield picture(
            "folds",
            draw,
            score_plots.HEIGHT,
            f"Each fold's {comparison.score_name}: on average {means}.",
        )
    if result.path is not None:
        if len(result.path):
            scores = result.path["score"]
            span = f"from {scores.iloc[-1]:.3g} to {scores.iloc[0]:.3g}"
            description = f"The {result.score_name} goes {span} as columns are added."
            yield picture(
                "path", partial(score_plots.plot_path, result), score_plots.HEIGHT, description
            )
    elif "gain" in result.results:
        if count := min(len(score_plots.measured_gains(result)), _MAX_BOXES):
            draw = partial(score_plots.plot_gains, result, max_columns=_MAX_BOXES)
            yield picture(
                "gains",
                draw,
                height_for(count),
                f"Each selected column's gain in {result.score_name}.",
            )
    elif len(result.history):
        draw = partial(plots.plot_boxes, result, max_columns=_MAX_BOXES)
        height = height_for(plots.own_rows(result, _MAX_BOXES) + 4)
        yield picture(
            "boxes", draw, height, f"Each column's importance in the trials, led by {best}."
        )


def _versions() -> list[str]:
    installed = {
        (each.name or "").lower().replace("_", "-"): each for each in metadata.distributions()
    }
    wanted = (
        name
        for name in sorted(installed)
        if name in _LIBRARIES or name.startswith(_LIBRARY_FAMILIES)
    )
    own = [f"gpusel {__version__}", f"Python {platform.python_version()}"]
    return own + [f"{name} {installed[name].version}" for name in wanted]
